"""What a master asks of the manager, and of a node. The token that it has shown says which master it is."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from treadle.manager.api import Allocation
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.applications import check_context, verdict
from treadle.yarn.manager.asks import Asks
from treadle.yarn.manager.methods import Methods
from treadle.yarn.manager.records import Past
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.messages import SHUFFLE
from treadle.yarn.wire.containers import (
    AllocateResponse,
    Container,
    ContainerIdentifier,
    ContainerStatus,
    Failures,
    Farewell,
    FinalStatus,
    Heartbeat,
    MasterIdentifier,
    Preemption,
    Registered,
    Registration,
    Start,
    Started,
    Thrown,
)
from treadle.yarn.wire.errors import YarnError, java_class
from treadle.yarn.wire.ids import ContainerId
from treadle.yarn.wire.proto import One, Pair

LONGEST_TEXT = 64 * 2**10
scheduler = Methods("ApplicationMasterProtocolPB")
node_manager = Methods("ContainerManagementProtocolPB")


@scheduler("registerApplicationMaster")
def register(rm: ResourceManager, who: MasterIdentifier, request: Registration) -> Registered:
    application = _own(rm, who)
    request.host, request.url = request.host[:255], request.url[:2000]
    application.session.talk.registration, application.session.talk.reply = request, None
    rm.applications.save(application)
    return Registered(rm.sizes.largest(), application.job.fact.queue, [0, 1], rm.sizes.types())


@scheduler("allocate")
def allocate(rm: ResourceManager, who: MasterIdentifier, request: Heartbeat) -> AllocateResponse:
    application, manager = _own(rm, who), rm.manager
    job, talk = application.job, application.session.talk
    if not talk.registration:
        raise YarnError("ApplicationMasterNotRegistered", f"the master of {who.attempt} has not registered")
    if talk.reply and request.response_id + 1 == talk.reply.response_id:
        return talk.reply
    if talk.reply and request.response_id < talk.reply.response_id:
        raise YarnError("InvalidApplicationMasterRequest", f"heartbeat {request.response_id} was answered long ago")
    application.progress = min(1.0, request.progress) if request.progress > 0 else 0.0
    talk.registration.url = request.url[:2000] or talk.registration.url
    blacklist = talk.blacklist
    try:
        released = [application.allocation_of(container).attempt.task for container in request.releases]
    except YarnError as error:
        raise YarnError("InvalidContainerRelease", str(error)) from None
    try:
        wants = [] if application.session.farewell or job.fact.ending else _asks(rm, application).wants(request)
        manager.resize(job, wants, released)
    except (InputError, Refused) as error:
        raise YarnError("InvalidResourceRequest", str(error)) from None
    finally:
        if request.asks or request.scheduling_requests or request.url or talk.blacklist is not blacklist:
            rm.applications.save(application)

    reply = AllocateResponse(request.response_id + 1, headroom=rm.sizes.theirs(manager.headroom(job)))
    reply.node_count, reply.priority = len(manager.connected_nodes()), One(job.fact.spec.priority or 0)
    reply.refused_updates = [Pair("Treadle cannot change a container's size", update) for update in request.updates]
    _deliver(rm, application, reply)
    if reply.granted or reply.ended:
        talk.reply = reply
        rm.applications.save(application)
    return reply


@scheduler("finishApplicationMaster")
def finish(rm: ResourceManager, who: MasterIdentifier, request: Farewell) -> One[bool]:
    """A master may still have tidying to do, so the job lasts until it has exited."""
    if isinstance(rm.applications.find(who.attempt.application), Past):
        return One(True)
    application, manager = _own(rm, who), rm.manager
    job, session = application.job, application.session
    if not session.talk.registration:
        raise YarnError("ApplicationMasterNotRegistered", f"the master of {who.attempt} has not registered")
    if not session.farewell and not job.fact.ending:
        session.farewell = Farewell(request.diagnostics[:LONGEST_TEXT], request.url[:2000], request.status)
        session.farewell_ms = manager.now_ms()
        rm.applications.save(application)
        if job.fact.spec.master:
            manager.resize(job, _asks(rm, application).waiting())
        elif request.status in (FinalStatus.FAILED, FinalStatus.KILLED):
            manager.finish(job, "failed", f"its master reported: {verdict(session)}")
        else:
            manager.finish(job, "finished")
    return One(True)


@node_manager("startContainers")
def start(rm: ResourceManager, who: MasterIdentifier, request: One[list[Start]]) -> Started:
    """Each is localized afterwards, on its node."""
    application = _own(rm, who)
    reply = Started({}, [], [])
    for each in request.value:
        container = rm.tokens.container_of(each.token).container
        with _noting(container, reply.failures):
            allocation = _on_this_node(rm, application, who, container)
            if unknown := each.context.services.keys() - {SHUFFLE}:
                raise YarnError("InvalidAuxService", f"Treadle has no auxiliary service {', '.join(unknown)}")
            if allocation.kill_ms is not None or (allocation.finish_ms is not None and allocation.exit_code is None):
                raise YarnError("InvalidContainer", f"{container} was stopped, or lost with its node")
            check_context(each.context)
            if allocation.finish_ms is None and not rm.applications.is_started(
                application, allocation
            ):  # or this call is a repeat
                rm.applications.start(application, allocation, each.context)
            reply.services[SHUFFLE] = rm.hosts.ports_of(allocation.node).shuffle.to_bytes(4)
            reply.started.append(container)
    return reply


@node_manager("stopContainers")
def stop(
    rm: ResourceManager, who: MasterIdentifier, request: One[list[ContainerId]]
) -> Pair[list[ContainerId], Failures]:
    reply: Pair[list[ContainerId], Failures] = Pair([], [])
    if isinstance(rm.applications.find(who.attempt.application), Past):
        return Pair(request.value, [])
    application = _own(rm, who)
    for container in request.value:
        with _noting(container, reply.value):
            allocation = _on_this_node(rm, application, who, container)
            if allocation.finish_ms is None and allocation.kill_ms is None:
                application.session.talk.stopped.add(allocation.attempt.task)
                rm.applications.save(application)
                rm.manager.resize(application.job, released=[allocation.attempt.task])
            reply.key.append(container)
    return reply


@node_manager("getContainerStatuses")
def statuses(
    rm: ResourceManager, who: MasterIdentifier, request: One[list[ContainerId]]
) -> Pair[list[ContainerStatus], Failures]:
    application = _own(rm, who)
    reply: Pair[list[ContainerStatus], Failures] = Pair([], [])
    for container in request.value:
        with _noting(container, reply.value):
            reply.key.append(_status(rm, application, _on_this_node(rm, application, who, container)))
    return reply


def _own(rm: ResourceManager, who: MasterIdentifier) -> YarnApplication:
    with suppress(YarnError):
        application = rm.applications.find(who.attempt.application)
        if isinstance(application, YarnApplication) and application.attempt == who.attempt:
            application.heard = time.monotonic()
            return application
    raise YarnError("ApplicationAttemptNotFound", f"{who.attempt} is over")


def _asks(rm: ResourceManager, application: YarnApplication) -> Asks:
    return Asks(application, rm.hosts, rm.sizes, rm.manager.settings.manager.max_tasks)


def _deliver(rm: ResourceManager, application: YarnApplication, reply: AllocateResponse) -> None:
    """A master hears of each grant, and in a later reply of its end. A node must first have said what its port is."""
    hosts, talk, latest, user = (
        rm.hosts,
        application.session.talk,
        application.job.latest,
        application.job.fact.spec.user,
    )
    ended = sorted(task for task in talk.delivered if latest[task].finish_ms is not None)
    reply.ended = [_status(rm, application, latest[task]) for task in ended]
    talk.delivered.difference_update(ended)
    ready = [
        task for task in talk.undelivered if hosts.ports.get(latest[task].node) or latest[task].finish_ms is not None
    ]
    for task, ask in application.asks_of(ready).items():
        allocation = latest[task]
        id, node, size = (
            application.container_id(allocation),
            hosts.id_of(allocation.node),
            rm.sizes.theirs(allocation.size),
        )
        token = rm.tokens.for_container(ContainerIdentifier(id, str(node), user, size))
        tags = list(ask.like.placement.tags) if ask.like.placement else []
        priority, http_address = One(ask.like.priority), hosts.http_address(allocation.node)
        reply.granted.append(Container(id, node, http_address, size, priority, token, ask.request_id, tags))
    for node in map(hosts.id_of, {latest[task].node for task in ready}):
        reply.node_tokens.append(Pair(node, rm.tokens.for_node(application.attempt, node, user)))
    talk.delivered.update(ready)
    talk.undelivered = [task for task in talk.undelivered if task not in talk.delivered]
    if warned := [
        allocation
        for allocation in (latest[task] for task in talk.delivered)
        if allocation.warned and allocation.finish_ms is None
    ]:
        reply.preemption = Preemption(One([One(application.container_id(allocation)) for allocation in warned]))


def _status(rm: ResourceManager, application: YarnApplication, allocation: Allocation) -> ContainerStatus:
    state, exit_status, diagnostics = application.outcome(allocation)
    return ContainerStatus(
        application.container_id(allocation), state, diagnostics, exit_status, rm.sizes.theirs(allocation.size)
    )


def _on_this_node(
    rm: ResourceManager, application: YarnApplication, who: MasterIdentifier, container: ContainerId
) -> Allocation:
    allocation = application.allocation_of(container)
    if container.attempt != who.attempt or rm.hosts.id_of(allocation.node) != who.node:
        raise YarnError("InvalidContainer", f"{container} is not one of {who.attempt}'s on {who.node}")
    return allocation


@contextmanager
def _noting(container: ContainerId, failures: Failures) -> Iterator[None]:
    try:
        yield
    except TreadleError as error:
        failures.append(Pair(container, Thrown(str(error), "", java_class(error))))
