"""The model of a job's application master: it asks for one stage after another, and talks only at its heartbeats."""

from typing import Final

from treadle.core.scheduler.amount import amount_of
from treadle.core.scheduler.records import NEVER, Application, NodeContainer
from treadle.model.job import Tasks
from treadle.model.nodes import DEFAULT_RACK
from treadle.model.resources import Resources
from treadle.model.workload import MASTER_KIND
from treadle.replay.hadoop.asks import ANY, HeartbeatAsk
from treadle.replay.hadoop.demand import Demand
from treadle.replay.hadoop.placer import HeartbeatPlacer
from treadle.replay.record import JobRow

MASTER_PRIORITY: Final = 0
NOTHING: Final = Resources()


class Master:
    """One attempt. `done` holds the tasks that it, or an attempt before it, saw finish."""

    def __init__(
        self, placer: HeartbeatPlacer, job: JobRow, app: Application, done: set[int], resources: list[str]
    ) -> None:
        self.placer = placer
        self.resources = resources  # that Hadoop has been told of; it is blind to any other
        self.job = job
        self.app = app
        self.done = done
        self.container: NodeContainer | None = None  # where it runs, if it needs a container
        self.start_ms = NEVER
        self.stay_until_ms = 0  # a session lasts this long, even with nothing to run
        lifetime_ms: int | None = app.spec.lifetime_ms
        self.expiry_ms: int = NEVER if lifetime_ms is None else job.recorded.submit_ms + lifetime_ms
        self.next_heartbeat_ms = NEVER  # heartbeats with no news are skipped
        self.granted: list[NodeContainer] = []  # since the last heartbeat, as are the `ended`
        self.ended: list[tuple[int, int, bool]] = []  # request, task, and whether it ran to its end
        self.demands: list[Demand] = []  # by request
        self.by_shape: dict[tuple[str, int, Resources], Demand] = {}  # those of this stage
        self.delayed: list[tuple[int, int, Tasks]] = []  # when due, first task and tasks; the soonest is last
        self.unfinished = 0  # of this stage
        self.next_stage = 0
        self.next_task = 0

    def ask_for_own_container(self, size: Resources) -> None:
        self.placer.want(self._new_ask(size, MASTER_PRIORITY, -1, True), {ANY: 1})

    def process_ends(self) -> None:
        for request, task, done in self.ended:
            if done and not self.app.spec.service:
                self.done.add(task)
                self.unfinished -= 1
            else:
                self.demands[request].put_back(task)
        self.ended.clear()

    def ask(self, now_ms: int) -> None:
        """Sends the counts that changed; leaves nothing `unfinished` once the job is done. Raises Refused."""
        while not self.unfinished and self.next_stage < len(self.app.spec.stages):
            self._open_stage()
        while self.delayed and self.delayed[-1][0] <= now_ms:
            _, first, tasks = self.delayed.pop()
            self._add(first, tasks)
        for demand in self.by_shape.values():
            if demand.changed:
                self.placer.allocate(demand.ask, demand.changed)
                demand.changed.clear()

    def _open_stage(self) -> None:
        origin_ms: int = self.app.spec.delay_origin_ms(self.job.recorded.submit_ms, self.job.start_ms)
        for tasks in self.app.spec.stages[self.next_stage]:
            first = self.next_task
            self.next_task += tasks.count
            if tasks.kind == MASTER_KIND and tasks.size == NOTHING:
                self.stay_until_ms = self.start_ms + self.job.recorded.durations_ms[first]
                continue
            self.unfinished += len([task for task in range(first, self.next_task) if task not in self.done])
            self.delayed.append((origin_ms + tasks.delay_ms, first, tasks))
        self.delayed.sort(reverse=True)
        self.by_shape.clear()
        self.next_stage += 1

    def _add(self, first: int, tasks: Tasks) -> None:
        left = [task for task in range(first, first + tasks.count) if task not in self.done]
        if not left:
            return
        shape = (tasks.kind, tasks.priority, tasks.size)
        demand = self.by_shape.get(shape)
        if demand is None:
            ask = self._new_ask(tasks.size, tasks.priority, len(self.demands), False)
            demand = self.by_shape[shape] = Demand(ask, tasks.kind)
            self.demands.append(demand)
        places = tasks.places
        for task in left:
            if places:
                place = places[task - first]
                demand.add(task, place.host, place.rack or self._rack_of(place.host))
            else:
                demand.add(task, "", "")

    def _rack_of(self, host: str) -> str:
        node = self.placer.cluster.nodes.get(host)
        return node.rack if node is not None else DEFAULT_RACK if host else ""

    def _new_ask(self, size: Resources, priority: int, request: int, for_master: bool) -> HeartbeatAsk:
        declared = tuple([entry for entry in size.named_milli if entry[0] in self.resources])
        size = Resources(size.memory_mib, size.cpu_milli, declared)
        rounded = amount_of(self.placer.policy.round(self.app, size))
        return self.placer.new_ask(self.app, rounded, priority, request, for_master)
