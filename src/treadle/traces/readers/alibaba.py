"""Alibaba's GPU traces: the pods of 2023, and the inference instances of 2025. Each row is a job of one task."""

from functools import lru_cache

from treadle.model.expressions import AffinityRule, Compare, Placement
from treadle.model.job import Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib, parse_milli
from treadle.traces.builder import JobBuilder
from treadle.traces.rows import CsvTable, Row, integer, milliseconds, natural
from treadle.traces.source import Source
from treadle.traces.trace import Trace

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
COLUMNS = (
    *("name", "cpu", "memory", "num_gpu", "gpu", "gpu_spec", "qos", *_TIMES),
    *("instance_sn", "cpu_request", "memory_request", "gpu_request", "app_name", "role", "max_instance_per_node"),
)


def read(source: Source, trace: Trace) -> None:
    table = CsvTable(source.lines(), COLUMNS)
    trace.pass_over_columns(source.path, table.unknown)
    instances = "instance_sn" in table.names
    timed = "deletion_time" in table.names and not trace.timeless
    if not timed and not trace.timeless:
        trace.note("The list has no times, so all tasks arrive at once and last for replay.task_duration.")
    if instances:
        table.units["memory_request"] = "GiB"
        trace.note("Instances last a fixed time, up to the end of the trace. Their disk and RDMA are not replayed.")
    found = []
    for row in table:
        id = row.text("name") or row.need("instance_sn" if instances else "name", str)
        times_ms = [row.get(name, milliseconds, None) if timed else None for name in _TIMES]
        builder = JobBuilder(id, times_ms[0] or 0, name=row.text("app_name"), type=row.text("role") or row.text("qos"))
        found.append((builder, _instance(row) if instances else _pod(row), times_ms))
        trace.check_room(len(found))
    source.place = ""
    last_ms = max((ms or 0 for _, _, times_ms in found for ms in times_ms), default=0)
    for builder, shape, (_, start_ms, end_ms) in found:
        if not timed:
            builder.run(shape, None, trace.settings.task_duration_ms)
        elif start_ms is None and not instances:
            trace.leave_out("never scheduled", builder.id, "0")
        elif (duration_ms := (end_ms or last_ms) - (start_ms or builder.submit_ms)) > 0:
            builder.run(shape, start_ms or builder.submit_ms, duration_ms)
        else:
            trace.leave_out("no usable times", builder.id, "0")
        trace.add_job(builder.build())


def _pod(row: Row) -> Tasks:
    gpus_milli = row.need("num_gpu", natural) * row.get("gpu", parse_milli, MILLI)
    return _shape(
        row.need("memory", parse_memory_mib), row.need("cpu", parse_milli), gpus_milli, _on_models(row.text("gpu_spec"))
    )


def _instance(row: Row) -> Tasks:
    most, tag = row.get("max_instance_per_node", integer, 0), f"{row.text('app_name')}.{row.text('role')}"
    placement = (
        Placement(tags=(tag,), affinity=(AffinityRule("node", tag, "all", most=most - 1),)) if most > 0 else None
    )
    cpu_milli, gpus_milli = (row.need(name, parse_milli) for name in ("cpu_request", "gpu_request"))
    return _shape(row.need("memory_request", parse_memory_mib), cpu_milli, gpus_milli, placement)


@lru_cache(maxsize=4096)
def _on_models(spec: str) -> Placement | None:
    models = sorted({model.strip() for model in spec.split("|")} - {"", "nan"})
    return Placement(Compare("gpu.model", "in", tuple(models))) if models else None


@lru_cache(maxsize=4096)
def _shape(memory_mib: int, cpu_milli: int, gpus_milli: int, placement: Placement | None) -> Tasks:
    return Tasks(0, Resources.of({MEMORY: memory_mib, CPU: cpu_milli, GPU: gpus_milli}), placement=placement)
