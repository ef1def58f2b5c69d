"""DynoYARN's workloads. Each of an application's requests is a stage, and starts when the one before is done."""

from itertools import cycle, islice
from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import MILLI, Resources
from treadle.traces.draft import MAX_TASKS, Draft
from treadle.traces.intake import Intake
from treadle.traces.source import Source

Count = Annotated[int, Meta(ge=0, le=MAX_TASKS)]


class _Size(Struct, rename={"memory_mib": "memoryMB"}):
    memory_mib: Count
    vcores: Count = 1

    def resources(self) -> Resources:
        return Resources(self.memory_mib, self.vcores * MILLI)


class _Request(Struct, rename="camel"):
    runtimes: Annotated[list[int], Meta(min_length=1)]
    resource: _Size
    num_instances: Count = 0
    priority: int = MAP_PRIORITY


class _Application(Struct, rename="camel"):
    app_id: str
    submit_time: int
    resource_request_specs: list[_Request]
    am_resource_request: _Size | None = None
    app_type: str = ""
    queue: str = ""
    user: str = "default"


def read(source: Source, intake: Intake) -> None:
    for app in source.values(_Application):
        master = app.am_resource_request.resources() if app.am_resource_request else intake.settings.master_size
        draft = Draft(app.app_id, app.submit_time, user=app.user, queue=app.queue, type=app.app_type, master=master)
        kinds = {MAP_PRIORITY: "map", REDUCE_PRIORITY: "reduce"} if app.app_type.upper() == "MAPREDUCE" else {}
        for stage, request in enumerate(app.resource_request_specs):
            shape = Tasks(0, request.resource.resources(), kinds.get(request.priority, "task"), request.priority)
            if request.num_instances not in (0, len(request.runtimes)):
                intake.note("Requests whose numInstances and runtimes differ in number, where the larger counts: {}.")
            count = max(request.num_instances, len(request.runtimes))
            for number, duration_ms in enumerate(islice(cycle(request.runtimes), count)):
                if duration_ms > 0:
                    draft.batch(shape, stage).add(duration_ms)
                else:
                    intake.leave_out("no usable times", draft.id, f"{number} of request {stage}")
        intake.add_job(draft.job())
