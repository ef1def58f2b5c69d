"""Kills a node's tasks when its lease has ended, knowing them only from their folders."""

import signal
from contextlib import closing
from pathlib import Path

from treadle.agent.folder import Folder
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.family import Family, send
from treadle.agent.record import Record


def enforce(home: str) -> bool:
    """Kills whatever holds a lease, and returns whether there was any."""
    found = False
    for path in Path(home, "containers").glob("*"):
        folder = Folder(str(path))
        record = Record.load(folder)
        if not record or record.launch.program.keep_running:
            continue
        status, running = folder.lines(), folder.locked()
        if running and not {"exit", "lapsed"} & set(status):
            folder.note("lapsed")
        pids = _pids(record, folder, record.mark)
        for visit in path.glob("[0-9]*"):
            pids += _pids(record, Folder(str(visit)), f"{record.mark}-{visit.name}")
        send(pids, signal.SIGKILL)
        if "lapsed" in status and record.cgroups and not (running or pids):
            Cgroup(record.cgroups).remove()  # the agent may never be back
        found = found or running or bool(pids)
    return found


def _pids(record: Record, folder: Folder, mark: str) -> list[int]:
    if record.cgroups and not record.engine:
        return Cgroup(record.cgroups).pids()
    wrapper = folder.lines().get("pid") if folder.locked() and not record.engine else None
    with closing(Family(mark, int(wrapper) if wrapper else None)) as family:
        return family.pids()
