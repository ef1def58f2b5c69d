"""The records that every policy and placer shares. Only the ledger changes their sums."""

from typing import Final

from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.model.devices import Device
from treadle.model.expressions import Placement
from treadle.model.job import JobSpec
from treadle.model.nodes import NodeSpec
from treadle.model.resources import GPU, MILLI, resource_name

NEVER: Final = 1 << 61  # later than any moment, and still a machine integer when compiled


class Unit:
    """One device of a node, with how much of it is free."""

    def __init__(self, device: Device, index: int) -> None:
        self.device = device
        self.index = index  # in the node's list of devices
        self.resource = resource_name(device.kind)
        self.model = device.model
        self.usable = device.healthy and not device.outside_user
        self.free_milli = MILLI


def devices_of(spec: NodeSpec) -> tuple[Device, ...]:
    """A node's devices. GPUs that it only counts get numbers, so that they too can be shared and packed."""
    count = dict(spec.resources.named_milli).get(GPU, 0) // MILLI
    if not count or any(resource_name(device.kind) == GPU for device in spec.devices):
        return spec.devices
    return spec.devices + tuple(Device(GPU, str(number)) for number in range(count))


class SchedulerNode:
    """A node's total and free room, its devices, and its containers."""

    def __init__(self, spec: NodeSpec, rank: int) -> None:
        self.name = spec.name
        self.rank = rank  # order of joining, which breaks ties
        self.spec = spec
        self.rack = spec.rack
        self.partition = spec.labels[0] if spec.labels else ""
        self.total = ResourceSum()
        self.free = ResourceSum()
        self.units: list[Unit] = []
        self.up = False
        self.containers: dict[NodeContainer, None] = {}  # in order of granting
        self.reserved: NodeContainer | None = None

    def describe(self, spec: NodeSpec) -> None:
        """Takes a new description. Whatever is granted stays so, even on a device that has gone."""
        self.spec = spec
        self.rack = spec.rack
        self.partition = spec.labels[0] if spec.labels else ""
        known = {(unit.device.kind, unit.device.id): unit for unit in self.units}
        self.units = []
        self.free.add(self.total, -1)
        self.total = amount_of(spec.resources)
        counts: dict[str, int] = {}
        for index, device in enumerate(devices_of(spec)):
            fresh = Unit(device, index)
            unit = known.pop((device.kind, device.id), fresh)
            unit.device, unit.index, unit.model, unit.usable = device, index, fresh.model, fresh.usable
            self.units.append(unit)
            counts[unit.resource] = counts.get(unit.resource, 0) + MILLI
        for unit in known.values():
            if unit.free_milli < MILLI:
                unit.index, unit.usable = len(self.units), False
                self.units.append(unit)
                counts[unit.resource] = counts.get(unit.resource, 0) + MILLI
        self.total.named_milli.update(counts)
        self.free.add(self.total)


class Application:
    """A job as the scheduler sees it. Each policy keeps its own figures in a subclass."""

    def __init__(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> None:
        self.spec = spec
        self.id = spec.id
        self.user = spec.user
        self.queue = queue  # the leaf's whole path
        self.serial = serial  # order of submission
        self.submit_ms = submit_ms
        self.priority = spec.priority or 0  # as the policy settles it; larger goes first
        self.own_priority = 0  # orders its user's jobs of the same priority
        self.partition = spec.label  # as the policy settles it
        self.lifetime_ms = spec.lifetime_ms  # as the policy settles it
        self.asks: list[ResourceAsk] = []  # those with something pending, most urgent first
        self.used = ResourceSum()  # without reservations
        self.containers: dict[NodeContainer, None] = {}  # in order of granting
        self.reservations: dict[NodeContainer, None] = {}

    def outranks(self, other: "Application") -> bool:
        """By priority, within one queue."""
        if self.priority != other.priority:
            return self.priority > other.priority
        return self.own_priority > other.own_priority and self.user == other.user


class ResourceAsk:
    """So many containers of one size. A placer keeps what it needs to know of their places in a subclass."""

    def __init__(self, app: Application, size: ResourceSum, priority: int, request: int, for_master: bool) -> None:
        self.app = app
        self.size = size  # rounded by the policy
        self.priority = priority  # within the job; smaller goes first
        self.request = request  # unique within the job; smaller breaks a tie of priority
        self.for_master = for_master
        self.partition = app.partition
        self.placement: Placement | None = None
        self.pending = 0
        self.class_id = 0  # its equivalence class, whose asks are turned down together; see Policy.offer
        self.span_ms = NEVER  # the longest that one of its containers can hold room

    def family(self) -> object:
        """A key that it shares with the asks that differ only in constraints, or in size by less than twice."""
        return self.class_id

    def reach(self) -> int:
        """A mask of the nodes that its label and constraints allow."""
        return -1

    def expected_span_ms(self) -> int:
        """How long one of its containers is expected to hold room."""
        return self.span_ms

    def share_of(self, total: ResourceSum) -> float:
        """The part of the cluster that all of its containers would take."""
        return self.size.dominant_share(total)


class NodeContainer:
    """Room on one node with its devices, granted or only reserved."""

    def __init__(
        self,
        ask: ResourceAsk,
        node: SchedulerNode,
        size: ResourceSum,
        units: tuple[Unit, ...],
        serial: int,
        now_ms: int,
    ) -> None:
        self.ask = ask
        self.app = ask.app
        self.node = node
        self.partition = node.partition
        self.size = size
        self.units = units
        self.serial = serial
        self.granted_ms = now_ms
        self.reserved = False
        self.free_by_ms = NEVER  # when its room is sure to be free, if a limit says so
        self.expected_ms = 0  # its run time, as predicted when it was granted
        self.terminating = False  # it has been chosen to stop
        self.idle_since_ms = NEVER  # while its devices are measured as idle
        self.reclaimable = False  # they have been idle for its job's idle limit
        self.task = -1  # whoever asked notes here what it runs; the scheduler never looks
