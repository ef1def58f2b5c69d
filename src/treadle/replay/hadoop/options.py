"""Refuses or names each option of a job that YARN mode does not play, so that none is ignored."""

from typing import Final

from treadle.model.errors import InputError
from treadle.model.job import JobSpec, Tasks, options_of
from treadle.model.resources import Resources
from treadle.model.workload import RecordedJob

_OPTIONS: Final = options_of(JobSpec) | options_of(Tasks)
_STRUCTURE: Final = {"id", "stages", "count", "size", "kind", "places", "priority_granted"}  # fields, but no options
PLAYED: Final = _STRUCTURE | {name for name, option in _OPTIONS.items() if option.yarn_mode == "played"}
# Hadoop has nothing like these, and a job runs without them. The summary names each.
LEFT_OUT: Final = {name for name, option in _OPTIONS.items() if option.yarn_mode == "left out"}
_MEMORY_BY_CPUS: Final = "the memory that --cpus brings beyond the default size"
_NAMED: Final = LEFT_OUT | {_MEMORY_BY_CPUS}
_WORDS: Final = {
    "gang": "a gang",
    "per_node": "a gang",
    "after": "a dependency",
    "placement": "a placement constraint",
    "master_label": "a label for only a part of it",
    "task_label": "a label for only a part of it",
    "time_limit_ms": "a time limit that a task outruns",
    "proportional": "memory or CPUs that follow from its node",
    "whole": "whole nodes",
    "element": "its place in an array of jobs",
    "gpu_memory_mib": "gpu_memory",
}


def check_options(jobs: list[RecordedJob]) -> None:
    for job in jobs:
        for name in _unplayed(job.spec):
            if name not in _NAMED and not _is_idle(name, job):
                feature = _WORDS.get(name, name.removesuffix("_ms"))
                raise InputError(f"job {job.spec.id} has {feature}, which YARN mode does not model; use --mode native")


def options_left_out(jobs: list[RecordedJob]) -> list[str]:
    return sorted({name.removesuffix("_ms") for job in jobs for name in _unplayed(job.spec) if name in _NAMED})


def _defaults(plain: JobSpec | Tasks) -> list[tuple[str, object]]:
    return [(name, getattr(plain, name)) for name in plain.__struct_fields__ if name not in PLAYED]


_OF_JOBS: Final = _defaults(JobSpec("", ()))
_OF_TASKS: Final = _defaults(Tasks(0, Resources()))


def _unplayed(spec: JobSpec) -> list[str]:
    names = [name for name, default in _OF_JOBS if getattr(spec, name) != default]
    for stage in spec.stages:
        for tasks in stage:
            unplayed = [name for name, default in _OF_TASKS if getattr(tasks, name) != default]
            names += [_MEMORY_BY_CPUS if n == "proportional" and tasks.memory_follows_cpus else n for n in unplayed]
    return names


def _is_idle(name: str, job: RecordedJob) -> bool:
    """Whether the option could not have come into play, in either mode."""
    if name in ("time_limit_ms", "requeue_on_timeout"):
        return job.spec.time_limit_ms is None or max(job.durations_ms) <= job.spec.time_limit_ms
    if name == "max_running":
        return max([sum([tasks.count for tasks in stage]) for stage in job.spec.stages]) <= (job.spec.max_running or 0)
    return name == "retries"  # no replayed task fails but by its time limit
