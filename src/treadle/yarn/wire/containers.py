"""Messages between an application's master and the cluster."""

from enum import IntEnum
from typing import Annotated as At

from treadle.yarn.wire.credentials import Token
from treadle.yarn.wire.ids import AttemptId, ContainerId, NodeId
from treadle.yarn.wire.proto import Message, One, Pair
from treadle.yarn.wire.submission import (
    Constraint,
    LaunchContext,
    Resource,
    ResourceRequest,
    ResourceType,
    SchedulingRequest,
)


class FinalStatus(IntEnum):
    UNDEFINED = 0
    SUCCEEDED = 1
    FAILED = 2
    KILLED = 3
    ENDED = 4


class ContainerState(IntEnum):
    NEW = 1
    RUNNING = 2
    COMPLETE = 3


class Exit(IntEnum):
    """What YARN reports in place of a process's own exit code."""

    NOT_YET = -1000
    ABORTED = -100
    PREEMPTED = -102
    OUT_OF_MEMORY = -104
    KILLED_BY_MASTER = -105
    KILLED_BY_MANAGER = -106


class MasterIdentifier(Message):
    """Of the token with which a master calls the manager or, if there is a node, that node."""

    attempt: At[AttemptId, 1]
    node: At[NodeId | None, 2] = None
    user: At[str | None, 3] = None


class ContainerIdentifier(Message):
    container: At[ContainerId, 1]
    node: At[str, 2]
    user: At[str, 3]
    size: At[Resource, 4]


class TaggedConstraint(Message):
    tags: At[list[str], 1]
    constraint: At[Constraint, 2]


class Registration(Message):
    host: At[str, 1] = ""
    port: At[int, 2] = -1
    url: At[str, 3] = ""
    constraints: At[list[TaggedConstraint], 4] = []


class Registered(Message):
    largest: At[Resource, 1]
    queue: At[str, 5]
    scheduled_by: At[list[int], 7]  # memory is 0, and CPUs are 1
    resource_types: At[list[ResourceType], 9]


class Farewell(Message):
    diagnostics: At[str, 1] = ""
    url: At[str, 2] = ""
    status: At[FinalStatus, 3] = FinalStatus.UNDEFINED


class Heartbeat(Message):
    asks: At[list[ResourceRequest], 1] = []
    releases: At[list[ContainerId], 2] = []
    blacklist: At[Pair[list[str], list[str]] | None, 3] = None  # additions and removals
    response_id: At[int, 4] = 0
    progress: At[float, 5] = 0.0
    updates: At[list[bytes], 7] = []
    scheduling_requests: At[list[SchedulingRequest], 10] = []
    url: At[str, 11] = ""


class Container(Message):
    id: At[ContainerId, 1]
    node: At[NodeId, 2]
    http_address: At[str, 3]
    size: At[Resource, 4]
    priority: At[One[int], 5]
    token: At[Token, 6]
    request_id: At[int, 8]
    tags: At[list[str], 10]


class ContainerStatus(Message):
    id: At[ContainerId, 1]
    state: At[ContainerState, 2]
    diagnostics: At[str, 3]
    exit_status: At[int, 4]
    size: At[Resource, 5]


class Preemption(Message):
    """Containers that will be taken, whatever else is given back."""

    strict: At[One[list[One[ContainerId]]], 1]


class AllocateResponse(Message):
    response_id: At[int, 2] = 0
    granted: At[list[Container], 3] = []
    ended: At[list[ContainerStatus], 4] = []
    headroom: At[Resource | None, 5] = None
    node_count: At[int, 7] = 0
    preemption: At[Preemption | None, 8] = None
    node_tokens: At[list[Pair[NodeId, Token]], 9] = []
    priority: At[One[int] | None, 13] = None
    refused_updates: At[list[Pair[str, bytes]], 15] = []


class Start(Message):
    context: At[LaunchContext, 1]
    token: At[Token, 2]


class Thrown(Message):
    message: At[str, 1]
    trace: At[str, 2]
    java_class: At[str, 3]


Failures = list[Pair[ContainerId, Thrown]]


class Started(Message):
    services: At[dict[str, bytes], 1]
    started: At[list[ContainerId], 2]
    failures: At[Failures, 3]
