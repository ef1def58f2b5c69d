"""From an address to its page. Each page has a function, named after its template, that fetches its data."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from datetime import date
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from yarl import URL

from treadle.manager.operations import Operations
from treadle.model.bounds import Name
from treadle.model.errors import InputError, Refused
from treadle.model.facts import JobState
from treadle.model.months import HOUR_MS
from treadle.model.notifications import EVENTS
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.model.usage import UsageKey
from treadle.protocol import client as ask
from treadle.protocol.errors import Forbidden, NotFound, TooFast, status_of
from treadle.protocol.job_report import ShowJob
from treadle.protocol.notifications import ReadSubscription
from treadle.protocol.overview import ListDevices, ListLoad, ReadOverview
from treadle.web.charts import chart
from treadle.web.shell import PAGES, PARTS, PRIVATE_HEADERS
from treadle.web.what_if import WhatIfForm
from treadle.web.wording import TEMPLATES
from treadle.words.cluster import plural
from treadle.words.usage import usage_csv

PERIODS_MS = {"hour": HOUR_MS, "day": 24 * HOUR_MS, "week": 7 * 24 * HOUR_MS, "month": 30 * 24 * HOUR_MS}
PAGE_ROWS = 100

Item = TypeVar("Item")
Context = dict[str, Any]


class Query(Struct, frozen=True):
    """The parameters of an address, from its path and its query."""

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
    start: date | None = None
    end: date | None = None
    by: UsageKey = "user"
    resource: Name = ""
    first_look: bool = False
    page: Annotated[int, Meta(ge=1, le=10**6)] = 1


class PageRequest:
    """One reader's request for one page."""

    def __init__(self, operations: Operations, query: Query) -> None:
        self.ask = operations.perform
        self.caller = operations.caller
        self.query = query
        self.offset = (query.page - 1) * PAGE_ROWS

    def paged(self, items: Sequence[Item]) -> Context:
        return {"rows": items[self.offset : self.offset + PAGE_ROWS], "more": len(items) > self.offset + PAGE_ROWS}


async def overview(request: PageRequest) -> Context:
    view, period = await request.ask(ReadOverview()), request.query.period or "hour"
    loads = await request.ask(ListLoad(PERIODS_MS[period]))
    devices: Counter[str] = Counter()
    for row in view.rows:
        for group in row.groups:
            devices[group.state] += len(group.ids)
    return {
        "view": view,
        "period": period,
        "chart": chart(loads, view.resource, PERIODS_MS[period]),
        "devices": devices,
        "nodes": Counter(row.state for row in view.rows),
        "longest_name": max((len(row.node) for row in view.rows), default=0),
        "widest": max((sum(len(group.ids) for group in row.groups) for row in view.rows), default=0),
    }


async def jobs(request: PageRequest) -> Context:
    query = request.query
    which = ask.Selection(user=query.user, queue=query.queue, states=(query.state,) if query.state else ())
    found = await request.ask(ask.ListJobs(which, PAGE_ROWS + 1, request.offset, query.q, expected=True))
    return {"rows": found[:PAGE_ROWS], "more": len(found) > PAGE_ROWS}


async def job(request: PageRequest) -> Context:
    found = await request.ask(ask.Wait(request.query.job, wait_ms=0))
    if found.finish_ms is None:
        (found,) = await request.ask(ask.ListJobs(ask.Selection((found.element or found.id,)), 1, expected=True))
    try:
        runs = await request.ask(ask.ListRuns(found.element or found.id))
    except Forbidden:
        return {"job": found, "own": False}
    task = runs[0].task if request.query.task is None and runs else request.query.task
    attempts = sum(run.task == task for run in runs)
    report = await request.ask(ShowJob(request.query.job, PAGE_ROWS))
    context = {"job": found, "own": True, "task": task, "attempts": attempts, "report": report, **request.paged(runs)}
    steps = [(run, step) for run in context["rows"] for step in run.steps]
    return context | {"steps": steps[-PAGE_ROWS:], "step_count": len(steps)}


async def why(request: PageRequest) -> Context:
    return {"answer": await request.ask(ask.Why(request.query.job))}


async def queues(request: PageRequest) -> Context:
    tree = await request.ask(ask.ListQueues())
    names = _resource_names(tree[0].guarantee)
    parents = {status.queue.rpartition(".")[0] for status in tree}
    resource = request.query.resource or next(iter(names))
    return {"root": tree[0], "names": names, "resource": resource, "parents": parents, **request.paged(tree)}


async def usage(request: PageRequest) -> Context:
    query, keys = request.query, get_args(UsageKey)
    period = None if query.start or query.end else query.period or "week"
    spent = await request.ask(ask.SumUsage(PERIODS_MS[period] if period else None, query.start, query.end, keys))
    hours: dict[str, Counter[str]] = {}
    among: dict[str, set[str]] = {}  # a user's queues, or else the users
    for entry in spent:
        key = getattr(entry, query.by)
        hours.setdefault(key, Counter()).update({CPU: entry.cpu_hours, **entry.device_hours})
        among.setdefault(key, set()).add(entry.queue if query.by == "user" else entry.user)
    total = sum(hours.values(), Counter[str]())
    names = sorted(total, key=lambda name: (name != GPU, name == CPU, name)) or [CPU]
    rows = sorted(hours.items(), key=lambda item: (item[0] if query.by == "month" else "", -item[1][names[0]]))
    return request.paged(rows) | {
        "period": period,
        "names": names,
        "total": total,
        "most": max((each[names[0]] for each in hours.values()), default=0),
        "among": among,
        "csv": usage_csv(spent, keys),
        "projects": await request.ask(ask.ListProjects()),
    }


async def nodes(request: PageRequest) -> Context:
    rows = (await request.ask(ReadOverview())).rows
    context: Context = {"known": len(rows), "match": None, "mistake": ""}
    if request.query.where.strip():
        try:
            context["match"] = match = await request.ask(ask.MatchNodes(request.query.where))
            matched = set(match.nodes)
            rows = [row for row in rows if row.node in matched]
        except InputError as mistake:
            context["mistake"] = str(mistake)
    context |= request.paged(rows)
    names = tuple(row.node for row in context["rows"])
    return context | {"details": {each.name: each for each in await request.ask(ask.ListNodes(names))} if names else {}}


async def node(request: PageRequest) -> Context:
    name = request.query.node
    (found,) = await request.ask(ask.ListNodes((name,)))
    devices = await request.ask(ListDevices(name))
    held = tuple(dict.fromkeys(job_id for device in found.devices for job_id in device.jobs))[:PAGE_ROWS]
    return {
        "node": found,
        "devices": list(zip(found.devices, devices, strict=False)),
        "linked": [device for device in devices if device.links],
        "best_link": max((score for device in devices for score in device.links.values()), default=0),
        "holders": {each.id: each for each in await request.ask(ask.ListJobs(ask.Selection(held)))} if held else {},
        "attributes": (await request.ask(ask.ListHostAttributes((name,)))).get(name, ()),
    }


async def notifications(request: PageRequest) -> Context:
    return {"chosen": await request.ask(ReadSubscription()), "events": EVENTS}


async def what_if(request: PageRequest) -> Context:
    request.caller.require_admin()
    return {"queue": (await request.ask(ask.ListQueues()))[-1].queue}


async def report(request: PageRequest) -> Context:
    request.caller.require_admin()
    query = request.query
    form = WhatIfForm(query.changes, query.nodes, PERIODS_MS[query.period or "week"])
    try:
        return {"form": form, "report": await request.ask(form.request()), "mistake": ""}
    except TooFast:
        raise
    except (InputError, Refused) as error:
        return {"form": form, "report": "", "mistake": form.reworded(str(error))}


async def unknown(request: PageRequest) -> Context:
    raise NotFound("there is no page at this address")


BY_ADDRESS: dict[str, Callable[[PageRequest], Awaitable[Context]]] = {
    "/": overview,
    "/jobs": jobs,
    "/jobs/{job}": job,
    "/jobs/{job}/why": why,
    "/queues": queues,
    "/usage": usage,
    "/nodes": nodes,
    "/nodes/{node}": node,
    "/notifications": notifications,
    "/what-if": what_if,
    "/what-if/report": report,
    "/{unknown}": unknown,
}


def _resource_names(total: Resources) -> dict[str, str]:
    """Each resource's title: GPUs first, then other devices, CPUs and memory."""
    names = [*sorted(dict(total.named_milli), key=lambda name: name != GPU), CPU]
    return {name: plural(name) for name in names} | {MEMORY: "Memory"}


async def render(operations: Operations, http: web.Request, banner: str) -> web.Response:
    assert http.match_info.route.resource
    address = http.match_info.route.resource.canonical.removeprefix(PAGES)
    page = BY_ADDRESS[address]
    given = {name: text for name, text in http.query.items() if text}
    here = URL.build(path=http.path.removeprefix(PAGES), query=given).without_query_params("first_look")
    try:
        query = _read_query(given | http.match_info)
        name, status, context = page.__name__, HTTPStatus.OK, await page(PageRequest(operations, query))
        context["query"] = query
    except (InputError, NotFound, Forbidden) as error:
        if address in PARTS:
            raise
        name, status, context = "refusal", status_of(error), {"cause": str(error)}
    template = TEMPLATES.get_template(f"{name}.html")
    context |= {"caller": operations.caller, "managers": operations.manager_addresses, "now_ms": operations.now_ms()}
    html = template.render(context, banner=banner, here=here)
    return web.Response(text=html, status=status, content_type="text/html", headers=PRIVATE_HEADERS)


def _read_query(given: dict[str, str]) -> Query:
    try:
        return msgspec.convert(given, Query, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"this address cannot be read: {error}") from None
