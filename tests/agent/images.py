"""A small image made of this machine's own programs, and a user whose Podman has a store of the test's own."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tarfile
from contextlib import suppress

IMAGE = "localhost/busybox"
PROGRAMS = ("cat", "sleep", "touch", "ls", "head", "tail", "stty")


def write_image(folder, *, bash=False):
    """Returns the path of a tar of its files."""
    files = {"bin/sh": shutil.which("busybox")}
    if bash:
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))
        files |= {path[1:]: path for path in ("/bin/bash", *libraries)}
    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for name, path in files.items():
            archive.add(path, name)
        for name in PROGRAMS:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "sh"
            archive.addfile(link)
    return folder / "image.tar"


class PodmanUser:
    def __init__(self, folder, user):
        self.user = user
        self.home = home = folder / user
        (home / "run").mkdir(parents=True)
        for path in (home, home / "run"):
            shutil.chown(path, user)
        (home / "storage.conf").write_text(f'[storage]\ndriver="vfs"\ngraphroot="{home}/store"\nrunroot="{home}/run"')
        (home / "containers.conf").write_text(f'[engine]\ntmp_dir="{home}/run/tmp"\nevents_logger="none"')
        self.env = {
            "PATH": "/usr/bin:/usr/sbin:/bin",
            "HOME": str(home),
            "XDG_RUNTIME_DIR": f"{home}/run",
            "CONTAINERS_STORAGE_CONF": f"{home}/storage.conf",
            "CONTAINERS_CONF": f"{home}/containers.conf",
        }

    def podman(self, *words):
        who = {"user": self.user, "group": pwd.getpwnam(self.user).pw_gid, "extra_groups": []}
        done = subprocess.run(["podman", *words], env=self.env, cwd="/", capture_output=True, text=True, **who)
        with suppress(FileNotFoundError, ProcessLookupError):  # it leaves a process to hold its namespaces
            for file in self.home.glob("run/**/pause.pid"):
                os.kill(int(file.read_text()), signal.SIGKILL)
        assert not done.returncode, done.stderr
        return done.stdout
