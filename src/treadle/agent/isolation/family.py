"""Finds a task's processes without a cgroup, and signals them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar

MARK = "TREADLE_MARK"
_TOO_YOUNG_FOR_PIDS_TO_WRAP_S = 1


class Family:
    """Those in the wrapper's session, those with its mark in their environment, and the descendants of either."""

    sessions: ClassVar[set[int]] = set()  # of all wrappers, whose members need no closer look

    def __init__(self, mark: str, session: int | None, *, newborn: bool = False) -> None:
        """Give the session only if its wrapper has been seen alive, or the number may be a stranger's by now."""
        self._mark = f"{MARK}={mark}\0".encode()
        self._session = session
        self._young_until = time.monotonic() + _TOO_YOUNG_FOR_PIDS_TO_WRAP_S if newborn else 0
        self._known: dict[int, bytes] = {}  # start times by pid, so that an orphan is not forgotten
        if session:
            self.sessions.add(session)

    def pids(self) -> list[int]:
        members: dict[int, bytes] = {}
        others: list[tuple[int, int, bytes]] = []
        for pid in self._candidates():
            try:
                session = os.getsid(pid)
                if not session or pid == self._session or (session != self._session and session in self.sessions):
                    continue
                state, parent, *rest = _read(pid, "stat").rpartition(b") ")[2].split()
            except (OSError, ValueError):
                continue
            if state == b"Z" and rest[15] == b"1":  # with more threads, only the first has ended
                continue
            if session == self._session or self._known.get(pid) == rest[17] or self._mark in _read(pid, "environ"):
                members[pid] = rest[17]
            else:
                others.append((pid, int(parent), rest[17]))
        while children := {pid: start for pid, parent, start in others if parent in members and pid not in members}:
            members |= children
        self._known = members
        return list(members)

    def close(self) -> None:
        self.sessions.discard(self._session or 0)

    def _candidates(self) -> Iterable[int]:
        if self._session and time.monotonic() < self._young_until:
            newest = int(_read("self/..", "loadavg").split()[-1])
            if 0 <= newest - self._session < 256:
                return range(self._session + 1, newest + 1)
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def is_marked(pid: int) -> bool:
    return f"{MARK}=".encode() in _read(pid, "environ")


def expects(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal, or has blocked it in order to wait for it."""
    masks = (line[7:] for line in _read(pid, "status").split(b"\n") if line.startswith((b"SigCgt:", b"SigBlk:")))
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def _read(process: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{process}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
