"""The ResourceManager's REST API, under /ws/v1/cluster, and containers' logs."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Awaitable, Callable
from enum import IntEnum
from functools import partial
from inspect import isawaitable
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from treadle import __version__
from treadle.manager.api import Caller
from treadle.model.bounds import Name, Priority
from treadle.model.errors import InputError, TreadleError
from treadle.protocol.errors import NotFound
from treadle.protocol.request import LARGEST_REQUEST_BYTES
from treadle.yarn.manager import admins, clients, logs
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.devices import node_resource
from treadle.yarn.manager.http_guard import NAME_COOKIE, admit, failure
from treadle.yarn.manager.jmx import Beans
from treadle.yarn.manager.records import EndedApplication
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.rest_forms import LabelForm, SubmissionForm
from treadle.yarn.manager.rest_views import Json, JsonViews
from treadle.yarn.wire.containers import FinalApplicationStatus
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId, NodeId
from treadle.yarn.wire.proto import One, Pair
from treadle.yarn.wire.reports import (
    ApplicationReport,
    ApplicationState,
    GetApplicationsRequest,
    NodeLabel,
    NodeReport,
    NodeState,
)

BASE = "/ws/v1/cluster"
Choice = TypeVar("Choice", bound=IntEnum)
Body = TypeVar("Body")


class RestRequest:
    """One request, from a known caller."""

    def __init__(self, rm: ResourceManager, caller: Caller, http: web.Request) -> None:
        self.rm = rm
        self.caller = caller
        self.http = http
        self.views = JsonViews(rm, caller)

    def application(self) -> YarnApplication | EndedApplication:
        id = ApplicationId.parse(self.http.match_info["application"])
        try:
            return self.rm.applications.find(id)
        except YarnError:
            raise NotFound(f"app with id: {id} not found") from None

    def report(self) -> ApplicationReport:
        return self.views.reports.application(self.application())

    def words(self, *names: str) -> list[str]:
        values = (value for name in names for value in self.http.query.getall(name, []))
        return [word.strip() for value in values for word in value.split(",") if word.strip()]

    def choices(self, kind: type[Choice], what: str, *names: str) -> list[Choice]:
        for word in self.words(*names):
            if word.upper() not in kind.__members__:
                raise InputError(
                    f"Invalid {what} {word} specified. It should be one of [{', '.join(kind.__members__)}]"
                )
        return [kind[word.upper()] for word in self.words(*names)]

    def number(self, name: str, default: int) -> int:
        text = self.http.query.get(name, "")
        if not re.fullmatch("[0-9]{0,18}", text):
            raise InputError(f"{name} must be a whole number, and not {text!r}")
        return int(text or default)

    def signed_number(self, name: str, default: int) -> int:
        text = self.http.query.get(name, "")
        if not re.fullmatch("(-?[0-9]{1,19})?", text):
            raise InputError(f"{name} must be a number of bytes, and not {text!r}")
        return int(text or default)

    async def body(self, kind: type[Body]) -> Body:
        try:
            return msgspec.json.decode((await self.http.read()).removeprefix(BOM_UTF8), type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(str(error), place="the request's JSON") from None

    async def field(self, name: str, kind: Any) -> Any:
        return getattr(await self.body(msgspec.defstruct("Change", [(name, kind)])), name)


Route = Callable[[RestRequest], Json | web.StreamResponse | Awaitable[Json | web.StreamResponse]]
_routes: list[tuple[str, str, Route]] = []


def route(method: str, *paths: str) -> Callable[[Route], Route]:
    def register(function: Route) -> Route:
        _routes.extend((method, path if path.startswith("/") else f"{BASE}/{path}", function) for path in paths)
        return function

    return register


def application(rm: ResourceManager) -> web.Application:
    app = web.Application(client_max_size=LARGEST_REQUEST_BYTES, middlewares=[_as_hadoop_would])
    for method, path, function in _routes:
        app.router.add_route(method, path.rstrip("/") + "{_:/?}", partial(_answer, rm, function))
    return app


@web.middleware
async def _as_hadoop_would(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except TreadleError as error:
        return failure(error)
    except web.HTTPClientError as error:
        kind = NotFound if error.status == 404 else InputError
        return failure(kind(f"{request.method} {request.path}: {error.reason}"), error.status)


async def _answer(rm: ResourceManager, function: Route, http: web.Request) -> web.StreamResponse:
    reply = function(RestRequest(rm, await admit(rm, http), http))
    reply = await reply if isawaitable(reply) else reply
    await rm.manager.stored()
    return web.json_response(reply) if isinstance(reply, dict) else reply


@route("GET", "", "info", "/cluster")  # clients probe the last to find the leader
def info(call: RestRequest) -> Json:
    rm = call.rm
    about = {"id": rm.options.cluster, "startedOn": rm.began_ms, "state": "STARTED", "haState": "ACTIVE"}
    versions = dict.fromkeys(("resourceManagerVersion", "resourceManagerBuildVersion"), f"Treadle {__version__}")
    return {"clusterInfo": about | versions | {"hadoopVersion": "3.4.1"}}


@route("GET", "metrics")
def metrics(call: RestRequest) -> Json:
    return {"clusterMetrics": call.views.metrics()}


@route("GET", "scheduler")
def scheduler(call: RestRequest) -> Json:
    return {"scheduler": {"schedulerInfo": call.views.queue() | {"type": "capacityScheduler"}}}


@route("GET", "scheduler-conf")
def scheduler_conf(call: RestRequest) -> Json:
    return call.views.scheduler_conf(for_admin=call.caller.admin)


@route("GET", "/jmx")
def jmx(call: RestRequest) -> Json:
    beans, query = Beans(call.rm), call.http.query
    return {"beans": list(beans.attribute(query["get"]) if "get" in query else beans.query(query.get("qry", "*:*")))}


@route("GET", "nodes")
def nodes(call: RestRequest) -> Json:
    states, reports = call.choices(NodeState, "node state", "states"), call.views.reports.nodes()
    chosen = [call.views.node(name, node) for name, node in reports.items() if not states or node.state in states]
    return {"nodes": {"node": chosen} if chosen else {}}


@route("GET", "nodes/{node}")
def node(call: RestRequest) -> Json:
    return {"node": call.views.node(*_node(call))}


@route("GET", "nodes/{node}/resources/{name:.*[^/]}")
def devices(call: RestRequest) -> Json:
    name = _node(call)[0]
    spec = next(spec for spec in call.rm.manager.node_specs() if spec.name == name)
    return node_resource(call.rm, spec, call.http.match_info["name"])


@route("GET", "nodes/{node}/get-labels")
def node_labels(call: RestRequest) -> Json:
    return _labels(call, _node(call)[1].labels)


@route("GET", "get-node-labels")
def labels(call: RestRequest) -> Json:
    return _labels(call, list(call.rm.hosts.labels()))


@route("GET", "get-node-to-labels")
def labels_by_node(call: RestRequest) -> Json:
    labelled = [node for node in call.views.reports.nodes().values() if node.labels]
    return {
        "nodeToLabels": {"entry": [{"key": str(node.id), "value": _labels(call, node.labels)} for node in labelled]}
    }


@route("POST", "add-node-labels")
async def add_labels(call: RestRequest) -> web.Response:
    added = [NodeLabel(each.name, each.exclusivity) for each in await call.field("nodeLabelInfo", list[LabelForm])]
    admins.add_labels(call.rm, call.caller, Pair([], added))
    return web.Response()


@route("POST", "remove-node-labels")
def remove_labels(call: RestRequest) -> web.Response:
    admins.remove_labels(call.rm, call.caller, One(call.words("labels")))
    return web.Response()


@route("POST", "nodes/{node}/replace-labels")
def replace_labels(call: RestRequest) -> web.Response:
    given = Pair(_node(call)[1].id, call.words("labels"))
    admins.replace_labels(call.rm, call.caller, Pair([given], True))
    return web.Response()


@route("GET", "apps")
def applications(call: RestRequest) -> Json:
    wanted = GetApplicationsRequest(
        types=call.words("applicationTypes"),
        states=call.choices(ApplicationState, "application-state", "state", "states"),
        users=call.words("user"),
        queues=call.words("queue"),
        started_from_ms=call.number("startedTimeBegin", 0),
        started_until_ms=call.number("startedTimeEnd", 2**63),
        ended_from_ms=call.number("finishedTimeBegin", 0),
        ended_until_ms=call.number("finishedTimeEnd", 2**63),
        tags=call.words("applicationTags"),
        name=call.http.query.get("name", ""),
    )
    statuses, limit = call.choices(FinalApplicationStatus, "final status", "finalStatus"), call.number("limit", 2**31)
    reports = call.views.reports.applications(call.caller, wanted)
    chosen = [report for report in reports if not statuses or report.status in statuses][:limit]
    return {"apps": {"app": list(map(call.views.application, chosen))} if chosen else {}}


@route("GET", "appstatistics")
def statistics(call: RestRequest) -> Json:
    states = call.choices(ApplicationState, "application-state", "states") or list(ApplicationState)
    types = [each.lower() for each in call.words("applicationTypes")]
    reports = call.views.reports.applications(call.caller, GetApplicationsRequest(types))
    counts = Counter((report.state, report.type.lower() if types else "*") for report in reports)
    items = [
        {"state": state.name, "type": kind, "count": counts[state, kind]} for state in states for kind in types or "*"
    ]
    return {"appStatInfo": {"statItem": items}}


@route("POST", "apps/new-application")
def new_application(call: RestRequest) -> Json:
    id, largest = call.rm.applications.new_id(call.caller), call.rm.sizes.largest()
    return {"application-id": str(id), "maximum-resource-capability": call.views.resource(largest)}


@route("POST", "apps")
async def submit(call: RestRequest) -> web.Response:
    submission = (await call.body(SubmissionForm)).submission()
    call.rm.applications.submit(call.caller, submission)
    return web.Response(
        status=202,
        content_type="application/json",
        headers={"Location": f"http://{call.http.host}{BASE}/apps/{submission.id}"},
    )


@route("GET", "apps/{application}")
def one_application(call: RestRequest) -> Json:
    return {"app": call.views.application(call.report())}


@route("GET", "apps/{application}/{what:state|queue|priority}")
def one_field(call: RestRequest) -> Json:
    report, what = call.report(), call.http.match_info["what"]
    return {what: {"state": report.state.name, "queue": report.queue, "priority": report.priority.value}[what]}


@route("PUT", "apps/{application}/state")
async def kill(call: RestRequest) -> Json | web.Response:
    if await call.field("state", str) != "KILLED":
        raise InputError("Only 'KILLED' is allowed as a target state.")
    if (await clients.kill(call.rm, call.caller, One(call.report().id))).value:
        return {"state": call.report().state.name}
    return web.json_response(
        {"state": "KILLING"}, status=202, headers={"Location": str(call.http.url.with_query(None))}
    )


@route("PUT", "apps/{application}/queue")
async def move(call: RestRequest) -> Json:
    await clients.move(call.rm, call.caller, Pair(call.report().id, await call.field("queue", Name)))
    return {"queue": call.report().queue}


@route("PUT", "apps/{application}/priority")
async def prioritize(call: RestRequest) -> Json:
    priority = One(await call.field("priority", Priority))
    await clients.prioritize(call.rm, call.caller, Pair(call.report().id, priority))
    return {"priority": call.report().priority.value}


@route("GET", "apps/{application}/appattempts")
def attempts(call: RestRequest) -> Json:
    return {"appAttempts": {"appAttempt": call.views.attempts(call.application())}}


@route("GET", "apps/{application}/appattempts/{attempt}/containers")
def containers(call: RestRequest) -> Json:
    call.application()
    found = clients.containers(call.rm, call.caller, One(AttemptId.parse(call.http.match_info["attempt"]))).value
    return {"container": list(map(call.views.container, found))} if found else {}


@route("GET", "apps/{application}/appattempts/{attempt}/containers/{container}")
def container(call: RestRequest) -> Json:
    id = ContainerId.parse(call.http.match_info["container"])
    return {"container": call.views.container(clients.container(call.rm, call.caller, One(id)).value)}


@route("GET", "/ws/v1/node/containers/{container}/logs")
async def log_listing(call: RestRequest) -> Json:
    return logs.as_listing(*await _container_logs(call))


@route("GET", "/ws/v1/node/containers/{container}/logs/{file}")
async def log_report(call: RestRequest) -> web.StreamResponse:
    (id, node, found), name = await _container_logs(call), call.http.match_info["file"]
    report = logs.as_report(id, node, name, found[name], call.signed_number("size", 2**63))
    return await logs.send(call.rm.manager, call.http, report, logs.TEXT)


@route("GET", *(f"/node/containerlogs/{{container}}{rest}" for rest in ("", "/{user}", "/{user}/{file}")))
async def log_page(call: RestRequest) -> web.StreamResponse:
    """Where applications' own pages link to. `start` skips so many bytes, or if negative gives only the last."""
    *_, found = await _container_logs(call)
    part = slice(call.signed_number("start", 0), None)
    page = logs.as_page({name: logs.part_of(log.content, part) for name, log in found.items()})
    return await logs.send(call.rm.manager, call.http, page, logs.TEXT)


@route("GET", "/webhdfs/v1{path:/.*}")
async def aggregated_logs(call: RestRequest) -> web.StreamResponse:
    offset = call.number("offset", 0)
    part = slice(offset, offset + call.number("length", 2**63))
    return await call.rm.aggregation.answer(call.caller, call.http, call.http.match_info["path"], part)


@route("OPTIONS", "/ws/v1/{rest:.*}")
def sign_in(call: RestRequest) -> web.Response:
    """Hadoop's AuthenticatedURL gives its user's name here, and from then on only the cookie."""
    response = web.Response()
    if "user.name" in call.http.query:
        response.set_cookie(NAME_COOKIE, quote(call.caller.user), httponly=True, samesite="Strict")
    return response


@route("GET", "/proxy/{rest:.*}")
def to_the_proxy(call: RestRequest) -> web.Response:
    url = call.http.url.with_port(call.rm.options.ports["proxy"])
    return web.Response(status=302, headers={"Location": str(url)})


def _node(call: RestRequest) -> tuple[str, NodeReport]:
    wanted = call.http.match_info["node"]
    for name, report in call.views.reports.nodes().items():
        if wanted in (str(report.id), name):
            return name, report
    raise NotFound(f"nodeId, {wanted}, is not found")


def _labels(call: RestRequest, names: list[str]) -> Json:
    exclusive = call.rm.hosts.labels()
    return {"nodeLabelInfo": [{"name": name, "exclusivity": exclusive[name]} for name in names]} if names else {}


async def _container_logs(call: RestRequest) -> tuple[ContainerId, NodeId, dict[str, logs.ContainerLog]]:
    """All of them, or the one that the path names."""
    id, name = ContainerId.parse(call.http.match_info["container"]), call.http.match_info.get("file")
    allocation = await logs.find_container(call.rm.manager, call.caller, id)
    found = await logs.logs_of(call.rm.manager, allocation)
    if name and name not in found:
        raise NotFound(f"{id} has no log {name}; it has {', '.join(found) or 'none'}")
    return id, call.rm.hosts.id_of(allocation.node), {name: found[name]} if name else found
