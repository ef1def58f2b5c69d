"""A device, as its plugin describes it."""

from msgspec import Struct

from treadle.model.attributes import Attribute


class Device(Struct, frozen=True):
    kind: str  # such as nvidia.com/gpu
    id: str  # stable, and unique within its kind on one node
    paths: tuple[str, ...] = ()
    major: int | None = None
    minor: int | None = None
    bus_id: str = ""
    numa_node: int | None = None
    healthy: bool = True
    status: str = ""
    outside_user: str = ""  # who is using it without this manager's leave; it is not granted meanwhile
    model: str = ""
    memory_mib: int = 0
    attributes: tuple[Attribute, ...] = ()  # besides model and memory; prefixes play no part
    links: dict[str, int] = {}  # by peer id; higher is better
    preferred_sets: tuple[tuple[str, ...], ...] = ()  # sets of ids that hold this device, best first
