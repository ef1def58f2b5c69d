"""What waits to be placed: requests, and the shapes that they share."""

from abc import ABC, abstractmethod
from typing import Final

from treadle.core.prediction import Prediction
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.needs import Need, roughly
from treadle.core.scheduler.node_index import NodeIndex, Pool, Ranking, RoughSize
from treadle.core.scheduler.nodes import Layout, NodeSpace, NodeState
from treadle.core.scheduler.packing import TaskHistogram
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk
from treadle.model.expressions import AffinityRule, Expression, all_of
from treadle.model.job import MASTER, Place, Tasks
from treadle.model.resources import CPU, MEMORY, MILLI, Resources

FEW_SHAPES: Final = 16
MAX_IDLE: Final = 2000  # shapes that are kept for reuse while no job has them


class Shape:
    """A size, with the label and constraints that go with it."""

    def __init__(
        self, ranking: Ranking, label: str, where: Expression | None, prefer: Expression | None, shapes: "ShapeTable"
    ) -> None:
        self.ranking = ranking
        self.need = ranking.need
        self.rough = ranking.rough
        self.label = label
        self.where = where
        self.prefer = prefer
        self.requests = 0  # that have it
        self.waiting: dict[ResourceAsk, None] = {}  # those of them with tasks to place
        self.witness: NodeState | None = None  # a node that could hold it beside its masters, when last looked at
        self.class_ids: dict[tuple[object, ...], int] = {}
        self._shapes = shapes
        self._version = -1
        self._pools: list[Pool] = []
        self._broad: list[Pool] = []
        self._possible: bool | None = None
        self._reach = 0

    def pools(self) -> list[Pool]:
        """Where to look, in order: preferred nodes, the rest of its partition, and then borrowed ones."""
        layout, index = self._shapes.layout, self._shapes.index
        if self._version != layout.version():
            self._version, self._possible = layout.version(), None
            partitions = layout.partitions_for(self.label)
            self._broad = [Pool(self.ranking, name, mask, self.where, layout, index) for name, mask in partitions]
            both = all_of([self.where, self.prefer])
            narrow = [Pool(self.ranking, name, mask, both, layout, index) for name, mask in partitions if self.prefer]
            self._pools = narrow + self._broad
            self._reach = 0
            for pool in self._broad:
                self._reach |= pool.mask
        return self._pools

    def reach(self) -> int:
        self.pools()
        return self._reach

    def broad_pools(self) -> list[Pool]:
        """One for each partition, without regard to preference."""
        self.pools()
        return self._broad

    def pool_of(self, node_state: NodeState) -> Pool | None:
        for pool in self.broad_pools():
            if pool.allows(node_state):
                return pool
        return None

    def has_room(self) -> bool:
        for pool in self.broad_pools():  # noqa: SIM110 (a plain loop compiles to faster code)
            if pool.has_room():
                return True
        return False

    def is_possible(self) -> bool:
        """Whether some node that takes work would hold it, were the node empty."""
        pools = self.broad_pools()
        if self._possible is None:
            self._possible = self.has_room() or any(
                node_state.accepting and pool.fit(node_state, node_state.whole()) is not None
                for pool in pools
                for node_state in pool.node_states()
            )
        return self._possible


class ShapeTable:
    """Interns shapes, and numbers the equivalence classes of requests."""

    def __init__(self, layout: Layout, index: NodeIndex, histogram: TaskHistogram) -> None:
        self.layout = layout
        self.index = index
        self.waiting: dict[RoughSize, dict[Shape, None]] = {}
        self._histogram = histogram
        self._shapes: dict[tuple[object, ...], Shape] = {}
        self._rankings: dict[tuple[object, ...], Ranking] = {}
        self._rough_sizes: dict[Tasks, RoughSize] = {}
        self._sweep_at = MAX_IDLE
        self._next_class_id = 0

    def take(self, size: Resources, tasks: Tasks, label: str) -> Shape:
        """The shape of these tasks at this size, with one more request counted."""
        if len(self._shapes) > self._sweep_at:
            self._sweep()
        need_key = (size, tasks.proportional, tasks.whole, tasks.gpu_memory_mib, tasks.spread_devices)
        where, prefer = (tasks.placement.where, tasks.placement.prefer) if tasks.placement else (None, None)
        key = (need_key, label, where, prefer)
        shape = self._shapes.get(key)
        if shape is None:
            if need_key not in self._rankings:
                need, rough = Need(size, tasks, self._histogram), self._rough_size(size, tasks)
                rough.needs += 1
                self._rankings[need_key] = Ranking(need, rough, self.index, self._histogram)
            shape = self._shapes[key] = Shape(self._rankings[need_key], label, where, prefer, self)
        shape.requests += 1
        return shape

    def _rough_size(self, size: Resources, tasks: Tasks) -> RoughSize:
        named = tuple([(name, milli if milli >= MILLI else roughly(milli)) for name, milli in size.named_milli])
        memory_mib = 0 if MEMORY in tasks.proportional else size.memory_mib  # the node's part may be less than this
        cpu_milli = 0 if CPU in tasks.proportional else size.cpu_milli
        least = Resources(roughly(memory_mib), roughly(cpu_milli), named)
        key = Tasks(0, least, gpu_memory_mib=roughly(tasks.gpu_memory_mib))
        if key not in self._rough_sizes:
            self._rough_sizes[key] = RoughSize(Need(least, key, self._histogram), self.index, self._histogram)
        return self._rough_sizes[key]

    def may_have_room(self) -> bool:
        """Is false only if no waiting shape has room. Where many are alike, they are not asked one by one."""
        for rough, shapes in self.waiting.items():
            if rough.has_room():
                if len(shapes) > FEW_SHAPES:
                    return True
                for shape in shapes:
                    if shape.has_room():
                        return True
        return False

    def give_back(self, shape: Shape) -> None:
        shape.requests -= 1

    def class_id(self, shape: Shape, traits: tuple[object, ...]) -> int:
        """The same number for the same shape and traits."""
        if traits not in shape.class_ids:
            shape.class_ids[traits] = self.new_class_id()
        return shape.class_ids[traits]

    def new_class_id(self) -> int:
        self._next_class_id += 1
        return self._next_class_id

    def note_waiting(self, shape: Shape, ask: ResourceAsk) -> None:
        if ask.pending:
            if not shape.waiting:
                self.waiting.setdefault(shape.rough, {})[shape] = None
            shape.waiting[ask] = None
        elif ask in shape.waiting:
            del shape.waiting[ask]
            if not shape.waiting:
                del self.waiting[shape.rough][shape]
                if not self.waiting[shape.rough]:
                    del self.waiting[shape.rough]

    def _sweep(self) -> None:
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape.requests}
        in_use = {shape.ranking for shape in self._shapes.values()}
        self._rankings = {key: ranking for key, ranking in self._rankings.items() if ranking in in_use}
        sizes_in_use = {ranking.rough for ranking in in_use}
        self._rough_sizes = {key: rough for key, rough in self._rough_sizes.items() if rough in sizes_in_use}
        self._sweep_at = 2 * len(self._shapes) + MAX_IDLE


class RoomRequest(ResourceAsk):
    """So many containers for one group of tasks, with its constraints, gang size and time limit."""

    def __init__(
        self, app: Application, tasks: Tasks, shape: Shape, request: int, grace_ms: int, prediction: Prediction
    ) -> None:
        for_master = request == MASTER
        super().__init__(app, shape.need.size, tasks.priority, request, for_master)
        spec = app.spec
        self.shape = shape
        self.rough = shape.rough
        self.partition = shape.label
        self.placement = tasks.placement
        self.preemptible: bool = spec.preemptible
        self.has_master = spec.master is not None and not for_master  # its job's master is running, and waits for it
        self.gang: bool = spec.gang and not for_master
        self.together: int = tasks.count if self.gang else 1  # how many start at once
        self.per_node: int = (spec.per_node or 0) if self.gang else 0
        self.has_affinity = bool(tasks.placement and tasks.placement.affinity)
        self.tagged = False  # its containers are counted for affinity rules
        self.running = 0  # its containers
        self.user_holds = ResourceSum()  # in the whole cluster; shared by the user's requests
        self.prediction = prediction
        self._count: int = tasks.count
        if spec.time_limit_ms is not None and not for_master:
            self.span_ms = spec.time_limit_ms + grace_ms
        self.task_shapes: list[Shape] = []  # of a master: its job's tasks
        self.avoided: tuple[str, ...] = ()  # nodes on which all its waiting tasks have failed
        self.common_class_id = 0  # its `class_id` while it avoids none
        self.preferred: Place | None = None  # where its next task would rather run
        self.most_on_a_node: int = self.per_node or tasks.count
        for rule in tasks.placement.affinity if tasks.placement else ():
            if isinstance(rule, AffinityRule) and rule.most is not None and rule.among == "self" and not rule.tag:
                self.most_on_a_node = min(self.most_on_a_node, rule.most + 1)
        self.least = self.size.copy()  # the sum of all that must start at once
        self.least.add(self.size, self.together - 1)

    def key(self) -> str:
        return f"{self.app.id}/{self.request}"

    def expected_span_ms(self) -> int:
        run_ms = self.prediction.run_ms()
        return self.span_ms if run_ms == self.prediction.limit_ms else run_ms

    def share_of(self, total: ResourceSum) -> float:
        return min(1.0, self.size.dominant_share(total) * float(self._count))

    def equivalence_class(self, shapes: ShapeTable) -> int:
        """A number that it shares with the requests that would get the same answer from placement, if as long."""
        if self.has_affinity:
            return shapes.new_class_id()
        traits = (self.for_master, self.has_master, self.preemptible, self.together, self.per_node)
        return shapes.class_id(self.shape, (*traits, self.app.priority, self.app.own_priority, *self._particular()))

    def family(self) -> object:
        if self.has_affinity or self.avoided:
            return self.class_id
        traits = (self.for_master, self.has_master, self.preemptible, roughly(self.together), self.per_node)
        return (self.rough, self.shape.need.varies, self.shape.label, *traits, *self._particular())

    def reach(self) -> int:
        return self.shape.reach()

    def _particular(self) -> list[Shape]:
        """Those of a master's tasks that may fit nowhere."""
        return [each for each in self.task_shapes if each.where or not each.need.plain]

    def may_use(self, node_state: NodeState) -> bool:
        return self.is_welcome_on(node_state) and (not self.avoided or node_state.node.name not in self.avoided)

    def is_welcome_on(self, node_state: NodeState) -> bool:
        return node_state.accepting and (not node_state.only_user or node_state.only_user == self.app.user)

    def bundled(self, slots: int) -> int:
        """How many of these slots on one node it can use."""
        return 0 if slots < self.per_node else min(slots, self.most_on_a_node)

    def slots_in(self, pool: Pool, node_state: NodeState, space: NodeSpace) -> int:
        """How many of the containers that start together this room on one node would take."""
        return self.bundled(pool.count(node_state, space, self.together))

    def could_run_without(self, nodes: tuple[str, ...]) -> bool:
        """Whether the other nodes that take work would hold it, were they empty."""
        if self.has_affinity or self.task_shapes:  # these have rules that an empty node may not meet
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
    def granted(self, request: RoomRequest, containers: list[NodeContainer]) -> None: ...

    @abstractmethod
    def preempt(self, container: NodeContainer) -> None:
        """Must tell the scheduler when to `expect` the room back."""

    @abstractmethod
    def reclaim(self, container: NodeContainer, request: RoomRequest) -> None:
        """Like `preempt`, for a container whose idle devices the request is to have."""
