"""What each page asks of the manager. A page's function is named after its template."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations import perform
from treadle.model.bounds import Name
from treadle.model.errors import InputError
from treadle.model.facts import JobState
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.protocol import client as ask
from treadle.protocol.client import Reply, Request
from treadle.protocol.errors import Forbidden
from treadle.protocol.overview import ListDevices, ListLoad, Survey
from treadle.web.charts import chart
from treadle.words.overview import plural

HOUR_MS = 3_600_000
PERIODS_MS = {"hour": HOUR_MS, "day": 24 * HOUR_MS, "week": 7 * 24 * HOUR_MS, "month": 30 * 24 * HOUR_MS}
PAGE_ROWS = 100

Item = TypeVar("Item")
Context = dict[str, Any]


class Query(Struct, frozen=True):
    """All that an address can say."""

    job: Name = ""
    node: Name = ""
    q: Name = ""
    user: Name = ""
    queue: Name = ""
    state: JobState | None = None
    where: str = ""
    changes: Annotated[str, Meta(max_length=2000)] = ""
    nodes: Name = ""
    task: Annotated[int, Meta(ge=0)] | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    resource: Name = ""
    first_look: bool = False
    page: Annotated[int, Meta(ge=1, le=10**6)] = 1


class Visit:
    def __init__(self, manager: Manager, caller: Caller, query: Query) -> None:
        self._manager = manager
        self.caller = caller
        self.query = query
        self.offset = (query.page - 1) * PAGE_ROWS

    async def ask(self, request: Request[Reply]) -> Reply:
        return await perform(self._manager, self.caller, request)

    def paged(self, items: Sequence[Item]) -> Context:
        return {"rows": items[self.offset : self.offset + PAGE_ROWS], "more": len(items) > self.offset + PAGE_ROWS}


async def overview(visit: Visit) -> Context:
    view, period = await visit.ask(Survey()), visit.query.period or "hour"
    loads = await visit.ask(ListLoad(PERIODS_MS[period]))
    devices: Counter[str] = Counter()
    for row in view.rows:
        for seats in row.seats:
            devices[seats.state] += len(seats.ids)
    return {
        "view": view,
        "period": period,
        "chart": chart(loads, view.resource, PERIODS_MS[period]),
        "devices": devices,
        "nodes": Counter(row.state for row in view.rows),
        "longest_name": max((len(row.node) for row in view.rows), default=0),
        "widest": max((sum(len(seats.ids) for seats in row.seats) for row in view.rows), default=0),
    }


async def jobs(visit: Visit) -> Context:
    query = visit.query
    which = ask.Selection(user=query.user, queue=query.queue, states=(query.state,) if query.state else ())
    found = await visit.ask(ask.ListJobs(which, PAGE_ROWS + 1, visit.offset, query.q))
    return {"rows": found[:PAGE_ROWS], "more": len(found) > PAGE_ROWS}


async def job(visit: Visit) -> Context:
    found = await visit.ask(ask.Wait(visit.query.job, wait_ms=0))
    try:
        runs = await visit.ask(ask.ListRuns(found.id))
    except Forbidden:
        return {"job": found, "own": False}
    task = runs[0].task if visit.query.task is None and runs else visit.query.task
    attempts = sum(run.task == task for run in runs)
    return {"job": found, "own": True, "task": task, "attempts": attempts, **visit.paged(runs)}


async def why(visit: Visit) -> Context:
    return {"answer": await visit.ask(ask.Why(visit.query.job))}


async def queues(visit: Visit) -> Context:
    tree = await visit.ask(ask.ListQueues())
    names = _resource_names(tree[0].guarantee)
    parents = {status.queue.rpartition(".")[0] for status in tree}
    resource = visit.query.resource or next(iter(names))
    return {"root": tree[0], "names": names, "resource": resource, "parents": parents, **visit.paged(tree)}


async def usage(visit: Visit) -> Context:
    period = visit.query.period or "week"
    hours: dict[str, Counter[str]] = {}
    used_queues: dict[str, list[str]] = {}
    for spent in await visit.ask(ask.SumUsage(PERIODS_MS[period])):
        hours.setdefault(spent.user, Counter()).update({CPU: spent.cpu_hours, **spent.device_hours})
        used_queues.setdefault(spent.user, []).append(spent.queue)
    total = sum(hours.values(), Counter[str]())
    names = sorted(total, key=lambda name: (name != GPU, name == CPU, name)) or [CPU]
    users = sorted(hours.items(), key=lambda item: -item[1][names[0]])
    return {"period": period, "names": names, "total": total, "queues": used_queues, **visit.paged(users)}


async def nodes(visit: Visit) -> Context:
    rows = (await visit.ask(Survey())).rows
    context: Context = {"known": len(rows), "match": None, "mistake": ""}
    if visit.query.where.strip():
        try:
            context["match"] = match = await visit.ask(ask.MatchNodes(visit.query.where))
            matched = set(match.nodes)
            rows = [row for row in rows if row.node in matched]
        except InputError as mistake:
            context["mistake"] = str(mistake)
    context |= visit.paged(rows)
    names = tuple(row.node for row in context["rows"])
    return context | {"details": {each.name: each for each in await visit.ask(ask.ListNodes(names))} if names else {}}


async def node(visit: Visit) -> Context:
    name = visit.query.node
    (found,) = await visit.ask(ask.ListNodes((name,)))
    devices = await visit.ask(ListDevices(name))
    held = tuple(dict.fromkeys(job_id for device in found.devices for job_id in device.jobs))[:PAGE_ROWS]
    return {
        "node": found,
        "devices": list(zip(found.devices, devices, strict=False)),
        "linked": [device for device in devices if device.links],
        "best_link": max((score for device in devices for score in device.links.values()), default=0),
        "holders": {each.id: each for each in await visit.ask(ask.ListJobs(ask.Selection(held)))} if held else {},
        "attributes": (await visit.ask(ask.ListHostAttributes((name,)))).get(name, ()),
    }


async def what_if(visit: Visit) -> Context:
    visit.caller.require_admin()
    return {"queue": (await visit.ask(ask.ListQueues()))[-1].queue}


async def report(visit: Visit) -> Context:
    query = visit.query
    changes = [line.strip() for line in query.changes.splitlines() if line.strip()]
    if added := query.nodes.strip():
        changes.append(f"nodes={added if added.startswith(('+', '-')) else f'+{added}'}")
    if not changes:
        raise InputError("say what to change: a setting, the nodes or both")
    return {"report": await visit.ask(ask.WhatIf(tuple(changes), PERIODS_MS[query.period or "week"]))}


BY_ADDRESS: dict[str, Callable[[Visit], Awaitable[Context]]] = {
    "/": overview,
    "/jobs": jobs,
    "/jobs/{job}": job,
    "/jobs/{job}/why": why,
    "/queues": queues,
    "/usage": usage,
    "/nodes": nodes,
    "/nodes/{node}": node,
    "/what-if": what_if,
    "/what-if/report": report,
}


def _resource_names(total: Resources) -> dict[str, str]:
    """With their titles, and the scarcest kinds first."""
    names = [*sorted(dict(total.named_milli), key=lambda name: name != GPU), CPU]
    return {name: plural(name) for name in names} | {MEMORY: "Memory"}
