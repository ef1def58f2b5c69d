"""Describes applications, containers, nodes and queues in YARN's terms. RPC and REST both answer from here."""

import time
from collections import Counter
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

from treadle.manager.identity import Caller
from treadle.manager.operations.jobs import reason
from treadle.manager.records import Run
from treadle.model.attributes import Attribute
from treadle.model.job import MASTER
from treadle.model.resources import CPU, MEMORY, MILLI, Resources
from treadle.model.status import NodeStatus, QueueStatus
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.records import Past
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.sizes import fraction, total_of
from treadle.yarn.wire.containers import FinalStatus, Registration
from treadle.yarn.wire.ids import AttemptId
from treadle.yarn.wire.proto import One
from treadle.yarn.wire.reports import (
    OWN_SCOPE,
    ApplicationReport,
    AttemptReport,
    AttemptState,
    AttributeKey,
    ContainerReport,
    Filter,
    NodeAttribute,
    NodeReport,
    NodeState,
    State,
    Timeout,
    Usage,
)
from treadle.yarn.wire.submission import LIFETIME, Resource

_ENDED = {
    "finished": (State.FINISHED, FinalStatus.SUCCEEDED),
    "failed": (State.FAILED, FinalStatus.FAILED),
    "killed": (State.KILLED, FinalStatus.KILLED),
}
_NOTHING = Resource(0, 0)
_GONE = Resource(-1, -1)


class Reports:
    """Answers one question."""

    def __init__(self, rm: ResourceManager) -> None:
        self._rm = rm
        self._manager = rm.manager
        self._sizes = rm.sizes
        self._hosts = rm.hosts

    @cached_property
    def queues(self) -> dict[str, QueueStatus]:
        return {status.queue: status for status in self._manager.core.queues()}

    def applications(self, caller: Caller, wanted: Filter) -> list[ApplicationReport]:
        """The newest first."""
        known = self._rm.applications
        everything: list[tuple[str, YarnApplication | Past]] = [*known.live.items(), *known.past.items()]
        reports = (self.application(each) for _, each in sorted(everything, key=lambda item: -int(item[0])))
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

    def application(self, application: YarnApplication | Past) -> ApplicationReport:
        if isinstance(application, Past):
            return application.report
        job, session = application.job, application.session
        fact, spec, farewell = job.fact, job.fact.spec, session.farewell
        registration = session.talk.registration or Registration("N/A")
        state, status = _ENDED.get(fact.state, (State.ACCEPTED, FinalStatus.UNDEFINED))
        diagnostics = fact.message + (f"; see `treadle logs {job.id}`" if state == State.FAILED and job.runs else "")
        if farewell:
            state, status, diagnostics = State.FINISHED, farewell.status, farewell.diagnostics
        elif session.talk.registration and not job.ended:
            state = State.RUNNING
        elif not application.master:
            diagnostics = diagnostics or reason(self._manager, job)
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
            session.farewell_ms or fact.finish_ms or 0,
            status,
            self._usage(application),
            (farewell.url if farewell else "") or registration.url or "N/A",
            AttemptId(application.id, max(1, len(application.masters())) if job.ended else session.attempt),
            1.0 if farewell or job.ended else application.progress,
            spec.type,
            session.tags,
            not spec.master,
            One(spec.priority or 0),
            spec.label or "<DEFAULT_PARTITION>",
            spec.master_label or spec.label or "<DEFAULT_PARTITION>",
            {LIFETIME: self._lifetime(application)},
            fact.start_ms or 0,
            fact.submit_ms,
        )

    def attempts(self, application: YarnApplication | Past) -> list[AttemptReport]:
        if isinstance(application, Past):
            return application.attempts
        report, masters = self.application(application), application.masters()
        attempts = [
            AttemptReport(
                AttemptId(application.id, number),
                *("N/A", -1, report.url, run.message or f"exited with code {run.exit_code}", AttemptState.FAILED),
                *(application.container_id(run), "N/A", run.start_ms, run.finish_ms or 0),
            )
            for number, run in enumerate(masters[: report.attempt.number - 1], 1)
        ]
        run = masters[-1] if len(masters) == report.attempt.number else None
        waiting = AttemptState.LAUNCHED if run or report.unmanaged else AttemptState.SCHEDULED
        latest = AttemptReport(
            report.attempt,
            *(report.host, report.port, report.url, report.diagnostics),
            waiting if report.state == State.ACCEPTED else AttemptState[report.state.name],
            application.container_id(run) if run else None,
            *(report.own_url, run.start_ms if run else report.start_ms, report.finish_ms),
        )
        return [*attempts, latest]

    def whole(self, application: YarnApplication | Past) -> Past:
        """All that is kept of it once it has ended."""
        if isinstance(application, Past):
            return application
        nodes = [run.node for run in application.masters()]
        lost = [(run.attempt.task, run.size) for run in application.job.runs if run.message == "preempted"]
        return Past(self.application(application), self.attempts(application), nodes, lost)

    def containers(self, application: YarnApplication | Past, attempt: AttemptId) -> list[ContainerReport]:
        """Those that have not ended."""
        if isinstance(application, Past):
            return []
        reports = (self.container(application, run) for run in application.running())
        return [report for report in reports if report.id.attempt == attempt]

    def container(self, application: YarnApplication, run: Run) -> ContainerReport:
        task, (state, exit_status, diagnostics) = run.attempt.task, application.outcome(run)
        return ContainerReport(
            application.container_id(run),
            self._sizes.theirs(run.size),
            self._hosts.id_of(run.node),
            One(0 if task == MASTER else application.asks_of([task])[task].like.priority),
            run.start_ms,
            run.finish_ms or 0,
            diagnostics,
            self._rm.logs_url(application.container_id(run)),
            exit_status if run.finish_ms else 0,
            state,
            f"http://{self._hosts.http_address(run.node)}",
        )

    def nodes(self) -> dict[str, NodeReport]:
        return {status.spec.name: self._node(status) for status in self._manager.core.nodes()}

    def _node(self, status: NodeStatus) -> NodeReport:
        name = status.spec.name
        drained = NodeState.DECOMMISSIONING if status.containers else NodeState.DECOMMISSIONED
        link = self._manager.agents.links.get(name)
        return NodeReport(
            self._hosts.id_of(name),
            self._hosts.http_address(name),
            status.spec.rack,
            self._sizes.theirs(total_of(run.size for run in self._manager.agents.running[name].values())),
            self._sizes.theirs(status.total),
            status.containers,
            NodeState.LOST if not status.up else NodeState.RUNNING if status.drain is None else drained,
            status.drain or "",
            self._manager.now_ms() - int((time.monotonic() - link.heard) * 1000) if link else 0,
            list(status.spec.labels),
            list(map(node_attribute, self._manager.core.attributes.of(name))),
        )

    def _usage(self, application: YarnApplication) -> Usage:
        job, now_ms = application.job, self._manager.now_ms()
        held, lost = Counter[str](), Counter[str]()
        for run in job.runs:
            for name, amount in run.size.amounts().items():
                spent = (
                    amount * ((run.finish_ms or now_ms) - run.start_ms) // (1000 if name == MEMORY else 1000 * MILLI)
                )
                held[name] += spent
                lost[name] += spent if run.message == "preempted" else 0
        running = application.running()
        used = total_of(run.size for run in running)
        queue = self.queues.get(job.fact.queue)
        size = _GONE if job.ended else self._sizes.theirs(used)
        return Usage(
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

    def _lifetime(self, application: YarnApplication) -> Timeout:
        fact = application.job.fact
        if fact.spec.lifetime_ms is None:
            return Timeout(LIFETIME, "UNLIMITED", -1)
        end_ms = fact.submit_ms + fact.spec.lifetime_ms
        expiry = (
            datetime.fromtimestamp(end_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "+0000")
        )
        return Timeout(
            LIFETIME, expiry, 0 if application.job.ended else max(0, end_ms - self._manager.now_ms()) // 1000
        )


def node_attribute(attribute: Attribute) -> NodeAttribute:
    return NodeAttribute(AttributeKey(attribute.name, attribute.prefix), value=attribute.value)


def is_within(path: str, queue: str) -> bool:
    """A queue is named by its path, with or without 'root.', or by its last part."""
    return f".{queue}." in f".{path}."
