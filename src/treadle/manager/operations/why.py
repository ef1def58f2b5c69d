"""Why a job waits, and what a change would do. A worker process tries the changes."""

import asyncio
import time
from collections import Counter
from math import ceil
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from treadle.manager.identity import Caller, account, caller_named
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.operations.dependencies import dependencies, look_up
from treadle.manager.operations.forecasts import expected_times
from treadle.manager.operations.history import export_history
from treadle.manager.operations.lookup import find, with_shown_ids
from treadle.manager.operations.registry import operation
from treadle.manager.operations.submit import job_spec, require_submitter
from treadle.manager.records import Restoration
from treadle.manager.worker_processes import WorkerProcesses, in_pieces
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact
from treadle.model.job import JobSpec
from treadle.model.reasons import Pending, Reason
from treadle.protocol.client import DryRun, ExportHistory, WhatIf, Why
from treadle.whatif.why.plans import Permissions
from treadle.whatif.worker_process import WorkerCall
from treadle.words.amounts import duration
from treadle.words.answer import DRAFT, Answer, Waited
from treadle.words.reasons import cause, finding, headline, starts

WHAT_IF_S = 100
LOOK_EVERY_S = 1
LONGEST_LOOK_S = 0.005
WATCHING_PART = 0.01  # of the manager's time
UNWATCHED = "before the manager last started"
TOO_SOON = "It cannot be released until the leases from before the restore have run out."
_encode_lines = msgspec.json.Encoder().encode_lines


class Watch:
    """Charges the time since a job was last looked at to whatever it is found waiting on."""

    def __init__(self, begun_ms: int) -> None:
        self.worker_processes = WorkerProcesses()
        self._begun_ms = begun_ms
        self._waits: WeakKeyDictionary[ManagedJob, tuple[int, Counter[str]]] = WeakKeyDictionary()

    def look(self, manager: Manager, job: ManagedJob) -> tuple[list[Reason], Counter[str]]:
        now_ms, submit_ms = manager.now_ms(), job.fact.submit_ms
        unwatched_ms = min(self._begun_ms, job.fact.start_ms or now_ms) - submit_ms
        last_ms, waited_ms = self._waits.get(job) or (
            max(submit_ms, self._begun_ms),
            +Counter({UNWATCHED: unwatched_ms}),
        )
        reasons = manager.core.why(job.id) if job.tally.tasks.get("waiting") else []
        if reasons:
            waited_ms[cause(reasons)] += now_ms - last_ms
        self._waits[job] = now_ms, waited_ms
        return reasons, waited_ms


_watches: WeakKeyDictionary[Manager, Watch] = WeakKeyDictionary()


def _watch(manager: Manager) -> Watch:
    if manager not in _watches:
        _watches[manager] = Watch(manager.now_ms())
    return _watches[manager]


async def watch_waits(manager: Manager) -> None:
    """Goes round the jobs a few at a time. With very many, each is seen less often."""
    watch = _watch(manager)
    left: list[ManagedJob] = []
    while True:
        begun_s = time.monotonic()
        left = left or list(manager.jobs.values())
        while left and time.monotonic() < begun_s + LONGEST_LOOK_S:
            watch.look(manager, left.pop())
        await asyncio.sleep(max(LOOK_EVERY_S, (time.monotonic() - begun_s) / WATCHING_PART))


@operation()
async def why(manager: Manager, caller: Caller, request: Why) -> Answer:
    owner = (await find(manager, request.job)).fact.spec.user
    owner_is_admin = caller.admin if caller.user == owner else caller_named(manager, await account(owner), "").admin
    job = await find(manager, request.job)
    fact, now_ms, subject = job.fact, manager.now_ms(), f"Job {job.fact.spec.shown_id}"
    if job.ended:
        return Answer(job.id, now_ms, f"{subject} has ended: {': '.join(filter(None, (fact.state, fact.message)))}.")
    reasons, waited_ms = _watch(manager).look(manager, job)
    waited = [Waited(*each) for each in (+waited_ms).most_common()]
    if not reasons:
        return Answer(job.id, now_ms, f"{subject} is {fact.state}, and has no task waiting.", waited=waited)
    permissions = _permissions(manager, job.id, owner_is_admin)
    if permissions.releaser != "owner":
        reasons = [Pending("restored") if reason == Pending("held") else reason for reason in reasons]
    begun = Answer(
        job.id,
        now_ms,
        headline(subject, fact.spec.user, fact.queue, now_ms - fact.submit_ms, fact.state == "running"),
        [finding(with_shown_ids(manager, reason), manager.site.settings.origins, now_ms) for reason in reasons],
        waited,
        notes=[TOO_SOON] * (permissions.releaser == "nobody"),
        user=owner,
        idle_holders=[
            replace(each, job=manager.jobs[each.job].fact.spec.shown_id) for each in manager.core.idle_holders(job.id)
        ],
    )
    answer = await _tried(manager, caller, begun, [], None, permissions)
    if not answer.estimate and (start_ms := (times := await expected_times(manager, 0)).starts_ms.get(job.id)):
        # The queue was too long to play in that time, and the listings' forecast may take longer.
        guess = job.id in times.guessed
        estimate = f"it {starts(max(start_ms, now_ms), now_ms, guess)}{', but that is a guess' * guess}"
        return replace(answer, start_ms=start_ms, estimate=estimate)
    return answer


@operation()
async def dry_run(manager: Manager, caller: Caller, request: DryRun) -> Answer:
    require_submitter(manager, caller)
    spec, warnings = job_spec(manager, caller, request.submission)
    awaited = await look_up(manager, request.submission)
    spec = replace(spec, after=dependencies(manager, spec, request.submission, awaited))
    past = [job for jobs in awaited.values() for job in jobs]
    begun = Answer(
        DRAFT, manager.now_ms(), "It is not known whether it would wait.", notes=list(warnings), user=spec.user
    )
    return await _tried(
        manager, caller, begun, past, replace(spec, id=DRAFT), _permissions(manager, DRAFT, caller.admin)
    )


@operation("admin")
async def what_if(manager: Manager, caller: Caller, request: WhatIf) -> str:
    arguments = request.changes, request.period_ms, manager.now_ms()
    call = WorkerCall("treadle.whatif.history_report:compare_history", arguments, WHAT_IF_S)
    history = (
        _encode_lines([value]) async for value in export_history(manager, caller, ExportHistory(request.period_ms))
    )
    report, _ = await _watch(manager).worker_processes.run(caller.user, call, history, str)
    if report is None:
        raise Refused(f"no answer came within {WHAT_IF_S} s; choose a shorter period, or use `treadle compare`")
    return report


def _permissions(manager: Manager, job_id: str, owner_is_admin: bool) -> Permissions:
    drained = (node for node in manager.records(NodeFact).values() if node.drain is not None)
    permissions = Permissions(
        owner_is_admin, depleted=tuple(node.key for node in drained if manager.agents.shortfall(node.spec))
    )
    restoration = manager.records(Restoration).get("")
    if restoration and job_id in restoration.jobs:
        return replace(permissions, releaser="admin" if restoration.leases_over else "nobody")
    return permissions


async def _tried(
    manager: Manager,
    caller: Caller,
    begun: Answer,
    past: list[ManagedJob],
    draft: JobSpec | None,
    permissions: Permissions,
) -> Answer:
    settings = manager.site.settings
    ended = [job.fact for job in ({job.id: job for job in past} | manager.jobs).values() if job.ended]
    call = WorkerCall(
        "treadle.whatif.why.live:answers",
        (settings, begun, draft, permissions),
        ceil(settings.manager.why_time_ms / 1000),
    )
    facts = in_pieces([*manager.facts(), *ended])
    answer, finished = await _watch(manager).worker_processes.run(caller.user, call, facts, Answer)
    answer = answer or begun
    cut_short = (
        f"The trying stopped early; it may take up to {duration(settings.manager.why_time_ms)} (manager.why_time)."
    )
    return answer if finished else replace(answer, notes=[*answer.notes, cut_short])
