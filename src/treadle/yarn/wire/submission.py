"""Messages that say what to run: sizes, launch contexts, asks and their constraints."""

from enum import IntEnum
from typing import Annotated as At

from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.proto import One, Proto

ANYWHERE = "*"
LIFETIME = 1  # the only kind of timeout


class ResourceInformation(Proto):
    name: At[str, 1]
    value: At[int, 2]
    units: At[str, 3] = ""
    type: At[int, 4] = 0


class Resource(Proto):
    memory_mib: At[int, 1]
    vcores: At[int, 2]
    amounts: At[list[ResourceInformation], 3] = []


class ResourceTypeInfo(Proto):
    name: At[str, 1]
    units: At[str, 2]
    type: At[int, 3] = 0


class Url(Proto):
    scheme: At[str, 1]
    host: At[str, 2]
    port: At[int, 3]
    path: At[str, 4]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{f':{self.port}' if self.port > 0 else ''}{self.path}"


class FileType(IntEnum):
    ARCHIVE = 1
    FILE = 2
    PATTERN = 3


class LocalResource(Proto):
    url: At[Url, 1]
    modified_ms: At[int, 3]
    type: At[FileType, 4] = FileType.FILE
    pattern: At[str, 6] = ""


class RetryPolicy(IntEnum):
    NEVER = 0
    ON_ALL_ERRORS = 1
    ON_SPECIFIC_CODES = 2


class ContainerRetryContext(Proto):
    policy: At[RetryPolicy, 1] = RetryPolicy.NEVER
    exit_codes: At[list[int], 2] = []
    most: At[int, 3] = 0  # -1 is for ever
    pause_ms: At[int, 4] = 0
    failure_window_ms: At[int, 5] = -1


class ContainerLaunchContext(Proto):
    files: At[dict[str, LocalResource], 1] = {}
    credentials: At[bytes, 2] = b""
    services: At[dict[str, bytes], 3] = {}
    env: At[dict[str, str], 4] = {}
    command: At[list[str], 5] = []
    retry: At[ContainerRetryContext | None, 7] = None


class ExecutionTypeRequest(Proto):
    type: At[int, 1] = 1  # 1 is guaranteed, and 2 opportunistic
    enforced: At[bool, 2] = False


class ResourceRequest(Proto):
    priority: At[One[int], 1]
    place: At[str, 2]  # a host, a rack or ANYWHERE
    size: At[Resource, 3]
    count: At[int, 4]
    relaxed: At[bool, 5] = True
    label: At[str, 6] = ""
    request_id: At[int, 8] = -1
    execution: At[ExecutionTypeRequest | None, 7] = None


class PlacementConstraintTarget(Proto):
    type: At[int, 1]  # 1 is a node attribute, 2 an allocation tag, and 3 the container itself
    key: At[str, 2]  # the attribute's name, or the tag's namespace
    values: At[list[str], 3]


class SimplePlacementConstraint(Proto):
    scope: At[str, 1]
    targets: At[list[PlacementConstraintTarget], 2]
    least: At[int, 3]
    most: At[int, 4]
    operator: At[int, 5]  # on attributes: 2 is 'equals', and 3 'differs'


class CompositePlacementConstraint(Proto):
    type: At[int, 1]  # and, or, delayed or
    parts: At[list[bytes], 2]  # each a PlacementConstraint, read only as deep as is allowed
    timed_parts: At[list[One[bytes]], 3]  # of a delayed or


class PlacementConstraint(Proto):
    simple: At[SimplePlacementConstraint | None, 1] = None
    composite: At[CompositePlacementConstraint | None, 2] = None


class ResourceSizing(Proto):
    count: At[int, 1]
    size: At[Resource, 2]


class SchedulingRequest(Proto):
    request_id: At[int, 1]
    priority: At[One[int], 2]
    tags: At[list[str], 4]
    sizing: At[ResourceSizing, 5]
    constraint: At[PlacementConstraint, 6]
    execution: At[ExecutionTypeRequest | None, 3] = None


class ApplicationSubmissionContext(Proto):
    id: At[ApplicationId, 1]
    master: At[ContainerLaunchContext, 5]
    name: At[str, 2] = "N/A"
    queue: At[str, 3] = "default"
    priority: At[One[int] | None, 4] = None
    unmanaged: At[bool, 7] = False
    max_attempts: At[int, 8] = 0
    size: At[Resource | None, 9] = None
    type: At[str, 10] = "YARN"
    tags: At[list[str], 12] = []
    label: At[str, 16] = ""
    master_asks: At[list[ResourceRequest], 17] = []
    timeouts_s: At[dict[int, int], 18] = {}
    keeps_containers: At[bool, 11] = False
    failure_window_ms: At[int, 13] = -1  # older failures of its master do not count against `max_attempts`
    reservation: At[bytes | None, 15] = None
    scheduling_properties: At[dict[str, str], 19] = {}
