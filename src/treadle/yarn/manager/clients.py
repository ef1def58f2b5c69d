"""ApplicationClientProtocol: what users call."""

from msgspec.structs import replace

from treadle.manager.api import Caller
from treadle.model.errors import Refused, nearest_hint
from treadle.model.job import MASTER
from treadle.protocol.client import Change, Kill, Selection
from treadle.protocol.errors import Forbidden
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.applications import user_of
from treadle.yarn.manager.metrics import Metrics
from treadle.yarn.manager.records import EndedApplication
from treadle.yarn.manager.reports import Reports, node_attribute
from treadle.yarn.manager.resource_manager import ResourceManager, RpcProtocol
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId, NodeId
from treadle.yarn.wire.proto import One, Pair, Proto, encode
from treadle.yarn.wire.reports import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    ContainerReport,
    GetApplicationsRequest,
    GetQueueInfoRequest,
    NodeAttribute,
    NodeAttributeKey,
    NodeLabel,
    NodeLabels,
    NodeReport,
    NodeState,
    QueueInfo,
    YarnClusterMetrics,
)
from treadle.yarn.wire.submission import ApplicationSubmissionContext, Resource, ResourceTypeInfo

_ADMINISTER = 2
_THREAD_DUMP = 1
_STRING = 1
client = RpcProtocol("ApplicationClientProtocolPB")


@client("getNewApplication")
def new_application(rm: ResourceManager, caller: Caller, request: Proto) -> Pair[ApplicationId, Resource]:
    return Pair(rm.applications.new_id(caller), rm.sizes.largest())


@client("submitApplication")
def submit(rm: ResourceManager, caller: Caller, request: One[ApplicationSubmissionContext]) -> None:
    rm.applications.submit(caller, request.value)


@client("getApplicationReport")
def report(rm: ResourceManager, caller: Caller, request: One[ApplicationId]) -> One[ApplicationReport]:
    application = rm.applications.find(request.value)
    report = Reports(rm).application(application)
    if report.unmanaged and report.user == caller.user and isinstance(application, YarnApplication):
        report = replace(report, master_token=rm.tokens.for_master(application.attempt))
    return One(report)


@client("getApplications")
def applications(rm: ResourceManager, caller: Caller, request: GetApplicationsRequest) -> One[list[ApplicationReport]]:
    return One(Reports(rm).applications(caller, request))


@client("forceKillApplication")
async def kill(rm: ResourceManager, caller: Caller, request: One[ApplicationId]) -> One[bool]:
    """The client asks again until it is over."""
    application = rm.applications.find(request.value)
    require_owner(caller, application)
    if isinstance(application, EndedApplication) or application.record.finish_request:
        return One(True)
    if not application.job.fact.ending:
        await rm.manager.perform(caller, Kill(Selection((application.job.id,))))
    return One(application.job.ended)


@client("moveApplicationAcrossQueues")
async def move(rm: ResourceManager, caller: Caller, request: Pair[ApplicationId, str]) -> None:
    job = _owned_live(rm, caller, request.key).job
    await rm.manager.perform(caller, Change(Selection((job.id,)), queue=request.value[:255]))


@client("updateApplicationPriority")
async def prioritize(rm: ResourceManager, caller: Caller, request: Pair[ApplicationId, One[int]]) -> One[One[int]]:
    job = _owned_live(rm, caller, request.key).job
    await rm.manager.perform(caller, Change(Selection((job.id,)), priority=request.value.value))
    return One(One(job.fact.spec.priority or 0))


@client("failApplicationAttempt")
def fail_attempt(rm: ResourceManager, caller: Caller, request: One[AttemptId]) -> None:
    application = _owned_live(rm, caller, request.value.application)
    if application.attempt != request.value:
        raise _no_attempt(request.value)
    rm.applications.end_attempt(application, f"was failed by {caller.user}")


@client("signalToContainer")
def signal(rm: ResourceManager, caller: Caller, request: Pair[ContainerId, int]) -> None:
    application = _owned_live(rm, caller, request.key.attempt.application)
    task = application.allocation_of(request.key).attempt.task
    if request.value == _THREAD_DUMP:
        raise Refused(
            f"Treadle only stops containers; for a thread dump, run jstack with `treadle exec {application.job.id}`"
        )
    if task == MASTER:
        rm.applications.end_attempt(application, f"was stopped by {caller.user}")
    else:
        rm.manager.resize(application.job, released=[task])


@client("getApplicationAttempts")
def attempts(rm: ResourceManager, caller: Caller, request: One[ApplicationId]) -> One[list[AttemptReport]]:
    return One(Reports(rm).as_ended(rm.applications.find(request.value)).attempts)


@client("getApplicationAttemptReport")
def attempt(rm: ResourceManager, caller: Caller, request: One[AttemptId]) -> One[AttemptReport]:
    for each in attempts(rm, caller, One(request.value.application)).value:
        if each.id == request.value:
            return One(each)
    raise _no_attempt(request.value)


@client("getContainers")
def containers(rm: ResourceManager, caller: Caller, request: One[AttemptId]) -> One[list[ContainerReport]]:
    attempt(rm, caller, request)
    return One(Reports(rm, caller).containers(rm.applications.find(request.value.application), request.value))


@client("getContainerReport")
def container(rm: ResourceManager, caller: Caller, request: One[ContainerId]) -> One[ContainerReport]:
    application = rm.applications.find(request.value.attempt.application)
    if isinstance(application, EndedApplication):
        raise YarnError("ContainerNotFound", f"Container with id '{request.value}' doesn't exist in RM.")
    return One(Reports(rm, caller).container(application, application.allocation_of(request.value)))


@client("getClusterNodes")
def nodes(rm: ResourceManager, caller: Caller, request: One[list[NodeState]]) -> One[list[NodeReport]]:
    return One([node for node in Reports(rm).nodes().values() if not request.value or node.state in request.value])


@client("getClusterMetrics")
def metrics(rm: ResourceManager, caller: Caller, request: Proto) -> One[YarnClusterMetrics]:
    count = Metrics(rm).node_states
    active, leaving, unhealthy = count[NodeState.RUNNING], count[NodeState.DECOMMISSIONING], count[NodeState.UNHEALTHY]
    gone, lost = count[NodeState.DECOMMISSIONED], count[NodeState.LOST]
    return One(YarnClusterMetrics(active + leaving + unhealthy, gone, active, lost, unhealthy, leaving))


@client("getQueueInfo")
def queue(rm: ResourceManager, caller: Caller, request: GetQueueInfoRequest) -> One[QueueInfo]:
    figures = Metrics(rm)
    queues = figures.reports.queues
    for path in sorted(queues, key=len):
        if f".{path}".endswith(f".{request.name}"):
            return One(_queue_info(rm, figures, caller, path, request))
    raise Refused(f"there is no queue {request.name}{nearest_hint(f'root.{request.name}', queues)}")


def _queue_info(
    rm: ResourceManager, figures: Metrics, caller: Caller, path: str, asked: GetQueueInfoRequest
) -> QueueInfo:
    reports, settings = figures.reports, rm.manager.settings
    fairly = settings.fair and settings.fair.preemption.enabled
    deeper = replace(asked, children=asked.recursive)
    below = reports.child_queues(path) if asked.children else []
    live = GetApplicationsRequest(states=[ApplicationState.ACCEPTED, ApplicationState.RUNNING], queues=[path])
    return QueueInfo(
        path.rpartition(".")[2],
        *reports.capacities(path),
        [encode(_queue_info(rm, figures, caller, each, deeper)) for each in below],
        reports.applications(caller, live) if asked.applications else [],
        figures.statistics(path),
        path,
        not (
            settings.scheduler.preempt_for_guarantees or (settings.capacity and settings.capacity.preemption) or fairly
        ),
        not settings.scheduler.preempt_for_priority,
    )


@client("getQueueUserAcls")
def rights(rm: ResourceManager, caller: Caller, request: Proto) -> One[dict[str, list[int]]]:
    """Whether one may submit to a queue is known only on trying."""
    return One({path: [_ADMINISTER] if caller.admin else [] for path in Reports(rm).queues})


@client("getResourceTypeInfo")
def resource_types(rm: ResourceManager, caller: Caller, request: Proto) -> One[list[ResourceTypeInfo]]:
    return One(rm.sizes.types())


@client("getResourceProfiles", "getResourceProfile")
def profiles(rm: ResourceManager, caller: Caller, request: Proto) -> None:
    raise YarnError("YARNFeatureNotEnabled", "Treadle has no resource profiles")


@client("getClusterNodeLabels")
def labels(rm: ResourceManager, caller: Caller, request: Proto) -> NodeLabels:
    known = rm.hosts.labels()
    return Pair(list(known), [NodeLabel(*each) for each in known.items()])


@client("getNodeToLabels")
def labels_by_node(rm: ResourceManager, caller: Caller, request: Proto) -> One[list[Pair[NodeId, list[str]]]]:
    return One([Pair(node.id, node.labels) for node in Reports(rm).nodes().values() if node.labels])


@client("getLabelsToNodes")
def nodes_by_label(rm: ResourceManager, caller: Caller, request: One[list[str]]) -> One[dict[str, list[NodeId]]]:
    found: dict[str, list[NodeId]] = {}
    for node in Reports(rm).nodes().values():
        for label in node.labels:
            if not request.value or label in request.value:
                found.setdefault(label, []).append(node.id)
    return One(found)


@client("getClusterNodeAttributes")
def attribute_keys(rm: ResourceManager, caller: Caller, request: Proto) -> One[list[Pair[NodeAttributeKey, int]]]:
    keys = rm.manager.attributes.cluster_keys()
    return One([Pair(NodeAttributeKey(key.name, key.prefix), _STRING) for key in keys])


@client("getAttributesToNodes")
def attribute_values(
    rm: ResourceManager, caller: Caller, request: One[list[NodeAttributeKey]]
) -> One[list[Pair[NodeAttributeKey, dict[str, str]]]]:
    values = rm.manager.attributes.values_by_key([f"{key.prefix}/{key.name}" for key in request.value])
    return One([Pair(NodeAttributeKey(*reversed(key.split("/", 1))), hosts) for key, hosts in values.items()])


@client("getNodesToAttributes")
def attributes_by_host(
    rm: ResourceManager, caller: Caller, request: One[list[str]]
) -> One[dict[str, list[NodeAttribute]]]:
    hosts = [node for host in request.value for node in rm.hosts.named([host]) or [host]]
    held = rm.manager.attributes.by_host(hosts=hosts)
    return One({host: list(map(node_attribute, attributes)) for host, attributes in held.items()})


def require_owner(caller: Caller, application: YarnApplication | EndedApplication) -> None:
    if not caller.admin and user_of(application) != caller.user:
        raise Forbidden(f"this application belongs to {user_of(application)}, and you are {caller.user}")


def _owned_live(rm: ResourceManager, caller: Caller, id: ApplicationId) -> YarnApplication:
    application = rm.applications.find(id)
    require_owner(caller, application)
    if isinstance(application, EndedApplication):
        raise Refused(f"{id} has ended")
    return application


def _no_attempt(id: AttemptId) -> YarnError:
    return YarnError("ApplicationAttemptNotFound", f"ApplicationAttempt with id '{id}' doesn't exist in RM.")
