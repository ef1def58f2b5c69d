"""The cluster at a glance, as the web pages and `treadle top` draw it."""

from typing import Literal

from msgspec import Struct

from treadle.model.bounds import Name, Positive
from treadle.model.devices import Device
from treadle.model.resources import Resources
from treadle.protocol import views
from treadle.protocol.request import Request

# 'idle' is held and unused, 'busy' is used from outside Treadle, and 'closed' is unheld on a node that takes no work.
DeviceState = Literal["free", "held", "idle", "busy", "failed", "booked", "closed"]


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
    note: str  # the fault, the outside user, whom they are booked for, or how long they have been idle


class NodeRow(Struct, frozen=True, gc=False):
    """One node, with its devices in order."""

    node: str
    state: str
    note: str
    models: str
    total: Resources
    free: Resources
    groups: list[DeviceGroup]


class UserHolding(Struct, frozen=True):
    user: str
    jobs: int
    size: Resources


class Overview(Struct, frozen=True):
    rows: list[NodeRow]  # by name
    resource: str  # that matters most here: GPUs, or else another device, or else CPUs
    total_milli: int  # of that resource, on all nodes
    free_milli: int  # in whole devices, on nodes that take work
    most_free_milli: int  # on any one of them
    holdings: list[UserHolding]  # from the largest
    running_jobs: int
    waiting_jobs: int
    waiting_milli: int
    waiting: list[views.Job]  # the few that have waited longest, one of each user


class Load(Struct, frozen=True, gc=False):
    """The whole cluster, from one moment until the next in its list."""

    at_ms: int
    total: Resources
    used: Resources
    waiting: Resources


class ReadOverview(Request[Overview], frozen=True):
    """Says who holds each device, what is free and what waits."""


class ListLoad(Request[list[Load]], frozen=True):
    """Lists what was used and waited for over the latest period. A week is kept."""

    period_ms: Positive = 3_600_000


class ListDevices(Request[list[Device]], frozen=True):
    """Describes a node's devices in full, with their attributes and links."""

    node: Name
