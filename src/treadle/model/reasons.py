"""Why a job waits. Each is made by the code that decides, and worded by `treadle.words`."""

from typing import Literal

from msgspec import Struct

from treadle.model.resources import Resources

JOBS = "jobs"  # the resource that a limit on running jobs counts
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


class NoRoom(Blocker, frozen=True):
    size: Resources
    count: int  # how many must start together
    nodes: int  # that would do, were they empty
    most_free: Resources  # of each resource, on any one of them


class NoNodes(Blocker, frozen=True):
    """No node that is up, and open to the job, is large enough."""

    known: int
    label: str = ""
    but_for_devices: bool = False  # one would be, but some of its devices have failed or are in use from outside


class NoMatch(Blocker, frozen=True):
    nodes: int
    ruled_out: tuple[tuple[str, int], ...]  # each clause, with the nodes that fail it


class KeptFor(Blocker, frozen=True):
    """There is room, and it is set aside."""

    what: Literal["job", "booking", "tasks"]  # "tasks": of the jobs whose masters already run
    name: str = ""
    until_ms: int | None = None


class Pending(Blocker, frozen=True):
    """The job itself is not asking."""

    cause: Literal["held", "after", "delay", "max_running", "preempting", "stopping", "turn", "beat"]
    jobs: tuple[str, ...] = ()


Reason = Limited | NoRoom | NoNodes | NoMatch | KeptFor | Pending
