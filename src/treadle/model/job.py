"""What a job asks of the scheduler. What it runs, or how long it took, is known only to the shells."""

from typing import Literal

from msgspec import Struct

from treadle.model.expressions import Placement
from treadle.model.resources import Resources

MASTER = -1  # the master's task index; tasks count from 0, through all stages in order
MAP_PRIORITY = 20
REDUCE_PRIORITY = 10


class Place(Struct, frozen=True, gc=False):
    """Where a task would rather run. Either part may be empty."""

    host: str = ""
    rack: str = ""


class Tasks(Struct, frozen=True, omit_defaults=True):
    """Tasks of one size."""

    count: int
    size: Resources
    kind: str = "task"
    priority: int = MAP_PRIORITY  # within the job; smaller goes first, as in YARN
    places: tuple[Place, ...] = ()  # none, or one for each task
    delay_ms: int = 0  # not asked for until this long after submission
    placement: Placement | None = None
    proportional: tuple[str, ...] = ()  # of MEMORY and CPU: those to be sized as the devices' part of their node
    gpu_memory_mib: int = 0  # asks for the share of one GPU that holds this much
    spread_devices: bool = False
    task_label: str = ""  # in place of the job's
    withdrawn: int = 0  # in an open job, so many of those that have not started are no longer wanted


class Dependency(Struct, frozen=True):
    job: str
    on: Literal["success", "failure", "either"] = "success"


class JobSpec(Struct, frozen=True, omit_defaults=True):
    id: str
    stages: tuple[tuple[Tasks, ...], ...]  # each starts when the one before is done
    user: str = "default"
    queue: str = ""  # as the submitter wrote it; empty leaves the choice to the policy
    name: str = ""
    type: str = ""
    groups: tuple[str, ...] | None = None  # None where they are unknown
    priority: int | None = None  # larger goes first
    label: str = ""  # YARN's label expression
    master: Resources | None = None
    master_label: str = ""  # in place of the job's
    delays_from_master: bool = False  # its tasks' delays count from its master's start, not from submission
    retries: int = 0  # for each task
    time_limit_ms: int | None = None  # for each attempt of a task
    lifetime_ms: int | None = None  # from submission
    service: bool = False  # tasks start again when they end, and reaching the lifetime is success
    open: bool = False  # its master asks for tasks as it goes, and sees to their retries; it has one stage
    gang: bool = False
    per_node: int | None = None  # exactly this many of a gang's tasks on each of its nodes
    max_running: int | None = None
    after: tuple[Dependency, ...] = ()
    held: bool = False
    preemptible: bool = False
    notice_ms: int | None = None  # warn this long before a stop
    grace_ms: int | None = None  # between the request to stop and the kill; None is the cluster's default
    requeue_on_timeout: bool = False
    priority_granted: bool = False  # by an admin, so it counts against other users' jobs too

    def delay_origin_ms(self, submit_ms: int, start_ms: int | None) -> int:
        return start_ms if self.delays_from_master and self.master and start_ms is not None else submit_ms

    def task_count(self) -> int:
        return sum(tasks.count for stage in self.stages for tasks in stage)
