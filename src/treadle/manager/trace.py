"""Turns the manager's jobs and nodes of a period into a trace. Its jobs hold all the room that `usage` counts."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from treadle.core.jobs.projects import charged_to
from treadle.core.jobs.termination import grace_ms
from treadle.core.jobs.validation import under_queue_rules
from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation
from treadle.model.errors import Refused
from treadle.model.facts import JobFact, NodeFact
from treadle.model.idleness import IDLE_MS, idle_limit_ms
from treadle.model.job import MASTER, Dependency, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.workload import MASTER_KIND, RecordedJob

RUNNING = "Jobs that were still running, and are replayed for as long as they had run: {}."
UNSTARTED = (
    "jobs with tasks that never started, as they still wait or were killed first: {}; given room sooner, those run for"
    " as long as their like did, or to their time limit, but not past the kill or the period's end"
)
CUT_SHORT = "jobs that reached their time limit: {}; what a longer one would gain or cost is unknown"
RECLAIMED = "jobs that were stopped for their idle GPUs: {}; how long they would otherwise have held them is unknown"
MOVED = "Jobs that were moved to another queue while they ran, and are replayed in the first: {}."
BEGUN = "Jobs from before the period, which are replayed from its start: {}."
IDLE_NODES = "Nodes that are down or drained and ran nothing in the period, which are left out: {}."


class Period:
    """Records one period. Call `job` for each job, after those that it waited for; then `nodes`, then `remarks`."""

    def __init__(self, since_ms: int, now_ms: int, settings: Settings) -> None:
        self._since_ms = since_ms
        self._now_ms = now_ms
        self._settings = settings
        self._submitted_ms: dict[str, int] = {}
        self._moments_ms: dict[str, tuple[int, int]] = {}  # by job: its start and its end
        self._elements: dict[str, list[str]] = {}  # by array
        self._used: dict[str, set[tuple[str, str]]] = {}  # devices, by node
        self._remarks: Counter[str] = Counter()
        self._latest_ms: dict[tuple[str, str], int] = {}  # the length of a task that succeeded, by user and job name

    def job(self, job: ManagedJob) -> RecordedJob | None:
        """Each task lasts as long as all its attempts together. Replay knows no failure, hold or kill."""
        fact, spec = job.fact, job.fact.spec
        starts_ms: dict[int, int] = {}
        held_ms: Counter[int] = Counter()
        idle_spans_ms: dict[int, list[tuple[int, int]]] = {}
        longest_ms = 0
        for run in job.allocations:
            start_ms, end_ms = max(run.start_ms, self._since_ms), min(run.finish_ms or self._now_ms, self._now_ms)
            if end_ms >= start_ms:
                starts_ms.setdefault(run.attempt.task, start_ms)
                for span in _idle_spans_ms(run, start_ms, end_ms, held_ms[run.attempt.task]):
                    idle_spans_ms.setdefault(run.attempt.task, []).append(span)
                held_ms[run.attempt.task] += end_ms - start_ms
                self._used.setdefault(run.node, set()).update(run.devices)
                longest_ms = max(longest_ms, end_ms - start_ms)
        ended = fact.finish_ms is not None and fact.finish_ms <= self._now_ms
        unstarted = [task for task in range(spec.task_count() * self._waited(fact, ended)) if task not in job.latest]
        if not (starts_ms or unstarted):
            return None

        finish_ms = fact.finish_ms if fact.finish_ms is not None and ended else self._now_ms
        first_ms = min(starts_ms.values(), default=finish_ms)
        submit_ms = min(max(fact.submit_ms, self._since_ms + 1), first_ms)  # what ran at the start goes first
        stage, tasks = self._stage(job, {*starts_ms, *unstarted}, starts_ms, submit_ms)
        durations_ms = [held_ms[task] for task in tasks]
        moves = [
            run.earlier_queues[0][0] for run in job.allocations if run.earlier_queues and run.attempt.task in starts_ms
        ]
        queue = moves[0] if moves else fact.queue
        spec, limit_ms = self._within_rules(job, queue)
        guess_ms, waiting = self._guess_ms(job, finish_ms - submit_ms), set(unstarted)
        cut_short = ended and any(
            task.state == "failed" and task.stop_cause == "timeout" for task in job.tasks.values()
        )
        outruns = limit_ms is not None and max(durations_ms) > limit_ms
        beyond_rules = outruns and limit_ms != fact.spec.time_limit_ms
        resumes = len(job.allocations) > len(job.latest) or beyond_rules
        spec = replace(
            spec,
            stages=(stage,),
            queue=queue,
            after=self._after(spec, submit_ms),
            grace_ms=self._grace_ms(fact.spec, longest_ms),
            requeue_on_timeout=spec.requeue_on_timeout or resumes,
            delays_from_master=MASTER in starts_ms,
            lifetime_ms=None,
            held=False,
            open=False,
            service=False,
            batch_script=False,
        )
        self._submitted_ms[job.id] = submit_ms
        self._moments_ms[job.id] = (first_ms, finish_ms)
        if spec.element:
            self._elements.setdefault(spec.element.all, []).append(job.id)
        remarks = {RUNNING: starts_ms and not ended, UNSTARTED: unstarted, BEGUN: fact.submit_ms < self._since_ms}
        reclaimed = ended and any(run.cause == "idle" for run in job.allocations)
        remarks |= {CUT_SHORT: cut_short, RECLAIMED: reclaimed, MOVED: bool(moves)}
        self._remarks.update(text for text, applies in remarks.items() if applies)
        return RecordedJob(
            spec,
            submit_ms,
            durations_ms,
            first_ms,
            finish_ms,
            [starts_ms.get(task, finish_ms) - submit_ms for task in tasks],
            resumes=resumes,
            attempt_ms=0 if beyond_rules or fact.spec.requeue_on_timeout else min(longest_ms, limit_ms or longest_ms),
            cut_short=cut_short,
            unstarted_ms={index: guess_ms for index, task in enumerate(tasks) if task in waiting},
            idle_spans_ms={index: idle_spans_ms[task] for index, task in enumerate(tasks) if task in idle_spans_ms},
        )

    def _after(self, spec: JobSpec, submit_ms: int) -> tuple[Dependency, ...]:
        """Of an array, the element that held the job up longest; of alternatives, the one that let it go first."""

        def met_ms(each: Dependency) -> int:
            return self._moments_ms[each.job][each.on != "start"] + each.delay_ms

        groups: dict[object, list[Dependency]] = {}
        for place, each in enumerate(spec.after):
            jobs = self._elements.get(each.job, [each.job])
            earlier = [
                replace(each, job=job) for job in jobs if self._submitted_ms.get(job, submit_ms + 1) <= submit_ms
            ]
            if earlier:
                groups.setdefault(each.any_of or -1 - place, []).append(max(earlier, key=met_ms))
        chosen = (min(group, key=met_ms) for group in groups.values())
        return tuple(replace(each, on="start" if each.on == "start" else "either", any_of=0) for each in chosen)

    def _waited(self, fact: JobFact, ended: bool) -> bool:
        """Whether its tasks that never started were waiting for room, and not for a release or another job."""
        spec = fact.spec
        if spec.held or spec.open or fact.submit_ms > self._now_ms:
            return False
        if ended:
            return fact.state == "killed" and not (spec.after and fact.start_ms is None)
        return all(each.job in self._submitted_ms or each.job in self._elements for each in fact.waiting_for)

    def _guess_ms(self, job: ManagedJob, most_ms: int) -> int:
        """How long unstarted tasks would run: like the user's last successful ones of this name, or to the limit."""
        spec = job.fact.spec
        done = [run.finish_ms - run.start_ms for run in job.latest.values() if run.finish_ms and run.exit_code == 0]
        if done:
            self._latest_ms[spec.user, spec.name] = sum(done) // len(done)
        # Just short of the limit, which would otherwise count as a failure.
        return min(self._latest_ms.get((spec.user, spec.name), most_ms), (spec.time_limit_ms or most_ms + 1) - 1)

    def _stage(
        self, job: ManagedJob, wanted: set[int], starts_ms: dict[int, int], submit_ms: int
    ) -> tuple[tuple[Tasks, ...], list[int]]:
        """The job's stage with only the `wanted` tasks, and those tasks' old indexes in their new order."""
        spec, stage, order, first = job.fact.spec, [], [], 0
        for tasks in spec.stages[0]:
            kept = [task for task in range(first, first + tasks.count) if task in wanted or spec.gang]
            first += tasks.count
            if kept and spec.open:  # when its master asked is not kept, so the first grant stands for that
                delay_ms = min(starts_ms[task] for task in kept) - starts_ms.get(MASTER, submit_ms)
                stage.append(replace(tasks, count=len(kept), delay_ms=max(0, delay_ms), places=(), withdrawn=0))
            elif kept:
                delay_ms = job.fact.submit_ms + tasks.delay_ms - submit_ms
                stage.append(replace(tasks, count=len(kept), delay_ms=max(0, delay_ms) if tasks.delay_ms else 0))
            order += kept
        if MASTER in starts_ms:
            stage.append(Tasks(1, Resources(), MASTER_KIND))
            order.append(MASTER)
        return tuple(stage), order

    def _grace_ms(self, spec: JobSpec, longest_ms: int) -> int | None:
        """The job's grace, stretched if a task that was killed at its end took longer to release its room."""
        overrun_ms = 0 if spec.time_limit_ms is None else longest_ms - spec.time_limit_ms
        if overrun_ms <= grace_ms(spec, self._settings.scheduler):
            return spec.grace_ms
        return min(overrun_ms, self._settings.scheduler.max_notice_ms)

    def _within_rules(self, job: ManagedJob, queue: str) -> tuple[JobSpec, int | None]:
        """The job as its queue would admit it today, and the time limit that it would then have."""
        spec = job.fact.spec
        if spec.idle_limit_ms:
            spec = replace(spec, idle_limit_ms=idle_limit_ms(spec, queue, self._settings))
        usual = under_queue_rules(replace(spec, time_limit_ms=None, priority=None), queue, self._settings)
        if spec.time_limit_ms == usual.time_limit_ms and not spec.open and job.submission.time_limit_ms is None:
            spec = replace(spec, time_limit_ms=None)  # so that a change to the queue's default reaches it
        # An admin may have let it exceed a rule, or the rule may be newer than the job.
        if not self._admits(replace(spec, priority=None), queue):
            spec = replace(spec, time_limit_ms=None)
        if not self._admits(spec, queue):
            spec = replace(spec, priority=None)
        if spec.project and not charged_to(spec, self._settings):  # its user has left the project since
            spec = replace(spec, project="")
        return spec, spec.time_limit_ms or usual.time_limit_ms

    def _admits(self, spec: JobSpec, queue: str) -> bool:
        try:
            under_queue_rules(spec, queue, self._settings)
        except Refused:
            return False
        return True

    def nodes(self, facts: list[NodeFact]) -> Iterator[NodeSpec]:
        """A node or a device that is out of service now still counts if it did work in the period."""
        serving = [fact.spec for fact in facts if (fact.up and fact.drain is None) or fact.key in self._used]
        if serving and len(serving) < len(facts):
            self._remarks[IDLE_NODES] = len(facts) - len(serving)
        for node in serving or [fact.spec for fact in facts]:
            used = self._used.get(node.name, set())
            devices = tuple(
                replace(device, healthy=True, draining=False, outside_user="")
                if (device.kind, device.id) in used
                else device
                for device in node.devices
            )
            yield replace(node, devices=devices)

    def remarks(self) -> Iterator[dict[str, str]]:
        for text, count in self._remarks.items():
            yield {"warning" if text in (UNSTARTED, CUT_SHORT, RECLAIMED) else "note": text.format(f"{count:,}")}


def _idle_spans_ms(run: Allocation, start_ms: int, end_ms: int, earlier_ms: int) -> Iterator[tuple[int, int]]:
    """Its idle spans within that part of it, counted in its task's run time, of which `earlier_ms` came before."""
    for span in run.idle_spans_ms:
        since_ms, until_ms = max(span[0], start_ms), span[1]
        # The latest report is a little old, and what a task does on its way out is no work.
        goes_on = end_ms - until_ms < min(IDLE_MS, run.usage.gpu_idle_ms)
        if span is run.idle_spans_ms[-1] and (goes_on or run.cause == "idle"):
            until_ms = end_ms
        if since_ms < min(until_ms, end_ms):
            yield earlier_ms + since_ms - start_ms, earlier_ms + min(until_ms, end_ms) - start_ms
