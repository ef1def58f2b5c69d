"""The core on the real clock, with every fact stored before anything is done about it."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from treadle.core.decisions import Decision, Refusal
from treadle.core.engine import Core
from treadle.core.events import Event
from treadle.manager import notices
from treadle.manager.clock import Clock
from treadle.manager.extension import Extension
from treadle.manager.job import ManagedJob
from treadle.manager.journal import Journal
from treadle.manager.limits import IDS_PER_SECOND, RateLimiter
from treadle.manager.notices import Notice, Notices
from treadle.manager.records import Counters, NodeRecord, Record
from treadle.manager.store import Store
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import Fact, Gone, JobFact, Keyed, NodeFact, TaskFact
from treadle.model.settings import Settings
from treadle.protocol.address import ManagerAddress

READ_AT_START = ("listen", "addresses", "store", "certificate", "private_key", "lease_ms")
Kind = TypeVar("Kind", bound=Keyed)


@dataclass
class Site:
    """What a manager's process keeps from one term as the leader to the next."""

    settings: Settings
    read_settings: Callable[[], Settings]
    store: Store
    private: bool
    address: ManagerAddress | None = None  # for other machines, without a token
    host: str = "127.0.0.1"  # by which they reach this one
    notices: Notices = field(default_factory=Notices)

    async def read_again(self) -> tuple[Settings, list[str]]:
        """The settings as they now stand, but for those that only a start can change, and warnings."""
        before, after = self.settings, await asyncio.to_thread(self.read_settings)
        fixed = {name: getattr(before.manager, name) for name in READ_AT_START}
        changed = [name for name, value in fixed.items() if getattr(after.manager, name) != value]
        waiting = [f"manager.{name.removesuffix('_ms')}" for name in changed]
        waiting += ["[node]"] if after.node != before.node else []
        warnings = [*after.warnings, *(f"the change to {name} takes effect at the next start" for name in waiting)]
        return replace(after, manager=replace(after.manager, **fixed), node=before.node), warnings


class StateMachine(ABC):
    """Feeds events to the core, and keeps the jobs and records in memory and in the store up with its facts."""

    def __init__(self, site: Site, records: Iterable[Record], jobs: dict[str, ManagedJob]) -> None:
        self.site = site
        self.jobs = jobs  # all that have not ended, and those whose end is being stored
        self.read_only_reason = "the manager is starting"  # why nothing can be changed; empty once it can
        self.journal = Journal(site.store.database)
        self._records: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for record in records:
            self._records[record.tag()][record.key] = record
        self.counters = self.records(Counters).get("") or Counters("", secrets.token_hex(8))
        self.clock = Clock(self.counters, alone=self.is_alone())
        self.handled_ms = self.clock.now_ms()  # the core's latest moment
        self.rounds = 0  # counts the calls to the core, so that what is worked out from its facts can tell its age
        self.core = Core(site.settings, self.facts(), self.handled_ms)
        self.extensions: dict[str, Extension] = {}  # by name, those that are in use
        self.listening_since = 0.0  # when it last could not hear agents, or did not lead; leases count from then on
        self.resend_keys: dict[str, str] = {}  # the jobs of submissions that may not be stored yet
        self.live_counts: defaultdict[str, int] = defaultdict(int)  # of jobs, by user
        self.live_bytes: defaultdict[str, int] = defaultdict(int)  # of their submissions
        for job in jobs.values():
            self.live_counts[job.fact.spec.user] += 1
            self.live_bytes[job.fact.spec.user] += job.submission_bytes
        self._id_rate_limiter = RateLimiter("new jobs")
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_ms: int | None = None

    @abstractmethod
    def _carry_out(self, decided: Iterable[Decision]) -> None: ...

    @abstractmethod
    def _drain_changed(self, fact: NodeFact) -> None: ...

    @abstractmethod
    def _jobs_changed(self, changes: Sequence[tuple[ManagedJob, JobFact]]) -> None: ...

    @abstractmethod
    def _task_requeued(self, job: ManagedJob, before: TaskFact) -> None: ...

    def end(self, cause: Exception) -> None:
        self.read_only_reason = str(cause)
        self.journal.fail(cause)
        self._set_alarm(None)

    def is_leader(self) -> bool:
        if not (answer := self.site.store.database.is_leader()):
            self.listening_since = time.monotonic()
        return answer

    def new_id(self) -> str:
        self._id_rate_limiter.spend(IDS_PER_SECOND)
        return str(self.counters.last_id + 1)

    def spend_id(self, count: int = 1) -> None:
        self.counters = replace(self.counters, last_id=self.counters.last_id + count, now_ms=self.handled_ms)
        self.journal.batch.put_record(self.counters)

    def now_ms(self) -> int:
        return self.clock.now_ms()

    def is_alone(self) -> bool:
        """Whether the cluster has no other machine."""
        return not any(record.remote for record in self.records(NodeRecord).values())

    # The core.

    def apply(self, *happened: Event) -> list[TreadleError]:
        """Tells the core, and arranges for what follows. Returns the errors of any events that it refused."""
        if self.read_only_reason:
            return [Refused(f"nothing can be changed just now: {self.read_only_reason}")]
        try:
            self.handled_ms = self.now_ms()
            self.rounds += 1
            decided = self.core.handle(self.handled_ms, list(happened))
            self._carry_out(decided)
            self._take_facts()
            self._set_alarm(self.core.wake_ms())
        except Exception as fault:  # the core may be half way through a change
            self.end(fault)
            raise
        return [decision.error for decision in decided if isinstance(decision, Refusal)]

    def apply_or_raise(self, *wanted: Event) -> None:
        """Like `apply`, but raises the first refusal."""
        for error in self.apply(*wanted):
            raise error

    def try_out(self, *wanted: Event) -> None:
        """Raises what the core would refuse of several events, so that `apply_or_raise` can do all or none."""
        trial = Core(self.site.settings, self.facts(), self.now_ms(), keep_facts=False) if len(wanted) > 1 else None
        for decision in trial.handle(self.now_ms(), list(wanted)) if trial else ():
            if isinstance(decision, Refusal):
                raise decision.error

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
                job = self.jobs[fact.job]
                was = job.tasks.get(fact.task)
                job.set_task(fact.task, fact)
                if was and was.state == "running" and (fact.state == "waiting" or fact.attempt > was.attempt):
                    self._task_requeued(job, was)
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
        before = [(self.jobs[job_id], self.jobs[job_id].fact) for job_id, job_fact in changed.items() if job_fact]
        for job_id, job_fact in changed.items():
            self._job_changed(self.jobs[job_id], job_fact)
        self._jobs_changed(before)

    def _job_changed(self, job: ManagedJob, fact: JobFact | None) -> None:
        if fact:
            before, was_live = job.fact, bool(job.fact.queue) and not job.ended
            job.set_fact(fact)
            if (fact.queue, fact.spec.project) != (before.queue, before.spec.project):
                for allocation in job.running():
                    allocation.move(fact.queue, self.handled_ms)
                    allocation.project = fact.spec.project  # admission may settle it, and grant, in one moment
                    self.journal.batch.put_allocation(allocation)
            self.live_counts[fact.spec.user] += (not job.ended) - was_live
            self.live_bytes[fact.spec.user] += ((not job.ended) - was_live) * job.submission_bytes
            for notice in notices.of_job(job, before):
                self.notify(notice)
            if job.ended and job.extension:
                self.extensions[job.extension].job_ended(job)
        self.journal.batch.put_job(job)
        self.journal.then(partial(self._job_stored, job, job.fact))

    def _job_stored(self, job: ManagedJob, fact: JobFact) -> None:
        job.announce()
        if job.ended and job.fact is fact:
            self.jobs.pop(job.id, None)

    def _node_changed(self, fact: NodeFact) -> None:
        before = self.records(NodeFact).get(fact.key)
        for notice in notices.of_node(fact, before):
            self.notify(notice)
        if before and before.drain != fact.drain:
            self._drain_changed(fact)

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
