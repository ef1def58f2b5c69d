"""What YARN keeps on a node.

applications/ID/   the submitter's, until the application ends: Spark's blocks, the output of maps
caches/UID/        one user's copies of files
secrets/ID         with which reducers ask for that application's output
conf/              a yarn-site.xml, for containers that bring none
localize.py        where every user can read it
"""

import asyncio
import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.agent.accounts import UnixAccount
from treadle.agent.subprocesses import remove_tree
from treadle.yarn.messages import ContainerSetup


class UserFolders(NamedTuple):
    application: Path
    cache: Path


class NodeFolders:
    """Makes and deletes these folders."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.applications = root / "applications"
        self.secrets = root / "secrets"
        self.conf = root / "conf"
        self.localizer = root / "localize.py"
        self._trash = root / "trash"
        self._site_xml = ""

    def write_site(self, site_xml: str) -> None:
        if site_xml != self._site_xml:
            _publish(self.conf / "yarn-site.xml", site_xml.encode())
            _publish(self.localizer, Path(__file__).with_name("localize.py").read_bytes())
            self._site_xml = site_xml

    def keep_only(self, applications: Collection[str]) -> None:
        for folder in (self.root, self.applications, self.root / "caches", self.conf, self.secrets, self._trash):
            folder.mkdir(0o700, exist_ok=True)
            folder.chmod(0o700 if folder in (self.secrets, self._trash) else 0o755)
        for path in (*self.applications.iterdir(), *self.secrets.iterdir()):
            if path.name not in applications:
                bin_ = self._trash / secrets.token_hex(8)
                bin_.mkdir()
                path.rename(bin_ / path.name)
        for bin_ in self._trash.iterdir():
            asyncio.get_running_loop().run_in_executor(None, remove_tree, bin_)

    def open_for(self, account: UnixAccount, setup: ContainerSetup) -> UserFolders:
        places = UserFolders(self.applications / setup.application, self.root / "caches" / str(account.uid))
        for folder in (places.application, places.cache):
            with suppress(FileExistsError):
                folder.mkdir(0o700)
                account.chown(str(folder))
        if setup.shuffle_secret:
            _publish(self.secrets / setup.application, setup.shuffle_secret)
        return places


def _publish(path: Path, content: bytes) -> None:
    """Whoever can enter the folder can read it, and never sees a part of it."""
    draft = path.with_name(f".{path.name}")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)
