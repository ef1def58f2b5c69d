"""Trying a change: on a scheduler rebuilt from the facts of one moment, or in YARN mode on a replay from the start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.events import Event, Kill
from treadle.core.scheduler.records import NEVER
from treadle.model.facts import Fact, TaskFact
from treadle.model.jobs import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Settings
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import NativeReplay
from treadle.replay.record import ContainerRow, JobRow
from treadle.whatif.scenario import playback
from treadle.words.answer import DRAFT, Step

if TYPE_CHECKING:
    from treadle.replay.yarn.world import World

FIRST_STRIDE_MS = 1000
ReadSettings = Callable[[Sequence[str]], Settings]  # under these overrides


class Plan(Struct, frozen=True):
    """What someone could do: in words, and as the scheduler would see it."""

    steps: tuple[Step, ...] = ()
    overrides: tuple[str, ...] | None = None  # None leaves the settings unread
    events: tuple[Event, ...] = ()
    edits: tuple[Callable[[JobSpec], JobSpec], ...] = ()  # with any, the job is submitted afresh
    nodes: tuple[NodeSpec, ...] = ()

    def __add__(self, other: "Plan") -> "Plan":
        unread = self.overrides is None and other.overrides is None
        steps = {
            step.text.partition("=")[0] if step.kind == "change" else step: step for step in self.steps + other.steps
        }
        return Plan(
            tuple(steps.values()),  # of two values for one setting, the later stands
            None if unread else (self.overrides or ()) + (other.overrides or ()),
            self.events + other.events,
            self.edits + other.edits,
            self.nodes + other.nodes,
        )

    def edited(self, spec: JobSpec) -> JobSpec:
        for edit in self.edits:
            spec = edit(spec)
        return spec


class Trial:
    """One possible future, played only as far as is asked. `job` is the one in question, under its id there."""

    def __init__(self, replay: "NativeReplay | World", job: str, now_ms: int, granted: int) -> None:
        replay.run(now_ms)
        self.reasons = replay.why(job)
        self.record = replay.record
        self.job = job
        self._replay = replay
        self._now_ms = self._played_ms = now_ms
        self._granted = granted  # containers that it had been given before the one that it waits for
        self._grants: list[ContainerRow] = []
        self._seen = 0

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
        self._replay.run(self._played_ms)
        return True


class Bench(ABC):
    """One job at one moment, ready for plans to be tried on it."""

    def __init__(self, settings: Settings, read: ReadSettings, job: RecordedJob, now_ms: int) -> None:
        self.settings = settings
        self.job = job
        self.now_ms = now_ms
        self.prompt_ms = now_ms  # a start by this moment cannot be bettered
        self._read = read

    def settings_for(self, plan: Plan) -> Settings:
        return self.settings if plan.overrides is None else self._read(plan.overrides)

    @abstractmethod
    def trial(self, plan: Plan) -> Trial:
        """Raises a TreadleError if the plan's settings are not valid."""


class Rebuilt(Bench):
    def __init__(
        self, settings: Settings, read: ReadSettings, job: RecordedJob, now_ms: int, facts: list[Fact], work: Workload
    ) -> None:
        """`work` has the live jobs, and then those still to come."""
        super().__init__(settings, read, job, now_ms)
        self._facts = facts
        self._jobs = work.jobs
        self._running = sum(isinstance(f, TaskFact) and f.job == job.spec.id and f.state == "running" for f in facts)

    def trial(self, plan: Plan) -> Trial:
        job, jobs, events = self.job, self._jobs, plan.events
        if plan.edits and job.spec.id == DRAFT:
            job = replace(job, spec=plan.edited(job.spec))
            jobs = [*jobs[:-1], job]
        elif plan.edits:
            spec = plan.edited(job.spec)
            job = replace(job, spec=replace(spec, id=f"{spec.id} again"), submit_ms=self.now_ms)
            jobs = sorted([*jobs, job], key=lambda each: max(each.submit_ms, self.now_ms))
            events = (*events, Kill(self.job.spec.id))
        replay = NativeReplay(
            self.settings_for(plan), Workload(jobs, list(plan.nodes)), int, facts=self._facts, now_ms=self.now_ms
        )
        for event in events:
            replay.tell(event)
        return Trial(replay, job.spec.id, self.now_ms, 0 if plan.edits else self._running)


class Rerun(Bench):
    """Hadoop's schedulers keep more than facts can say, so here a plan is in force from the start of the trace."""

    def __init__(
        self, settings: Settings, read: ReadSettings, job: RecordedJob, now_ms: int, workload: Workload, granted: int
    ) -> None:
        super().__init__(settings, read, job, now_ms)
        self.prompt_ms += settings.yarn.node_beat_ms + settings.yarn.master_beat_ms
        self._workload = workload
        self._granted = granted

    def trial(self, plan: Plan) -> Trial:
        edited = replace(self.job, spec=plan.edited(self.job.spec))
        jobs = [edited if job.spec.id == edited.spec.id else job for job in self._workload.jobs]
        workload = replace(self._workload, jobs=jobs, nodes=[*self._workload.nodes, *plan.nodes])
        return Trial(playback(self.settings_for(plan), workload, "yarn"), edited.spec.id, self.now_ms, self._granted)
