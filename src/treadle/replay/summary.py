"""A replay's record, boiled down to its figures."""

from collections import Counter
from collections.abc import Callable
from typing import Final

from treadle.core.scheduler.paths import lineage
from treadle.model.resources import CPU, MEMORY
from treadle.model.summary import Accuracy, JobStats, ReplayedAndRecorded, Spread, Summary, UnfinishedJobs
from treadle.model.workload import MASTER_KIND, Workload
from treadle.replay.idle_spans import idle_gpu_hours
from treadle.replay.pooling import POOLED
from treadle.replay.record import JobRow, ReplayRecord
from treadle.replay.usage import Holding, holdings, timeline

STATES: Final = ("finished", "failed", "rejected", "stuck")
STEPS: Final = 48


def summarise(record: ReplayRecord, workload: Workload, mode: str, warnings: list[str], steps: int = STEPS) -> Summary:
    jobs, cluster = record.jobs, {name: amount for name, amount in record.cluster.amounts().items() if amount}
    first_ms: int = jobs[0].recorded.submit_ms
    last_ms = max([first_ms] + [job.finish_ms or 0 for job in jobs])
    step_ms = max([last_ms] + [job.recorded.recorded_finish_ms or 0 for job in jobs]) // steps + 1
    held = holdings(record, last_ms, steps, step_ms)
    room = {name: amount * max(1, last_ms - first_ms) for name, amount in cluster.items()}
    overall = _group(jobs, held, room)
    queues, users = Split(jobs, held, lambda job: job.queue), Split(jobs, held, lambda job: job.recorded.spec.user)
    tasks = task_ms = 0
    for recorded in workload.jobs:
        for _, group, indexes in recorded.groups():
            if group.kind != MASTER_KIND:
                tasks += group.count
                task_ms += recorded.task_ms(indexes)
    busiest = MEMORY if workload.queue_use else _busiest(overall.use)
    by_queue = queues.groups(room) if len(queues.jobs) > 1 else dict.fromkeys(queues.jobs, overall)
    trust = _trust(jobs)
    trusts = {queue: _trust(queues.jobs[queue]) if len(queues.jobs) > 1 else trust for queue in sorted(queues.jobs)}
    idled = [row for row in record.containers if row.idle_spans_ms]
    return Summary(
        mode=mode,
        jobs=len(jobs),
        tasks=tasks,
        task_seconds=task_ms / 1000,
        left_out=sum(workload.left_out.values()),
        left_out_by_cause=workload.left_out,
        makespan_ms=last_ms - first_ms,
        baseline_ms=workload.baseline_ms,
        containers=len(record.containers),
        nodes=len(workload.nodes),
        cluster=cluster,
        overall=overall,
        queues=by_queue,
        users=users.groups(room),
        troubles=troubles_of(
            [(job.recorded.spec.id, job.state, job.message) for job in jobs if job.state != "finished"]
        ),
        recorded=trust,
        recorded_by_queue={queue: own for queue, own in trusts.items() if own is not None},
        coverage=_coverage(jobs, workload.recorded_mib_ms),
        timeline=timeline(record, held, workload, busiest, steps, step_ms),
        notes=[*workload.notes, POOLED] if record.pooled else workload.notes,
        warnings=warnings,
        cohorts=_cohorts(jobs, held, room, overall, by_queue),
        idle_gpu_hours=idle_gpu_hours(idled, last_ms),
        reclaimed_tasks=len([row for row in idled if row.outcome == "reclaimed"]),
    )


def spread(values_ms: list[int]) -> Spread:
    """Percentiles are by nearest rank, so each is a value that occurred."""
    if not values_ms:
        return Spread()
    ordered, count = sorted(values_ms), len(values_ms)
    return Spread(round(sum(ordered) / count), ordered[(count - 1) // 2], ordered[(count * 95 - 1) // 100], ordered[-1])


def wait_ms(job: JobRow) -> int | None:
    return _since_submission(job, job.start_ms)


def turnaround_ms(job: JobRow) -> int | None:
    return _since_submission(job, job.finish_ms) if job.state == "finished" else None


def _since_submission(job: JobRow, moment_ms: int | None) -> int | None:
    return None if moment_ms is None else moment_ms - job.recorded.submit_ms


class Split:
    """Jobs and their holdings, by the name of a queue or of a user."""

    def __init__(self, jobs: list[JobRow], held: list[Holding], name_of: Callable[[JobRow], str]) -> None:
        self.jobs: dict[str, list[JobRow]] = {}
        self.held: dict[str, list[Holding]] = {}
        for job in jobs:
            self.jobs.setdefault(name_of(job), []).append(job)
        for holding in held:
            self.held.setdefault(name_of(holding.job), []).append(holding)

    def groups(self, room: dict[str, int]) -> dict[str, JobStats]:
        return {name: _group(self.jobs[name], self.held.get(name, []), room) for name in sorted(self.jobs)}


def _cohorts(
    jobs: list[JobRow], held: list[Holding], room: dict[str, int], overall: JobStats, by_queue: dict[str, JobStats]
) -> dict[str, JobStats]:
    """Most have the same jobs as a queue or as the whole, and are not summed again."""
    own, groups = Split(jobs, held, lambda job: job.cohort or job.queue), {}
    below: dict[str, list[str]] = {}
    for name in own.jobs:
        for path in lineage(name):
            below.setdefault(path, []).append(name)
    for path in sorted(below):
        members = [job for name in below[path] for job in own.jobs[name]]
        if len(members) == len(jobs):
            groups[path] = overall
        elif path in by_queue and by_queue[path].jobs == len(members) and all(job.queue == path for job in members):
            groups[path] = by_queue[path]
        else:
            groups[path] = _group(members, [each for name in below[path] for each in own.held.get(name, [])], room)
    return groups


def _group(jobs: list[JobRow], held: list[Holding], room: dict[str, int]) -> JobStats:
    states = Counter([job.state for job in jobs])
    return JobStats(
        len(jobs),
        {state: states[state] for state in STATES},
        spread([ms for ms in map(wait_ms, jobs) if ms is not None]),
        spread([ms for ms in map(turnaround_ms, jobs) if ms is not None]),
        {
            name: round(sum([each.held_ms * each.amounts.get(name, 0) for each in held]) / room[name], 4)
            for name in room
        },
        sum([each.preempted_ms for each in held]) / 1000,
    )


def _busiest(use: dict[str, float]) -> str:
    """Where a device ties with memory or CPUs, it is the device that people ask about."""
    return max(use, key=lambda name: (round(use[name], 2), name not in (MEMORY, CPU), use[name]), default=MEMORY)


def _coverage(jobs: list[JobRow], recorded_mib_ms: int) -> float | None:
    finished = [job.recorded for job in jobs if job.state == "finished" and job.recorded.recorded_mib_ms]
    covered = sum([min(job.work()[MEMORY], job.recorded_mib_ms or 0) for job in finished])
    return round(covered / recorded_mib_ms, 4) if recorded_mib_ms else None


def troubles_of(unfinished: list[tuple[str, str, str]]) -> list[UnfinishedJobs]:
    """From each job's id, state and message; the commonest first."""
    alike: dict[tuple[str, str], list[str]] = {}
    for job, state, message in unfinished:
        alike.setdefault((state, message), []).append(job)
    troubles = [UnfinishedJobs(state, message, len(ids), ids[0]) for (state, message), ids in alike.items()]
    return sorted(troubles, key=lambda trouble: -trouble.jobs)


def _trust(jobs: list[JobRow]) -> Accuracy | None:
    wait = _beside([(wait_ms(job), _since_submission(job, job.recorded.recorded_start_ms)) for job in jobs])
    turnaround = _beside(
        [(turnaround_ms(job), _since_submission(job, job.recorded.recorded_finish_ms)) for job in jobs]
    )
    return None if wait is None and turnaround is None else Accuracy(wait, turnaround)


def _beside(pairs: list[tuple[int | None, int | None]]) -> ReplayedAndRecorded | None:
    both = [(ours, theirs) for ours, theirs in pairs if ours is not None and theirs is not None]
    if not both:
        return None
    replayed, recorded = spread([pair[0] for pair in both]), spread([pair[1] for pair in both])
    error = round(replayed.mean_ms / recorded.mean_ms - 1, 4) if recorded.mean_ms else None
    return ReplayedAndRecorded(len(both), replayed, recorded, error)
