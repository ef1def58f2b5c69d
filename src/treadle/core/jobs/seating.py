"""Enters a job into the scheduler: its account, its requests, and the containers that it already holds."""

from treadle.core.jobs.admission import check_size
from treadle.core.jobs.stopping import grace_ms
from treadle.core.scheduler.amount import amount_of
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.waste import Sample
from treadle.core.scheduler.records import Applicant, Container
from treadle.model.errors import Refused
from treadle.model.facts import Room
from treadle.model.jobs import MASTER, JobSpec, Tasks
from treadle.model.settings.scheduler import SchedulerSettings


def master_tasks(spec: JobSpec) -> Tasks | None:
    return None if spec.master is None else Tasks(1, spec.master, "am", 0, task_label=spec.master_label)


class Seating:
    """Makes a job's requests. Raises Refused if they are `new` and may not come in, and then leaves nothing behind."""

    def __init__(self, floor: Floor, settings: SchedulerSettings, applicant: Applicant, new: bool) -> None:
        self.applicant = applicant
        self.requests: list[Request] = []
        self.master: Request | None = None
        self._floor = floor
        self._settings = settings
        self._new = new

    def whole_job(self) -> "Seating":
        spec = self.applicant.spec
        self._seat(list(enumerate([tasks for stage in spec.stages for tasks in stage])), master_tasks(spec))
        return self

    def more(self, tasks: Tasks, number: int) -> Request:
        self._seat([(number, tasks)], None)
        return self.requests[0]

    def _seat(self, numbered: list[tuple[int, Tasks]], leader: Tasks | None) -> None:
        made: list[Request] = []
        try:
            for number, tasks in numbered if leader is None else [*numbered, (MASTER, leader)]:
                made.append(self._request(tasks, number))
            self.requests, self.master = made[: len(numbered)], None if leader is None else made[-1]
            for request in made if self._new else []:
                check_size(request, self.master, self._floor.layout)
        except Refused:
            for request in made:
                request.shape.requests -= 1
            raise
        is_open: bool = self.applicant.spec.open
        if self.master is not None and not is_open:
            self.master.followers = list({request.shape: None for request in self.requests})
        tagged = is_open or any(self._floor.tags.needed(request) for request in self.requests)
        for request in made:
            request.tagged = tagged
            request.kin = request.common_kin = self._kin(request)
            self._floor.count_request(request, 1)

    def _request(self, tasks: Tasks, number: int) -> Request:
        applicant, size = self.applicant, tasks.size
        try:
            size = self._floor.policy.round(applicant, size)
            if tasks.task_label:
                self._floor.policy.check_partition(applicant, tasks.task_label)
        except Refused:
            if self._new:
                raise
        shape = self._floor.shapes.take(size, tasks, tasks.task_label or applicant.partition)
        request = Request(applicant, tasks, shape, number, number == MASTER)
        if applicant.spec.time_limit_ms is not None and number != MASTER:
            request.span_ms = applicant.spec.time_limit_ms + grace_ms(applicant.spec, self._settings)
        return request

    def _kin(self, request: Request) -> int:
        if request.spaced:
            return self._floor.shapes.lone_kin()
        particular = [each for each in request.followers if each.where or not each.need.plain]
        traits = (request.for_master, request.led, request.preemptible, request.together, request.per_node)
        priorities = (self.applicant.priority, self.applicant.own_priority)
        return self._floor.shapes.kin(request.shape, (*traits, request.span_ms, *priorities, *particular))


def hold(floor: Floor, request: Request, room: Room, serial: int, granted_ms: int) -> Container:
    """A container from before a rebuild, or a change of its job."""
    site = floor.layout.sites[room.node]
    by_name = {(unit.device.kind, unit.device.id): unit for unit in site.node.units}
    units = tuple([by_name[name] for name in room.devices])
    container = Container(request, site.node, amount_of(room.size), units, serial, granted_ms)
    floor.ledger.hold(container)
    floor.ledger.next_serial = max(floor.ledger.next_serial, serial)
    floor.enter(request, container, site)
    return container


def learn_from(floor: Floor, request: Request, count: int) -> None:
    """Adds new tasks with devices to the mix. Those sized in proportion count at the cluster's own proportion."""
    need, total = request.shape.need, floor.cluster.total
    for resource, milli in need.resources.named_milli if count else ():
        everywhere = max(total.get(resource), 1)
        cpu_milli = total.cpu_milli * milli // everywhere if need.cpu_in_proportion else need.size.cpu_milli
        memory_mib = total.memory_mib * milli // everywhere if need.memory_in_proportion else need.size.memory_mib
        models = floor.layout.models_allowed(resource, request.shape.where) if request.shape.where else []
        floor.mix.see(resource, Sample(milli, cpu_milli, memory_mib, models, count))
