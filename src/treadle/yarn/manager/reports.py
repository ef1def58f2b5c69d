"""Describes applications, containers, nodes and queues in YARN's terms. RPC and REST both answer from here."""

import time
from collections import Counter
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

from treadle.manager.api import SHUT_OUT, Allocation, Caller
from treadle.model.attributes import Attribute
from treadle.model.job import MASTER
from treadle.model.nodes import UNHEALTHY
from treadle.model.resources import CPU, MEMORY, MILLI, Resources
from treadle.model.status import NodeStatus, QueueStatus
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.identity import TRUSTED
from treadle.yarn.manager.records import EndedApplication
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.sizes import fraction, total_of
from treadle.yarn.wire.containers import FinalApplicationStatus, RegisterApplicationMasterRequest
from treadle.yarn.wire.ids import AttemptId
from treadle.yarn.wire.proto import One
from treadle.yarn.wire.reports import (
    OWN_SCOPE,
    ApplicationReport,
    ApplicationResourceUsageReport,
    ApplicationState,
    ApplicationTimeout,
    AttemptReport,
    AttemptState,
    ContainerReport,
    GetApplicationsRequest,
    NodeAttribute,
    NodeAttributeKey,
    NodeReport,
    NodeState,
)
from treadle.yarn.wire.submission import LIFETIME, Resource

_ENDED = {
    "finished": (ApplicationState.FINISHED, FinalApplicationStatus.SUCCEEDED),
    "failed": (ApplicationState.FAILED, FinalApplicationStatus.FAILED),
    "killed": (ApplicationState.KILLED, FinalApplicationStatus.KILLED),
}
_NOTHING = Resource(0, 0)
_GONE = Resource(-1, -1)


class Reports:
    """Builds YARN's reports. It caches the queues, so make one for each request."""

    def __init__(self, rm: ResourceManager, reader: Caller | None = None) -> None:
        # `yarn logs` asks a container's node, which could not tell who it is. So the manager answers for every node.
        self.logs_address = rm.address("web", outside=bool(reader and reader.via.startswith(TRUSTED)))
        self._rm = rm
        self._manager = rm.manager
        self._sizes = rm.sizes
        self._hosts = rm.hosts

    @cached_property
    def queues(self) -> dict[str, QueueStatus]:
        return {status.queue: status for status in self._manager.queues()}

    def child_queues(self, path: str) -> list[str]:
        return [each for each in self.queues if each.rpartition(".")[0] == path]

    def capacities(self, path: str) -> tuple[float, float, float]:
        """A queue's guarantee and maximum as parts of its parent's, and its use as a part of its guarantee."""
        status = self.queues[path]
        parent = self.queues.get(path.rpartition(".")[0], status)
        used = fraction(status.used, status.guarantee) or fraction(status.used, status.maximum)
        return fraction(status.guarantee, parent.guarantee), fraction(status.maximum, parent.maximum), used

    def applications(self, caller: Caller, wanted: GetApplicationsRequest) -> list[ApplicationReport]:
        """The newest first."""
        reports = map(self.application, self._rm.applications.newest_first())
        users = [caller.user] if wanted.scope == OWN_SCOPE else wanted.users
        types, tags = {each.lower() for each in wanted.types}, {each.lower() for each in wanted.tags}
        chosen = (
            report
            for report in reports
            if (not types or report.type.lower() in types)
            and (not wanted.states or report.state in wanted.states)
            and (not users or report.user in users)
            and (not wanted.queues or any(is_within(report.queue, queue) for queue in wanted.queues))
            and (not tags or tags.intersection(report.tags))
            and wanted.name in ("", report.name)
            and wanted.started_from_ms <= report.start_ms <= wanted.started_until_ms
            and wanted.ended_from_ms <= report.finish_ms <= wanted.ended_until_ms
        )
        return list(islice(chosen, None if wanted.limit is None else max(0, wanted.limit)))

    def application(self, application: YarnApplication | EndedApplication) -> ApplicationReport:
        if isinstance(application, EndedApplication):
            return application.report
        job, record = application.job, application.record
        fact, spec, finish_request = job.fact, job.fact.spec, record.finish_request
        registration = record.master_state.registration or RegisterApplicationMasterRequest("N/A")
        state, status = _ENDED.get(fact.state, (ApplicationState.ACCEPTED, FinalApplicationStatus.UNDEFINED))
        advice = f"; see `treadle logs {job.id}`" if state == ApplicationState.FAILED and job.allocations else ""
        diagnostics = fact.message + advice
        if finish_request:
            state, status, diagnostics = ApplicationState.FINISHED, finish_request.status, finish_request.diagnostics
        elif record.master_state.registration and not job.ended and application.running_from <= time.monotonic():
            state = ApplicationState.RUNNING
        elif not application.master:
            diagnostics = diagnostics or self._manager.reason(job)
        return ApplicationReport(
            application.id,
            spec.user,
            fact.queue,
            spec.name,
            registration.host,
            registration.port,
            state,
            self._rm.proxy_url(application.id),
            diagnostics,
            fact.submit_ms,
            record.finish_request_ms or fact.finish_ms or 0,
            status,
            self._usage(application),
            (finish_request.url if finish_request else "") or registration.url or "N/A",
            AttemptId(application.id, max(1, len(application.masters())) if job.ended else record.attempt),
            1.0 if finish_request or job.ended else application.progress,
            spec.type,
            record.tags,
            not spec.master,
            One(spec.priority or 0),
            spec.label or "<DEFAULT_PARTITION>",
            spec.master_label or spec.label or "<DEFAULT_PARTITION>",
            {LIFETIME: self._lifetime(application)},
            fact.start_ms or 0,
            fact.submit_ms,
        )

    def _attempts(self, application: YarnApplication, report: ApplicationReport) -> list[AttemptReport]:
        masters, attempts = application.masters(), []
        for number, earlier in enumerate(masters[: report.attempt.number - 1], 1):
            id, why = AttemptId(application.id, number), earlier.message or f"exited with code {earlier.exit_code}"
            run = (application.container_id(earlier), "N/A", earlier.start_ms, earlier.finish_ms or 0)
            attempts.append(AttemptReport(id, "N/A", -1, report.url, why, AttemptState.FAILED, *run))
        allocation = masters[-1] if len(masters) == report.attempt.number else None
        waiting = AttemptState.LAUNCHED if allocation or report.unmanaged else AttemptState.SCHEDULED
        latest = AttemptReport(
            report.attempt,
            *(report.host, report.port, report.url, report.diagnostics),
            waiting if report.state == ApplicationState.ACCEPTED else AttemptState[report.state.name],
            application.container_id(allocation) if allocation else None,
            *(report.own_url, allocation.start_ms if allocation else report.start_ms, report.finish_ms),
        )
        return [*attempts, latest]

    def as_ended(self, application: YarnApplication | EndedApplication) -> EndedApplication:
        """All that is kept of it once it has ended."""
        if isinstance(application, EndedApplication):
            return application
        nodes = [allocation.node for allocation in application.masters()]
        lost = [(each.attempt.task, each.size) for each in application.job.allocations if each.cause == "preempted"]
        report = self.application(application)
        return EndedApplication(report, self._attempts(application, report), nodes, lost)

    def containers(self, application: YarnApplication | EndedApplication, attempt: AttemptId) -> list[ContainerReport]:
        """Those that have not ended. They are the present attempt's, even if an earlier one started them."""
        if isinstance(application, EndedApplication) or attempt != application.attempt:
            return []
        return [self.container(application, allocation) for allocation in application.job.running()]

    def container(self, application: YarnApplication, allocation: Allocation) -> ContainerReport:
        task, status = allocation.attempt.task, application.status(allocation, self._sizes)
        return ContainerReport(
            status.id,
            status.size,
            self._hosts.id_of(allocation.node),
            One(0 if task == MASTER else application.asks_of([task])[task].like.priority),
            allocation.start_ms,
            allocation.finish_ms or 0,
            status.diagnostics,
            self._rm.logs_url(status.id),
            status.exit_status if allocation.finish_ms else 0,
            status.state,
            f"http://{self.logs_address}",
        )

    def nodes(self) -> dict[str, NodeReport]:
        return {status.spec.name: self._node(status) for status in self._manager.nodes()}

    def _node(self, status: NodeStatus) -> NodeReport:
        name = status.spec.name
        return NodeReport(
            self._hosts.id_of(name),
            self._hosts.http_address(name),
            status.spec.rack,
            self._sizes.to_yarn(total_of(allocation.size for allocation in self._manager.allocations_on(name))),
            self._sizes.to_yarn(status.total),
            status.containers,
            _node_state(status),
            status.drain or "",
            self._manager.last_heard_ms(name) or 0,
            list(status.spec.labels),
            list(map(node_attribute, self._manager.attributes.of(name))),
        )

    def _usage(self, application: YarnApplication) -> ApplicationResourceUsageReport:
        job, now_ms = application.job, self._manager.now_ms()
        held, lost = Counter[str](), Counter[str]()
        for allocation in job.allocations:
            held_ms = (allocation.finish_ms or now_ms) - allocation.start_ms
            for name, amount in allocation.size.amounts().items():
                spent = amount * held_ms // (1000 if name == MEMORY else 1000 * MILLI)
                held[name] += spent
                lost[name] += spent if allocation.cause == "preempted" else 0
        running = application.job.running()
        used = total_of(allocation.size for allocation in running)
        queue = self.queues.get(job.fact.queue)
        size = _GONE if job.ended else self._sizes.to_yarn(used)
        return ApplicationResourceUsageReport(
            -1 if job.ended else len(running),
            size,
            _GONE if job.ended else _NOTHING,
            size,
            held[MEMORY],
            held[CPU],
            100 * fraction(used, queue.guarantee if queue else Resources()),
            100 * fraction(used, self.queues["root"].maximum),
            *({self._sizes.type_of(name).name: each[name] for name in (MEMORY, CPU, *held)} for each in (held, lost)),
        )

    def _lifetime(self, application: YarnApplication) -> ApplicationTimeout:
        fact = application.job.fact
        if fact.spec.lifetime_ms is None:
            return ApplicationTimeout(LIFETIME, "UNLIMITED", -1)
        end_ms = fact.submit_ms + fact.spec.lifetime_ms
        expiry = datetime.fromtimestamp(end_ms / 1000, UTC).isoformat(timespec="milliseconds")
        left_ms = 0 if application.job.ended else max(0, end_ms - self._manager.now_ms())
        return ApplicationTimeout(LIFETIME, expiry.replace("+00:00", "+0000"), left_ms // 1000)


def _node_state(status: NodeStatus) -> NodeState:
    if status.drain is not None and status.drain.startswith(SHUT_OUT) and not status.containers:
        return NodeState.DECOMMISSIONED  # also once it has been switched off
    if not status.up:
        return NodeState.LOST
    if status.drain is None:
        return NodeState.RUNNING
    if status.drain.startswith(UNHEALTHY):
        return NodeState.UNHEALTHY
    return NodeState.DECOMMISSIONING if status.containers else NodeState.DECOMMISSIONED


def node_attribute(attribute: Attribute) -> NodeAttribute:
    return NodeAttribute(NodeAttributeKey(attribute.name, attribute.prefix), value=attribute.value)


def is_within(path: str, queue: str) -> bool:
    """A queue is named by its path, with or without 'root.', or by its last part."""
    return f".{queue}." in f".{path}."
