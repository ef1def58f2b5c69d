"""The agent's folders on other disks than its home's."""

import logging
import os
import stat
import zlib
from pathlib import Path

from treadle.agent.machine import node_name
from treadle.model.errors import InputError
from treadle.model.settings.node import NodeSettings

log = logging.getLogger("treadle.agent")

FIRST_USER_ID = 1000  # those below are services' accounts, such as a NodeManager's


def own_folder(parent: str, settings: NodeSettings, home: Path, setting: str) -> Path:
    """Makes a folder in `parent` that no other agent uses, and that no user can replace with a link."""
    if not parent.startswith("/") or "${" in parent:
        raise InputError(f"{parent} is not a whole path", place=setting)
    folder = Path(parent).resolve() / f"treadle-{node_name(settings)}-{zlib.crc32(os.fsencode(home)):08x}"
    try:
        for each in (*reversed(folder.parents), folder):
            if not os.path.lexists(each):
                each.mkdir()
                each.chmod(0o755)
            status = each.lstat()
            trusted = status.st_uid == os.geteuid() or (each != folder and status.st_uid < FIRST_USER_ID)
            open_to_all = status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX
            if not stat.S_ISDIR(status.st_mode) or not trusted or open_to_all:
                cause = f"{each} must be a folder that no ordinary user owns or can change"
                raise InputError(f"{cause}; make it root's, with mode 755, or name another", place=setting)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}", place=setting) from None
    return folder


def local_folders(settings: NodeSettings, home: Path) -> list[Path]:
    """One in each of `node.local_dirs`. A failed disk is left out, unless all have failed."""
    folders, errors = [], []
    for parent in settings.local_dirs:
        try:
            folders.append(own_folder(parent, settings, home, "node.local_dirs"))
        except InputError as error:
            errors.append(error)
    if errors and not folders:
        raise errors[0]
    for each in errors:
        log.warning("%s; the node does without it", each)
    return list(dict.fromkeys(folders))


def wanted_tasks_folder(settings: NodeSettings, home: Path) -> Path:
    return own_folder(settings.logs.folder, settings, home, "node.logs.folder") if settings.logs.folder else home


def tasks_folder(settings: NodeSettings, home: Path) -> Path:
    """Where `containers` and `logs` are. If that is not the home, a link there leads to the first.

    It moves only while there is no container, since a running one cannot.
    """
    link, wanted = home / "containers", wanted_tasks_folder(settings, home)
    used = link.readlink().parent if link.is_symlink() else home
    if wanted != used:
        if any(link.glob("*")):
            log.warning("tasks' logs stay in %s, until the agent starts while none is running", used)
            return used
        if any(used.glob("logs/*")):
            log.warning("the logs of earlier tasks stay in %s/logs, where they are neither shown nor deleted", used)
        if link.is_symlink():
            link.unlink()
        elif link.exists():
            link.rmdir()
        if wanted != home:
            link.symlink_to(wanted / link.name)
    return wanted
