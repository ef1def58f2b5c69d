"""An ask, with all that native placement needs to know of it."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.records import NEVER, Application, Ask
from treadle.core.scheduler.shapes import Shape
from treadle.model.expressions import Spacing
from treadle.model.job import Place, Tasks


class Request(Ask):
    """So many containers for one group of tasks, with its constraints, gang size and time limit."""

    def __init__(self, app: Application, tasks: Tasks, shape: Shape, request: int, for_master: bool) -> None:
        super().__init__(app, shape.need.size, tasks.priority, request, for_master)
        spec = app.spec
        self.shape = shape
        self.partition = shape.label
        self.placement = tasks.placement
        self.preemptible: bool = spec.preemptible
        self.led = spec.master is not None and not for_master  # its job's master is running, and waits for it
        self.gang: bool = spec.gang and not for_master
        self.together: int = tasks.count if self.gang else 1  # how many start at once
        self.per_node: int = (spec.per_node or 0) if self.gang else 0
        self.spaced = bool(tasks.placement and tasks.placement.spacing)
        self.tagged = False  # its containers are counted for spacing
        self.running = 0  # its containers
        self.user_holds = Amount()  # in the whole cluster; shared by the user's requests
        self.span_ms = NEVER  # the longest that one of its containers can hold room
        self.followers: list[Shape] = []  # of a master: its job's tasks
        self.avoided: tuple[str, ...] = ()  # nodes on which all its waiting tasks have failed
        self.common_class_id = 0  # its `class_id` while it avoids none
        self.wish: Place | None = None  # where its next task would rather run
        self.most_on_a_node: int = self.per_node or tasks.count
        for rule in tasks.placement.spacing if tasks.placement else ():
            if isinstance(rule, Spacing) and rule.most is not None and rule.among == "self" and not rule.tag:
                self.most_on_a_node = min(self.most_on_a_node, rule.most + 1)
        self.least = self.size.copy()  # all that starts at once
        self.least.add(self.size, self.together - 1)

    def key(self) -> str:
        return f"{self.app.id}/{self.request}"

    def may_use(self, node_state: NodeState) -> bool:
        return self.is_welcome_on(node_state) and (not self.avoided or node_state.node.name not in self.avoided)

    def is_welcome_on(self, node_state: NodeState) -> bool:
        return node_state.accepting and (not node_state.only_user or node_state.only_user == self.app.user)

    def bundled(self, slots: int) -> int:
        """How many of these slots on one node it can use."""
        return 0 if slots < self.per_node else min(slots, self.most_on_a_node)
