"""Whose containers to take for a starved job, and the room that is promised to it once they have gone."""

from treadle.core.policies.fair.tree import FairJob, job_of
from treadle.core.policies.fair.vectors import FairVector, ResourceTypes, add, fits, least, minus, shortfall
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.records import NEVER, NodeContainer, SchedulerNode
from treadle.model.resources import Resources
from treadle.replay.hadoop.asks import ANY, HeartbeatAsk


class Cover:
    """The places at which containers of one priority and size have been counted, so that none counts twice."""

    def __init__(self) -> None:
        self.anywhere = False
        self.racks: dict[str, bool] = {}  # true of those counted whole, false of those counted by host

    def admits(self, place: str, nodes: list[SchedulerNode]) -> bool:
        if place == ANY:
            self.anywhere = not self.racks
            return self.anywhere
        if self.anywhere or not nodes:
            return False
        whole = place != nodes[0].name
        return self.racks.setdefault(nodes[0].rack, whole) == whole


class Choice:
    """The containers that would be preempted on one node."""

    def __init__(self, node: SchedulerNode) -> None:
        self.node = node
        self.by_job: dict[FairJob, list[NodeContainer]] = {}
        self.masters = 0


class Victims:
    """Marks containers for preemption, and remembers who is to get their room."""

    def __init__(self, space: ResourceTypes, nodes: list[SchedulerNode]) -> None:
        self.space = space
        self.nodes_at: dict[str, list[SchedulerNode]] = {ANY: nodes}
        for node in nodes:
            self.nodes_at[node.name] = [node]
            self.nodes_at.setdefault(node.rack, []).append(node)
        self.losing: dict[FairJob, FairVector] = {}  # the sum of each job's marked containers
        self.promised: dict[SchedulerNode, dict[FairJob, FairVector]] = {}

    def choose(self, job: FairJob, asks: list[HeartbeatAsk], lacking_mib: int) -> list[NodeContainer]:
        """Marks enough for those of the job's asks, host by host and rack by rack, that its lack of memory covers."""
        terminating: list[NodeContainer] = []
        covers: dict[tuple[int, Resources], Cover] = {}
        for ask in asks:
            cover = covers.setdefault((ask.priority, ask.size.frozen()), Cover())
            size_mib = max(ask.size.memory_mib, 1)
            for place, wanted in ask.places.items():
                if lacking_mib and cover.admits(place, self.nodes_at.get(place, [])):
                    count = min(wanted, int(f32(f32(float(lacking_mib)) / f32(float(size_mib)))))
                    lacking_mib = max(lacking_mib - count * size_mib, 0)
                    self._make_room(job, ask.size, place, count, terminating)
        return terminating

    def _make_room(
        self, job: FairJob, size: ResourceSum, place: str, count: int, terminating: list[NodeContainer]
    ) -> None:
        wanted, near = self.space.of(size), self.nodes_at[place]
        for _ in range(count):
            choice = self._fewest_masters(wanted, near)
            if choice is not None and choice.masters and place != ANY:
                other = self._fewest_masters(wanted, [node for node in self.nodes_at[ANY] if node not in near])
                if other is not None and other.masters < choice.masters:
                    choice = other
            if choice is None or not choice.by_job:
                return
            promised = self.promised.setdefault(choice.node, {}).setdefault(job, self.space.zero())
            for loser, containers in choice.by_job.items():
                for container in containers:
                    container.terminating = True
                    terminating.append(container)
                    add(promised, self.space.of(container.size))
                    add(self.losing.setdefault(loser, self.space.zero()), self.space.of(container.size))

    def _fewest_masters(self, wanted: FairVector, nodes: list[SchedulerNode]) -> Choice | None:
        best: Choice | None = None
        for node in nodes:
            best = self._on_node(wanted, node, NEVER if best is None else best.masters) or best
            if best is not None and not best.masters:
                break
        return best

    def _on_node(self, wanted: FairVector, node: SchedulerNode, too_many_masters: int) -> Choice | None:
        """Takes the newest tasks first, and then the oldest masters."""
        spared = [container for container in node.containers if not container.terminating]
        candidates = [container for container in spared if not container.ask.for_master]
        candidates.reverse()
        candidates += [container for container in spared if container.ask.for_master]
        room, choice = self._unspoken_for(node), Choice(node)
        for container in candidates:
            loser = job_of(container.app)
            if self._may_lose(loser, container, choice):
                choice.masters += int(container.ask.for_master)
                if choice.masters >= too_many_masters:
                    return None
                choice.by_job.setdefault(loser, []).append(container)
                add(room, self.space.of(container.size))
            if fits(wanted, room):
                return choice
        return None

    def _unspoken_for(self, node: SchedulerNode) -> FairVector:
        spoken_for = self.space.zero() if node.reserved is None else self.space.of(node.reserved.size)
        if node in self.promised:
            for promised in self.promised[node].values():
                add(spoken_for, promised)
        return shortfall(self.space.of(node.free), spoken_for)

    def _may_lose(self, job: FairJob, container: NodeContainer, choice: Choice) -> bool:
        leaf = job.leaf
        if not leaf.preemptable or (container.ask.for_master and not leaf.masters_preemptable):
            return False
        left = minus(job.held, self.space.of(container.size))
        if job in self.losing:
            add(left, self.losing[job], -1)
        if job in choice.by_job:
            for other in choice.by_job[job]:
                add(left, self.space.of(other.size), -1)
        return not self.space.below(left, job.share, leaf.dominant)

    def gone(self, container: NodeContainer) -> None:
        """A marked container has ended, in any way."""
        job = job_of(container.app)
        add(self.losing[job], self.space.of(container.size), -1)
        if self.losing[job].is_zero():
            del self.losing[job]

    def deliver(self, node: SchedulerNode, job: FairJob, size: FairVector) -> None:
        """Counts a grant against the promise to the job."""
        promised = self.promised[node][job]
        add(promised, least(promised, size), -1)
        if promised.is_zero():
            self.withdraw(node, job)

    def withdraw(self, node: SchedulerNode, job: FairJob) -> None:
        del self.promised[node][job]
        if not self.promised[node]:
            del self.promised[node]

    def has_promised(self, node: SchedulerNode, job: FairJob) -> bool:
        return node in self.promised and job in self.promised[node]
