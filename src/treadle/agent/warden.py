"""Kills a node's tasks when its lease ends. The agent starts it, and it needs nothing more of the agent."""

import signal
import sys
import time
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
        family = Family(record.mark, int(status["pid"]) if running and "pid" in status else None)
        pids = {*family.pids(), *(Cgroup(record.cgroups).pids() if record.cgroups else ())}
        family.close()
        send(pids, signal.SIGKILL)
        found = found or running or bool(pids)
    return found


def main(home: Path) -> None:
    while True:
        left_s = (lease_end_ms(home) - uptime_ms()) / 1000
        if left_s <= 0 and not enforce(home):
            return
        time.sleep(min(max(left_s, 0.05), LONGEST_SLEEP_S))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
