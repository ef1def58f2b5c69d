"""Runs the demo: a manager in this process, with fake agents and users."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path

from treadle.config.load import OWN_FILE, load_settings
from treadle.demo import lab
from treadle.demo.agent import pretend
from treadle.demo.past import invent_past
from treadle.manager.daemon import Daemon, first_of, listening
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.operations import perform
from treadle.model.errors import Refused
from treadle.model.nodes import NodeSpec
from treadle.protocol.address import SOCKET, ManagerAddress, short_path
from treadle.protocol.agent import Attempt
from treadle.web.mount import mount

BANNER = "Demo: made-up nodes, devices and jobs"
PAST_MS = 3_600_000
MOST_LIVE_JOBS = 12  # of one user, so that the queue never grows without end

Look = Callable[[ManagerAddress], Awaitable[None]]


async def run_demo(home: Path, look: Look) -> None:
    """Runs for as long as `look` does. Its settings are in the home, where they can be edited and reloaded."""
    (home / OWN_FILE).write_text(lab.SETTINGS)
    read_settings = partial(load_settings, [home / OWN_FILE])
    nodes = lab.nodes()
    async with listening(home, read_settings, partial(mount, banner=BANNER), private=True) as daemon:
        past = [
            (at_ms, habit.user, request)
            for habit in lab.habits()
            for at_ms, request in takewhile(lambda job: job[0] <= PAST_MS, habit.jobs())
        ]
        await invent_past(daemon.site, PAST_MS, nodes, lab.DRAINED, past)
        with short_path(home / SOCKET) as path:
            await first_of(daemon.run(), _populate(daemon, ManagerAddress((path,)), nodes, look))


async def _populate(daemon: Daemon, address: ManagerAddress, nodes: list[NodeSpec], look: Look) -> None:
    async def look_when_ready() -> None:
        while not daemon.manager or len(daemon.manager.agents.links) < len(nodes):
            await asyncio.sleep(0.02)
        await look(address)

    def head_start_ms(attempt: Attempt) -> int:
        """A task of the made-up past has been running since then."""
        assert daemon.manager
        job = daemon.manager.jobs.get(attempt.job)
        return daemon.manager.now_ms() - job.latest[attempt.task].start_ms if job else 0

    await daemon.serving.wait()
    submitters = (_keep_submitting(daemon, habit) for habit in lab.habits())
    await first_of(pretend(address, nodes, head_start_ms), look_when_ready(), *submitters)


async def _keep_submitting(daemon: Daemon, habit: lab.Habit) -> None:
    now_ms = PAST_MS
    for at_ms, request in dropwhile(lambda job: job[0] <= PAST_MS, habit.jobs()):
        await asyncio.sleep((at_ms - now_ms) / 1000)
        now_ms = at_ms
        if daemon.manager and daemon.manager.live_counts[habit.user] < MOST_LIVE_JOBS:
            with suppress(Refused):  # whoever tries the demo may have changed the queues
                await perform(daemon.manager, Caller(habit.user, LOCAL), request)
