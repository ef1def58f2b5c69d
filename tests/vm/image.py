"""Builds the virtual machine's disk: Debian, with the last release and this checkout installed as the manual says.

The installs run in a chroot, where they take seconds and not minutes. Debian and the release are cached.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[2]
RELEASE = "bfee6a6"
CACHE = Path(os.environ.get("TREADLE_VM_CACHE") or Path.home() / ".cache/treadle-vm")
PACKAGES = """
    systemd systemd-sysv udev dbus dbus-user-session libpam-systemd polkitd login linux-image-cloud-amd64 python3
    python3-venv procps bubblewrap sudo kmod podman crun uidmap busybox-static
""".split()  # noqa: SIM905
USERS = ("ann", "bob")

_INSTALL = "TREADLE_COMPILE=0 /opt/treadle/bin/pip install -q --no-index --find-links /wheels '/usr/src/{}[all]'"
_SHELL_UNIT = """\
[Service]
ExecStart=/usr/bin/python3 -I /usr/local/lib/serial_shell.py
KillMode=process
TasksMax=infinity
[Unit]
After=multi-user.target
[Install]
WantedBy=graphical.target
"""


def build(folder):
    """Leaves disk.img, vmlinuz and initrd.img there. /opt/treadle is this checkout; /opt/release is to replace it."""
    root = folder / "root"
    _run("cp", "-al", _base(), root)  # so nothing that is there already may be changed in place
    _run("cp", "-al", root / "opt/treadle", root / "opt/release")
    source = root / "usr/src/treadle"
    shutil.copytree(PROJECT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    _inside(root, _INSTALL.format("treadle"))
    shutil.copy(Path(__file__).with_name("serial_shell.py"), root / "usr/local/lib")
    (root / "etc/systemd/system/serial-shell.service").write_text(_SHELL_UNIT)
    _inside(root, "systemctl --quiet enable serial-shell")
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / name, folder)
    shutil.rmtree(root / "wheels")
    _run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.img", "3G")
    shutil.rmtree(root)


def _base():
    debian = CACHE / f"debian-{_digest(PACKAGES)}"
    base = CACHE / f"base-{_digest([PACKAGES, RELEASE, USERS, sorted(_requirements(PROJECT))])}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        draft = CACHE / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        if not debian.exists():
            _run("mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(PACKAGES)}", "bookworm", draft)
            draft.rename(debian)
        if not base.exists():
            _run("cp", "-a", debian, draft)
            _furnish(draft)
            draft.rename(base)
    return base


def _furnish(root):
    (root / "etc/fstab").write_text("/dev/vda / ext4 defaults 0 1\n")
    (root / "etc/hostname").write_text("vm\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost vm\n")
    release = root / "usr/src/release"
    release.mkdir()
    _run("tar", "-x", "-C", release, input=subprocess.check_output(["git", "archive", RELEASE], cwd=PROJECT))
    _inside(root, "python3 -m venv /opt/treadle && ln -s /opt/treadle/bin/treadle /usr/local/bin/")
    download = ["download", "-q", "--dest", root / "wheels", "--python-version=3.11", "--only-binary=:all:"]
    for source in (release, PROJECT):
        _run(sys.executable, "-m", "pip", *download, *_requirements(source))
    _inside(root, _INSTALL.format("release"))
    _inside(root, "; ".join(f"useradd --create-home {user}" for user in USERS))


def _requirements(source):
    settings = tomllib.loads((source / "pyproject.toml").read_text())
    extras = settings["project"]["optional-dependencies"]
    optional = [each for name in extras.keys() - {"all", "dev"} for each in extras[name]]
    return [*settings["build-system"]["requires"], *settings["project"]["dependencies"], *optional]


def _inside(root, command):
    _run("chroot", root, "/bin/sh", "-ec", command, env={"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8"})


def _run(*argv, **options):
    subprocess.run(argv, check=True, **options)


def _digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
