"""Machines, and bookings of room on them."""

from msgspec import Struct

from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.resources import Resources

DEFAULT_RACK = "/default-rack"
UNHEALTHY = "unhealthy: "  # begins the reason of a drain that ends when the node's health scripts pass


class NodeSpec(Struct, frozen=True):
    """A machine, as an agent or a node file describes it."""

    name: str
    resources: Resources  # a resource that has devices is counted from those instead
    rack: str = DEFAULT_RACK  # with a leading slash, as in Hadoop
    devices: tuple[Device, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    labels: tuple[str, ...] = ()  # the first is its partition
    exclusive: bool = True  # whether its labels keep out work that does not name one
    only_user: str = ""  # it runs nobody else's jobs


class Booking(Struct, frozen=True):
    """Room set aside over a period: devices for one user, or whole nodes for nobody (maintenance)."""

    id: str
    start_ms: int
    end_ms: int
    nodes: tuple[str, ...] = ()  # empty lets the scheduler choose the devices' nodes
    user: str = ""
    devices: Resources = Resources()  # nothing means the whole of each node
    note: str = ""
