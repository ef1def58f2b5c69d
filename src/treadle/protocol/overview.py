"""The cluster at a glance, as the web pages and `treadle top` draw it."""

from typing import Literal

from msgspec import Struct

from treadle.model.bounds import Name, Positive
from treadle.model.devices import Device
from treadle.model.resources import Resources
from treadle.protocol import views
from treadle.protocol.request import Request

# A device is 'free' if a job of the caller's that asks for it, and says nothing else, could start on it.
# 'idle' is held and unused, and 'busy' is used from outside Treadle. The last four are unheld, and yet not free:
# 'kept' for a waiting job, 'stranded' without CPUs or memory, and 'closed' on a node that would not take the job.
DeviceState = Literal["free", "held", "idle", "busy", "failed", "booked", "kept", "stranded", "closed"]


class Holder(Struct, frozen=True, gc=False):
    """A job that holds a device."""

    job: str
    name: str
    user: str


class DeviceGroup(Struct, gc=False):
    """Neighbouring devices of one kind, in one state and held by the same jobs."""

    kind: str
    ids: list[str]
    state: DeviceState
    holders: list[Holder]
    note: str  # the fault, the outside user, how long they have been idle, or what keeps them from being free


class NodeRow(Struct, frozen=True, gc=False):
    """One node, with its devices in order."""

    node: str
    state: str
    note: str
    models: str
    total: Resources
    free: Resources  # held by no task
    groups: list[DeviceGroup]
    available: Resources  # the part of that which a new job could have
    obstacle: str  # why it could have nothing here


class UserHolding(Struct, frozen=True):
    user: str
    jobs: int
    size: Resources


class Overview(Struct, frozen=True):
    rows: list[NodeRow]  # by name
    resource: str  # that matters most here: GPUs, or else another device, or else CPUs
    total_milli: int  # of that resource, on all nodes
    free_milli: int  # the sum of what is available
    most_free_milli: int  # on any one node
    holdings: list[UserHolding]  # from the largest
    running_jobs: int
    waiting_jobs: int  # that ask for room
    waiting_milli: int
    waiting: list[views.Job]  # the few that have waited longest, one of each user
    deferred_jobs: int
    held_jobs: int
    own_limit: str = ""  # that would keep the caller's default job from what is free


class Load(Struct, frozen=True, gc=False):
    """The whole cluster, from one moment until the next in its list."""

    at_ms: int
    total: Resources
    used: Resources
    waiting: Resources


class ReadOverview(Request[Overview], frozen=True):
    """Says who holds each device, what is free and what waits."""

    nodes: tuple[Name, ...] = ()  # by default, all


class WaitingCount(Struct, frozen=True):
    queue: str
    user: str
    kind: views.WaitKind
    jobs: int


class CountWaiting(Request[list[WaitingCount]], frozen=True):
    """Counts the jobs that wait, by queue, user and what they wait for."""


class ListLoad(Request[list[Load]], frozen=True):
    """Lists what was used and waited for over the latest period. A week is kept."""

    period_ms: Positive = 3_600_000


class ListDevices(Request[list[Device]], frozen=True):
    """Describes a node's devices in full, with their attributes and links."""

    node: Name
