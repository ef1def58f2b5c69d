"""Which manager this user, on this machine, is to talk to."""

import os
from pathlib import Path

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.protocol.address import AUTH_PROXY_SOCKET, CLUSTER_HOME, CLUSTER_MARK, SOCKET, ManagerAddress

CLUSTER_CONFIG = Path("/etc/treadle")


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "treadle"


def ticket_file() -> Path:
    """Where `treadle login` keeps the user's ticket."""
    return config_folder() / "ticket"


def own_home() -> Path:
    """On this machine's own disk, since users' homes are often on NFS, and shared between machines. See `durable`."""
    return Path(f"/var/tmp/treadle-{os.geteuid()}")


def find_home() -> Path:
    if named := os.environ.get("TREADLE_HOME"):
        return Path(named).absolute()
    return CLUSTER_HOME if in_cluster(CLUSTER_HOME) else own_home()


def in_cluster(home: Path) -> bool:
    return os.path.lexists(home / CLUSTER_MARK)


def settings_files(home: Path | None = None, *, cluster: bool | None = None) -> list[Path]:
    """The file, if any, that this machine's daemons read when none is named to them."""
    home = home or find_home()
    if named := os.environ.get("TREADLE_CONF"):
        return [Path(named).absolute()]
    usual = CLUSTER_CONFIG if (in_cluster(home) if cluster is None else cluster) else config_folder()
    return [folder / "treadle.toml" for folder in (home, usual) if (folder / "treadle.toml").exists()][:1]


def claim_home(home: Path, mode: int) -> None:
    """Makes the folder, or checks that nobody else can have set it up."""
    try:
        home.mkdir(mode, parents=True)
        home.chmod(mode)
    except FileExistsError:
        status = home.stat()
        if {status.st_uid, home.lstat().st_uid} - {os.geteuid(), 0} or status.st_mode & 0o002 or not home.is_dir():
            raise InputError("this must be a folder that only you can write to; or set TREADLE_HOME", home) from None


def _has_ticket() -> bool:
    """After `sudo -E`, HOME is still the first user's, whose ticket is out of reach."""
    try:
        return ticket_file().stat().st_uid == os.geteuid() or os.access(ticket_file(), os.R_OK)
    except OSError:
        return False


def find_manager() -> tuple[ManagerAddress, Path | None]:
    """The address, and the home in which to start a private manager if none answers there."""
    if ticket := os.environ.get("TREADLE_MANAGER"):
        return ManagerAddress.from_ticket(ticket, "TREADLE_MANAGER"), None
    home = find_home()
    if _has_ticket() and (in_cluster(home) or not os.environ.get("TREADLE_HOME")):
        saved = ManagerAddress.from_ticket(ticket_file().read_text(), str(ticket_file()))
        # A manager on this machine comes first, so that an expired ticket locks no admin out.
        here = (str(home / SOCKET),) if in_cluster(home) and (home / SOCKET).exists() else ()
        return replace(saved, urls=here + saved.urls), None
    if in_cluster(home):
        return ManagerAddress((str(home / SOCKET), str(home / AUTH_PROXY_SOCKET))), None
    claim_home(home, 0o700)
    return ManagerAddress((str(home / SOCKET),)), home
