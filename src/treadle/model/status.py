"""What the core says of its queues and nodes, when asked."""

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


class NodeStatus(Struct, frozen=True):
    spec: NodeSpec
    up: bool
    drain: str | None
    total: Resources
    free: Resources
    containers: int
    holders: dict[str, list[str]]  # job ids, by 'kind=id' of each device that is held
