"""What the core says of its queues, projects and nodes, when asked."""

from typing import Literal

from msgspec import Struct

from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources


class QueueStatus(Struct, frozen=True):
    queue: str  # its whole path
    guarantee: Resources
    maximum: Resources
    used: Resources
    waiting: Resources
    running_jobs: int
    waiting_jobs: int


class ProjectStatus(Struct, frozen=True):
    project: str
    members: tuple[str, ...] | None  # None is everyone
    period: str
    spent_gpu_hours: float  # in the present period
    budget_gpu_hours: float | None
    renews_ms: int | None
    state: Literal["open", "wait", "preemptible"]  # the last two once its budget is spent
    is_member: bool = False  # the caller may charge it
    is_default: bool = False  # for the caller's jobs


class NodeStatus(Struct, frozen=True):
    spec: NodeSpec
    up: bool
    drain: str | None
    total: Resources
    free: Resources
    containers: int
    holders: dict[str, list[str]]  # job ids, by 'kind=id' of each device that is held
