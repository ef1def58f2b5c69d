"""What each page asks of the manager. A page's function is named after its template."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from yarl import URL

from treadle.manager.identity import Caller
from treadle.manager.operations import perform
from treadle.manager.term import Manager
from treadle.model.errors import InputError, TreadleError
from treadle.model.facts import JobState
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.protocol import client as ask
from treadle.protocol.client import Name, Reply, Request
from treadle.protocol.errors import Forbidden, NotFound
from treadle.protocol.overview import ListDevices, ListLoad, Survey
from treadle.web.charts import chart
from treadle.web.shell import PAGES
from treadle.web.wording import TEMPLATES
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
    task: Annotated[int, Meta(ge=0)] | None = None
    period: Literal["hour", "day", "week", "month"] | None = None
    resource: Name = ""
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
    task = visit.query.task
    return {"job": found, "own": True, "task": runs[0].task if task is None and runs else task, **visit.paged(runs)}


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
    return {}


BY_ADDRESS: dict[str, Callable[[Visit], Awaitable[Context]]] = {
    "/": overview,
    "/jobs": jobs,
    "/jobs/{job}": job,
    "/queues": queues,
    "/usage": usage,
    "/nodes": nodes,
    "/nodes/{node}": node,
    "/what-if": what_if,
}


async def render(manager: Manager, caller: Caller, http: web.Request, banner: str) -> str:
    assert http.match_info.route.resource
    page = BY_ADDRESS[http.match_info.route.resource.canonical.removeprefix(PAGES)]
    given = {name: text for name, text in http.query.items() if text}
    here = URL.build(path=http.path.removeprefix(PAGES), query=given)
    frame = {"caller": caller, "banner": banner, "here": here, "now_ms": manager.now_ms()}
    try:
        query = _read_query(given | http.match_info)
        context = await page(Visit(manager, caller, query))
    except (InputError, NotFound, Forbidden) as error:
        return _refusal(error, frame)
    return TEMPLATES.get_template(f"{page.__name__}.html").render(frame | context, query=query)


def _refusal(error: TreadleError, frame: Context) -> str:
    return TEMPLATES.get_template("refusal.html").render(frame, cause=str(error))


def _read_query(given: dict[str, str]) -> Query:
    try:
        return msgspec.convert(given, Query, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"this address cannot be read: {error}") from None


def _resource_names(total: Resources) -> dict[str, str]:
    """With their titles, and the scarcest kinds first."""
    names = [*sorted(dict(total.named_milli), key=lambda name: name != GPU), CPU]
    return {name: plural(name) for name in names} | {MEMORY: "Memory"}
