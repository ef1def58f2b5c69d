"""ApplicationMasterProtocol and ContainerManagementProtocol: what a master, known by its token, may call."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from treadle.manager.api import Allocation
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.applications import final_message
from treadle.yarn.manager.asks import AskTranslator
from treadle.yarn.manager.contexts import check_context
from treadle.yarn.manager.records import EndedApplication
from treadle.yarn.manager.resource_manager import ResourceManager, RpcProtocol
from treadle.yarn.messages import SHUFFLE
from treadle.yarn.wire.containers import (
    AllocateRequest,
    AllocateResponse,
    ContainerProto,
    ContainerStatus,
    ContainerTokenIdentifier,
    Failures,
    FinishApplicationMasterRequest,
    MasterTokenIdentifier,
    PreemptionMessage,
    RegisterApplicationMasterRequest,
    RegisterApplicationMasterResponse,
    SerializedException,
    StartContainerRequest,
    StartContainersResponse,
)
from treadle.yarn.wire.credentials import TokenProto
from treadle.yarn.wire.errors import YarnError, java_class
from treadle.yarn.wire.ids import ContainerId, NodeId
from treadle.yarn.wire.proto import One, Pair

LONGEST_TEXT = 64 * 2**10
# Spark's driver starts its pages once it sees RUNNING. Its master registers, has the driver add a filter to those
# pages, and then sends its first heartbeat. If the two overlap, the driver dies of a
# ConcurrentModificationException. So Spark is not RUNNING until that heartbeat, or for this long.
SPARK_START_S = 30
scheduler = RpcProtocol("ApplicationMasterProtocolPB")
node_manager = RpcProtocol("ContainerManagementProtocolPB")


@scheduler("registerApplicationMaster")
def register(
    rm: ResourceManager, who: MasterTokenIdentifier, request: RegisterApplicationMasterRequest
) -> RegisterApplicationMasterResponse:
    application = _application_of(rm, who)
    request.host, request.url = request.host[:255], request.url[:2000]
    application.record.master_state.registration, application.record.master_state.reply = request, None
    rm.applications.save(application)
    job = application.job
    if job.fact.spec.type == "SPARK":
        application.running_from = time.monotonic() + SPARK_START_S
    reply = RegisterApplicationMasterResponse(rm.sizes.largest(), job.fact.queue, [0, 1], rm.sizes.types())
    if job.fact.spec.keeps_tasks:
        kept = sorted(task for task in application.record.master_state.delivered if job.latest[task].finish_ms is None)
        reply.kept, reply.node_tokens = _containers(rm, application, kept), _node_tokens(rm, application, kept)
    return reply


@scheduler("allocate")
def allocate(rm: ResourceManager, who: MasterTokenIdentifier, request: AllocateRequest) -> AllocateResponse:
    application, manager = _application_of(rm, who), rm.manager
    job, state = application.job, application.record.master_state
    if not state.registration:
        raise YarnError("ApplicationMasterNotRegistered", f"the master of {who.attempt} has not registered")
    if state.reply and request.response_id + 1 == state.reply.response_id:
        return state.reply
    if state.reply and request.response_id < state.reply.response_id:
        raise YarnError("InvalidApplicationMasterRequest", f"heartbeat {request.response_id} was answered long ago")
    application.running_from = 0.0
    application.progress = min(1.0, request.progress) if request.progress > 0 else 0.0
    state.registration.url = request.url[:2000] or state.registration.url
    blacklist = state.blacklist
    try:
        released = [application.allocation_of(container).attempt.task for container in request.releases]
    except YarnError as error:
        raise YarnError("InvalidContainerRelease", str(error)) from None
    try:
        wants = [] if application.record.finish_request or job.fact.ending else _asks(rm, application).wants(request)
        manager.resize(job, wants, released)
    except (InputError, Refused) as error:
        raise YarnError("InvalidResourceRequest", str(error)) from None
    finally:
        if request.asks or request.scheduling_requests or request.url or state.blacklist is not blacklist:
            rm.applications.save(application)

    reply = AllocateResponse(request.response_id + 1, headroom=rm.sizes.to_yarn(manager.headroom(job)))
    reply.node_count, reply.priority = len(manager.connected_nodes()), One(job.fact.spec.priority or 0)
    reply.refused_updates = [Pair("Treadle cannot change a container's size", update) for update in request.updates]
    _deliver(rm, application, reply)
    if reply.granted or reply.ended:
        state.reply = reply
        rm.applications.save(application)
    return reply


@scheduler("finishApplicationMaster")
def finish(rm: ResourceManager, who: MasterTokenIdentifier, request: FinishApplicationMasterRequest) -> One[bool]:
    """A master may still have tidying to do, so the job lasts until it has exited."""
    if isinstance(rm.applications.find(who.attempt.application), EndedApplication):
        return One(True)
    application, manager = _application_of(rm, who), rm.manager
    job, record = application.job, application.record
    if not record.master_state.registration:
        raise YarnError("ApplicationMasterNotRegistered", f"the master of {who.attempt} has not registered")
    if not record.finish_request and not job.fact.ending:
        record.finish_request = FinishApplicationMasterRequest(
            request.diagnostics[:LONGEST_TEXT], request.url[:2000], request.status
        )
        record.finish_request_ms = manager.now_ms()
        rm.applications.save(application)
        if job.fact.spec.master:
            manager.resize(job, _asks(rm, application).waiting())
        elif request.status.is_failure:
            manager.finish(job, "failed", f"its master reported: {final_message(record.finish_request)}")
        else:
            manager.finish(job, "finished")
    return One(True)


@node_manager("startContainers")
def start(
    rm: ResourceManager, who: MasterTokenIdentifier, request: One[list[StartContainerRequest]]
) -> StartContainersResponse:
    """Each is localized afterwards, on its node."""
    application = _application_of(rm, who)
    reply = StartContainersResponse({}, [], [])
    for each in request.value:
        container = rm.tokens.container_of(each.token).container
        with _recording_failure(container, reply.failures):
            allocation = _on_this_node(rm, application, who, container)
            if allocation.kill_ms is not None or (allocation.finish_ms is not None and allocation.exit_code is None):
                raise YarnError("InvalidContainer", f"{container} was stopped, or lost with its node")
            check_context(each.context, rm.options.env, rm.hosts.ports_of(allocation.node).aux_services)
            is_repeat = allocation.finish_ms is not None or rm.applications.is_started(application, allocation)
            if not is_repeat:
                rm.applications.start(application, allocation, each.context)
            reply.services[SHUFFLE] = rm.hosts.ports_of(allocation.node).shuffle.to_bytes(4)
            reply.started.append(container)
    return reply


@node_manager("stopContainers")
def stop(
    rm: ResourceManager, who: MasterTokenIdentifier, request: One[list[ContainerId]]
) -> Pair[list[ContainerId], Failures]:
    reply: Pair[list[ContainerId], Failures] = Pair([], [])
    if isinstance(rm.applications.find(who.attempt.application), EndedApplication):
        return Pair(request.value, [])
    application = _application_of(rm, who)
    for container in request.value:
        with _recording_failure(container, reply.value):
            allocation = _on_this_node(rm, application, who, container)
            if allocation.finish_ms is None and allocation.kill_ms is None:
                application.record.master_state.stopped.add(allocation.attempt.task)
                rm.applications.save(application)
                rm.manager.resize(application.job, released=[allocation.attempt.task])
            reply.key.append(container)
    return reply


@node_manager("getContainerStatuses")
def statuses(
    rm: ResourceManager, who: MasterTokenIdentifier, request: One[list[ContainerId]]
) -> Pair[list[ContainerStatus], Failures]:
    application = _application_of(rm, who)
    reply: Pair[list[ContainerStatus], Failures] = Pair([], [])
    for container in request.value:
        with _recording_failure(container, reply.value):
            reply.key.append(application.status(_on_this_node(rm, application, who, container), rm.sizes))
    return reply


def _application_of(rm: ResourceManager, who: MasterTokenIdentifier) -> YarnApplication:
    with suppress(YarnError):
        application = rm.applications.find(who.attempt.application)
        if isinstance(application, YarnApplication) and application.attempt == who.attempt:
            application.heard = time.monotonic()
            return application
    raise YarnError("ApplicationAttemptNotFound", f"{who.attempt} is over")


def _asks(rm: ResourceManager, application: YarnApplication) -> AskTranslator:
    return AskTranslator(application, rm.hosts, rm.sizes, rm.manager.settings.manager.max_tasks)


def _deliver(rm: ResourceManager, application: YarnApplication, reply: AllocateResponse) -> None:
    """A master hears of each grant, and in a later reply of its end. A node must first have said what its port is."""
    hosts, state = rm.hosts, application.record.master_state
    latest = application.job.latest
    ended = sorted(task for task in state.delivered if latest[task].finish_ms is not None)
    reply.ended = [application.status(latest[task], rm.sizes) for task in ended]
    state.delivered.difference_update(ended)
    ready = [
        task for task in state.undelivered if hosts.ports.get(latest[task].node) or latest[task].finish_ms is not None
    ]
    reply.granted, reply.node_tokens = _containers(rm, application, ready), _node_tokens(rm, application, ready)
    state.delivered.update(ready)
    state.undelivered = [task for task in state.undelivered if task not in state.delivered]
    if warned := [latest[task] for task in state.delivered if latest[task].warned and latest[task].finish_ms is None]:
        reply.preemption = PreemptionMessage(One([One(application.container_id(allocation)) for allocation in warned]))


def _containers(rm: ResourceManager, application: YarnApplication, tasks: list[int]) -> list[ContainerProto]:
    containers, user = [], application.job.fact.spec.user
    for task, ask in application.asks_of(tasks).items():
        allocation = application.job.latest[task]
        id, node = application.container_id(allocation), rm.hosts.id_of(allocation.node)
        size = rm.sizes.to_yarn(allocation.size)
        token = rm.tokens.for_container(ContainerTokenIdentifier(id, str(node), user, size))
        tags = list(ask.like.placement.tags) if ask.like.placement else []
        priority, http_address = One(ask.like.priority), rm.hosts.http_address(allocation.node)
        containers.append(ContainerProto(id, node, http_address, size, priority, token, ask.request_id, tags))
    return containers


def _node_tokens(rm: ResourceManager, application: YarnApplication, tasks: list[int]) -> list[Pair[NodeId, TokenProto]]:
    job = application.job
    nodes = map(rm.hosts.id_of, {job.latest[task].node for task in tasks})
    return [Pair(node, rm.tokens.for_node(application.attempt, node, job.fact.spec.user)) for node in nodes]


def _on_this_node(
    rm: ResourceManager, application: YarnApplication, who: MasterTokenIdentifier, container: ContainerId
) -> Allocation:
    allocation = application.allocation_of(container)
    if rm.hosts.id_of(allocation.node) != who.node:
        raise YarnError("InvalidContainer", f"{container} is not on {who.node}")
    return allocation


@contextmanager
def _recording_failure(container: ContainerId, failures: Failures) -> Iterator[None]:
    try:
        yield
    except TreadleError as error:
        failures.append(Pair(container, SerializedException(str(error), "", java_class(error))))
