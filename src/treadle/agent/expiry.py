"""Freezes a node's tasks while its lease is over, and thaws them when it is renewed. It knows only their folders."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

import psutil

from treadle.agent.folder import Folder
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.family import Census, Family, send
from treadle.agent.lease_file import lease_end_ms, uptime_ms
from treadle.agent.record import Record

SIGNAL_PATIENCE_S = 0.5


def awake_ms() -> int:
    """The clock of a container's `began`, `frozen` and `thawed` notes. It stands still while the machine sleeps."""
    return time.monotonic_ns() // 10**6


def ran_ms(status: Mapping[str, str]) -> int | None:
    if "began" not in status:
        return None
    return int(status.get("frozen") or awake_ms()) - int(status["began"]) - int(status.get("paused", 0))


def any_frozen(home: str) -> bool:
    return any(folder.lines().get("frozen") for _, folder in _leased(home))


def enforce(home: str) -> bool:
    """Freezes or thaws whatever holds a lease, and returns whether any of that still has processes.

    The agent and the warden may both be at it. Each looks at the lease again when done, so the last leaves it right.
    """
    frozen, found = None, False
    while (lapsed := lease_end_ms(home) <= uptime_ms()) != frozen:
        frozen = lapsed
        found = any([(_freeze if lapsed else _thaw)(record, folder) for record, folder in _leased(home)])  # noqa: C419
    return found


def _leased(home: str) -> Iterator[tuple[Record, Folder]]:
    for path in Path(home, "containers").glob("*"):
        record = Record.load(folder := Folder(str(path)))
        if record and not record.launch.program.keep_running:
            yield record, folder


def _freeze(record: Record, folder: Folder) -> bool:
    if (running := folder.locked()) and not folder.lines().get("frozen"):
        folder.note("frozen", awake_ms())
    if record.cgroups and not record.engine and Cgroup(record.cgroups).freeze(True):
        return running or bool(_pids(record, folder))
    stopped: set[int] = set()
    while fresh := set(_pids(record, folder)) - stopped:  # one may fork before its signal arrives
        for generation in _parents_first(fresh):  # a shell that saw its child stop would go on without it
            _stop(generation)
        stopped |= fresh
    return running or bool(stopped)


def _thaw(record: Record, folder: Folder) -> bool:
    pids, status = _pids(record, folder), folder.lines()
    if not (record.cgroups and not record.engine and Cgroup(record.cgroups).freeze(False)):
        for generation in reversed(_parents_first(set(pids))):
            _continue(generation)
    if since := status.get("frozen"):
        paused_ms = int(status.get("paused", 0)) + awake_ms() - int(since)
        folder.note("thawed", f"{awake_ms()}\nfrozen \npaused {paused_ms}")  # in one write, so as to count it once
    return bool(pids)


def _parents_first(pids: set[int]) -> list[set[int]]:
    census, generations = Census(), []
    parents = {pid: facts.parent for pid in pids if (facts := census.facts(pid))}
    while pids:
        generations.append({pid for pid in pids if parents.get(pid) not in pids} or pids)
        pids = pids - generations[-1]
    return generations


def _stop(pids: set[int]) -> None:
    send(pids, signal.SIGSTOP)
    _await(pids, lambda process: process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING))


def _continue(pids: set[int]) -> None:
    """Waits until each has run. Only then is its parent told, and a SIGCHLD left pending would hide its exit."""
    cpu_when_stopped = {}
    for pid in pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() == psutil.STATUS_STOPPED:
                cpu_when_stopped[pid] = process.cpu_times()

    def has_run(process: psutil.Process) -> bool:
        return process.status() != psutil.STATUS_RUNNING or process.cpu_times() != cpu_when_stopped[process.pid]

    send(pids, signal.SIGCONT)
    _await(set(cpu_when_stopped), has_run)


def _await(pids: set[int], done: Callable[[psutil.Process], bool]) -> None:
    deadline = time.monotonic() + SIGNAL_PATIENCE_S
    for pid in pids:
        with suppress(psutil.Error):
            while not done(psutil.Process(pid)) and time.monotonic() < deadline:
                time.sleep(0.001)


def _pids(record: Record, folder: Folder) -> list[int]:
    if record.cgroups and not record.engine:
        return Cgroup(record.cgroups).pids()
    pids = _family(record, folder, record.mark)
    for step in Path(folder.path).glob("[0-9]*"):
        pids += _family(record, Folder(str(step)), f"{record.mark}-{step.name}")
    return pids


def _family(record: Record, folder: Folder, mark: str) -> list[int]:
    wrapper = folder.lines().get("pid") if folder.locked() and not record.engine else None
    with closing(Family(mark, int(wrapper) if wrapper else None)) as family:
        return family.pids()
