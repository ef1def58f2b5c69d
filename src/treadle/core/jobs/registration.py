"""Enters a job into the scheduler: its account, its requests, and the containers that it already holds."""

from treadle.core.jobs.termination import grace_ms
from treadle.core.jobs.validation import check_size
from treadle.core.scheduler.amount import amount_of
from treadle.core.scheduler.records import Application, Container
from treadle.core.scheduler.requests import Request
from treadle.core.scheduler.state import ClusterState
from treadle.core.scheduler.waste import Sample
from treadle.model.errors import Refused
from treadle.model.facts import Room
from treadle.model.job import MASTER, JobSpec, Tasks
from treadle.model.settings.scheduler import SchedulerSettings


def master_tasks(spec: JobSpec) -> Tasks | None:
    return None if spec.master is None else Tasks(1, spec.master, "am", 0, task_label=spec.master_label)


class Registration:
    """Makes a job's requests. Raises Refused if they are `new` and may not come in, and then leaves nothing behind."""

    def __init__(self, state: ClusterState, settings: SchedulerSettings, app: Application, new: bool) -> None:
        self.app = app
        self.requests: list[Request] = []
        self.master: Request | None = None
        self._state = state
        self._settings = settings
        self._new = new

    def whole_job(self) -> "Registration":
        spec = self.app.spec
        self._register(list(enumerate([tasks for stage in spec.stages for tasks in stage])), master_tasks(spec))
        return self

    def more(self, tasks: Tasks, number: int) -> Request:
        self._register([(number, tasks)], None)
        return self.requests[0]

    def _register(self, numbered: list[tuple[int, Tasks]], leader: Tasks | None) -> None:
        made: list[Request] = []
        try:
            for number, tasks in numbered if leader is None else [*numbered, (MASTER, leader)]:
                made.append(self._request(tasks, number))
            self.requests, self.master = made[: len(numbered)], None if leader is None else made[-1]
            for request in made if self._new else []:
                check_size(request, self.master, self._state.layout)
        except Refused:
            for request in made:
                self._state.shapes.give_back(request.shape)
            raise
        is_open: bool = self.app.spec.open
        if self.master is not None and not is_open:
            self.master.followers = list({request.shape: None for request in self.requests})
        tagged = is_open or any(self._state.tags.needed(request) for request in self.requests)
        for request in made:
            request.tagged = tagged
            request.class_id = request.common_class_id = self._class_id(request)
            self._state.count_request(request, 1)

    def _request(self, tasks: Tasks, number: int) -> Request:
        app, size = self.app, tasks.size
        try:
            size = self._state.policy.round(app, size)
            if tasks.task_label:
                self._state.policy.check_partition(app, tasks.task_label)
        except Refused:
            if self._new:
                raise
        shape = self._state.shapes.take(size, tasks, tasks.task_label or app.partition)
        request = Request(app, tasks, shape, number, number == MASTER)
        if app.spec.time_limit_ms is not None and number != MASTER:
            request.span_ms = app.spec.time_limit_ms + grace_ms(app.spec, self._settings)
        return request

    def _class_id(self, request: Request) -> int:
        if request.spaced:
            return self._state.shapes.new_class_id()
        particular = [each for each in request.followers if each.where or not each.need.plain]
        traits = (request.for_master, request.led, request.preemptible, request.together, request.per_node)
        priorities = (self.app.priority, self.app.own_priority)
        return self._state.shapes.class_id(request.shape, (*traits, request.span_ms, *priorities, *particular))


def hold(state: ClusterState, request: Request, room: Room, serial: int, granted_ms: int) -> Container:
    """A container from before a rebuild, or a change of its job."""
    node_state = state.layout.node_states[room.node]
    by_name = {(unit.device.kind, unit.device.id): unit for unit in node_state.node.units}
    units = tuple([by_name[name] for name in room.devices])
    container = Container(request, node_state.node, amount_of(room.size), units, serial, granted_ms)
    state.ledger.hold(container)
    state.ledger.next_serial = max(state.ledger.next_serial, serial)
    state.enter(request, container, node_state)
    return container


def learn_from(state: ClusterState, request: Request, count: int) -> None:
    """Adds new tasks with devices to the mix. Those sized in proportion count at the cluster's own proportion."""
    need, total = request.shape.need, state.cluster.total
    for resource, milli in need.resources.named_milli if count else ():
        everywhere = max(total.get(resource), 1)
        cpu_milli = total.cpu_milli * milli // everywhere if need.cpu_in_proportion else need.size.cpu_milli
        memory_mib = total.memory_mib * milli // everywhere if need.memory_in_proportion else need.size.memory_mib
        models = state.layout.models_allowed(resource, request.shape.where) if request.shape.where else []
        state.mix.see(resource, Sample(milli, cpu_milli, memory_mib, models, count))
