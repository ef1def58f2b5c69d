"""Why a job waits. Each is made by the code that decides, and worded by `treadle.words`."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.resources import Resources

JOBS = "jobs"  # the resource that a limit on running jobs counts
GPU_MEMORY = "gpu memory"  # of one device
Unfit = Literal["label", "constraint", "size", "owner", "down", "drained", "devices"]
LimitScope = Literal["queue", "user", "masters", "user's masters"]


class Blocker(Struct, frozen=True, tag=True):
    pass


class Limited(Blocker, frozen=True):
    """A limit that the next container would pass. Figures are in the resource's inner unit."""

    scope: LimitScope
    name: str  # the queue's path, or the user
    setting: str  # the key to change, as in Settings.origins
    resource: str
    used: int
    asked: int
    limit: int


class ResourceShortage(Struct, frozen=True):
    """A resource of which some nodes have too little, with the figures of the one among them that has most."""

    resource: str  # or GPU_MEMORY, in MiB
    nodes: int
    needed: int
    free: int  # for a share or GPU memory, on one device; otherwise in whole devices
    implied: bool = False  # it was not asked for, and is its GPUs' part of the node
    constrained: bool = False  # only the devices that pass its constraint count
    by_cpus: bool = False  # what is implied is its CPUs' part instead


def over_nodes(shorts: Iterable[ResourceShortage]) -> tuple[ResourceShortage, ...]:
    """Merges the shortages of single nodes into one for each resource, the commonest first."""
    merged: dict[str, ResourceShortage] = {}
    for short in shorts:
        if other := merged.get(short.resource):
            best = max(other, short, key=lambda each: (each.free, -each.needed))
            short = replace(best, nodes=other.nodes + short.nodes, constrained=other.constrained or short.constrained)
        merged[short.resource] = short
    return tuple(sorted(merged.values(), key=lambda each: -each.nodes))


class NoRoom(Blocker, frozen=True):
    """Some nodes could hold it, but none has enough free now."""

    size: Resources
    count: int  # how many must start together
    nodes: int  # that would do, were they empty
    most_free: Resources  # of each resource, on any one of them
    short: tuple[ResourceShortage, ...] = ()  # of a gang, what keeps one more task off each node
    other_nodes: int = 0  # that would not do
    where: str = ""  # its constraint
    gpu_memory_mib: int = 0
    slots: int = 0  # how many of a gang's tasks have room now; if all, its rules of affinity are in the way
    most_slots: int = 0  # and how many would, on empty nodes


class NoNodes(Blocker, frozen=True):
    """No node that is up, and open to the job, is large enough."""

    known: int
    label: str = ""
    but_for_devices: bool = False  # one would be, but some of its devices are out of use
    ruled_out: tuple[tuple[Unfit, int], ...] = ()  # each node counts once
    short: tuple[ResourceShortage, ...] = ()  # on those ruled out by their size or devices, were they empty
    drained_for: str = ""  # the reason of the first that is drained


class NoMatch(Blocker, frozen=True):
    """No node that is large enough meets its constraint."""

    nodes: int
    ruled_out: tuple[tuple[str, int], ...]  # each clause, with the nodes that fail it
    too_small: int = 0  # of those that pass
    short: tuple[ResourceShortage, ...] = ()  # on those, were they empty
    where: str = ""  # the whole constraint, if any is too small


class KeptFor(Blocker, frozen=True):
    """There is room, but it is reserved."""

    what: Literal["job", "booking", "tasks"]  # "tasks": of the jobs whose masters already run
    name: str = ""
    until_ms: int | None = None
    from_ms: int | None = None  # when a booking begins


class FailedOn(Blocker, frozen=True):
    """Its tasks avoid the nodes where they failed, and wait for others."""

    nodes: tuple[str, ...]
    message: str = ""  # how one of them failed


class OverBudget(Blocker, frozen=True):
    """Its project has spent its GPU-hours."""

    project: str
    spent_hours: float
    budget_hours: float
    preemptible: bool  # it may still use idle room
    until_ms: int | None = None  # when the budget renews

    @property
    def setting(self) -> str:
        return f"projects.{self.project}.gpu_hours"


class Pending(Blocker, frozen=True):
    """A wait that no limit or lack of room explains."""

    cause: Literal[
        "held", "restored", "after", "delay", "backoff", "max_running", "preempting", "stopping", "turn", "heartbeat"
    ]
    jobs: tuple[str, ...] = ()


class IdleHolder(Struct, frozen=True):
    """A job that holds GPUs which are measured as idle."""

    job: str
    user: str
    nodes: tuple[str, ...]
    devices_milli: int
    since_ms: int  # of the task that has been idle longest
    reclaimable_ms: int | None  # from when a waiting job may take them; None if it has no idle limit
    stop_ms: int | None  # once it has been warned, and for as long as the cause lasts


Reason = Limited | NoRoom | NoNodes | NoMatch | FailedOn | KeptFor | OverBudget | Pending


def with_job_names(reason: Reason, name_of: Callable[[str], str]) -> Reason:
    """The core knows a job by its id, and users know an element of an array as 12_3."""
    if isinstance(reason, KeptFor) and reason.what == "job":
        return replace(reason, name=name_of(reason.name))
    if isinstance(reason, Pending):
        return replace(reason, jobs=tuple([name_of(job) for job in reason.jobs]))
    return reason
