"""Freezes and thaws a node's tasks, with the cgroup freezer or else with SIGSTOP. It needs only their folders."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from treadle.agent.folder import Folder, LaunchRecord
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.process_tree import ProcessStat, ProcessTable, ProcessTree, send_signal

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


def set_frozen(home: str, frozen: bool) -> bool:
    """Freezes or thaws every task that depends on the lease, and returns whether any still has processes."""
    return any([(_freeze if frozen else _thaw)(record, folder) for record, folder in _leased(home)])  # noqa: C419


def _leased(home: str) -> Iterator[tuple[LaunchRecord, Folder]]:
    for path in Path(home, "containers").glob("*"):
        record = LaunchRecord.load(folder := Folder(str(path)))
        if record and not record.launch.program.keep_running:
            yield record, folder


def _freeze(record: LaunchRecord, folder: Folder) -> bool:
    if (running := folder.locked()) and not folder.lines().get("frozen"):
        folder.note("frozen", awake_ms())
    if (cgroup := _cgroup(record)) and cgroup.freeze(True):
        return running or bool(_pids(record, folder))
    stopped: set[int] = set()
    while fresh := set(_pids(record, folder)) - stopped:  # one may fork before its signal arrives
        for generation in _parents_first(fresh):  # a shell that saw its child stop would go on without it
            _stop(generation)
        stopped |= fresh
    return running or bool(stopped)


def _thaw(record: LaunchRecord, folder: Folder) -> bool:
    pids, status = _pids(record, folder), folder.lines()
    if not ((cgroup := _cgroup(record)) and cgroup.freeze(False)):
        for generation in reversed(_parents_first(set(pids))):
            _continue(generation)
    if since := status.get("frozen"):
        paused_ms = int(status.get("paused", 0)) + awake_ms() - int(since)
        folder.note("thawed", f"{awake_ms()}\nfrozen \npaused {paused_ms}")  # in one write, so as to count it once
    return bool(pids)


def _parents_first(pids: set[int]) -> list[set[int]]:
    table, generations = ProcessTable(), []
    parents = {pid: stat.parent for pid in pids if (stat := table.stat(pid))}
    while pids:
        generations.append({pid for pid in pids if parents.get(pid) not in pids} or pids)
        pids = pids - generations[-1]
    return generations


def _stop(pids: set[int]) -> None:
    send_signal(pids, signal.SIGSTOP)
    _await(pids, lambda pid, stat: stat.state not in (b"R", b"S"))


def _continue(pids: set[int]) -> None:
    """Waits until each has run. Only then is its parent told, and a SIGCHLD left pending would hide its exit."""
    table = ProcessTable()
    ticks_when_stopped = {pid: stat.cpu_ticks for pid in pids if (stat := table.stat(pid)) and stat.state == b"T"}
    send_signal(pids, signal.SIGCONT)
    _await(set(ticks_when_stopped), lambda pid, stat: stat.state != b"R" or stat.cpu_ticks != ticks_when_stopped[pid])


def _await(pids: set[int], done: Callable[[int, ProcessStat], bool]) -> None:
    deadline = time.monotonic() + SIGNAL_PATIENCE_S
    for pid in pids:
        while (stat := ProcessTable().stat(pid)) and not done(pid, stat) and time.monotonic() < deadline:
            time.sleep(0.001)


def _cgroup(record: LaunchRecord) -> Cgroup | None:
    return None if record.engine_isolates else record.cgroup  # an engine may have moved the task out of it


def _pids(record: LaunchRecord, folder: Folder) -> list[int]:
    if cgroup := _cgroup(record):
        return cgroup.pids()
    pids = _tree_pids(record, folder, record.mark)
    for step in Path(folder.path).glob("[0-9]*"):
        pids += _tree_pids(record, Folder(str(step)), f"{record.mark}-{step.name}")
    return pids


def _tree_pids(record: LaunchRecord, folder: Folder, mark: str) -> list[int]:
    wrapper = folder.lines().get("pid") if folder.locked() and not record.engine_isolates else None
    with closing(ProcessTree(mark, int(wrapper) if wrapper else None)) as tree:
        return tree.pids()
