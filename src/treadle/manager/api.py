"""All that an extension, such as YARN's, may see and do. `extension.py` has the calls that go the other way."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Mapping
from functools import wraps
from typing import Any, Generic, Literal, TypeVar, cast

from aiohttp import web
from msgspec import msgpack

from treadle.core import events
from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.manager import identity
from treadle.manager.extension import Extension, Verdict
from treadle.manager.host_lists import SHUT_OUT, listed_as
from treadle.manager.http import HttpServer
from treadle.manager.identity import Caller, account
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.limits import RateLimiter
from treadle.manager.operations import registry
from treadle.manager.operations.jobs import reason
from treadle.manager.operations.lookup import find_own
from treadle.manager.operations.submit import enter
from treadle.manager.records import Allocation, ExtensionRecord, MainStep, NodeRecord
from treadle.model.facts import JobState, NodeFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.status import NodeStatus, QueueStatus
from treadle.protocol import agent
from treadle.protocol.agent import ExtensionMessage
from treadle.protocol.client import Submit
from treadle.protocol.errors import NotSent
from treadle.protocol.request import Reply, Request

__all__ = [
    "SHUT_OUT",
    "Allocation",
    "Caller",
    "Extension",
    "ExtensionPoint",
    "MainStep",
    "ManagedJob",
    "ManagerApi",
    "RateLimiter",
    "Verdict",
    "account",
    "listed_as",
]

Value = TypeVar("Value")
Own = TypeVar("Own", bound=Extension)
Route = Callable[["ManagerApi", Caller, web.Request], Awaitable[web.StreamResponse]]


class Records(Generic[Value]):
    """An extension's records of one type, at hand in memory. A change is stored with the manager's next commit."""

    def __init__(self, manager: Manager, prefix: str, kind: type[Value]) -> None:
        self._manager = manager
        self._prefix = prefix
        self._values = {
            key.removeprefix(prefix): msgpack.decode(record.body, type=kind)
            for key, record in manager.records(ExtensionRecord).items()
            if key.startswith(prefix)
        }

    def get(self, key: str) -> Value | None:
        return self._values.get(key)

    def items(self) -> list[tuple[str, Value]]:
        return list(self._values.items())

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: str, value: Value) -> None:
        self._values[key] = value
        self._manager.keep(ExtensionRecord(self._prefix + key, msgpack.encode(value)))

    def drop(self, key: str) -> None:
        if self._values.pop(key, None) is not None:
            self._manager.drop(ExtensionRecord, self._prefix + key)


class ManagerApi:
    """One extension's hold on the leader. The jobs and allocations that it is given are for reading only.

    Changes take effect at once, and nothing of them leaves the manager until they are stored. One that the core
    refuses raises Refused.
    """

    def __init__(self, manager: Manager, extension: str) -> None:
        self._manager = manager
        self._extension = extension
        self.private = manager.site.private
        self.host = manager.site.host  # by which other machines reach this one
        self.jobs: Mapping[str, ManagedJob] = manager.jobs  # those that have not ended, or only just

    # The cluster.

    @property
    def settings(self) -> Settings:
        return self._manager.site.settings

    @property
    def attributes(self) -> AttributeTable:
        return self._manager.core.attributes

    def now_ms(self) -> int:
        return self._manager.now_ms()

    def queues(self) -> list[QueueStatus]:
        return self._manager.core.queues()

    def nodes(self) -> list[NodeStatus]:
        return self._manager.core.nodes()

    def node_specs(self) -> list[NodeSpec]:
        return [fact.spec for fact in self._manager.records(NodeFact).values()]

    def node_records(self) -> Mapping[str, NodeRecord]:
        return self._manager.records(NodeRecord)

    def allocations_on(self, node: str) -> Collection[Allocation]:
        return self._manager.allocations.on_node[node].values()

    def connected_nodes(self) -> Collection[str]:
        return self._manager.agents.links.keys()

    def last_heard_ms(self, node: str) -> int | None:
        link = self._manager.agents.links.get(node)
        return self.now_ms() - int((time.monotonic() - link.heard) * 1000) if link else None

    def listening_s(self) -> float:
        """For how long it has been able to hear from others without a break. Only that much silence counts."""
        return time.monotonic() - self._manager.listening_since

    def describe_nodes(self, nodes: Collection[str], describe: Callable[[NodeSpec], NodeSpec]) -> None:
        """Changes those that are up. The others pass through `Extension.describe_node` when they return."""
        facts = [fact for node, fact in self._manager.records(NodeFact).items() if node in nodes and fact.up]
        self._manager.apply_or_raise(*(events.NodeUp(describe(fact.spec)) for fact in facts))

    def evict(self, node: str) -> None:
        """Warns and requeues what runs on a node that is drained."""
        self._manager.apply_or_raise(events.DrainNode(node, self._manager.records(NodeFact)[node].drain, evict=True))

    def send(self, node: str, body: bytes, *, at_once: bool = False) -> None:
        """To the extension's side on that node, if it is connected. `at_once` does not wait for the next commit."""
        send = self._manager.allocations.send if at_once else self._manager.allocations.send_when_stored
        send(node, [ExtensionMessage(body, self._extension)])

    # The extension's jobs.

    def new_job_id(self) -> str:
        job = self._manager.new_id()
        self._manager.spend_id()
        return job

    def submit(self, caller: Caller, spec: JobSpec, request: Submit) -> ManagedJob:
        """`request` stands for the job in the audit trail and the store."""
        (job,) = enter(self._manager, [spec], request, {}, self._extension)
        self._manager.journal.batch.put_submission(job, None, False)
        self.audit(caller, request, job.id)
        return job

    def resize(self, job: ManagedJob, wanted: Iterable[Tasks] = (), released: Iterable[int] = ()) -> None:
        """Of an open job: gives running tasks back, and says how many more of each sort it wants."""
        changes: list[events.Event] = [events.ReleaseTask(job.id, task) for task in released]
        if changes := changes + [events.RequestTasks(job.id, tasks) for tasks in wanted]:
            self._manager.apply_or_raise(*changes)

    def launch(self, allocation: Allocation, main: MainStep) -> None:
        """Stores the allocation's main step, and sees that it is started once."""
        self._manager.allocations.start_main_step(allocation, main)

    def stop(self, allocation: Allocation, message: str, grace_ms: int) -> None:
        """Stops its main step, as a failure of the task's own. `message` goes on from 'it'."""
        self._manager.allocations.stop_main_step(allocation, message, grace_ms)

    def finish(self, job: ManagedJob, state: JobState, message: str = "") -> None:
        self._manager.apply_or_raise(events.KillJob(job.id, message, state))

    def headroom(self, job: ManagedJob) -> Resources:
        return self._manager.core.headroom(job.id)

    def reason(self, job: ManagedJob) -> str:
        """Why its next task waits."""
        return reason(self._manager, job)

    # Logs, which lie on the nodes. A node that is out of reach raises Unavailable, and logs that are gone Refused.

    async def own_job(self, caller: Caller, job: str) -> ManagedJob:
        """Live or ended, if the caller may read its logs."""
        return await find_own(self._manager, caller, job)

    async def list_logs(self, allocation: Allocation) -> list[agent.LogFile]:
        got = await self._manager.allocations.call(allocation, lambda call: agent.ListLogs(call, allocation.attempt, 0))
        assert isinstance(got, agent.LogListing)
        return got.files

    async def read_log(self, allocation: Allocation, file: agent.LogFile, offset: int, most_bytes: int) -> bytes:
        got = await self._manager.allocations.call(
            allocation, lambda call: agent.ReadLogFile(call, allocation.attempt, 0, file, offset, most_bytes)
        )
        assert isinstance(got, agent.OutputChunk)
        return got.stdout

    # Callers, and the operations that any client has.

    async def local_caller(self, uid: int) -> Caller:
        return await identity.local_caller(self._manager, uid)

    async def vouched_caller(self, node_key: str, user: str) -> Caller:
        return await identity.token_caller(self._manager, node_key, user)

    async def trusted_caller(self, user: str, via: str) -> Caller:
        """On the extension's word alone."""
        return identity.caller_named(self._manager, await account(user), via)

    def require_leader(self) -> None:
        if self._manager.read_only_reason or not self._manager.is_leader():
            raise NotSent(self._manager.read_only_reason or "the manager cannot reach its store")

    async def perform(self, caller: Caller, request: Request[Reply]) -> Reply:
        return await registry.perform(self._manager, caller, request)

    def stream(self, caller: Caller, request: Request[Reply]) -> AsyncGenerator[Reply, None]:
        return registry.stream(self._manager, caller, request)

    def audit(self, caller: Caller, request: Request[Any], outcome: str = "done") -> None:
        registry.audit(self._manager, caller, request, outcome)

    # The store.

    def records(self, name: str, kind: type[Value]) -> Records[Value]:
        return Records(self._manager, f"{self._extension}/{name}/", kind)

    async def stored(self) -> None:
        """Waits until every change so far is durable. Call it before answering a client."""
        await self._manager.journal.settled()


class ExtensionPoint(Generic[Own]):
    """Plugs one extension into a manager. It is made only once it has records or jobs, or is asked for."""

    def __init__(self, name: str, create: Callable[[ManagerApi], Own]) -> None:
        self._name = name
        self._create = create
        self._routes: dict[str, Route] = {}

    def operation(
        self, who: Literal["user", "admin"] = "user", *, changes: bool = False
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Registers a `function(api, caller, request)` as one of the manager's operations."""
        return lambda function: registry.operation(who, changes=changes)(self._with_api(function))

    def route(self, path: str, handler: Route) -> None:
        """Adds a GET route, with the same proof of identity and limits as an operation."""
        self._routes[path] = handler

    def find(self, api: ManagerApi) -> Own | None:
        return cast("Own | None", api._manager.extensions.get(self._name))

    def start(self, api: ManagerApi) -> Own:
        extension = api._manager.extensions[self._name] = self.find(api) or self._create(api)
        return extension

    def mount(self, server: HttpServer) -> None:
        for path, handler in self._routes.items():
            server.app.router.add_get(path, server.guarded(self._with_api(handler)))

    def resume(self, manager: Manager) -> None:
        """Starts the extension under a new leader, if it has records or jobs."""
        has_records = any(key.startswith(f"{self._name}/") for key in manager.records(ExtensionRecord))
        if has_records or any(job.extension == self._name for job in manager.jobs.values()):
            self.start(ManagerApi(manager, self._name))

    def _with_api(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(function)(lambda manager, *rest: function(ManagerApi(manager, self._name), *rest))
