"""What tasks want, kept once for all that want the same."""

from typing import Final

from treadle.core.scheduler.index import Index, Ranking
from treadle.core.scheduler.layout import Layout
from treadle.core.scheduler.mix import Mix
from treadle.core.scheduler.needs import Need
from treadle.core.scheduler.nodes import NodeState
from treadle.core.scheduler.pools import Pool
from treadle.core.scheduler.records import Ask
from treadle.model.expressions import Expression, all_of
from treadle.model.job import Tasks
from treadle.model.resources import Resources

MAX_IDLE: Final = 2000  # shapes that are kept for reuse while no job has them


class Shape:
    """A size, with the label and constraints that go with it."""

    def __init__(
        self, ranking: Ranking, label: str, where: Expression | None, prefer: Expression | None, shapes: "Shapes"
    ) -> None:
        self.ranking = ranking
        self.need = ranking.need
        self.label = label
        self.where = where
        self.prefer = prefer
        self.requests = 0  # that have it
        self.waiting: dict[Ask, None] = {}  # those of them with tasks to place
        self.witness: NodeState | None = None  # a node that could hold it beside its masters, when last looked at
        self.class_ids: dict[tuple[object, ...], int] = {}
        self._shapes = shapes
        self._version = -1
        self._pools: list[Pool] = []
        self._broad: list[Pool] = []
        self._possible: bool | None = None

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
        return self._pools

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


class Shapes:
    """Interns shapes, and numbers the equivalence classes of requests."""

    def __init__(self, layout: Layout, index: Index, mix: Mix) -> None:
        self.layout = layout
        self.index = index
        self.waiting: dict[Shape, None] = {}
        self._mix = mix
        self._shapes: dict[tuple[object, ...], Shape] = {}
        self._rankings: dict[tuple[object, ...], Ranking] = {}
        self._sweep_at = MAX_IDLE
        self._next_class_id = 0

    def take(self, size: Resources, tasks: Tasks, label: str) -> Shape:
        """The shape of these tasks at this size, with one more request counted."""
        if len(self._shapes) > self._sweep_at:
            self._sweep()
        need_key = (size, tasks.proportional, tasks.gpu_memory_mib, tasks.spread_devices)
        where, prefer = (tasks.placement.where, tasks.placement.prefer) if tasks.placement else (None, None)
        key = (need_key, label, where, prefer)
        shape = self._shapes.get(key)
        if shape is None:
            if need_key not in self._rankings:
                self._rankings[need_key] = Ranking(Need(size, tasks, self._mix), self.index, self._mix)
            shape = self._shapes[key] = Shape(self._rankings[need_key], label, where, prefer, self)
        shape.requests += 1
        return shape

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

    def note_waiting(self, shape: Shape, ask: Ask) -> None:
        if ask.pending:
            shape.waiting[ask] = self.waiting[shape] = None
        elif ask in shape.waiting:
            del shape.waiting[ask]
            if not shape.waiting:
                del self.waiting[shape]

    def _sweep(self) -> None:
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape.requests}
        in_use = {shape.ranking for shape in self._shapes.values()}
        self._rankings = {key: ranking for key, ranking in self._rankings.items() if ranking in in_use}
        self._sweep_at = 2 * len(self._shapes) + MAX_IDLE
