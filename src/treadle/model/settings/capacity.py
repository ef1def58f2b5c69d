"""Settings of the `capacity` policy. Whatever a queue inherits has been filled in, and fractions are 32-bit floats."""

from typing import Literal

from msgspec import Struct

from treadle.model.resources import Resources

PREFIX = "yarn.scheduler.capacity."
ANY = "*"  # any label, any name of a queue, anybody
UNLIMITED = 2**31 - 1


class CapacityPart(Struct, frozen=True):
    """So much of one resource. An absolute value is in Hadoop's unit: MiB, or whole vcores or devices."""

    kind: Literal["absolute", "percent", "weight"]
    value: float


class QueueCapacity(Struct, frozen=True):
    """A queue's `capacity` and `maximum-capacity` in one partition."""

    master_share: float = 0.0

    # In legacy queue mode.
    fraction: float = 0.0
    weight: float | None = None
    least: Resources | None = None
    max_fraction: float = 0.0
    most: Resources | None = None

    # Outside it, by resource.
    parts: dict[str, CapacityPart] = {}
    max_parts: dict[str, CapacityPart] = {}


class PriorityGrant(Struct, frozen=True):
    acl: str
    highest: int
    default: int | None


class Leaf(Struct, frozen=True):
    """What only a queue that takes jobs has."""

    ordering: Literal["fifo", "fair", "fair by size"] = "fifo"
    user_percent: float = 100.0  # that each user is sure of
    user_factor: float = 1.0  # -1 is no limit
    max_jobs: int = -1  # waiting or running; negative follows from the capacity
    default_priority: int = 0
    priority_grants: tuple[PriorityGrant, ...] = ()  # highest first


class AutoCreation(Struct, frozen=True):
    """A parent's auto-creation of queues. Templates are by the new queue's name, or ANY."""

    legacy: bool  # leaves only, each with its whole capacity or none
    max_queues: int
    leaves: "dict[str, CapacityQueue]"
    parents: "dict[str, CapacityQueue]" = {}
    within_capacity: bool = False  # refuse a leaf that would get none


class CapacityQueue(Struct, frozen=True):
    name: str
    capacities: dict[str, QueueCapacity]  # by partition; one that is missing is closed to the queue
    max_size: Resources  # of one container
    leaf: Leaf | None = None
    children: "tuple[CapacityQueue, ...]" = ()
    creation: AutoCreation | None = None
    forwards: bool = False  # a job that names it goes to its only child
    absolute: bool = False  # its capacities are amounts
    stopped: bool = False
    acls: tuple[str, ...] = ()  # any one of them lets a user submit, here or below
    labels: tuple[str, ...] = (ANY,)
    default_label: str = ""
    priority: int = 0  # among its siblings; 0 unless the parent orders them by it
    by_priority: bool = False  # how it orders its children
    max_running: int = UNLIMITED
    user_weights: dict[str, float] = {}
    max_lifetime_ms: int = -1  # neither limits a job unless it is positive
    default_lifetime_ms: int = -1
    preemptible: bool = True
    preemptible_within: bool = True
    keys: dict[str, str] = {}  # by its ending, each key that is set for the queue elsewhere than under its own path


class QueueMapping(Struct, frozen=True):
    """A rule that chooses a job's queue. `match` and `queue` may hold variables, such as %user."""

    by: Literal["user", "group", "application"]
    match: str
    action: Literal["place", "reject", "set default"]
    queue: str = ""
    create: bool = True
    otherwise: Literal["skip", "placeDefault", "reject"] = "skip"  # when there is no such queue


class IntraQueuePreemption(Struct, frozen=True):
    threshold: float  # of its guarantee, that a queue must be using
    most: float  # of its guarantee, in one round
    users_first: bool  # user limits come before priorities
    cautious: bool  # stop once any one resource is covered


class CapacityPreemption(Struct, frozen=True):
    """The settings of Hadoop's ProportionalCapacityPreemptionPolicy."""

    interval_ms: int
    wait_ms: int
    most_per_round: float
    dead_zone: float
    pace: float  # the part of a queue's excess that one round takes
    cautious: bool
    reserved_is_wanted: bool
    for_reservations: bool
    for_priority_after_ms: int | None  # the age from which a reservation may preempt queues of lower priority
    balance_wait_ms: int | None  # None leaves queues alone once all have their guarantees
    within_queues: IntraQueuePreemption | None


class HeartbeatSettings(Struct, frozen=True):
    """How a node is filled on its heartbeat, in YARN mode."""

    most_grants: int = 100
    most_anywhere: int = 1
    host_delay: int = 40
    rack_delay: int = -1  # on top of the other; negative follows from the ask
    reset_on_rack: bool = True
    trade_reservations: bool = True
    user_metrics: bool = False  # keeping them refreshes the users' limits more often
    master_label: str = ""  # for the master of a job that names none
    masters_borrow: bool = False  # the nodes of a shared partition


class CapacitySettings(Struct, frozen=True):
    root: CapacityQueue
    dominant: bool = False
    legacy: bool = True
    max_jobs: int = 10_000
    queue_max_jobs: int = -1
    user_max_running: dict[str, int] = {}  # by user, or ANY
    mappings: tuple[QueueMapping, ...] = ()
    mappings_override: bool = False
    heartbeats: HeartbeatSettings = HeartbeatSettings()
    preemption: CapacityPreemption | None = None
