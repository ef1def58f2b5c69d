"""Brings the demo's lab to life, around a manager in this process."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from treadle.config.load import OWN_FILE, load_settings
from treadle.demo import lab
from treadle.demo.agent import pretend
from treadle.manager.daemon import Daemon, listening
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.operations import perform
from treadle.model.errors import Refused
from treadle.protocol.address import SOCKET, ManagerAddress, short_path
from treadle.protocol.client import Drain
from treadle.web.mount import mount

BANNER = "Demo: made-up nodes, devices and jobs"
MOST_LIVE_JOBS = 12  # of one user, so that the queue never grows without end


@asynccontextmanager
async def demo_cluster(home: Path) -> AsyncIterator[ManagerAddress]:
    """Yields once it is busy. Its settings are in the home, where they can be edited and reloaded."""
    (home / OWN_FILE).write_text(lab.SETTINGS)
    read_settings = partial(load_settings, [home / OWN_FILE])
    nodes = lab.nodes()
    async with listening(home, read_settings, partial(mount, banner=BANNER), private=True) as daemon:
        with short_path(home / SOCKET) as path:
            address = ManagerAddress((path,))
            async with asyncio.TaskGroup() as group:
                work = [group.create_task(daemon.run())]
                await daemon.serving.wait()
                work.append(group.create_task(pretend(address, nodes)))
                assert daemon.manager
                while len(daemon.manager.agents.links) < len(nodes):
                    await asyncio.sleep(0.01)
                for node, reason in lab.DRAINED.items():
                    await perform(daemon.manager, Caller("demo", LOCAL, admin=True), Drain((node,), reason))
                work += [group.create_task(_keep_submitting(daemon, habit)) for habit in lab.HABITS]
                yield address
                for task in work:
                    task.cancel()


async def _keep_submitting(daemon: Daemon, habit: lab.Habit) -> None:
    """Begins with about as many jobs as the habit keeps running."""
    chance = random.Random(repr(habit))
    head_start = max(1, habit.seconds // habit.every_s)
    while daemon.manager:
        if daemon.manager.live_counts[habit.user] < MOST_LIVE_JOBS:
            with suppress(Refused):  # whoever tries the demo may have changed the queues
                await perform(daemon.manager, Caller(habit.user, LOCAL), habit.job(chance))
        head_start -= 1
        await asyncio.sleep(0 if head_start > 0 else chance.expovariate(1 / habit.every_s))
