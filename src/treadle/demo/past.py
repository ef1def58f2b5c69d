"""Gives a new store a past: a manager lives through it at full speed, on a clock of its own."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from treadle.core.engine import Core
from treadle.demo.agent import FakeTask, hello
from treadle.manager.daemon import first_of
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.leader import Manager
from treadle.manager.operations import perform
from treadle.manager.operations.overview import SAMPLE_S, keep_load
from treadle.manager.operations.submit import submit
from treadle.manager.state_machine import Site
from treadle.model.errors import Refused
from treadle.model.nodes import NodeSpec
from treadle.protocol import agent
from treadle.protocol.client import Drain, Submit

STEP_MS = SAMPLE_S * 1000
Arrival = tuple[int, str, Submit]  # milliseconds into the past's span, and the user


class _FastForwardManager(Manager):
    """A manager whose clock moves only when `pass_time` says so."""

    def __init__(self, site: Site, span_ms: int) -> None:
        super().__init__(site, (), {})
        self.clock_ms = self.handled_ms - span_ms
        self.core = Core(site.settings, (), self.clock_ms)
        self._ends: list[tuple[int, str, agent.Attempt, FakeTask]] = []
        self._seen: set[agent.Attempt] = set()

    def now_ms(self) -> int:
        return self.clock_ms

    def new_id(self) -> str:
        return str(self.counters.last_id + 1)

    def pass_time(self, until_ms: int) -> None:
        """Moves the clock on, and reports the tasks that end meanwhile, as their agents would."""
        for node, runs in self.allocations.on_node.items():
            for attempt in runs.keys() - self._seen:
                self._seen.add(attempt)
                run = runs[attempt]
                task = FakeTask(attempt, self.jobs[attempt.job].submission.program, run.size)
                heapq.heappush(self._ends, (run.start_ms + int(task.lifetime_s * 1000), node, attempt, task))
        while self._ends and self._ends[0][0] <= until_ms:
            end_ms, node, _, task = heapq.heappop(self._ends)
            self.clock_ms = max(self.clock_ms, end_ms)
            task.run_its_course()
            self.agents.receive(self.agents.links[node], [task.report()])
        self.clock_ms = until_ms


async def invent_past(
    site: Site, span_ms: int, nodes: Sequence[NodeSpec], drained: Mapping[str, str], arrivals: Iterable[Arrival]
) -> None:
    """Fills the store with `span_ms` of history. Tasks that still run at its end restart when their agents connect."""
    await site.store.prepare()
    manager = _FastForwardManager(site, span_ms)
    began_ms, due = manager.clock_ms, sorted(arrivals, key=lambda arrival: -arrival[0])

    async def live() -> None:
        for node in nodes:
            manager.greet(hello(node), node.name)
        await manager.journal.settled()
        for name, reason in drained.items():
            await perform(manager, Caller("demo", LOCAL, admin=True), Drain((name,), reason))
        for step_ms in range(0, span_ms + 1, STEP_MS):
            while due and due[-1][0] <= step_ms:
                _, user, request = due.pop()
                await submit(manager, Caller(user, LOCAL), request)
            keep_load(manager)
            manager.pass_time(began_ms + min(span_ms, step_ms + STEP_MS))
        await manager.journal.settled()

    await manager.begin()
    try:
        await first_of(live(), manager.journal.run())
    finally:
        manager.end(Refused("the past is over"))
