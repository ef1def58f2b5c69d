"""Named volumes, for tasks that are not in an image: each is a folder, and each user has their own."""

import asyncio
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from treadle.agent.accounts import Account
from treadle.agent.removal import remove_tree


class Volumes:
    def __init__(self, path: Path) -> None:
        self._path = path

    def make(self, account: Account, names: Iterable[str]) -> Path:
        """Returns the folder that holds them."""
        folder = self._path / str(account.uid)
        for name in names:
            folder.mkdir(0o711, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / name).mkdir(0o700)
                account.give(str(folder / name))
        return folder

    async def delete(self, account: Account, names: Iterable[str]) -> None:
        """They are moved aside at once, so that the next task starts with empty ones."""
        with suppress(OSError):
            bin = Path(tempfile.mkdtemp(dir=self._path))
            for name in names:
                with suppress(FileNotFoundError):
                    (self._path / str(account.uid) / name).rename(bin / name)
            await asyncio.to_thread(remove_tree, bin)
