"""What YARN keeps on a node.

applications/ID/   the submitter's, until the application ends: Spark's blocks, the output of maps
caches/UID/        one user's copies of files
secrets/ID         with which reducers ask for that application's output
conf/              a yarn-site.xml, for containers that bring none
services/NAME/     an auxiliary service's own
localize.py        where every user can read it

With `node.local_dirs`, each of those disks has a folder for each application, and the first has the caches.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.agent.accounts import UnixAccount
from treadle.agent.subprocesses import remove_tree
from treadle.yarn.messages import ContainerSetup

log = logging.getLogger("treadle.yarn")


class UserFolders(NamedTuple):
    applications: list[Path]  # on each disk
    cache: Path


class NodeFolders:
    """Makes and deletes these folders."""

    def __init__(self, root: Path, local_folders: Sequence[Path] = ()) -> None:
        self.root = root
        self._disks = local_folders or [root]
        self.applications = [disk / "applications" for disk in self._disks]
        self.secrets = root / "secrets"
        self.conf = root / "conf"
        self.localizer = root / "localize.py"
        self._site_xml = ""

    def write_site(self, site_xml: str) -> None:
        if site_xml != self._site_xml:
            _publish(self.conf / "yarn-site.xml", site_xml.encode())
            _publish(self.localizer, Path(__file__).with_name("localize.py").read_bytes())
            self._site_xml = site_xml

    def of_application(self, application: str) -> list[Path]:
        return [folder / application for folder in self.applications]

    def keep_only(self, applications: Collection[str]) -> None:
        for folder, mode in ((self.root, 0o755), (self.conf, 0o755), (self.secrets, 0o700)):
            _make(folder, mode)
        for secret in self.secrets.iterdir():
            if secret.name not in applications:
                secret.unlink()
        for disk in dict.fromkeys((self.root, *self._disks)):
            try:
                _clear(disk, applications)
            except OSError as error:  # the other disks still serve
                log.warning("%s cannot be cleared: %s", disk, error)

    def open_for(self, account: UnixAccount, setup: ContainerSetup, readers: int | None) -> UserFolders:
        """Passes over a disk that has failed, unless all have. The group `readers` may read the application's."""
        folders, failure = [], OSError()
        for folder in self.of_application(setup.application):
            try:
                _give(folder, account)
                if readers is not None:
                    os.chown(folder, -1, readers)
                    folder.chmod(0o2750)  # what is made in it takes its group
                folders.append(folder)
            except OSError as error:
                failure = error
        if not folders:
            raise failure
        if setup.shuffle_secret:
            _publish(self.secrets / setup.application, setup.shuffle_secret)
        return UserFolders(folders, _give(folders[0].parents[1] / "caches" / str(account.uid), account))


def _make(folder: Path, mode: int) -> None:
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(mode)


def _give(folder: Path, account: UnixAccount) -> Path:
    with suppress(FileExistsError):
        folder.mkdir(0o700)
        account.chown(str(folder))
    return folder


def _clear(disk: Path, keep: Collection[str]) -> None:
    for name, mode in (("applications", 0o755), ("caches", 0o755), ("trash", 0o700)):
        _make(disk / name, mode)
    for path in (disk / "applications").iterdir():
        if path.name not in keep:
            bin_ = disk / "trash" / secrets.token_hex(8)
            bin_.mkdir()
            path.rename(bin_ / path.name)
    for bin_ in (disk / "trash").iterdir():
        asyncio.get_running_loop().run_in_executor(None, remove_tree, bin_)


def _publish(path: Path, content: bytes) -> None:
    """Whoever can enter the folder can read it, and never sees a part of it."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)
