"""Finds a task's processes without a cgroup, and signals them."""

import os
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import ClassVar, NamedTuple

from treadle.agent.kernel import read_file

MARK = "TREADLE_MARK"
TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_TOO_YOUNG_FOR_PIDS_TO_WRAP_S = 1


class ProcessStat(NamedTuple):
    parent: int
    born_ticks: int
    cpu_ticks: int  # with the children that it has waited for
    resident_pages: int
    state: bytes = b"R"  # a letter, as in proc(5)


class ProcessTable:
    """Caches what /proc says of processes, so that many trees can share one pass. Make a new one for each pass."""

    def __init__(self) -> None:
        self._stats: dict[int, ProcessStat | None] = {}
        self._envs: dict[int, bytes] = {}

    def stat(self, pid: int) -> ProcessStat | None:
        """None for one that has ended, and for a thread."""
        if pid not in self._stats:
            field = dict(enumerate(read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split(), 3))  # as in proc(5)
            if not field or (field[3], field[20]) == (b"Z", b"1") or field[38] == b"-1":
                return None
            cpu_ticks = sum(int(field[number]) for number in (14, 15, 16, 17))
            self._stats[pid] = ProcessStat(int(field[4]), int(field[22]), cpu_ticks, int(field[24]), field[3])
        return self._stats[pid]

    def env(self, pid: int) -> bytes:
        if pid not in self._envs:
            self._envs[pid] = read_file(f"/proc/{pid}/environ")
        return self._envs[pid]


class ProcessTree:
    """A task's processes: those in its wrapper's session or with its mark in their environment, and their children."""

    sessions: ClassVar[set[int]] = set()  # of all wrappers, whose members need no closer look

    def __init__(self, mark: str, session: int | None, *, newborn: bool = False, in_any_session: bool = False) -> None:
        """Give the session only if its wrapper has been seen alive, or the number may be a stranger's by now.

        `in_any_session` looks for the mark in wrappers' sessions too, for a tree that is only a part of one.
        """
        self._mark = f"{MARK}={mark}\0".encode()
        self._session = session
        self._skipped: Container[int] = () if in_any_session else self.sessions
        self._young_until = time.monotonic() + _TOO_YOUNG_FOR_PIDS_TO_WRAP_S if newborn else 0
        self._born_ticks = (time.clock_gettime(time.CLOCK_BOOTTIME) - 60) * TICKS_PER_S if newborn else 0  # or later
        self._known: dict[int, int] = {}  # births by pid, so that an orphan is not forgotten
        if session:
            self.sessions.add(session)

    def pids(self, table: ProcessTable | None = None) -> list[int]:
        table = table or ProcessTable()
        members: dict[int, int] = {}
        others: dict[int, ProcessStat] = {}
        for pid in self._candidates():
            try:
                session = os.getsid(pid)
            except OSError:
                continue
            if not session or pid == self._session or (session != self._session and session in self._skipped):
                continue
            if not (stat := table.stat(pid)) or 0 < stat.born_ticks < self._born_ticks:
                continue
            if session == self._session or self._known.get(pid) == stat.born_ticks or self._mark in table.env(pid):
                members[pid] = stat.born_ticks
            else:
                others[pid] = stat
        while children := [pid for pid, stat in others.items() if stat.parent in members]:
            members |= {pid: others.pop(pid).born_ticks for pid in children}
        self._known = members
        return list(members)

    def close(self) -> None:
        self.sessions.discard(self._session or 0)

    def _candidates(self) -> Iterable[int]:
        if self._session and time.monotonic() < self._young_until:
            newest = int(read_file("/proc/loadavg").split()[-1])
            if 0 <= newest - self._session < 256:
                return range(self._session + 1, newest + 1)
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def oldest_first(pids: Iterable[int]) -> list[int]:
    table = ProcessTable()
    born = {pid: stat.born_ticks for pid in pids if (stat := table.stat(pid))}
    return sorted(born, key=lambda pid: (born[pid], pid))


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def handles_signal(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal, or has blocked it in order to wait for it."""
    status = read_file(f"/proc/{pid}/status").splitlines()
    masks = (line[7:] for line in status if line.startswith((b"SigCgt:", b"SigBlk:")))
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
