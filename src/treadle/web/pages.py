"""From an address to its page. Each page has a function, named after its template, that fetches its data."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from itertools import accumulate
from math import inf
from typing import Any, TypeVar, get_args

from aiohttp import web
from msgspec.structs import replace
from yarl import URL

from treadle.manager.operations import Operations
from treadle.model.errors import InputError, Refused
from treadle.model.months import HOUR_MS
from treadle.model.notifications import EVENTS
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.model.usage import UsageKey
from treadle.protocol import client as ask
from treadle.protocol.errors import Forbidden, NotFound, TooFast, status_of
from treadle.protocol.job_report import ShowJob
from treadle.protocol.notifications import ReadSubscription
from treadle.protocol.overview import CountWaiting, ListDevices, ListLoad, Overview, ReadOverview
from treadle.protocol.views import Job, Run
from treadle.web.charts import chart
from treadle.web.query import Query, State, read_query
from treadle.web.shell import PAGES, PARTS, PRIVATE_HEADERS
from treadle.web.what_if import WhatIfForm
from treadle.web.wording import TEMPLATES
from treadle.words.cluster import plural
from treadle.words.usage import usage_csv

PERIODS_MS = {"hour": HOUR_MS, "day": 24 * HOUR_MS, "week": 7 * 24 * HOUR_MS, "month": 30 * 24 * HOUR_MS}
PAGE_ROWS = 100
OWN_ROWS = 3  # of the reader's jobs in each state, on the overview
LIVE_ORDER = {"running": 0, "waiting": 1, "deferred": 2, "held": 3}

Item = TypeVar("Item")
Context = dict[str, Any]


class PageRequest:
    """One reader's request for one page."""

    def __init__(self, operations: Operations, query: Query) -> None:
        self.ask = operations.perform
        self.caller = operations.caller
        self.query = query
        self.now_ms = operations.now_ms

    def paged(self, items: Sequence[Item]) -> Context:
        """A page past the end gives the last."""
        page = min(self.query.page, max(1, -(-len(items) // PAGE_ROWS)))
        end = page * PAGE_ROWS
        return {"rows": items[end - PAGE_ROWS : end], "page": page, "more": len(items) > end}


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
        "own": await _own_jobs(request, view),
        "nodes": Counter(row.state for row in view.rows),
        "longest_name": max((len(row.node) for row in view.rows), default=0),
        "widest": max((sum(len(group.ids) for group in row.groups) for row in view.rows), default=0),
    }


async def _own_jobs(request: PageRequest, view: Overview) -> Context:
    """A few of the reader's jobs in each live state, and those that ended last."""
    user = request.caller.user
    counts = Counter[State]({"running": sum(each.jobs for each in view.holdings if each.user == user)})
    for each in await request.ask(CountWaiting()):
        counts[each.kind] += each.jobs * (each.user == user)
    live = {state: counts[state] for state in get_args(State) if counts[state]}
    rows = [job for state in live for job in await _few_own_jobs(request, state, live[state])]
    ended = await request.ask(ask.ListJobs(ask.Selection(user=user, states=("finished", "failed")), OWN_ROWS))
    rows += [job for job in ended if (job.finish_ms or 0) > request.now_ms() - PERIODS_MS["day"]]
    return {"counts": live, "rows": rows[: max(OWN_ROWS, len(rows) - len(ended) + 1)]}


async def _few_own_jobs(request: PageRequest, state: State, count: int) -> list[Job]:
    """Of the oldest and the newest, those that will start first. An array gets one row, so as to hide no job."""
    listing = _listing(ask.Selection(user=request.caller.user), state, OWN_ROWS)
    offsets = {0, max(0, count - OWN_ROWS)}
    found = [each for offset in offsets for each in await request.ask(replace(listing, offset=offset))]
    firsts: dict[str, Job] = {}
    for each in sorted(found, key=lambda each: (each.expected_start_ms or inf, int(each.id))):
        firsts.setdefault(each.element.partition("_")[0] or each.id, each)
    return list(firsts.values())[:OWN_ROWS]


def _listing(which: ask.Selection, state: State | None, limit: int) -> ask.ListJobs:
    """It does not wait for expected times. A later refresh brings them."""
    listing = ask.ListJobs(which, limit, expected=True, forecast_wait_ms=0)
    if state in ("waiting", "deferred", "held"):
        return replace(listing, wait_kind=state)
    return replace(listing, which=replace(which, states=(state,) if state else ()))


async def jobs(request: PageRequest) -> Context:
    query = request.query
    listing = _listing(ask.Selection(user=query.user.strip(), queue=query.queue.strip()), query.state, PAGE_ROWS + 1)
    found = await request.ask(replace(listing, offset=(query.page - 1) * PAGE_ROWS, search=query.q, loosely=True))
    rows = sorted(found[:PAGE_ROWS], key=lambda each: LIVE_ORDER.get(each.shown_state(), len(LIVE_ORDER)))
    return {"rows": rows, "page": query.page, "more": len(found) > PAGE_ROWS, "states": get_args(State)}


async def job(request: PageRequest) -> Context:
    found = await request.ask(ask.Wait(request.query.job, wait_ms=0))
    if found.finish_ms is None:
        (found,) = await request.ask(_listing(ask.Selection((found.element or found.id,)), None, 1))
    try:
        runs = await request.ask(ask.ListRuns(found.element or found.id))
    except Forbidden:
        return {"job": found, "whole": found, "own": False}
    task = _telling_task(runs) if request.query.task is None and runs else request.query.task
    attempts = sum(run.task == task for run in runs)
    report = await request.ask(ShowJob(request.query.job, PAGE_ROWS))
    context = {"job": found, "own": True, "task": task, "attempts": attempts, "report": report, **request.paged(runs)}
    context["whole"] = report.job if report.elements else found  # of an array, `found` is only one element
    steps = [(run, step) for run in context["rows"] for step in run.steps]
    return context | {"steps": steps[-PAGE_ROWS:], "step_count": len(steps)}


def _telling_task(runs: Sequence[Run]) -> int:
    """The first whose last attempt failed, or else the first."""
    last = {run.task: run for run in runs}.values()
    return next((run for run in last if run.exit_code and run.cause not in ("killed", "gang")), runs[0]).task


async def why(request: PageRequest) -> Context:
    return {"answer": await request.ask(ask.Why(request.query.job))}


async def queues(request: PageRequest) -> Context:
    tree = await request.ask(ask.ListQueues())
    names = _resource_names(tree[0].guarantee)
    resource = request.query.resource if request.query.resource in names else next(iter(names))
    waits = Counter[tuple[str, str]]()
    for each in await request.ask(CountWaiting()):
        for path in accumulate(each.queue.split("."), "{}.{}".format):
            waits[path, each.kind] += each.jobs
    return {"root": tree[0], "names": names, "resource": resource, "waits": waits, **request.paged(tree)}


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
    (row,) = (await request.ask(ReadOverview((name,)))).rows
    devices = await request.ask(ListDevices(name))
    held = tuple(dict.fromkeys(job_id for device in found.devices for job_id in device.jobs))[:PAGE_ROWS]
    return {
        "node": found,
        "row": row,
        "devices": list(zip(found.devices, devices, (each for each in row.groups for _ in each.ids), strict=False)),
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
    if address in PARTS and "first_look" in http.query:  # a part's address was typed, as if it were a page's
        address = "/{unknown}"
    page = BY_ADDRESS[address]
    given = {name: text for name, text in http.query.items() if text}
    here = URL.build(path=http.path.removeprefix(PAGES), query=given).without_query_params("first_look")
    try:
        query = read_query(given | http.match_info)
        name, status, context = page.__name__, HTTPStatus.OK, await page(PageRequest(operations, query))
        context["query"] = query
    except (InputError, NotFound, Forbidden) as error:
        if address in PARTS:
            raise
        name, status, context = "refusal", status_of(error), {"cause": str(error)}
    template = TEMPLATES.get_template(f"{name}.html")
    html = template.render(context, caller=operations.caller, now_ms=operations.now_ms(), banner=banner, here=here)
    return web.Response(text=html, status=status, content_type="text/html", headers=PRIVATE_HEADERS)
