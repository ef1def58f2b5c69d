"""Turns the jobs that a submission waits for, as its user names them, into what the core knows."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.lookup import find, find_all, names_array
from treadle.model.errors import InputError
from treadle.model.job import Dependency, JobSpec
from treadle.protocol.client import Submit
from treadle.protocol.errors import NotFound

MOST_DEPENDENCIES = 1000

Awaited = Mapping[str, list[ManagedJob]]  # by name: one job, or elements of an array


async def look_up(manager: Manager, request: Submit) -> Awaited:
    names = [each.job for each in request.after] + [*(request.batch.after_corresponding if request.batch else ())]
    _check_count(len(names))
    return {name: await find_all(manager, name) for name in dict.fromkeys(names)}


async def look_up_again(manager: Manager, spec: JobSpec) -> Awaited:
    """Those that a stored job waited for, and that history still has."""
    awaited = {}
    for name in {each.job for each in spec.after}:
        with suppress(NotFound):
            awaited[name] = await find_all(manager, name) if name.endswith("*") else [await find(manager, name)]
    return awaited


def dependencies(manager: Manager, spec: JobSpec, request: Submit, awaited: Awaited) -> tuple[Dependency, ...]:
    """Those that all the submission's jobs share."""
    batch, after = request.batch, list(request.after)
    if batch and not batch.elements:
        after += map(Dependency, batch.after_corresponding)
    found = [resolved for each in after for resolved in _resolved(manager, each, awaited[each.job])]
    if batch and batch.singleton:
        same = (job.fact.spec for job in manager.jobs.values() if not job.ended)
        same = (other for other in same if (other.user, other.name) == (spec.user, spec.name))
        found += (Dependency(other.element.all if other.element else other.id, "either") for other in same)
    _check_count(len(unique := dict.fromkeys(found)))
    return tuple(unique)


def corresponding(request: Submit, awaited: Awaited) -> dict[int | None, tuple[Dependency, ...]]:
    """By index, what an element waits for besides. Under None are the jobs that are no arrays, for which all wait."""
    by_index: dict[int | None, tuple[Dependency, ...]] = {}
    for name in request.batch.after_corresponding if request.batch else ():
        for job in awaited[name]:
            index = job.fact.spec.element.index if job.fact.spec.element else None
            by_index[index] = (*by_index.get(index, ()), Dependency(job.id))
    return by_index


def outcomes(manager: Manager, awaited: Awaited) -> dict[str, bool]:
    """For the core: whether each job that has ended succeeded, and each array that has ended or had a failure."""
    succeeded: dict[str, bool] = {}
    for name, found in awaited.items():
        jobs = [manager.jobs.get(job.id, job) for job in found]
        succeeded |= {job.id: job.fact.state == "finished" for job in jobs if job.ended}
        states = {job.fact.state for job in jobs}
        if (array := names_array(name, jobs)) and (states == {"finished"} or states & {"failed", "killed"}):
            succeeded[array] = states == {"finished"}
    return succeeded


def _resolved(manager: Manager, dependency: Dependency, found: list[ManagedJob]) -> Iterable[Dependency]:
    jobs = [manager.jobs.get(job.id, job) for job in found]
    ended = all(job.ended for job in jobs)
    if ended and dependency.on == "start":  # the core would count the delay from now
        began_ms = max(job.fact.start_ms or job.fact.finish_ms or 0 for job in jobs)
        dependency = replace(dependency, delay_ms=max(0, began_ms + dependency.delay_ms - manager.now_ms()))
    if ended:  # one stands for them all
        return [replace(dependency, job=min(jobs, key=lambda job: job.fact.state == "finished").id)]
    if array := names_array(dependency.job, jobs):
        return [replace(dependency, job=array)]
    if len(jobs) > 1 and (dependency.any_of or dependency.on == "failure"):
        raise InputError(f"name one element of {dependency.job}, or the whole array")
    return [replace(dependency, job=job.id) for job in jobs]


def _check_count(count: int) -> None:
    if count > MOST_DEPENDENCIES:
        raise InputError(f"a job can wait for at most {MOST_DEPENDENCIES:,} others")
