"""Native mode on a virtual clock. The core decides everything; this only plays the tasks."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Final

from msgspec.structs import replace

from treadle.core.decisions import Admitted, Decision, Grant, JobEnded, Refusal, StopTask, WarnTask
from treadle.core.engine import Core
from treadle.core.events import Ended, Event, KillJob, NodeUp, SubmitJob
from treadle.core.jobs.termination import grace_ms
from treadle.core.scheduler.records import NEVER
from treadle.model.errors import InputError
from treadle.model.facts import ENDED, Fact, JobFact, TaskFact
from treadle.model.job import MASTER
from treadle.model.reasons import Reason
from treadle.model.settings import Settings
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS, RecordedJob, Workload
from treadle.replay.idle_spans import IdleSpans, is_idle_for_good
from treadle.replay.pauses import Pauses
from treadle.replay.pooling import pooled
from treadle.replay.record import ContainerRow, JobRow, Progress, ReplayRecord
from treadle.replay.spending import earlier_spending
from treadle.words.amounts import duration
from treadle.words.reasons import brief

OUTCOMES: Final = {"done": "done", "killed": "killed", "timeout": "killed", "idle": "reclaimed"}  # by stop cause


class Play:
    """A job that has been submitted and has not ended."""

    def __init__(self, row: JobRow) -> None:
        spec = row.recorded.spec
        self.row = row
        self.id: str = spec.id
        self.durations_ms: list[int] = list(row.recorded.durations_ms)
        self.unstarted_ms: dict[int, int] = row.recorded.unstarted_ms.copy()
        self.checkpoints: bool = spec.notice_ms is not None or spec.requeue_on_timeout or row.recorded.resumes
        self.has_idle_spans = bool(row.recorded.idle_spans_ms)
        self.shortest_ms = 1 if spec.service else 0  # a task that starts again must let time pass
        self.saved_ms: dict[int, int] = {}  # work that checkpoints have kept, by task
        self.running: dict[int, PlayedAttempt] = {}
        self.spent: set[int] | None = set() if row.recorded.resumes else None  # tasks with no recorded time left


class PlayedAttempt:
    """A running task, and when it will end."""

    def __init__(self, play: Play, attempt: int, row: ContainerRow) -> None:
        self.play = play
        self.attempt = attempt
        self.row = row
        self.warned = False
        self.unharmed = False  # it was warned or stopped as idle, and that costs it no work
        self.end_ms = NEVER
        self.outcome = "done"  # unless it is told to stop


def without_default_job_cap(settings: Settings) -> Settings:
    """A trace may give all its jobs to one user, so a replay caps a user's jobs only where the settings say to."""
    if "manager.max_user_jobs" in settings.origins:
        return settings
    return replace(settings, manager=replace(settings.manager, max_user_jobs=NEVER))


class NativeReplay:
    """A task that is told to stop runs on through its grace. It then starts over, unless its job takes checkpoints."""

    def __init__(
        self,
        settings: Settings,
        workload: Workload,
        progress: Progress,
        keep_facts: bool = False,
        facts: Sequence[Fact] = (),
        now_ms: int = 0,
    ) -> None:
        """With facts it goes on from `now_ms`, and the workload begins with the jobs that are live in them."""
        self.core = Core(
            without_default_job_cap(settings),
            [*earlier_spending(settings, workload), *facts],
            now_ms,
            keep_facts=keep_facts,
            epoch_ms=workload.baseline_ms,
        )
        pool = pooled(settings, workload)
        workload = pool or workload
        if sum([len(job.durations_ms) for job in workload.jobs]) > MAX_TASKS:
            raise InputError(f"on separate nodes, the jobs have {TOO_MANY_TASKS}; cut the trace with --to")
        self.record = ReplayRecord(workload.jobs)
        self.record.pooled = pool is not None
        self.now_ms = now_ms
        self._progress = progress
        self._plays: dict[str, Play] = {}
        self._succeeded: dict[str, bool] = {}
        self._next_job = 0
        self._moments: list[int] = []  # a heap of the keys of `_endings`
        self._endings: dict[int, list[PlayedAttempt]] = {}
        self._events: list[Event] = []
        self._given_up: list[tuple[int, str]] = []  # a heap of jobs that never started, by when their record ends
        self._idle_spans = IdleSpans()
        self._resume(facts, settings)
        self._pauses = Pauses(settings.replay.pauses)
        for decision in self.core.handle(now_ms, [NodeUp(node) for node in workload.nodes]):
            self._carry_out(decision)
        self.record.queues = self.core.queues()
        self.record.cluster = self.core.total()
        self._submit_ms = self._next_submit_ms()

    def next_ms(self) -> int:
        """When something next happens."""
        if self._events:
            return self.now_ms
        wake_ms = self.core.wake_ms()
        # Compiled, `min` is quick only with two arguments.
        next_ms = min(min(self._submit_ms, self._pauses.next_ms), self._moments[0] if self._moments else NEVER)
        next_ms = min(min(next_ms, self._idle_spans.next_ms), self._given_up[0][0] if self._given_up else NEVER)
        return next_ms if wake_ms is None else min(next_ms, wake_ms)

    def run(self, until_ms: int = NEVER - 1) -> None:
        """Plays all that happens up to and at that moment."""
        while (next_ms := self.next_ms()) <= until_ms:
            self.now_ms = max(self.now_ms, next_ms)
            if self._moments and self._moments[0] <= self.now_ms:
                for run in self._endings.pop(heappop(self._moments)):
                    if run.row.released_ms < 0:
                        self._end(run)
            while self._given_up and self._given_up[0][0] <= self.now_ms:
                self._give_up(heappop(self._given_up)[1])
            if self._pauses.next_ms <= self.now_ms:
                self._events += self._pauses.advance(self.now_ms, self.core.nodes())
            if self._idle_spans.next_ms <= self.now_ms:
                self._events += self._idle_spans.advance(self.now_ms)
            while self._submit_ms <= self.now_ms:
                self._submit(self.record.jobs[self._next_job])
            events, self._events = self._events, []
            for decision in self.core.handle(self.now_ms, events):
                self._carry_out(decision)

    def why(self, job: str) -> list[Reason]:
        return self.core.why(job)

    def tell(self, event: Event) -> None:
        """Does at once something that the trace does not hold, as a command would. Raises the core's refusal."""
        for decision in self.core.handle(self.now_ms, [event]):
            if isinstance(decision, Refusal):
                raise decision.error
            self._carry_out(decision)

    def work_left(self) -> list[RecordedJob]:
        """The live jobs, less what their checkpoints have kept, and then those still to come."""
        live = []
        for play in self._plays.values():
            left_ms = [ms - play.saved_ms.get(task, 0) for task, ms in enumerate(play.durations_ms)]
            idle_spans_ms = {
                task: [
                    (since - play.saved_ms.get(task, 0), until - play.saved_ms.get(task, 0)) for since, until in spans
                ]
                for task, spans in play.row.recorded.idle_spans_ms.items()
            }
            live.append(replace(play.row.recorded, durations_ms=left_ms, idle_spans_ms=idle_spans_ms))
        return live + [row.recorded for row in self.record.jobs[self._next_job :]]

    def _resume(self, facts: Sequence[Fact], settings: Settings) -> None:
        jobs = {fact.key: fact for fact in facts if isinstance(fact, JobFact)}
        self._succeeded = {key: fact.state == "finished" for key, fact in jobs.items() if fact.state in ENDED}
        self._next_job = len(jobs) - len(self._succeeded)
        for row in self.record.jobs[: self._next_job]:
            job = jobs[row.recorded.spec.id]
            row.queue, row.start_ms = job.queue, job.start_ms
            self._plays[job.key] = Play(row)
        now_ms = self.now_ms
        for task in facts:
            if isinstance(task, TaskFact) and task.state == "running":
                self.now_ms = task.start_ms
                self._start(Grant(task.job, task.task, task.attempt, "task", task.room.node, task.room.size, ()))
                self._plays[task.job].running[task.task].unharmed = task.stop_cause == "idle"
                if task.stopped and task.stop_cause is not None:
                    self.now_ms = task.stop_ms or now_ms
                    grace = grace_ms(jobs[task.job].spec, settings.scheduler)
                    self._stop(StopTask(task.job, task.task, task.attempt, task.room.node, task.stop_cause, grace))
        self.now_ms = now_ms

    def _next_submit_ms(self) -> int:
        jobs = self.record.jobs
        return jobs[self._next_job].recorded.submit_ms if self._next_job < len(jobs) else NEVER

    def _submit(self, row: JobRow) -> None:
        self._next_job += 1
        self._submit_ms = self._next_submit_ms()
        self._plays[row.recorded.spec.id] = Play(row)
        self._events.append(SubmitJob(row.recorded.spec, self._succeeded))
        if row.recorded.unstarted_ms and len(row.recorded.unstarted_ms) == len(row.recorded.durations_ms):
            heappush(self._given_up, (row.recorded.recorded_finish_ms or 0, row.recorded.spec.id))

    def _give_up(self, job: str) -> None:
        """Its wait counts up to here, which is all that the record knows of it."""
        play = self._plays.get(job)
        if play is not None and play.row.start_ms is None:
            play.row.start_ms = self.now_ms
            self._events.append(KillJob(job, "", "finished"))

    def _carry_out(self, decision: Decision) -> None:
        if isinstance(decision, Grant):
            self._start(decision)
        elif isinstance(decision, StopTask):
            self._stop(decision)
        elif isinstance(decision, WarnTask):
            run = self._plays[decision.job].running[decision.task]
            run.warned, run.unharmed = True, decision.cause == "idle"
        elif isinstance(decision, Admitted):
            self._plays[decision.job].row.queue = decision.queue
        elif isinstance(decision, JobEnded):
            self._plays[decision.job].row.finish_ms = self.now_ms
            self._close(decision.job, "finished" if decision.state == "finished" else "failed", decision.message)
        elif isinstance(decision, Refusal) and isinstance(decision.event, SubmitJob):
            self._close(decision.event.spec.id, "rejected", str(decision.error))

    def _start(self, start: Grant) -> None:
        play, task = self._plays[start.job], start.task
        if play.row.start_ms is None:
            play.row.start_ms = self.now_ms
        row = ContainerRow(play.row, task, start.kind, start.node, start.size, self.now_ms)
        if start.devices:
            row.devices = "+".join([device.id for device in start.devices])
        self.record.containers.append(row)
        run = play.running[task] = PlayedAttempt(play, start.attempt, row)
        if play.unstarted_ms and task in play.unstarted_ms:
            left_ms = max(0, (play.row.recorded.recorded_finish_ms or 0) - self.now_ms)
            play.durations_ms[task] = min(play.unstarted_ms.pop(task), left_ms)
        if task != MASTER:
            duration_ms: int = play.durations_ms[task] - (play.saved_ms.pop(task, 0) if play.saved_ms else 0)
            self._end_at(run, self.now_ms + max(duration_ms, play.shortest_ms))
            if play.checkpoints:
                play.saved_ms[task] = play.durations_ms[task] - duration_ms
            if play.has_idle_spans:
                self._idle_spans.play(row, start.attempt, duration_ms)

    def _stop(self, stop: StopTask) -> None:
        run = self._plays[stop.job].running[stop.task]
        cause = stop.cause
        if cause == "timeout" and run.play.spent is not None:
            ran_ms = self.now_ms - run.row.allocated_ms
            if ran_ms < run.play.row.recorded.attempt_ms:
                self._events.append(KillJob(stop.job, f"it reached its time limit of {duration(ran_ms)}", "failed"))
        run.outcome = OUTCOMES.get(cause, "preempted")
        run.unharmed = cause == "idle" and is_idle_for_good(run.row, self.now_ms)
        if not stop.grace_ms or (stop.task == MASTER and cause == "done"):  # a master leaves when its job is done
            self._end(run)
        elif self.now_ms + stop.grace_ms < run.end_ms:
            self._end_at(run, self.now_ms + stop.grace_ms)

    def _end_at(self, run: PlayedAttempt, end_ms: int) -> None:
        run.end_ms = end_ms
        runs = self._endings.get(end_ms)
        if runs is None:
            self._endings[end_ms] = [run]
            heappush(self._moments, end_ms)
        else:
            runs.append(run)

    def _end(self, run: PlayedAttempt) -> None:
        row, play, outcome = run.row, run.play, run.outcome
        row.released_ms, row.outcome = self.now_ms, outcome
        del play.running[row.task]
        if play.checkpoints and row.task != MASTER:
            saved_ms = play.saved_ms.pop(row.task) + self.now_ms - row.allocated_ms
            if outcome != "done" or run.warned:  # one that ends under warning may be run again, with nothing left to do
                play.saved_ms[row.task] = saved_ms
        self._events.append(Ended(play.id, row.task, run.attempt, undisturbed=run.unharmed))
        if play.spent is not None and row.task != MASTER:
            if play.saved_ms.get(row.task, NEVER) >= play.durations_ms[row.task]:
                play.spent.add(row.task)
            if len(play.spent) == len(play.durations_ms):  # its record ends here, even if it has just been stopped
                self._events.append(KillJob(play.id, "", "finished"))

    def _close(self, job: str, state: str, message: str) -> None:
        row = self._plays.pop(job).row
        if state == "finished" and row.recorded.cut_short:
            state, message = "failed", "it reached its time limit in the record, so its length is unknown"
        row.state, row.message = state, message
        self._succeeded[job] = state == "finished"
        self._progress(len(self._succeeded))


def replay_native(settings: Settings, workload: Workload, progress: Progress) -> ReplayRecord:
    replay = NativeReplay(settings, workload, progress)
    replay.run()
    known = {status.queue for status in replay.record.queues}
    replay.record.queues += [status for status in replay.core.queues() if status.queue not in known]
    for row in replay.record.jobs:
        if row.state == "stuck":
            row.message = "; ".join([brief(reason) for reason in replay.core.why(row.recorded.spec.id)])
    return replay.record
