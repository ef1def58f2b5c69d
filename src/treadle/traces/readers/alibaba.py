"""Alibaba's GPU traces: the pods of 2023, and the inference instances of 2025. Each row is a job of one task."""

from functools import lru_cache

from treadle.model.expressions import Compare, Placement, Spacing
from treadle.model.job import Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib, parse_milli
from treadle.traces.draft import Draft
from treadle.traces.intake import Intake
from treadle.traces.rows import Row, Table, integer, milliseconds, natural
from treadle.traces.source import Source

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
COLUMNS = (
    *("name", "cpu", "memory", "num_gpu", "gpu", "gpu_spec", "qos", *_TIMES),
    *("instance_sn", "cpu_request", "memory_request", "gpu_request", "app_name", "role", "max_instance_per_node"),
)


def read(source: Source, intake: Intake) -> None:
    table = Table(source.lines(), COLUMNS)
    intake.pass_over_columns(source.path, table.unknown)
    instances = "instance_sn" in table.names
    timed = "deletion_time" in table.names and not intake.timeless
    if not timed and not intake.timeless:
        intake.note("The list has no times, so all tasks arrive at once and last for replay.task_duration.")
    if instances:
        table.units["memory_request"] = "GiB"
        intake.note("Instances last a fixed time, up to the end of the trace. Their disk and RDMA are not replayed.")
    found = []
    for row in table:
        id = row.text("name") or row.need("instance_sn" if instances else "name", str)
        times_ms = [row.get(name, milliseconds, None) if timed else None for name in _TIMES]
        draft = Draft(id, times_ms[0] or 0, name=row.text("app_name"), type=row.text("role") or row.text("qos"))
        found.append((draft, _instance(row) if instances else _pod(row), times_ms))
        intake.check_room(len(found))
    source.place = ""
    last_ms = max((ms or 0 for _, _, times_ms in found for ms in times_ms), default=0)
    for draft, shape, (_, start_ms, end_ms) in found:
        if not timed:
            draft.run(shape, None, intake.settings.task_duration_ms)
        elif start_ms is None and not instances:
            intake.leave_out("never scheduled", draft.id, "0")
        elif (duration_ms := (end_ms or last_ms) - (start_ms or draft.submit_ms)) > 0:
            draft.run(shape, start_ms or draft.submit_ms, duration_ms)
        else:
            intake.leave_out("no usable times", draft.id, "0")
        intake.add_job(draft.job())


def _pod(row: Row) -> Tasks:
    gpus_milli = row.need("num_gpu", natural) * row.get("gpu", parse_milli, MILLI)
    return _shape(
        row.need("memory", parse_memory_mib), row.need("cpu", parse_milli), gpus_milli, _on_models(row.text("gpu_spec"))
    )


def _instance(row: Row) -> Tasks:
    most, tag = row.get("max_instance_per_node", integer, 0), f"{row.text('app_name')}.{row.text('role')}"
    placement = Placement(tags=(tag,), spacing=(Spacing("node", tag, "all", most=most - 1),)) if most > 0 else None
    cpu_milli, gpus_milli = (row.need(name, parse_milli) for name in ("cpu_request", "gpu_request"))
    return _shape(row.need("memory_request", parse_memory_mib), cpu_milli, gpus_milli, placement)


@lru_cache(maxsize=4096)
def _on_models(spec: str) -> Placement | None:
    models = sorted({model.strip() for model in spec.split("|")} - {"", "nan"})
    return Placement(Compare("gpu.model", "in", tuple(models))) if models else None


@lru_cache(maxsize=4096)
def _shape(memory_mib: int, cpu_milli: int, gpus_milli: int, placement: Placement | None) -> Tasks:
    return Tasks(0, Resources.of({MEMORY: memory_mib, CPU: cpu_milli, GPU: gpus_milli}), placement=placement)
