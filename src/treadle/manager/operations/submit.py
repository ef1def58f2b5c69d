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
from treadle.manager.job import Job
from treadle.manager.launches import check_pattern
from treadle.manager.leader import Manager
from treadle.manager.limits import check_sizes
from treadle.manager.operations.jobs import find, view
from treadle.manager.operations.output import await_follower
from treadle.manager.operations.registry import operation
from treadle.manager.records import Tally
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.expressions import Placement
from treadle.model.facts import JobFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.resources import CPU, GPU, MEMORY
from treadle.model.syntax.placement import parse_placement
from treadle.model.units import parse_amount
from treadle.protocol import views
from treadle.protocol.client import Submit
from treadle.protocol.errors import Forbidden
from treadle.protocol.program import ASSIGNMENT, Program, program_name

MOST_DEPENDENCIES = 1000


@operation(changes=True)
async def submit(manager: Manager, caller: Caller, request: Submit) -> views.Job:
    require_submitter(manager, caller)
    spec, warnings = job_spec(manager, caller, request)
    earlier = [await find(manager, dependency.job) for dependency in request.after]
    resend_key = f"{caller.user} {request.key}" if request.key else None
    if resend_key and (sent := await manager.site.store.sent_before(resend_key) or manager.resend_keys.get(resend_key)):
        return view(manager, await find(manager, sent))

    # Nothing below waits, so nothing can change underfoot.
    job = enter(manager, replace(spec, id=manager.new_id()), request, earlier)
    manager.spend_id()
    manager.journal.batch.put_submission(job, resend_key, request.attached)
    if resend_key:
        manager.resend_keys[resend_key] = job.id
        manager.journal.then(lambda: manager.resend_keys.pop(resend_key))
    if request.attached:
        await_follower(manager, job, caller)
    return replace(view(manager, job, with_reason=False), warnings=warnings)


def enter(manager: Manager, spec: JobSpec, request: Submit, earlier: Sequence[Job] = (), extension: str = "") -> Job:
    """Gives the job to the core. Its submission has yet to be stored."""
    most_mib = manager.site.settings.manager.max_user_submissions_mib
    manager.site.store.require_room()
    unplaced = JobFact(spec.id, spec, queue="", serial=0, submit_ms=manager.now_ms(), state="waiting")
    job = Job(unplaced, Tally({"waiting": spec.task_count()}), msgspec.json.encode(request).decode(), extension)
    if manager.live_bytes[spec.user] + job.submission_bytes > most_mib * 2**20:
        held = f"{spec.user}'s unfinished jobs would hold over {most_mib:,} MiB of scripts, arguments and variables"
        raise Refused(f"{held}, which is manager.max_user_submissions")
    earlier = [manager.jobs.get(other.id, other) for other in earlier]
    manager.jobs[job.id] = job
    try:
        manager.demand(
            events.SubmitJob(spec, {other.id: other.fact.state == "finished" for other in earlier if other.ended})
        )
    except TreadleError:
        del manager.jobs[job.id]
        raise
    return job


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
    stage = tuple(
        Tasks(group.count or count, size, placement=group.placement and _resolved(manager, group.placement), **of_tasks)
        for group in groups
    )
    constraints = [
        part for tasks in stage if tasks.placement for part in (tasks.placement.where, tasks.placement.prefer)
    ]
    hints = [hint for constraint in constraints if constraint for hint in manager.core.attributes.hints(constraint)]
    of_job: dict[str, Any] = request.values_for(JobSpec) | {"name": request.name or _default_name(request.program)}
    spec = JobSpec("", (stage,), user=caller.user, groups=caller.groups, **of_job)
    for option, pattern in (("--output", request.stdout), ("--error", request.stderr)):
        check_pattern(option, pattern, request.program.cwd, spec)
    return spec, tuple(dict.fromkeys(hints))


def _task_count(request: Submit, placed: int) -> int:
    said = {
        "-n": request.tasks,
        "--array": len(request.indexes),
        "--each-line": len(request.arguments),
        "--placement": placed,
    }
    counts = {option: count for option, count in said.items() if count}
    if len(set(counts.values())) > 1:
        told = " and ".join(f"{option} gives {count:,}" for option, count in counts.items())
        raise InputError(f"the number of tasks is unclear: {told}")
    return max(counts.values(), default=1)


def _check_request(request: Submit, count: int) -> None:
    """Refuses a faulty program, and flags that make no sense together. The core checks all that bears on scheduling."""
    program = request.program
    faults = {
        "there is no command to run": not program.argv or not program.argv[0],
        "a variable is no command; put it in `env`": program.script is None
        and any(map(ASSIGNMENT.match, program.argv[:1])),
        "the working folder must be a whole path": not program.cwd.startswith("/"),
        "an array's indexes must rise": any(a >= b for a, b in pairwise(request.indexes)),
        "--per-node needs --gang": request.per_node and not request.gang,
        "a gang has its own port, in MASTER_PORT; leave --port out": request.gang and request.port,
        "only a single task can be given input or a terminal": program.stdin != "none" and count > 1,
        "give --gpus or --gpu-memory, not both": request.gpu_memory_mib and request.devices_milli.get(GPU),
        f"a job can wait for at most {MOST_DEPENDENCIES:,} others": len(request.after) > MOST_DEPENDENCIES,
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
