"""Turns what a user asks for into a job."""

from collections.abc import Sequence
from itertools import pairwise
from posixpath import basename
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from treadle.core import events
from treadle.core.jobs.validation import task_size
from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.launches import check_pattern
from treadle.manager.leader import Manager
from treadle.manager.limits import check_sizes
from treadle.manager.operations.dependencies import Awaited, corresponding, dependencies, look_up, outcomes
from treadle.manager.operations.jobs import view
from treadle.manager.operations.lookup import find
from treadle.manager.operations.notifications import notification_warnings
from treadle.manager.operations.output import await_follower
from treadle.manager.operations.registry import operation
from treadle.manager.records import Tally
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.expressions import Placement
from treadle.model.facts import JobFact
from treadle.model.job import ArrayElement, JobSpec, Tasks
from treadle.model.resources import CPU, GPU, MEMORY
from treadle.model.syntax.placement import parse_placement
from treadle.model.units import parse_amount
from treadle.protocol import views
from treadle.protocol.client import Submit
from treadle.protocol.errors import Forbidden
from treadle.protocol.program import ASSIGNMENT, Program, program_name


@operation(changes=True)
async def submit(manager: Manager, caller: Caller, request: Submit) -> views.Job:
    require_submitter(manager, caller)
    spec, warnings = job_spec(manager, caller, request)
    awaited = await look_up(manager, request)
    resend_key = f"{caller.user} {request.key}" if request.key else None
    if resend_key and (sent := await manager.site.store.sent_before(resend_key) or manager.resend_keys.get(resend_key)):
        return view(manager, await find(manager, sent))

    # Nothing below waits, so nothing can change underfoot.
    spec = replace(spec, id=manager.new_id(), after=dependencies(manager, spec, request, awaited))
    specs = _elements(spec, request, awaited) or [spec]
    stored = replace(request, batch=replace(request.batch, elements=())) if request.batch else request
    *others, job = enter(manager, specs, stored, outcomes(manager, awaited))
    manager.spend_id(len(specs))
    for other in others:
        manager.journal.batch.put_submission(other, None, False)
    manager.journal.batch.put_submission(job, resend_key, request.attached)
    if resend_key:
        manager.resend_keys[resend_key] = job.id
        manager.journal.then(lambda: manager.resend_keys.pop(resend_key))
    if request.attached:
        await_follower(manager, job, caller)
    return replace(view(manager, job, with_reason=False), warnings=warnings)


def _elements(spec: JobSpec, request: Submit, awaited: Awaited) -> list[JobSpec]:
    """The jobs of an array, with ids from that of `spec` on."""
    if not (batch := request.batch):
        return []
    array, besides = str(int(spec.id) + len(batch.elements) - 1), corresponding(request, awaited)
    return [
        replace(
            spec,
            id=str(job_id),
            element=ArrayElement(array, index, batch.max_running),
            after=spec.after + besides.get(None, ()) + besides.get(index, ()),
        )
        for job_id, index in enumerate(batch.elements, int(spec.id))
    ]


def enter(
    manager: Manager, specs: Sequence[JobSpec], request: Submit, succeeded: dict[str, bool], extension: str = ""
) -> list[ManagedJob]:
    """Gives one user's jobs to the core, all or none. Their submission has yet to be stored."""
    most_mib, user = manager.site.settings.manager.max_user_submissions_mib, specs[0].user
    manager.site.store.require_room()
    encoded = msgspec.json.encode(request)
    if manager.live_bytes[user] + len(specs) * len(encoded) > most_mib * 2**20:
        held = f"{user}'s unfinished jobs would hold over {most_mib:,} MiB of scripts, arguments and variables"
        raise Refused(f"{held}, which is manager.max_user_submissions")
    wanted = [events.SubmitJob(spec, succeeded) for spec in specs]
    manager.try_out(*wanted)
    unplaced = (JobFact(spec.id, spec, "", serial=0, submit_ms=manager.now_ms(), state="waiting") for spec in specs)
    jobs = [
        ManagedJob(fact, Tally({"waiting": fact.spec.task_count()}), encoded.decode(), extension) for fact in unplaced
    ]
    manager.jobs |= {job.id: job for job in jobs}
    try:
        manager.apply_or_raise(*wanted)
    except TreadleError:
        for job in jobs:
            del manager.jobs[job.id]
        raise
    return jobs


def require_submitter(manager: Manager, caller: Caller) -> None:
    if caller.root and not (manager.site.settings.manager.allow_root or manager.site.private):
        raise Forbidden("root may not run jobs; submit as a user, or set manager.allow_root")


def job_spec(manager: Manager, caller: Caller, request: Submit) -> tuple[JobSpec, tuple[str, ...]]:
    """What the scheduler is to know of the job, so far without an id, and warnings for its submitter."""
    check_sizes(request)
    groups = parse_placement(**asdict(request.placing))
    count = _task_count(request, sum(group.count or 0 for group in groups))
    if count > (most := manager.site.settings.manager.max_tasks):
        raise Refused(f"the job has {count:,} tasks, and manager.max_tasks is {most:,}")
    _check_request(request, count)
    size, proportional = task_size(_stated_amounts(request), request.gpu_memory_mib, manager.site.settings)
    of_tasks: dict[str, Any] = request.values_for(Tasks) | {"proportional": proportional}
    if batch := request.batch:
        of_tasks |= {"whole": batch.whole, "delay_ms": max(0, (batch.begin_ms or 0) - manager.now_ms())}
    stage = tuple(
        Tasks(group.count or count, size, placement=group.placement and _resolved(manager, group.placement), **of_tasks)
        for group in groups
    )
    constraints = [
        part for tasks in stage if tasks.placement for part in (tasks.placement.where, tasks.placement.prefer)
    ]
    hints = [hint for constraint in constraints if constraint for hint in manager.core.attributes.hints(constraint)]
    of_job: dict[str, Any] = request.values_for(JobSpec) | {"name": request.name or _default_name(request.program)}
    if batch:
        of_job |= {"batch_script": True, "gang": True, "per_node": 1, "no_requeue": batch.no_requeue}
    spec = JobSpec("", (stage,), user=caller.user, groups=caller.groups, **of_job)
    files = {"--input": batch.stdin if batch else "", "--output": request.stdout, "--error": request.stderr}
    for option, pattern in files.items():
        check_pattern(option, pattern, request.program.cwd, spec)
    return spec, (*dict.fromkeys(hints), *notification_warnings(manager, caller.user, request))


def _task_count(request: Submit, placed: int) -> int:
    said = {
        "-n": request.tasks,
        "--array": len(request.indexes),
        "--each-line": len(request.arguments),
        "--placement": placed,
        "--nodes": len(request.batch.tasks_per_node) if request.batch else 0,
    }
    counts = {option: count for option, count in said.items() if count}
    if len(set(counts.values())) > 1:
        told = " and ".join(f"{option} gives {count:,}" for option, count in counts.items())
        raise InputError(f"the number of tasks is unclear: {told}")
    return max(counts.values(), default=1)


def _check_request(request: Submit, count: int) -> None:
    """Refuses a faulty program, and flags that make no sense together. The core checks all that bears on scheduling."""
    program, batch = request.program, request.batch
    faults = {
        "there is no command to run": not program.argv or not program.argv[0],
        "a variable is no command; put it in `env`": program.script is None
        and any(map(ASSIGNMENT.match, program.argv[:1])),
        "the working folder must be a whole path": not program.cwd.startswith("/"),
        "an array's indexes must rise": any(a >= b for a, b in pairwise(batch.elements if batch else request.indexes)),
        "--per-node needs --gang": request.per_node and not request.gang,
        "a gang has its own port, in MASTER_PORT; leave --port out": request.gang and request.port,
        "only a single task can be given input or a terminal": program.stdin != "none" and count > 1 and not batch,
        "give --gpus or --gpu-memory, not both": request.gpu_memory_mib and request.devices_milli.get(GPU),
        "a batch job takes its tasks, and its array, from `batch`": batch
        and (request.tasks or request.indexes or request.arguments or request.gang or request.max_running),
        "a batch job has no port; leave --port out": batch and request.port,
        "an array cannot be attached to a client": batch and batch.elements and request.attached,
    }
    for fault, found in faults.items():
        if found:
            raise InputError(fault)


def _default_name(program: Program) -> str:
    """Every user sees it. A script's first word is only a file's name, so its folder may be called anything."""
    word = program.argv[0]
    return program_name(word if program.script is None else basename(word))


def device_amounts(devices_milli: dict[str, int]) -> dict[str, int]:
    """The same amounts, under each resource's own name."""
    amounts: dict[str, int] = {}
    for name, milli in devices_milli.items():
        resource, _ = parse_amount(name, "0")
        if resource in (MEMORY, CPU):
            raise InputError(f"{name} is not a device; use --memory or --cpus")
        if resource in amounts:
            raise InputError(f"{resource} is asked for twice")
        amounts[resource] = milli
    return amounts


def _stated_amounts(request: Submit) -> dict[str, int]:
    asked = {MEMORY: request.memory_mib, CPU: request.cpu_milli}
    return {name: amount for name, amount in asked.items() if amount} | device_amounts(request.devices_milli)


def _resolved(manager: Manager, placement: Placement) -> Placement:
    resolve = manager.core.attributes.resolve
    where, prefer = (expression and resolve(expression) for expression in (placement.where, placement.prefer))
    return replace(placement, where=where, prefer=prefer)
