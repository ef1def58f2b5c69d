"""Settings of yarn-site.xml and resource-types.xml that both of Hadoop's policies share."""

from typing import Literal

from msgspec import Struct

from treadle.model.resources import CPU, MEMORY, Resources


class ResourceType(Struct, frozen=True):
    """An entry of yarn.resource-types, or Hadoop's built-in memory or vcores."""

    name: str  # Hadoop's, such as memory-mb or yarn.io/gpu
    resource: str  # Treadle's name for it
    units: str = ""  # what one of it is, such as Mi or G; apart from memory, we count thousandths of that


class YarnKey(Struct, frozen=True):
    """What becomes of one key in Hadoop's files. Its value is not kept, as it may be a secret."""

    key: str
    verdict: Literal["honoured", "replaced", "unsupported"]
    note: str = ""  # for one that is replaced, the setting or command that takes its place
    unsafe: bool = False  # to ignore, so no daemon starts with it
    file: str = ""
    line: int = 0


class YarnSettings(Struct, frozen=True):
    scheduler: Literal["capacity", "fair"] = "capacity"
    resource_types: tuple[ResourceType, ...] = (
        ResourceType("memory-mb", MEMORY, "Mi"),
        ResourceType("vcores", CPU),
    )

    # Of one container. A declared resource with no maximum has units.LARGEST.
    minimum: Resources = Resources(1024, 1000)
    maximum: Resources = Resources(8192, 4000)
    increment: Resources = Resources(1024, 1000)  # the Fair scheduler's step; the Capacity scheduler's is `minimum`

    max_priority: int = 0
    max_attempts: int = 2  # of a job's master
    labels_enabled: bool = False
    acls_enabled: bool = False
    admins: str = "*"  # as Hadoop writes an ACL: users, a space, groups
    node_heartbeat_ms: int = 1000
    master_heartbeat_ms: int = 1000
