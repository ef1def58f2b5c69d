"""One term of a manager in charge: the core, on the real clock, with every fact stored before anything is done.

After any failure the term ends, and the next is built from the store, as after a restart.
"""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from treadle.core.decisions import Refusal
from treadle.core.engine import Core
from treadle.core.events import Event
from treadle.manager import notices
from treadle.manager.agents import Agents
from treadle.manager.clock import HARMLESS_STEP_MS, SLACK_MS, Clock
from treadle.manager.extension import Extension
from treadle.manager.job import Job
from treadle.manager.journal import Journal
from treadle.manager.limits import IDS_PER_SECOND, Pace
from treadle.manager.notices import Notice, Notices
from treadle.manager.records import Counters, NodeRecord, Record
from treadle.manager.store import Store
from treadle.manager.store.batch import Batch
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import BookingFact, Fact, Gone, JobFact, Keyed, NodeFact, TaskFact
from treadle.model.settings import Settings
from treadle.protocol.address import ManagerAddress

log = logging.getLogger("treadle.manager")

TICK_S = 1
CLOCK_STORED_MS = 300_000  # so that a reboot never seems much longer than it was
READ_AT_START = ("listen", "addresses", "store", "certificate", "private_key", "lease_ms")
Kind = TypeVar("Kind", bound=Keyed)


@dataclass
class Site:
    """What outlasts a term."""

    settings: Settings
    read_settings: Callable[[], Settings]
    store: Store
    private: bool
    address: ManagerAddress | None = None  # for other machines, without a token
    host: str = "127.0.0.1"  # by which they reach this one
    notices: Notices = field(default_factory=Notices)
    extend: Callable[["Manager"], Extension] = lambda manager: Extension()

    async def read_again(self) -> tuple[Settings, list[str]]:
        """The settings as they now stand, but for those that only a start can change, and warnings."""
        before, after = self.settings, await asyncio.to_thread(self.read_settings)
        fixed = {name: getattr(before.manager, name) for name in READ_AT_START}
        changed = [name for name, value in fixed.items() if getattr(after.manager, name) != value]
        waiting = [f"manager.{name.removesuffix('_ms')}" for name in changed]
        waiting += ["[node]"] if after.node != before.node else []
        warnings = [*after.warnings, *(f"the change to {name} takes effect at the next start" for name in waiting)]
        return replace(after, manager=replace(after.manager, **fixed), node=before.node), warnings


class Manager:
    def __init__(self, site: Site, records: Iterable[Record], jobs: dict[str, Job]) -> None:
        self.site = site
        self.jobs = jobs  # all that have not ended, and those whose end is being stored
        self.read_only_reason = "the manager is starting"  # why nothing can be changed; empty once it can
        self.journal = Journal(site.store.database)
        self._records: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for record in records:
            self._records[record.tag()][record.key] = record
        self.counters = self.records(Counters).get("") or Counters("", secrets.token_hex(8))
        self.clock = Clock(self.counters, alone=self._is_alone())
        self.handled_ms = self.clock.now_ms()  # the core's latest moment
        self.core = Core(site.settings, self.facts(), self.handled_ms)
        self.agents = Agents(self)
        self.resend_keys: dict[str, str] = {}  # the jobs of submissions that may not be stored yet
        self.live_counts: defaultdict[str, int] = defaultdict(int)  # of jobs, by user
        self.live_bytes: defaultdict[str, int] = defaultdict(int)  # of their submissions
        for job in jobs.values():
            self.live_counts[job.fact.spec.user] += 1
            self.live_bytes[job.fact.spec.user] += job.submission_bytes
        self._id_pace = Pace("new jobs")
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_ms: int | None = None
        self._ticker: asyncio.TimerHandle | None = None
        self._ticked = time.monotonic()
        self._clock_is_doubted = False
        self.extension = site.extend(self)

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
        self.read_only_reason = str(cause)
        self.journal.fail(cause)
        self.agents.hang_up()
        self._set_alarm(None)
        if self._ticker:
            self._ticker.cancel()

    def in_charge(self) -> bool:
        if not (answer := self.site.store.database.in_charge()):
            self.agents.silences.count_afresh()
        return answer

    def new_id(self) -> str:
        self._id_pace.spend(IDS_PER_SECOND)
        return str(self.counters.last_id + 1)

    def spend_id(self) -> None:
        self.counters = replace(self.counters, last_id=self.counters.last_id + 1, now_ms=self.handled_ms)
        self.journal.batch.put_record(self.counters)

    # Time.

    def now_ms(self) -> int:
        return self.clock.now_ms()

    def _tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self._notice_a_pause()
        self.follow_wall_clock()
        if self.now_ms() - self.counters.now_ms > CLOCK_STORED_MS:
            self._store_clock()
        if (warning := self.clock.warning()) and not self._clock_is_doubted:
            log.warning("%s", warning)
        self._clock_is_doubted = bool(warning)

    def _notice_a_pause(self) -> None:
        """After one, the manager knows no more of its nodes than after a restart."""
        paused_s, self._ticked = time.monotonic() - self._ticked - TICK_S, time.monotonic()
        if (slept_ms := self.clock.slept_ms()) > SLACK_MS:
            self._step_clock(slept_ms)
        elif paused_s * 1000 > 2 * self.agents.ping_ms:
            self.agents.begin()

    def follow_wall_clock(self) -> None:
        """Only where that can do no harm, or something vouches for it. Live jobs never see the time go back."""
        error_ms = self.clock.error_ms()
        if abs(error_ms) <= SLACK_MS or (error_ms < 0 and self.jobs) or self.read_only_reason:
            return
        confirmed = self.site.settings.manager.trust_clock or self.agents.vouch_for_wall_clock()
        nothing_at_stake = not self.jobs and not self.records(BookingFact)
        if confirmed or abs(error_ms) <= HARMLESS_STEP_MS or (nothing_at_stake and self._is_alone()):
            self._step_clock(error_ms)

    def _step_clock(self, by_ms: int) -> None:
        if self.jobs:
            self.agents.begin()  # so that no time limit passes before each node has said how long its tasks have run
        self.clock.step(by_ms)
        self._store_clock()
        self._set_alarm(None)
        if by_ms < 0:  # a core's time only goes on
            self.core = Core(self.site.settings, self.facts(), self.now_ms())
        self.apply()

    def _store_clock(self) -> None:
        self.counters = self.clock.stored(self.counters)
        self.journal.batch.put_record(self.counters)

    def _is_alone(self) -> bool:
        return not any(record.remote for record in self.records(NodeRecord).values())

    # The core.

    def apply(self, *happened: Event) -> list[TreadleError]:
        """Tells the core, and arranges for what follows. Returns the errors of any events that it refused."""
        if self.read_only_reason:
            return [Refused(f"nothing can be changed just now: {self.read_only_reason}")]
        try:
            self.handled_ms = self.now_ms()
            decided = self.core.handle(self.handled_ms, list(happened))
            self.agents.carry_out(decided)
            self._take_facts()
            self._set_alarm(self.core.wake_ms())
        except Exception as fault:  # the core may be half way through a change
            self.end(fault)
            raise
        return [decision.error for decision in decided if isinstance(decision, Refusal)]

    def demand(self, *wanted: Event) -> None:
        for error in self.apply(*wanted):
            raise error

    def demand_all(self, *wanted: Event) -> None:
        """All of them, or if any would be refused, none."""
        trial = Core(self.site.settings, self.facts(), self.now_ms(), keep_facts=False) if len(wanted) > 1 else None
        for decision in trial.handle(self.now_ms(), list(wanted)) if trial else ():
            if isinstance(decision, Refusal):
                raise decision.error
        self.demand(*wanted)

    def facts(self) -> list[Fact]:
        """All that it takes to build the core again."""
        facts = [record for kind in self._records.values() for record in kind.values() if isinstance(record, Fact)]
        for job in self.jobs.values():
            if not job.ended:
                facts += [job.fact, *job.tasks.values()]
        return facts

    def adopt(self, settings: Settings) -> None:
        """Goes on under new settings. If the core cannot be built with them, nothing changes."""
        self.core = Core(settings, self.facts(), self.now_ms())
        self.site.settings = settings
        self.apply()

    def _set_alarm(self, wake_ms: int | None) -> None:
        if wake_ms != self._alarm_ms:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_ms = wake_ms
            if wake_ms is not None:
                self._alarm = asyncio.get_running_loop().call_later((wake_ms - self.now_ms()) / 1000, self._wake)

    def _wake(self) -> None:
        self._alarm_ms = None
        self._notice_a_pause()
        self.apply()

    def _take_facts(self) -> None:
        facts = self.core.take_facts()
        if not facts:
            return
        batch = self.journal.batch
        self.counters = replace(self.counters, now_ms=self.handled_ms)
        batch.put_record(self.counters)
        changed: dict[str, JobFact | None] = {}
        for fact in facts:
            if isinstance(fact, TaskFact):
                self.jobs[fact.job].set_task(fact.task, fact)
                batch.put_task(fact)
                changed.setdefault(fact.job)
            elif isinstance(fact, JobFact):
                changed[fact.key] = fact
            elif isinstance(fact, Gone) and fact.of == TaskFact.tag():
                job_id, _, task = fact.key.rpartition("/")
                self.jobs[job_id].set_task(int(task), None)
                batch.delete_task(job_id, int(task))
                changed.setdefault(job_id)
            elif isinstance(fact, Gone):
                self._drop(fact.of, fact.key)
            else:
                if isinstance(fact, NodeFact):
                    self._node_changed(fact)
                self.keep(fact)
        for job_id, job_fact in changed.items():
            self._job_changed(self.jobs[job_id], job_fact)

    def _job_changed(self, job: Job, fact: JobFact | None) -> None:
        if fact:
            before, was_live = job.fact, bool(job.fact.queue) and not job.ended
            job.set_fact(fact)
            if fact.queue != before.queue:
                for run in job.latest.values():
                    if run.finish_ms is None:
                        run.move(fact.queue, self.handled_ms)
                        self.journal.batch.put_run(run)
            self.live_counts[fact.spec.user] += (not job.ended) - was_live
            self.live_bytes[fact.spec.user] += ((not job.ended) - was_live) * job.submission_bytes
            for notice in notices.of_job(job, before):
                self.notify(notice)
            if job.ended and fact.spec.open:
                self.extension.job_ended(job)
        self.journal.batch.put_job(job)
        self.journal.then(partial(self._job_stored, job, job.fact))

    def _job_stored(self, job: Job, fact: JobFact) -> None:
        job.announce()
        if job.ended and job.fact is fact:
            self.jobs.pop(job.id, None)

    def _node_changed(self, fact: NodeFact) -> None:
        before = self.records(NodeFact).get(fact.key)
        for notice in notices.of_node(fact, before):
            self.notify(notice)
        if before and before.drain != fact.drain:
            self.agents.drain_changed(fact)

    def notify(self, notice: Notice) -> None:
        self.journal.then(partial(self.site.notices.post, self.site.settings.manager.hook, notice))

    # Records: every fact that is not about a job, and the manager's own.

    def records(self, kind: type[Kind]) -> Mapping[str, Kind]:
        return self._records[kind.tag()]

    def keep(self, record: Record) -> None:
        kept = self._records[record.tag()]
        if kept.get(record.key) != record:
            kept[record.key] = record
            self.journal.batch.put_record(record)

    def drop(self, kind: type[Keyed], key: str) -> None:
        self._drop(kind.tag(), key)

    def _drop(self, kind: str, key: str) -> None:
        self._records[kind].pop(key, None)
        self.journal.batch.delete_record(kind, key)
