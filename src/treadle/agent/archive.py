"""Keeps ended containers' folders until their retention is over."""

import asyncio
import math
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from treadle.agent.folder import Folder, LaunchRecord, folder_name
from treadle.agent.logs import MIB, trim
from treadle.agent.process import STREAMS
from treadle.agent.subprocesses import remove_tree
from treadle.model.errors import Refused
from treadle.model.settings.node import NodeSettings
from treadle.protocol.agent import Attempt

SLOWEST_SWEEP_S = 3600
OVERHEAD_BYTES = 64 * 2**10  # counted for each folder, which also bounds the inodes


class LogArchive:
    """Holds ended containers' logs and work folders, and deletes them by age and by total size."""

    def __init__(self, path: Path, settings: NodeSettings) -> None:
        path.mkdir(0o711, exist_ok=True)
        self._path = path
        self._settings = settings
        self._room_bytes = 0  # left at the last sweep, less what has come since
        self._full = asyncio.Event()
        self._offset_s = -math.inf  # of the cluster's time from the monotonic clock; nothing is old until it is known
        self._owners: dict[str, str] = {}  # by folder, as reading its record is slow

    def keep(self, folder: Folder) -> None:
        kept = f"{self._path}/{folder.path.rpartition('/')[2]}"
        self._room_bytes -= (size := _size(folder))
        if size > MIB:
            trim(folder, self._settings.logs.limit_mib)
        if self._room_bytes < 0:
            self._full.set()
        if os.path.exists(kept):  # from an earlier cluster, whose ids were the same
            remove_tree(kept)
            self._owners.pop(kept, None)
        with suppress(OSError):  # it never had one, or the disk is full and the next agent will try again
            os.rename(folder.path, kept)
            folder.path = kept

    def set_time(self, now_ms: int | None) -> None:
        """Takes the manager's time, since a wall clock that is ahead here would have everything deleted."""
        if self._offset_s == -math.inf:
            self._full.set()
        self._offset_s = math.inf if now_ms is None else now_ms / 1000 - time.monotonic()

    def find(self, attempt: Attempt) -> Folder:
        if not (path := self._path / folder_name(attempt)).exists():
            raise Refused("its logs are no longer kept")
        return Folder(str(path))

    async def sweep(self) -> None:
        shortest_s = min(self._settings.logs.retention_ms, self._settings.work_retention_ms) / 1000
        while True:
            offset_s = self._offset_s
            self._room_bytes = await asyncio.to_thread(self._sweep, min(time.time(), offset_s + time.monotonic()))
            if offset_s == self._offset_s:
                self._full.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._full.wait(), min(shortest_s / 2, SLOWEST_SWEEP_S))

    def _sweep(self, now_s: float) -> int:
        """Returns the room left. It clears a tenth more than it must, so as not to be needed again at once."""
        by_user: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)  # folders and sizes, the oldest last
        owners: dict[str, str] = {}
        ended = sorted(((_ended_s(entry.path), entry.path) for entry in os.scandir(self._path)), reverse=True)
        for ended_s, path in ended:
            age_ms = (now_s - ended_s) * 1000
            if age_ms > self._settings.logs.retention_ms:
                remove_tree(path)
                continue
            if age_ms > self._settings.work_retention_ms:
                remove_tree(f"{path}/work")
            owners[path] = self._owners.get(path) or _owner(path)
            by_user[owners[path]].append((path, _size(Folder(path))))
        self._owners = owners
        limit_bytes = self._settings.logs.total_mib * MIB
        return limit_bytes - _evict(by_user, int(limit_bytes * 0.9))


def _evict(by_user: dict[str, list[tuple[str, int]]], goal_bytes: int) -> int:
    """Takes the oldest logs of whoever holds most, so nobody within an equal share loses any. Returns what is left.

    A user's newest are spared, since they may not have been read yet.
    """
    held = {user: sum(size for _, size in folders) for user, folders in by_user.items()}
    while sum(held.values()) > goal_bytes:
        over = [user for user in held if held[user] * len(held) > goal_bytes and len(by_user[user]) > 1]
        if not over:
            break
        user = max(over, key=held.__getitem__)
        path, size = by_user[user].pop()
        remove_tree(path)
        held[user] -= size
    return sum(held.values())


def _owner(path: str) -> str:
    with suppress(OSError, ValueError):
        if record := LaunchRecord.load(Folder(path)):
            return record.launch.user
    return ""


def _ended_s(path: str) -> float:
    with suppress(OSError):
        return os.stat(f"{path}/status").st_mtime
    return time.time()


def _size(folder: Folder) -> int:
    size = OVERHEAD_BYTES
    for stream in STREAMS:
        with suppress(OSError):
            size += os.stat(folder / stream).st_blocks * 512
    return size
