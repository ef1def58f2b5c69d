"""Begins a trace at a later moment: what is left of its jobs then, and what they had used."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import repeat

from msgspec.structs import asdict, replace

from treadle.model.job import JobSpec
from treadle.model.months import by_month
from treadle.model.resources import GPU
from treadle.model.workload import RecordedJob, SkippedUse
from treadle.traces.builder import NOWHERE, JobBuilder, TasksBuilder


def starting_at(start_ms: int, jobs: list[RecordedJob]) -> Iterator[RecordedJob]:
    for job in jobs:
        shift(job, start_ms)
        if rest := job if job.submit_ms >= 0 else _remainder(job):
            yield rest


def use_before(start_ms: int, jobs: list[RecordedJob], baseline_ms: int) -> list[SkippedUse]:
    months = defaultdict[JobSpec, Counter[int]](Counter)
    for job in jobs:
        if job.submit_ms >= start_ms or not any(GPU in dict(tasks.size.named_milli) for _, tasks, _ in job.groups()):
            continue
        spent = months[JobSpec("", (), job.spec.user, groups=job.spec.groups, project=job.spec.project)]
        starts_ms = list(_starts_ms(job))
        for _, tasks, indexes in job.groups():
            milli = tasks.size.amounts().get(GPU, 0)
            for began_ms, duration_ms in zip(starts_ms[indexes], job.durations_ms[indexes], strict=True):
                ended_ms = min(began_ms + duration_ms, start_ms)
                for month, from_ms, until_ms in by_month(baseline_ms + began_ms, baseline_ms + ended_ms):
                    spent[month] += milli * (until_ms - from_ms)
    return [SkippedUse(owner, dict(spent)) for owner, spent in months.items()]


def shift(job: RecordedJob, origin_ms: int) -> None:
    job.submit_ms -= origin_ms
    if job.recorded_start_ms is not None:
        job.recorded_start_ms -= origin_ms
    if job.recorded_finish_ms is not None:
        job.recorded_finish_ms -= origin_ms


def _remainder(job: RecordedJob) -> RecordedJob | None:
    """What was left at time 0 of a job that was submitted before it; None if it was over."""
    if job.recorded_finish_ms is not None and job.recorded_finish_ms <= 0:
        return None
    spec = asdict(job.spec)
    del spec["id"], spec["stages"]
    ran_ms = max(0, -job.began_ms())
    if job.spec.lifetime_ms is not None:
        spec["lifetime_ms"] += job.submit_ms
        if spec["lifetime_ms"] <= 0:
            return None
    if job.spec.gang and job.spec.time_limit_ms is not None:
        spec["time_limit_ms"] = max(1, job.spec.time_limit_ms - ran_ms)
    builder = JobBuilder(job.spec.id, 0, **spec)
    builder.start_ms = None if ran_ms else job.recorded_start_ms
    builder.finish_ms, builder.heartbeats_included = job.recorded_finish_ms, job.heartbeats_included
    starts_ms, passed_ms = list(_starts_ms(job)), max(0, -job.spec.delay_origin_ms(job.submit_ms, job.began_ms()))
    idle_spans_ms = defaultdict[TasksBuilder, list[list[tuple[int, int]]]](list)  # of each task that is left
    for stage, tasks, indexes in job.groups():
        batch = builder.batch(replace(tasks, count=0, places=(), delay_ms=max(0, tasks.delay_ms - passed_ms)), stage)
        runs = zip(starts_ms[indexes], job.durations_ms[indexes], tasks.places or repeat(NOWHERE), strict=False)
        for task, (start_ms, duration_ms, place) in enumerate(runs, indexes.start):
            left_ms = duration_ms if job.spec.service else duration_ms + min(0, start_ms)
            if left_ms > 0:
                recorded_ms = max(0, start_ms) if job.recorded_delays_ms else None
                batch.add(left_ms, place, recorded_ms)
                if job.idle_spans_ms:
                    idle_spans_ms[batch].append(_spans_after(duration_ms - left_ms, job.idle_spans_ms.get(task, [])))
    rest = builder.build()
    rest.resumes = job.resumes
    by_task = (spans for batch in builder.batches() for spans in idle_spans_ms[batch])
    rest.idle_spans_ms = {task: spans for task, spans in enumerate(by_task) if spans}
    if not rest.spec.stages:
        return None
    if job.recorded_mib_ms is not None:
        rest.recorded_mib_ms = job.recorded_mib_ms * rest.work()["memory"] // max(1, job.work()["memory"])
    return rest


def _spans_after(cut_ms: int, spans_ms: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(max(0, since_ms - cut_ms), until_ms - cut_ms) for since_ms, until_ms in spans_ms if until_ms > cut_ms]


def _starts_ms(job: RecordedJob) -> Iterable[int]:
    """When each task began. Where that is not recorded, no task waited once its job had started."""
    if job.recorded_delays_ms:
        return (job.submit_ms + delay_ms for delay_ms in job.recorded_delays_ms)
    starts_ms: list[int] = []
    opens_ms = {0: job.began_ms()}
    for stage, tasks, indexes in job.groups():
        start_ms = max(opens_ms[stage], job.spec.delay_origin_ms(job.submit_ms, job.began_ms()) + tasks.delay_ms)
        opens_ms[stage + 1] = max(opens_ms.get(stage + 1, start_ms), start_ms + max(job.durations_ms[indexes]))
        starts_ms += [start_ms] * tasks.count
    return starts_ms
