"""Trying a change: on a scheduler rebuilt from the facts of one moment, or in YARN mode on a replay from the start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.events import KillJob, NodeUp
from treadle.core.scheduler.records import NEVER
from treadle.model.facts import Fact, TaskFact
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import NativeReplay
from treadle.replay.record import ContainerRow, JobRow
from treadle.whatif.forecast import Outlook
from treadle.whatif.scenario import playback
from treadle.whatif.why.plans import Plan
from treadle.words.answer import DRAFT

if TYPE_CHECKING:
    from treadle.replay.hadoop.world import World

FIRST_STRIDE_MS = 1000
TIME_CHECKS = 1000  # on the way to the moment in question
ReadSettings = Callable[[Sequence[str]], Settings]  # under these overrides


class OutOfTime(Exception):
    pass


class Trial:
    """One possible future, played only as far as is asked. `job` is the one in question, under its id there."""

    def __init__(
        self, runner: "TrialRunner", replay: "NativeReplay | World", job: str, granted: int, from_ms: int
    ) -> None:
        self.record = replay.record
        self.job = job
        self._runner = runner
        self._replay = replay
        self._now_ms = self._played_ms = runner.now_ms
        self._granted = granted  # containers that it had been given before the one that it waits for
        self._grants: list[ContainerRow] = []
        self._seen = 0
        for at_ms in (*range(from_ms, runner.now_ms, (runner.now_ms - from_ms) // TIME_CHECKS + 1), runner.now_ms):
            self._play_to(at_ms)
        self.reasons = replay.why(job)
        self.idle_holders = replay.core.idle_holders(job) if isinstance(replay, NativeReplay) else []

    def start_ms(self, by_ms: int) -> int:
        """When the job gets its next container; NEVER if not by then."""
        while True:
            fresh, self._seen = self.record.containers[self._seen :], len(self.record.containers)
            self._grants += [row for row in fresh if row.job.recorded.spec.id == self.job]
            if len(self._grants) > self._granted:
                return self._grants[self._granted].allocated_ms
            if not self._play_on(by_ms):
                return NEVER

    def outcomes(self, submitted_by_ms: int, by_ms: int) -> dict[str, JobRow]:
        """The jobs submitted by the first moment, played until they have ended or to the second."""
        rows = [row for row in self.record.jobs if row.recorded.submit_ms <= submitted_by_ms]
        while any(row.state == "stuck" for row in rows) and self._play_on(by_ms):
            pass
        return {row.recorded.spec.id: row for row in rows}

    def _play_on(self, by_ms: int) -> bool:
        if self._played_ms >= by_ms:
            return False
        self._played_ms = min(by_ms, self._played_ms + max(FIRST_STRIDE_MS, (self._played_ms - self._now_ms) // 2))
        self._play_to(self._played_ms)
        return True

    def _play_to(self, at_ms: int) -> None:
        if monotonic() > self._runner.deadline_s:
            raise OutOfTime
        self._replay.run(at_ms)


@dataclass
class TrialRunner(ABC):
    """One job at one moment, ready for plans to be tried on it."""

    settings: Settings
    read: ReadSettings
    job: RecordedJob
    now_ms: int
    deadline_s: float = field(default=inf, init=False)  # by the monotonic clock; after it, trials raise OutOfTime

    @property
    def prompt_ms(self) -> int:
        """A start by this moment cannot be bettered."""
        return self.now_ms

    def guessed_jobs(self, trial: Trial, by_ms: int) -> list[str]:
        """The jobs whose guessed run times may have decided what happened in the trial by then."""
        return []

    def settings_for(self, plan: Plan) -> Settings:
        return self.read(plan.changes) if plan.changes or plan.reloads else self.settings

    @abstractmethod
    def trial(self, plan: Plan) -> Trial:
        """Raises a TreadleError if the plan's settings are not valid, or a step of it is refused."""


@dataclass
class RebuildingRunner(TrialRunner):
    """Tries each plan on a scheduler that is rebuilt from the facts of the moment."""

    facts: list[Fact]
    jobs: list[RecordedJob]  # the live ones, and then those still to come
    outlook: Outlook | None = None  # gives durations, where none are recorded
    baseline_ms: int = 0  # the date at time 0

    @cached_property
    def _running(self) -> int:
        return sum(isinstance(f, TaskFact) and f.job == self.job.spec.id and f.state == "running" for f in self.facts)

    def guessed_jobs(self, trial: Trial, by_ms: int) -> list[str]:
        guesses_ms = self.outlook.guesses_ms(trial.record) if self.outlook and by_ms > self.now_ms else {}
        latest_first = sorted(guesses_ms, key=lambda job: -guesses_ms[job])
        return [job for job in latest_first if guesses_ms[job] <= by_ms]

    def trial(self, plan: Plan) -> Trial:
        job, jobs, events, id = self.job, self.jobs, plan.events, self.job.spec.id
        if plan.options:
            spec = plan.edited(job.spec)
            durations_ms = self.outlook.durations_ms(spec) if self.outlook else job.durations_ms
            job = replace(job, spec=spec, durations_ms=durations_ms)
        if plan.resubmits and id != DRAFT:
            job = replace(job, spec=replace(job.spec, id=f"{id} again", priority_granted=False), submit_ms=self.now_ms)
            jobs = sorted([*jobs, job], key=lambda each: max(each.submit_ms, self.now_ms))
            events.append(KillJob(id))
        elif plan.options:
            jobs = [job if each.spec.id == id else each for each in jobs]
        workload = Workload(jobs, [], baseline_ms=self.baseline_ms)
        replay = NativeReplay(self.settings_for(plan), workload, int, facts=self.facts, now_ms=self.now_ms)
        for event in events:
            replay.tell(event)
        return Trial(self, replay, job.spec.id, 0 if plan.resubmits else self._running, self.now_ms)


@dataclass
class ReplayingRunner(TrialRunner):
    """Tries each plan by replaying from the start of the trace, as Hadoop's schedulers cannot be rebuilt from facts."""

    workload: Workload
    granted: int  # containers that the job has had by this moment

    @property
    def prompt_ms(self) -> int:
        return self.now_ms + self.settings.yarn.node_heartbeat_ms + self.settings.yarn.master_heartbeat_ms

    def trial(self, plan: Plan) -> Trial:
        edited = replace(self.job, spec=plan.edited(self.job.spec))
        jobs = [edited if job.spec.id == edited.spec.id else job for job in self.workload.jobs]
        nodes = {node.name: node for node in self.workload.nodes}
        nodes |= {event.spec.name: event.spec for event in plan.events if isinstance(event, NodeUp)}
        workload = replace(self.workload, jobs=jobs, nodes=list(nodes.values()))
        return Trial(self, playback(self.settings_for(plan), workload, "yarn"), edited.spec.id, self.granted, 0)
