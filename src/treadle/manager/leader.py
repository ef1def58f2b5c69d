"""One term of a manager as the leader. After any failure it ends, and the next is built from the store."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from treadle.core.decisions import Decision
from treadle.core.engine import Core
from treadle.manager.agents import Agents, is_remote
from treadle.manager.clock import HARMLESS_STEP_MS, SLACK_MS
from treadle.manager.job import ManagedJob
from treadle.manager.link import Link
from treadle.manager.notifications.notifier import Notifier
from treadle.manager.records import Record
from treadle.manager.state_machine import Site, StateMachine
from treadle.manager.store.batch import Batch
from treadle.model.facts import BookingFact, JobFact, NodeFact, TaskFact
from treadle.protocol.agent import Drained, Hello

log = logging.getLogger("treadle.manager")

TICK_S = 1
CLOCK_STORED_MS = 300_000  # so that a reboot never seems much longer than it was


class Manager(StateMachine):
    """The state machine with its agents, which carry out its decisions and vouch for its clock."""

    def __init__(self, site: Site, records: Iterable[Record], jobs: dict[str, ManagedJob]) -> None:
        super().__init__(site, records, jobs)
        self.agents = Agents(self)
        self.allocations = self.agents.allocations
        self.notifier = Notifier(self, self.allocations.on_node)
        self._ticker: asyncio.TimerHandle | None = None
        self._ticked = time.monotonic()
        self._clock_is_doubted = False

    async def begin(self) -> None:
        """Stores a new epoch. Until that works, the manager only answers questions and renews leases."""
        self.site.store.require_reserve()
        counters = self.clock.stored(replace(self.counters, epoch=self.counters.epoch + 1))
        batch = Batch()
        batch.put_record(counters)
        await self.site.store.database.write(batch.statements())
        self.counters, self.read_only_reason = counters, ""
        self.agents.begin()
        self._ticked = time.monotonic()
        self._tick()

    def end(self, cause: Exception) -> None:
        super().end(cause)
        self.agents.hang_up()
        if self._ticker:
            self._ticker.cancel()

    def greet(self, hello: Hello, peer_address: str) -> Link:
        """Takes an agent's full report. Raises Refused if it has no place here."""
        self.agents.check(hello)
        if is_remote(hello):
            self.clock.note_peer(hello.node.name, hello.wall_ms)
            self._follow_wall_clock()
        return self.agents.register(hello, peer_address)

    def _carry_out(self, decided: Iterable[Decision]) -> None:
        self.allocations.carry_out(decided)

    def _drain_changed(self, fact: NodeFact) -> None:
        self.allocations.send_when_stored(fact.key, [Drained(fact.drain is not None)])

    def _jobs_changed(self, changes: Sequence[tuple[ManagedJob, JobFact]]) -> None:
        self.notifier.jobs_changed(changes)

    def _task_requeued(self, job: ManagedJob, before: TaskFact) -> None:
        self.notifier.task_requeued(job, before)

    # Time.

    def _wake(self) -> None:
        self._notice_a_pause()
        super()._wake()

    def _tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self._notice_a_pause()
        self._follow_wall_clock()
        if self.now_ms() - self.counters.now_ms > CLOCK_STORED_MS:
            self._store_clock()
        if (warning := self.clock.warning()) and not self._clock_is_doubted:
            log.warning("%s", warning)
        self._clock_is_doubted = bool(warning)

    def _notice_a_pause(self) -> None:
        """A manager that was suspended or stalled knows no more of its nodes than after a restart."""
        paused_s, self._ticked = time.monotonic() - self._ticked - TICK_S, time.monotonic()
        if (slept_ms := self.clock.slept_ms()) > SLACK_MS:
            self._step_clock(slept_ms)
        elif paused_s * 1000 > 2 * self.agents.ping_ms:
            self.agents.begin()

    def _follow_wall_clock(self) -> None:
        """Steps to the wall clock if that is harmless or vouched for. Live jobs never see the time go back."""
        error_ms = self.clock.error_ms()
        if abs(error_ms) <= SLACK_MS or (error_ms < 0 and self.jobs) or self.read_only_reason:
            return
        confirmed = self.site.settings.manager.trust_clock or self.clock.is_vouched_for()
        nothing_at_stake = not self.jobs and not self.records(BookingFact)
        if confirmed or abs(error_ms) <= HARMLESS_STEP_MS or (nothing_at_stake and self.is_alone()):
            self._step_clock(error_ms)

    def _step_clock(self, by_ms: int) -> None:
        if self.jobs:
            self.agents.begin()  # so that no time limit passes before each node has said how long its tasks have run
        self.clock.step(by_ms)
        self._store_clock()
        self._set_alarm(None)
        if by_ms < 0:  # a core's time cannot go back, so it is rebuilt
            self.core = Core(self.site.settings, self.facts(), self.now_ms())
        self.apply()

    def _store_clock(self) -> None:
        self.counters = self.clock.stored(self.counters)
        self.journal.batch.put_record(self.counters)
