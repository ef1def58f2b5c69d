"""Stops the task that is filling the agent's disk, which may hold the manager's store, before the disk is full."""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.agent.container import LocalContainer
from treadle.agent.subprocesses import capture, remove_tree, tool
from treadle.words.amounts import memory

MOST_RESERVED_BYTES = 10 * 2**30
MOST_RESERVED_FILES = 100_000
FASTEST_DISK_BYTES_PER_S = 5 * 2**30
QUICKEST_POLL_S, SLOWEST_POLL_S = 0.05, 2
BASELINE_S = 60  # at least, between measurements of a disk with room
MEASURE_TIMEOUT_S = 60


class DiskSpace(NamedTuple):
    bytes: int = 0
    files: int = 0


def reserve(home: Path, reserved_mib: int | None) -> DiskSpace:
    """What tasks must leave free."""
    disk = os.statvfs(home)
    usual_bytes = min(disk.f_blocks * disk.f_frsize // 20, MOST_RESERVED_BYTES)
    files = 0 if reserved_mib == 0 else min(disk.f_files // 20, MOST_RESERVED_FILES)
    return DiskSpace(usual_bytes if reserved_mib is None else reserved_mib << 20, files)


class DiskGuard:
    """Watches the free space, and measures tasks now and then, and whenever it runs short.

    A task is killed only if tasks hold more than is left, and took most of what went since they were last measured. So
    none suffers for a disk that was nearly full before, or that something else is filling.
    """

    def __init__(
        self, home: Path, reserved_mib: int | None, containers: Callable[[], Collection[LocalContainer]]
    ) -> None:
        self._home = home
        self._containers = containers
        self._device = os.stat(home).st_dev
        self._reserved = reserve(home, reserved_mib)
        self._free = self._free_now()  # when tasks were last measured
        self._held: dict[LocalContainer, DiskSpace] = {}  # then

    async def watch(self) -> None:
        """Returns when no container is left."""
        self._free, self._held = self._free_now(), {}
        baseline_at = time.monotonic() + BASELINE_S
        while self._containers():
            free, began = self._free_now(), time.monotonic()
            short = [kind for kind in range(len(free)) if free[kind] < self._reserved[kind]]
            falling = [kind for kind in short if free[kind] < self._free[kind] * 0.95]
            if falling:
                await self._make_room(falling[0])
            elif began > baseline_at:
                await self._measure_all(None)
                baseline_at = began + max(BASELINE_S, 100 * (time.monotonic() - began))
            room_bytes = free.bytes // 4 if short else free.bytes - self._reserved.bytes
            await asyncio.sleep(min(max(room_bytes / FASTEST_DISK_BYTES_PER_S, QUICKEST_POLL_S), SLOWEST_POLL_S))

    def _free_now(self) -> DiskSpace:
        disk = os.statvfs(self._home)
        return DiskSpace(disk.f_bavail * disk.f_frsize, disk.f_favail)

    async def _make_room(self, kind: int) -> None:
        """Deletes ended tasks' work folders, while it looks for a running task to kill. `kind` indexes DiskSpace."""
        await asyncio.gather(self._measure_all(kind), asyncio.to_thread(self._clear_ended, kind))

    def _clear_ended(self, kind: int) -> None:
        with suppress(OSError):  # the archive's own sweep has just taken one
            for work in sorted(self._home.glob("logs/*/work"), key=lambda path: path.parent.stat().st_mtime):
                if self._free_now()[kind] >= self._reserved[kind]:
                    return
                remove_tree(work)

    async def _measure_all(self, short: int | None) -> None:
        """If something is short, looks for the culprit after each answer, as a huge folder is slow to measure."""
        before, fallen_from, held = self._held, self._free, dict[LocalContainer, DiskSpace]()
        free = self._free_now()

        async def measure(container: LocalContainer) -> None:
            nonlocal short
            try:
                held[container] = await self._measure(container)
            except TimeoutError:  # a file of its own is on a mount that hangs
                held[container] = before.get(container, DiskSpace())
            if short is None or (left := self._free_now()[short]) >= self._reserved[short]:
                return
            grown = {each: now[short] - before.get(each, DiskSpace())[short] for each, now in held.items()}
            tasks_did_it = sum(grown.values()) > (fallen_from[short] - left) / 2 > 0
            if tasks_did_it and sum(now[short] for now in held.values()) > left:
                culprit = max(grown, key=grown.__getitem__)
                amount = f"{held[culprit].files:,} files" if short else memory(held[culprit].bytes >> 20)
                short = None
                why = f"was killed for filling its node's disk, with {amount}; TREADLE_WORK is deleted"
                culprit.kill(why, delete_work=True)
                with suppress(TimeoutError):  # a process that cannot be killed
                    await asyncio.wait_for(culprit.over.wait(), MEASURE_TIMEOUT_S)

        await asyncio.gather(*map(measure, [each for each in self._containers() if each.process]))
        self._free, self._held = free, held

    async def _measure(self, container: LocalContainer) -> DiskSpace:
        """Its folder, and the files elsewhere on this disk that it has open for writing, such as in /tmp."""
        folder = container.folder.path
        du = [tool("du"), "--summarize", "--one-file-system", folder]
        asked = [[*du, "--block-size=1"], [*du, "--inodes"]]
        if files := _written_outside(folder, container.pids()):
            asked.append([tool("stat"), "--dereference", "--format=%d %i %b", *files])
        answers = [capture(argv, MEASURE_TIMEOUT_S, 2**20, files={2: os.devnull}) for argv in asked]
        size, count, *others = [text.split() for _, text in await asyncio.gather(*answers)]
        numbers = [int(word) for words in others for word in words]
        opened = set(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=False))
        blocks = {inode: blocks for device, inode, blocks in opened if device == self._device}
        return DiskSpace(int(size[0] if size else 0) + 512 * sum(blocks.values()), int(count[0] if count else 0))


def _written_outside(folder: str, pids: list[int], most: int = 10_000) -> list[str]:
    """The files outside the folder that these processes write, as links in /proc, which unlike files cannot hang.

    A file is named once for each holder, since any of them may be gone by the time that it is measured.
    """
    links = []
    for pid in pids:
        with suppress(OSError):
            for entry in os.scandir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    target = os.readlink(entry.path)
                    counted = target.startswith(f"{folder}/") and not target.endswith(" (deleted)")
                    if target.startswith("/") and not counted and os.lstat(entry.path).st_mode & stat.S_IWUSR:
                        links.append(entry.path)
    return links[:most]
