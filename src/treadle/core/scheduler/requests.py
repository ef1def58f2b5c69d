"""An ask, with all that native placement needs to know of it."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.pools import Pool
from treadle.core.scheduler.records import NEVER, Application, Ask, Container
from treadle.core.scheduler.shapes import Shape, Shapes
from treadle.model.expressions import Spacing
from treadle.model.job import MASTER, Place, Tasks


class Request(Ask):
    """So many containers for one group of tasks, with its constraints, gang size and time limit."""

    def __init__(self, app: Application, tasks: Tasks, shape: Shape, request: int, grace_ms: int) -> None:
        for_master = request == MASTER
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
        if spec.time_limit_ms is not None and not for_master:
            self.span_ms = spec.time_limit_ms + grace_ms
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

    def equivalence_class(self, shapes: Shapes) -> int:
        """A number that it shares with the requests that would get the same answer from placement."""
        if self.spaced:
            return shapes.new_class_id()
        particular = [each for each in self.followers if each.where or not each.need.plain]
        traits = (self.for_master, self.led, self.preemptible, self.together, self.per_node, self.span_ms)
        return shapes.class_id(self.shape, (*traits, self.app.priority, self.app.own_priority, *particular))

    def may_use(self, node_state: NodeState) -> bool:
        return self.is_welcome_on(node_state) and (not self.avoided or node_state.node.name not in self.avoided)

    def is_welcome_on(self, node_state: NodeState) -> bool:
        return node_state.accepting and (not node_state.only_user or node_state.only_user == self.app.user)

    def bundled(self, slots: int) -> int:
        """How many of these slots on one node it can use."""
        return 0 if slots < self.per_node else min(slots, self.most_on_a_node)

    def slots_in(self, pool: Pool, node_state: NodeState, space: Space) -> int:
        """How many of the containers that start together this room on one node would take."""
        return self.bundled(pool.count(node_state, space, self.together))

    def could_run_without(self, nodes: tuple[str, ...]) -> bool:
        """Whether the other nodes that take work would hold it, were they empty."""
        if self.spaced or self.followers:  # these have rules that an empty node may not meet
            return False
        pool, slots = self.shape.broad_pools()[0], 0
        for node_state in pool.node_states():
            if node_state.node.name not in nodes and self.is_welcome_on(node_state):
                slots += self.slots_in(pool, node_state, node_state.whole())
                if slots >= self.together:
                    return True
        return False

    def avoidable(self, nodes: tuple[str, ...]) -> tuple[str, ...]:
        """Those of the nodes that it can do without: all of them, or else the last, or else none."""
        for fewer in (nodes, nodes[-1:]):
            if fewer and self.could_run_without(fewer):
                return fewer
        return ()


class Requester(ABC):
    """Whoever makes the requests, and runs things in what is granted."""

    @abstractmethod
    def granted(self, request: Request, containers: list[Container]) -> None: ...

    @abstractmethod
    def preempt(self, container: Container) -> None:
        """Must tell the scheduler when to `expect` the room back."""
