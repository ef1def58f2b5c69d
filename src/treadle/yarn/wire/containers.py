"""Messages between an application's master and the cluster."""

from enum import IntEnum
from typing import Annotated as At

from treadle.yarn.wire.credentials import TokenProto
from treadle.yarn.wire.ids import AttemptId, ContainerId, NodeId
from treadle.yarn.wire.proto import One, Pair, Proto
from treadle.yarn.wire.submission import (
    ContainerLaunchContext,
    PlacementConstraint,
    Resource,
    ResourceRequest,
    ResourceTypeInfo,
    SchedulingRequest,
)


class FinalApplicationStatus(IntEnum):
    UNDEFINED = 0
    SUCCEEDED = 1
    FAILED = 2
    KILLED = 3
    ENDED = 4

    @property
    def is_failure(self) -> bool:
        return self in (self.FAILED, self.KILLED)


class ContainerState(IntEnum):
    NEW = 1
    RUNNING = 2
    COMPLETE = 3


class ContainerExitStatus(IntEnum):
    """What YARN reports in place of a process's own exit code."""

    INVALID = -1000  # it still runs, or could not be launched
    ABORTED = -100
    PREEMPTED = -102
    OUT_OF_MEMORY = -104
    KILLED_BY_MASTER = -105
    KILLED_BY_MANAGER = -106


class MasterTokenIdentifier(Proto):
    """Hadoop's AMRMTokenIdentifier or, with a node, its NMTokenIdentifier."""

    attempt: At[AttemptId, 1]
    node: At[NodeId | None, 2] = None
    user: At[str | None, 3] = None


class ContainerTokenIdentifier(Proto):
    container: At[ContainerId, 1]
    node: At[str, 2]
    user: At[str, 3]
    size: At[Resource, 4]


class PlacementConstraintMapEntry(Proto):
    tags: At[list[str], 1]
    constraint: At[PlacementConstraint, 2]


class RegisterApplicationMasterRequest(Proto):
    host: At[str, 1] = ""
    port: At[int, 2] = -1
    url: At[str, 3] = ""
    constraints: At[list[PlacementConstraintMapEntry], 4] = []


class FinishApplicationMasterRequest(Proto):
    diagnostics: At[str, 1] = ""
    url: At[str, 2] = ""
    status: At[FinalApplicationStatus, 3] = FinalApplicationStatus.UNDEFINED


class AllocateRequest(Proto):
    asks: At[list[ResourceRequest], 1] = []
    releases: At[list[ContainerId], 2] = []
    blacklist: At[Pair[list[str], list[str]] | None, 3] = None  # additions and removals
    response_id: At[int, 4] = 0
    progress: At[float, 5] = 0.0
    updates: At[list[bytes], 7] = []
    scheduling_requests: At[list[SchedulingRequest], 10] = []
    url: At[str, 11] = ""


class ContainerProto(Proto):
    id: At[ContainerId, 1]
    node: At[NodeId, 2]
    http_address: At[str, 3]
    size: At[Resource, 4]
    priority: At[One[int], 5]
    token: At[TokenProto, 6]
    request_id: At[int, 8]
    tags: At[list[str], 10]


class RegisterApplicationMasterResponse(Proto):
    largest: At[Resource, 1]
    queue: At[str, 5]
    scheduled_by: At[list[int], 7]  # memory is 0, and CPUs are 1
    resource_types: At[list[ResourceTypeInfo], 9]
    kept: At[list[ContainerProto], 4] = []  # from earlier attempts
    node_tokens: At[list[Pair[NodeId, TokenProto]], 6] = []


class ContainerStatus(Proto):
    id: At[ContainerId, 1]
    state: At[ContainerState, 2]
    diagnostics: At[str, 3]
    exit_status: At[int, 4]
    size: At[Resource, 5]


class PreemptionMessage(Proto):
    """Containers that will be taken, whatever else is given back."""

    strict: At[One[list[One[ContainerId]]], 1]


class AllocateResponse(Proto):
    response_id: At[int, 2] = 0
    granted: At[list[ContainerProto], 3] = []
    ended: At[list[ContainerStatus], 4] = []
    headroom: At[Resource | None, 5] = None
    node_count: At[int, 7] = 0
    preemption: At[PreemptionMessage | None, 8] = None
    node_tokens: At[list[Pair[NodeId, TokenProto]], 9] = []
    priority: At[One[int] | None, 13] = None
    refused_updates: At[list[Pair[str, bytes]], 15] = []


class StartContainerRequest(Proto):
    context: At[ContainerLaunchContext, 1]
    token: At[TokenProto, 2]


class SerializedException(Proto):
    message: At[str, 1]
    trace: At[str, 2]
    java_class: At[str, 3]


Failures = list[Pair[ContainerId, SerializedException]]


class StartContainersResponse(Proto):
    services: At[dict[str, bytes], 1]
    started: At[list[ContainerId], 2]
    failures: At[Failures, 3]
