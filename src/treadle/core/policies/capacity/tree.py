"""The tree of queues: finding one by name, making and removing those that come on demand, and keeping shares fresh."""

from treadle.core.policies.capacity.calculator import Calculator
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.shares import share_out, template_fraction
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.policy import ClusterTotals
from treadle.model.errors import Refused, nearest_hint
from treadle.model.settings.capacity import ANY, CapacityQueue, CapacitySettings


class Tree:
    """All the queues, declared or made on demand."""

    def __init__(self, settings: CapacitySettings, cluster: ClusterTotals, calculator: Calculator) -> None:
        self.legacy = settings.legacy
        self.cluster = cluster
        self.calculator = calculator
        self.whole = calculator.zero  # the cluster
        self.stale = True
        self.by_path: dict[str, CapacityQueueState] = {}
        self.by_name: dict[str, dict[str, CapacityQueueState]] = {}  # and then by path
        self.root = self.add(settings.root, "root", None)

    def refresh(self) -> None:
        """Works the shares out again, if nodes or queues have changed."""
        if self.stale:
            self.stale = False
            self.whole = self.calculator.vector(self.cluster.total)
            for partition in dict.fromkeys([*self.root.settings.capacities, *self.cluster.partitions]):
                whole = self.calculator.vector(self.cluster.total_of(partition))
                share_out(self.root, partition, whole, self.whole, self.legacy)

    def add(self, settings: CapacityQueue, name: str, parent: CapacityQueueState | None) -> CapacityQueueState:
        if settings.leaf is None:
            queue = CapacityQueueState(settings, name, parent, self.calculator)
        else:
            queue = LeafQueue(settings, name, parent, self.calculator)
        self.by_path[queue.path] = queue
        if parent is not None:
            parent.children.append(queue)
            self.by_name.setdefault(name, {})[queue.path] = queue
        for child in settings.children:
            self.add(child, child.name, queue)
        self.stale = True
        return queue

    def prune(self, queue: CapacityQueueState) -> None:
        """Removes a queue that was made on demand, and those made above it, if they are empty."""
        for each in queue.lineage:
            if each.made and not each.jobs and not each.children and each.parent is not None:
                each.parent.children.remove(each)
                del self.by_path[each.path]
                del self.by_name[each.name][each.path]
                if not self.by_name[each.name]:
                    del self.by_name[each.name]
                self.stale = True

    def walk(self, queue: CapacityQueueState) -> list[CapacityQueueState]:
        """The queue and all below it, parents before their children."""
        queues = [queue]
        for child in queue.children:
            queues += self.walk(child)
        return queues

    def find(self, name: str) -> CapacityQueueState | None:
        """By whole path, or by a last part that only one queue has."""
        queue = self.by_path.get(name)
        if queue is None and len(self.by_name.get(name, {})) == 1:
            return next(iter(self.by_name[name].values()))
        return queue

    def made_as(self, path: str) -> CapacityQueueState | None:
        """A queue that was made on demand is found again by the name that made it."""
        queue = self.by_path.get(path)
        return queue if queue is not None and queue.made else None

    def whole_path(self, name: str) -> str:
        """With its first part written out; nothing if that is no queue, or a part is empty."""
        first, dot, rest = name.partition(".")
        start = self.find(first)
        return "" if start is None or "" in name.split(".") else start.path + dot + rest

    def nearest(self, path: str) -> CapacityQueueState:
        """The queue, or the lowest one above it that there is."""
        while path and path not in self.by_path:
            path = path.rpartition(".")[0]
        return self.by_path.get(path, self.root)

    def models(self, path: str) -> list[CapacityQueue]:
        """The settings of each queue that must be made for there to be this leaf, from the top; or nothing."""
        parent = self.nearest(path)
        names = path[len(parent.path) + 1 :].split(".")
        models = [parent.settings]
        if parent.path == path:
            return []
        for index, name in enumerate(names):
            creation = models[-1].creation
            if creation is None:
                return []
            choice = creation.leaves if index == len(names) - 1 else creation.parents
            model = choice.get(name) or choice.get(ANY)
            if model is None:
                return []
            models.append(model)
        return models[1:]

    def make(self, path: str) -> CapacityQueueState:
        """Makes a leaf that has models, with the parents that it lacks."""
        queue = self.nearest(path)
        for model in self.models(path):
            queue = self.add(model, path[len(queue.path) + 1 :].partition(".")[0], queue)
            queue.made = True
        return queue

    def check_makeable(self, name: str, path: str) -> None:
        if len(self.by_name.get(name, {})) > 1:
            raise Refused(f"several queues are named {name}; write one of {', '.join(self.by_name[name])}")
        models = self.models(path) if path else []
        parent = self.nearest(path)
        creation = parent.settings.creation
        if not models or creation is None:
            raise Refused(f"there is no queue {name}{nearest_hint(name, [*self.by_path, *self.by_name])}")
        family = "auto-create-child-queue" if creation.legacy else "auto-queue-creation-v2"
        if len(parent.children) >= creation.max_queues:
            raise Refused(f"{path} cannot be made: {parent.key(f'{family}.max-queues')} is {creation.max_queues}")
        capacities = [each for child in parent.children for each in child.settings.capacities.values()]
        if self.legacy and not creation.legacy and capacities and all(each.weight is None for each in capacities):
            raise Refused(f"{path} cannot be made until the capacities of the queues in {parent.path} are weights")
        if creation.within_capacity and not self._has_capacity(parent, models[0]):
            raise Refused(f"{path} cannot be made: the capacity of {parent.path} is all given out")

    def _has_capacity(self, parent: CapacityQueueState, model: CapacityQueue) -> bool:
        self.refresh()
        given = 0.0
        for child in parent.children:
            given = f32(given + child.account("").fraction)
        account, capacity = parent.account(""), model.capacities[""]
        part = template_fraction(account, capacity.fraction, self.calculator.vector_of(capacity.least), self.whole)
        return f32(part + given) <= account.fraction
