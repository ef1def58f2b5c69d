"""DynoYARN's workloads. Each of an application's requests is a stage, and starts when the one before is done."""

from itertools import cycle, islice
from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import MILLI, Resources
from treadle.model.workload import MAX_TASKS
from treadle.traces.builder import JobBuilder
from treadle.traces.source import Source
from treadle.traces.trace import Trace

Count = Annotated[int, Meta(ge=0, le=MAX_TASKS)]


class _ResourceSpec(Struct, rename={"memory_mib": "memoryMB"}):
    memory_mib: Count
    vcores: Count = 1

    def resources(self) -> Resources:
        return Resources(self.memory_mib, self.vcores * MILLI)


class _RequestSpec(Struct, rename="camel"):
    runtimes: Annotated[list[int], Meta(min_length=1)]
    resource: _ResourceSpec
    num_instances: Count = 0
    priority: int = MAP_PRIORITY


class _AppSpec(Struct, rename="camel"):
    app_id: str
    submit_time: int
    resource_request_specs: list[_RequestSpec]
    am_resource_request: _ResourceSpec | None = None
    app_type: str = ""
    queue: str = ""
    user: str = "default"


def read(source: Source, trace: Trace) -> None:
    for app in source.values(_AppSpec):
        master = app.am_resource_request.resources() if app.am_resource_request else trace.settings.master_size
        builder = JobBuilder(
            app.app_id, app.submit_time, user=app.user, queue=app.queue, type=app.app_type, master=master
        )
        kinds = {MAP_PRIORITY: "map", REDUCE_PRIORITY: "reduce"} if app.app_type.upper() == "MAPREDUCE" else {}
        for stage, request in enumerate(app.resource_request_specs):
            shape = Tasks(0, request.resource.resources(), kinds.get(request.priority, "task"), request.priority)
            if request.num_instances not in (0, len(request.runtimes)):
                trace.note("Requests whose numInstances and runtimes differ in number, where the larger counts: {}.")
            count = max(request.num_instances, len(request.runtimes))
            for number, duration_ms in enumerate(islice(cycle(request.runtimes), count)):
                if duration_ms > 0:
                    builder.batch(shape, stage).add(duration_ms)
                else:
                    trace.leave_out("no usable times", builder.id, f"{number} of request {stage}")
        trace.add_job(builder.build())
