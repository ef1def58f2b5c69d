"""Describes a job's runs and steps in Slurm's terms. A state follows from typed causes, and never from a message."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from msgspec.structs import replace

from treadle.manager.allocations import LONGEST_COMMAND
from treadle.manager.batch_launches import output_path
from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation, Step
from treadle.model.facts import EndCause, StopCause
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.protocol.accounting import JobDetails, RunRecord, SlurmState
from treadle.protocol.client import Submit
from treadle.protocol.program import Usage

Run = Sequence[Allocation]  # those of one start of a job
_FAILURES: dict[EndCause | StopCause | None, SlurmState] = {  # the first that any allocation has is the run's
    "timeout": "TIMEOUT",
    "preempted": "PREEMPTED",
    "idle": "PREEMPTED",
    "node_failure": "NODE_FAIL",
    "device": "NODE_FAIL",
    "drained": "NODE_FAIL",
    "out_of_memory": "OUT_OF_MEMORY",
}


def records_of(job: ManagedJob, now_ms: int, *, private: bool, earlier_runs: bool, steps: bool) -> Iterator[RunRecord]:
    """The last of those that are not steps says what the job is now. `private` adds what others may not see."""
    asked, runs = job.outline(), _runs(job)
    for number, run in enumerate(runs):
        if not (latest := number == len(runs) - 1) and not earlier_runs:
            continue
        record = _as_asked(job, asked, _state(job, run) if latest else _earlier_state(run), runs[:number])
        record = replace(record, details=_details(job, asked, run)) if private else record
        record = _as_run(record, job, run, now_ms) if run else replace(record, finish_ms=job.fact.finish_ms)
        yield record
        if run and steps and private and asked.batch:
            yield from _steps(record, job, run, now_ms)


def _runs(job: ManagedJob) -> list[Run]:
    """The last is empty if the job waits, or was cancelled while it did. Tasks that start one by one are one run."""
    spec = job.fact.spec
    if spec.open or not (spec.gang or spec.task_count() == 1):
        return [job.allocations] if job.fact.state != "waiting" else [[]]
    by_attempt: defaultdict[int, list[Allocation]] = defaultdict(list)
    for allocation in sorted(job.allocations, key=lambda allocation: allocation.attempt.task):
        by_attempt[allocation.attempt.number].append(allocation)
    runs: list[Run] = [run for _, run in sorted(by_attempt.items())]
    first = job.tasks.get(0)
    waits = not job.running() and (not job.ended or not first or (first.state, job.fact.state) == ("waiting", "killed"))
    return [*runs, []] if waits else runs


def _state(job: ManagedJob, run: Run) -> SlurmState:
    fact = job.fact
    if fact.state == "finished":
        return "COMPLETED"
    if fact.state == "killed":
        return "CANCELLED"
    if fact.state == "failed":
        return _failure(each.cause for each in run if job.latest[each.attempt.task] is each)
    if not run:
        return "PENDING"
    return "COMPLETING" if fact.ending or all(each.kill_ms is not None for each in job.running()) else "RUNNING"


def _failure(causes: Iterable[EndCause | StopCause | None]) -> SlurmState:
    found = set(causes)
    return next((state for cause, state in _FAILURES.items() if cause in found), "FAILED")


def _earlier_state(run: Run) -> SlurmState:
    state = _failure(each.cause for each in run)
    return state if state in ("PREEMPTED", "NODE_FAIL") else "REQUEUED"


def _as_asked(job: ManagedJob, asked: Submit, state: SlurmState, earlier: Sequence[Run]) -> RunRecord:
    fact, spec, batch = job.fact, job.fact.spec, asked.batch
    count = spec.task_count() if spec.gang else 1
    sizes = [tasks.size for tasks in spec.stages[0]][:1] or [spec.master or Resources()]
    submit_ms = min(fact.submit_ms, job.allocations[0].start_ms) if job.allocations else fact.submit_ms
    ends_ms = [each.finish_ms or 0 for run in earlier[-1:] for each in run]
    eligible_ms = max(submit_ms, (batch and batch.begin_ms) or 0, *ends_ms)
    moved = not batch or not batch.partition or (asked.queue and spec.queue != asked.queue)
    return RunRecord(
        *(job.id, spec.name, spec.user),
        partition=batch.partition if batch and not moved else fact.queue.removeprefix("root."),
        state=state,
        submit_ms=submit_ms,
        asked=Resources.total(sizes * count),
        node_count=count if batch else -(-count // (spec.per_node or count)),
        tasks=sum(batch.tasks_per_node) if batch else spec.task_count(),
        batch=batch is not None,
        element=spec.element,
        eligible_ms=None if state == "PENDING" and (spec.held or fact.waiting_for) else eligible_ms,
        time_limit_ms=spec.time_limit_ms,
        priority=spec.priority or 0,
        restarts=len(earlier),
        requeues=not spec.no_requeue,
        project=spec.project,
    )


def _as_run(record: RunRecord, job: ManagedJob, run: Run, now_ms: int) -> RunRecord:
    live = record.state in ("RUNNING", "COMPLETING")
    held = run if job.fact.spec.gang else (live and job.running()) or _most_at_once(run)
    start_ms = min(each.start_ms for each in run)
    end_ms = now_ms if live else max(each.finish_ms or 0 for each in run)
    nodes = tuple(dict.fromkeys(each.node for each in held))
    exit_code = run[0].exit_code if job.fact.spec.batch_script or len(run) == 1 else job.tally.exit_code
    granted = Resources.total(each.size for each in held)
    return replace(
        record,
        asked=record.asked if record.asked.memory_mib and record.asked.cpu_milli else granted,  # its nodes settled it
        eligible_ms=min(record.eligible_ms or start_ms, start_ms),
        start_ms=start_ms,
        finish_ms=None if live else end_ms,
        elapsed_ms=max(0, end_ms - start_ms),
        exit_code=exit_code or int(record.state in ("FAILED", "NODE_FAIL")),
        nodes=nodes,
        node_count=len(nodes),
        granted=granted,
    )


def _most_at_once(run: Run) -> Run:
    """Those that were held together when there were most."""
    changes = sorted([(each.start_ms, 1) for each in run] + [(each.finish_ms or 0, -1) for each in run])
    counts = list(accumulate(change for _, change in changes))
    at_ms, _ = changes[counts.index(max(counts))]
    return [each for each in run if each.start_ms <= at_ms < (each.finish_ms or 0)] or run[:1]


def _details(job: ManagedJob, asked: Submit, run: Run) -> JobDetails:
    """Treadle's own jobs have a file for each task, so theirs are shown as patterns."""
    stdout, stderr, folder = asked.stdout, asked.stderr, asked.program.cwd
    command = " ".join(asked.program.argv)[:LONGEST_COMMAND]
    if asked.batch:
        command = command if command.startswith("/") else ""  # as in Slurm, only a script that had a file is shown
        node = run[0].node if run else "%N"
        stdout, stderr = (output_path(pattern, folder, job.fact.spec, node) for pattern in (stdout, stderr))
    return JobDetails(
        *(command, folder, stdout, stderr),
        options={name: value for name, value in asked.batch.options.items() if name != "wrap"} if asked.batch else {},
        waiting_for=job.fact.waiting_for,
        usage=_usage(run),
        notify=asked.notify or (),
        mail_to=asked.mail_to,
    )


def _usage(run: Sequence[Allocation | Step]) -> Usage:
    peaks_mib = [each.usage.peak_memory_mib for each in run if each.usage.peak_memory_mib is not None]
    percents = [each.usage.gpu_percent for each in run if each.usage.gpu_percent is not None]
    on_gpus_mib = [each.usage.gpu_memory_mib for each in run if each.usage.gpu_memory_mib is not None]
    return Usage(
        max(peaks_mib, default=None),
        sum(each.usage.cpu_ms or 0 for each in run),
        gpu_percent=sum(percents) / len(percents) if percents else None,
        gpu_memory_mib=max(on_gpus_mib, default=None),
    )


def _with_usage(record: RunRecord, usage: Usage) -> RunRecord:
    return replace(record, details=record.details and replace(record.details, usage=usage))


def _steps(record: RunRecord, job: ManagedJob, run: Run, now_ms: int) -> Iterator[RunRecord]:
    """The script, and then each `srun`. The script has the whole job's peaks, and the CPU time that no step has."""
    first, allocations = run[0], {each.attempt: each for each in run}
    script = Step(first.attempt, 0, "", first.start_ms, None, first.finish_ms, first.exit_code, first.cause)
    in_steps = _usage([step for attempt in allocations for step in job.steps.get(attempt, {}).values() if step.part])
    whole = _usage(run)
    own = replace(whole, cpu_ms=max(0, (whole.cpu_ms or 0) - (in_steps.cpu_ms or 0)))
    shown = _step(_with_usage(record, own), [script], (first.node,), now_ms)
    yield replace(shown, step="batch", name="batch", tasks=1, granted=first.size)
    for steps in sorted(job.parallel_steps.values(), key=lambda steps: steps[0].part.id if steps[0].part else 0):
        if steps[0].attempt in allocations:
            parts = [step.part for step in steps if step.part]
            cpus, gpus = sum(len(part.cpus) for part in parts), sum(len(part.gpus) for part in parts)
            used = [allocations[attempt] for attempt in sorted(step.attempt for step in steps)]
            memory_mib = sum(each.size.memory_mib for each in used)
            yield replace(
                _step(_with_usage(record, _usage(steps)), steps, tuple(each.node for each in used), now_ms),
                step=str(parts[0].id),
                name=parts[0].name,
                tasks=sum(part.tasks for part in parts),
                granted=Resources.of({CPU: cpus * MILLI, GPU: gpus * MILLI, MEMORY: memory_mib}),
            )


def _step(record: RunRecord, parts: Sequence[Step], nodes: tuple[str, ...], now_ms: int) -> RunRecord:
    """As in Slurm, a step that was stopped, or that a signal ended, is cancelled."""
    live = any(part.finish_ms is None for part in parts)
    start_ms = min(part.start_ms for part in parts)
    end_ms = now_ms if live else max(part.finish_ms or 0 for part in parts)
    exit_code, causes = max(part.exit_code or 0 for part in parts), {part.cause for part in parts}
    state: SlurmState = "CANCELLED"
    if live or (causes == {"exited"} and exit_code <= 128):
        state = "RUNNING" if live else "FAILED" if exit_code else "COMPLETED"
    elif failures := causes & {"out_of_memory", "node_failure", "not_started"}:
        state = _failure(failures)
    step = replace(record, state=state, exit_code=exit_code, nodes=nodes, node_count=len(nodes), time_limit_ms=None)
    step = replace(step, submit_ms=start_ms, eligible_ms=start_ms, start_ms=start_ms)
    return replace(step, finish_ms=None if live else end_ms, elapsed_ms=max(0, end_ms - start_ms))
