"""Brings the demo's lab to life, around a manager in this process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path

from treadle.config.load import OWN_FILE, load_settings
from treadle.demo import lab
from treadle.demo.agent import pretend
from treadle.demo.past import invent_past
from treadle.manager.daemon import Daemon, listening
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.operations import perform
from treadle.model.errors import Refused
from treadle.protocol.address import SOCKET, ManagerAddress, short_path
from treadle.web.mount import mount

BANNER = "Demo: made-up nodes, devices and jobs"
PAST_MS = 3_600_000
MOST_LIVE_JOBS = 12  # of one user, so that the queue never grows without end


@asynccontextmanager
async def demo_cluster(home: Path) -> AsyncIterator[ManagerAddress]:
    """Yields once it is busy. Its settings are in the home, where they can be edited and reloaded."""
    (home / OWN_FILE).write_text(lab.SETTINGS)
    read_settings = partial(load_settings, [home / OWN_FILE])
    nodes = lab.nodes()
    async with listening(home, read_settings, partial(mount, banner=BANNER), private=True) as daemon:
        past = [
            (at_ms, habit.user, request)
            for habit in lab.HABITS
            for at_ms, request in takewhile(lambda job: job[0] <= PAST_MS, habit.jobs())
        ]
        await invent_past(daemon.site, PAST_MS, nodes, lab.DRAINED, past)
        with short_path(home / SOCKET) as path:
            address = ManagerAddress((path,))
            async with asyncio.TaskGroup() as group:
                work = [group.create_task(daemon.run())]
                await daemon.serving.wait()
                work.append(group.create_task(pretend(address, nodes)))
                await daemon.first_node()
                work += [group.create_task(_keep_submitting(daemon, habit)) for habit in lab.HABITS]
                yield address
                for task in work:
                    task.cancel()


async def _keep_submitting(daemon: Daemon, habit: lab.Habit) -> None:
    now_ms = PAST_MS
    for at_ms, request in dropwhile(lambda job: job[0] <= PAST_MS, habit.jobs()):
        await asyncio.sleep((at_ms - now_ms) / 1000)
        now_ms = at_ms
        if daemon.manager and daemon.manager.live_counts[habit.user] < MOST_LIVE_JOBS:
            with suppress(Refused):  # whoever tries the demo may have changed the queues
                await perform(daemon.manager, Caller(habit.user, LOCAL), request)
