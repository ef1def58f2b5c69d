"""Puts all jobs on one clock that starts at 0, and cuts a period out of it."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from treadle.model.workload import RecordedJob
from treadle.traces.builder import NOWHERE, JobBuilder


def shift(job: RecordedJob, origin_ms: int) -> None:
    job.submit_ms -= origin_ms
    if job.recorded_start_ms is not None:
        job.recorded_start_ms -= origin_ms
    if job.recorded_finish_ms is not None:
        job.recorded_finish_ms -= origin_ms


def remainder(job: RecordedJob) -> RecordedJob | None:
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
    builder.finish_ms, builder.beats_included = job.recorded_finish_ms, job.beats_included
    starts_ms, passed_ms = list(_starts_ms(job)), max(0, -job.spec.delay_origin_ms(job.submit_ms, job.began_ms()))
    for stage, tasks, indexes in job.groups():
        batch = builder.batch(replace(tasks, count=0, places=(), delay_ms=max(0, tasks.delay_ms - passed_ms)), stage)
        for number, (start_ms, duration_ms) in enumerate(
            zip(starts_ms[indexes], job.durations_ms[indexes], strict=True)
        ):
            left_ms = duration_ms if job.spec.service else duration_ms + min(0, start_ms)
            if left_ms > 0:
                recorded_ms = max(0, start_ms) if job.recorded_delays_ms else None
                batch.add(left_ms, tasks.places[number] if tasks.places else NOWHERE, recorded_ms)
    rest = builder.build()
    rest.resumes = job.resumes
    if not rest.spec.stages:
        return None
    if job.recorded_mib_ms is not None:
        rest.recorded_mib_ms = job.recorded_mib_ms * rest.work()["memory"] // max(1, job.work()["memory"])
    return rest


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
