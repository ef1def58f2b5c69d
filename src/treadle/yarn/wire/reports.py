"""Messages that describe applications, nodes and queues, and the requests about them."""

from enum import IntEnum
from typing import Annotated as At

from treadle.yarn.wire.containers import ContainerState, FinalApplicationStatus
from treadle.yarn.wire.credentials import TokenProto
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId, NodeId
from treadle.yarn.wire.proto import One, Pair, Proto
from treadle.yarn.wire.submission import Resource

ApplicationState = IntEnum("ApplicationState", "NEW NEW_SAVING SUBMITTED ACCEPTED RUNNING FINISHED FAILED KILLED")
AttemptState = IntEnum(
    "AttemptState",
    "NEW SUBMITTED SCHEDULED ALLOCATED_SAVING ALLOCATED LAUNCHED FAILED RUNNING FINISHING FINISHED KILLED",
)
NodeState = IntEnum("NodeState", "NEW RUNNING UNHEALTHY DECOMMISSIONED LOST REBOOTED DECOMMISSIONING SHUTDOWN")
OWN_SCOPE = 2
GRACEFULLY = 2


class GetApplicationsRequest(Proto):
    types: At[list[str], 1] = []
    states: At[list[ApplicationState], 2] = []
    users: At[list[str], 3] = []
    queues: At[list[str], 4] = []
    limit: At[int | None, 5] = None
    started_from_ms: At[int, 6] = 0
    started_until_ms: At[int, 7] = 2**63 - 1
    ended_from_ms: At[int, 8] = 0
    ended_until_ms: At[int, 9] = 2**63 - 1
    tags: At[list[str], 10] = []
    scope: At[int, 11] = 0
    name: At[str, 12] = ""


class ApplicationResourceUsageReport(Proto):
    containers: At[int, 1]
    used: At[Resource, 3]
    reserved: At[Resource, 4]
    needed: At[Resource, 5]
    memory_seconds: At[int, 6]
    vcore_seconds: At[int, 7]
    queue_percent: At[float, 8]
    cluster_percent: At[float, 9]
    seconds: At[dict[str, int], 12]
    preempted_seconds: At[dict[str, int], 13]


class ApplicationTimeout(Proto):
    type: At[int, 1]
    expiry: At[str, 2]
    remaining_s: At[int, 3]


class ApplicationReport(Proto):
    id: At[ApplicationId, 1]
    user: At[str, 2]
    queue: At[str, 3]
    name: At[str, 4]
    host: At[str, 5]
    port: At[int, 6]
    state: At[ApplicationState, 8]
    url: At[str, 9]
    diagnostics: At[str, 10]
    start_ms: At[int, 11]
    finish_ms: At[int, 12]
    status: At[FinalApplicationStatus, 13]
    usage: At[ApplicationResourceUsageReport, 14]
    own_url: At[str, 15]
    attempt: At[AttemptId, 16]
    progress: At[float, 17]
    type: At[str, 18]
    tags: At[list[str], 20]
    unmanaged: At[bool, 22]
    priority: At[One[int], 23]
    label: At[str, 24]
    master_label: At[str, 25]
    timeouts: At[dict[int, ApplicationTimeout], 26]
    launch_ms: At[int, 27]
    submit_ms: At[int, 28]
    master_token: At[TokenProto | None, 19] = None
    log_aggregation: At[int, 21] = 1  # disabled


class AttemptReport(Proto):
    id: At[AttemptId, 1]
    host: At[str, 2]
    port: At[int, 3]
    url: At[str, 4]
    diagnostics: At[str, 5]
    state: At[AttemptState, 6]
    container: At[ContainerId | None, 7]
    own_url: At[str, 8]
    start_ms: At[int, 9]
    finish_ms: At[int, 10]


class ContainerReport(Proto):
    id: At[ContainerId, 1]
    size: At[Resource, 2]
    node: At[NodeId, 3]
    priority: At[One[int], 4]
    start_ms: At[int, 5]
    finish_ms: At[int, 6]
    diagnostics: At[str, 7]
    log_url: At[str, 8]
    exit_status: At[int, 9]
    state: At[ContainerState, 10]
    http_address: At[str, 11]


class NodeAttributeKey(Proto):
    name: At[str, 2]
    prefix: At[str, 1] = "rm.yarn.io"


class NodeAttribute(Proto):
    key: At[NodeAttributeKey, 1]
    type: At[int, 2] = 1  # YARN knows only strings
    value: At[str, 3] = ""


class NodesToAttributesMappingRequest(Proto):
    operation: At[int, 1] = 1  # replace, add or remove
    hosts: At[list[Pair[str, list[NodeAttribute]]], 2] = []
    known_hosts_only: At[bool, 3] = False


class NodeLabel(Proto):
    name: At[str, 1]
    exclusive: At[bool, 2] = True


NodeLabels = Pair[list[str], list[NodeLabel]]  # by name, for old clients, and in full


class NodeReport(Proto):
    id: At[NodeId, 1]
    http_address: At[str, 2]
    rack: At[str, 3]
    used: At[Resource, 4]
    total: At[Resource, 5]
    containers: At[int, 6]
    state: At[NodeState, 7]
    health: At[str, 8]
    heard_ms: At[int, 9]
    labels: At[list[str], 10]
    attributes: At[list[NodeAttribute], 15]


class RefreshNodesRequest(Proto):
    manner: At[int, 1] = 1  # normal, graceful or forceful
    timeout_s: At[int, 2] = -1  # of a graceful one; negative is none


class YarnClusterMetrics(Proto):
    managers: At[int, 1]
    decommissioned: At[int, 2]
    active: At[int, 3]
    lost: At[int, 4]
    unhealthy: At[int, 5]
    decommissioning: At[int, 7]


class GetQueueInfoRequest(Proto):
    name: At[str, 1]
    applications: At[bool, 2]
    children: At[bool, 3]
    recursive: At[bool, 4]


class QueueStatistics(Proto):
    """Clients show -1 for any field that is left out."""

    submitted: At[int, 1]
    running: At[int, 2]
    waiting: At[int, 3]
    finished: At[int, 4]
    killed: At[int, 5]
    failed: At[int, 6]
    users: At[int, 7]
    free_mib: At[int, 8]
    used_mib: At[int, 9]
    waiting_mib: At[int, 10]
    free_vcores: At[int, 12]
    used_vcores: At[int, 13]
    waiting_vcores: At[int, 14]
    containers: At[int, 16]
    waiting_containers: At[int, 17]
    reserved_mib: At[int, 11] = 0
    reserved_vcores: At[int, 15] = 0
    reserved_containers: At[int, 18] = 0


class QueueInfo(Proto):
    name: At[str, 1]
    guarantee: At[float, 2]  # these two as parts of its parent's
    maximum: At[float, 3]
    used: At[float, 4]  # as a part of its own guarantee
    children: At[list[bytes], 6]  # each a QueueInfo
    applications: At[list[ApplicationReport], 7]
    figures: At[QueueStatistics, 10]
    path: At[str, 15]
    safe_from_others: At[bool, 11]  # from preemption
    safe_from_itself: At[bool, 13]
    state: At[int, 5] = 2  # running
    labels: At[list[str], 8] = []
    weight: At[float, 14] = -1.0
    most_running: At[int, 16] = 2**31 - 1
    scheduler: At[str, 17] = "CapacityScheduler"  # whose terms these are; the `yarn` command prints by it
