"""Kills a node's tasks when its lease ends. The agent starts it, and it needs nothing more of the agent."""

import signal
import sys
import time
from contextlib import closing
from pathlib import Path

from treadle.agent.folder import Folder
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.family import Family, send
from treadle.agent.lease import lease_end_ms, uptime_ms
from treadle.agent.record import Record

LONGEST_SLEEP_S = 10  # a lease may be shortened, and a sleep does not count time spent suspended


def enforce(home: Path) -> bool:
    """Kills whatever holds a lease, and returns whether there was any."""
    found = False
    for path in (home / "containers").glob("*"):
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
        found = found or running or bool(pids)
    return found


def _pids(record: Record, folder: Folder, mark: str) -> list[int]:
    if record.cgroups and not record.engine:
        return Cgroup(record.cgroups).pids()
    wrapper = folder.lines().get("pid") if folder.locked() and not record.engine else None
    with closing(Family(mark, int(wrapper) if wrapper else None)) as family:
        return family.pids()


def main(home: Path) -> None:
    while True:
        left_s = (lease_end_ms(home) - uptime_ms()) / 1000
        if left_s <= 0 and not enforce(home):
            return
        time.sleep(min(max(left_s, 0.05), LONGEST_SLEEP_S))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
