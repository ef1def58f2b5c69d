"""What one launch of /bin/true costs an agent, under each kind of isolation that this machine has.

    sudo python benchmarks/launch.py [TASKS]

It drives a real agent with no manager, on a node with eight made-up devices, which each task is denied. CPU time is
that of the agent and all its children. The kinds take turns, and each figure is the median of their rounds.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.devices.trees import DeviceTree
from treadle.agent.accounts import user_name
from treadle.agent.expiry import uptime_ms
from treadle.agent.isolation.choice import KINDS, probe_isolation
from treadle.agent.lease import ENDLESS_MS
from treadle.agent.node import NodeAgent
from treadle.model.errors import TreadleError
from treadle.model.resources import Resources
from treadle.model.settings.node import NodeSettings
from treadle.protocol.agent import Attempt, Launch, Noted, Report
from treadle.protocol.program import Program

ROUNDS = 5
SLOTS = 16


async def measure(kind, folder, tasks):
    """Milliseconds of CPU for each launch, and launches each second."""
    home, reports = Path(tempfile.mkdtemp(dir=folder)), asyncio.Queue()
    program, user = Program(("/bin/true",), env=dict(os.environ)), user_name(os.geteuid())
    waiting = iter(range(tasks))

    async def launch_next():
        if (task := next(waiting, None)) is not None:
            launch = Launch(Attempt("1", task, 0), 0, user, program, Resources(256, 1000))
            await node.handle(launch, reports.put_nowait)

    with (
        closing(probe_isolation(kind, home)) as isolation,
        closing(NodeAgent(NodeSettings(), home, isolation, reports.put_nowait, None)) as node,
    ):
        await node.begin()
        node.renew_lease(uptime_ms() + 2 * ENDLESS_MS)
        began, began_cpu_s = time.monotonic(), sum(os.times()[:4])
        for _ in range(SLOTS):
            await launch_next()
        for _ in range(tasks):
            report = await reports.get()
            assert isinstance(report, Report) and report.exit.code == 0, report
            await node.handle(Noted(report.attempt), reports.put_nowait)
            await launch_next()
        return (sum(os.times()[:4]) - began_cpu_s) * 1000 / tasks, tasks / (time.monotonic() - began)


def main(tasks=1000):
    results = {kind: [] for kind in reversed(KINDS)}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        tree = DeviceTree(Path(folder, "root"))
        for slot in range(8):
            tree.vector_engine(slot)
        os.environ |= tree.env
        for _ in range(ROUNDS):
            for kind in list(results):
                try:
                    results[kind].append(asyncio.run(measure(kind, folder, tasks // ROUNDS)))
                except TreadleError as error:
                    print(f"{kind} is left out: {error}")
                    del results[kind]
    medians = {kind: [*map(statistics.median, zip(*rounds, strict=True))] for kind, rounds in results.items()}
    print(f"{'isolation':<12}{'CPU, ms':>9}{'added, ms':>11}{'launches/s':>12}")
    for kind, (cpu_ms, rate) in medians.items():
        print(f"{kind:<12}{cpu_ms:>9.2f}{cpu_ms - medians['none'][0]:>11.2f}{rate:>12.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
