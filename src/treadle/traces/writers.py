"""A workload as SLS's JSON or as our table. Either is read back as the same jobs."""

import csv
from collections.abc import Iterator
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

from msgspec import json

from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Place, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, Resources
from treadle.model.syntax.mappings import format_attribute
from treadle.model.workload import RecordedJob, Workload
from treadle.traces.builder import NOWHERE
from treadle.traces.options import amounts_text, count_of, job_options, task_options
from treadle.words.text import as_cell

Keys = dict[str, Any]
_HADOOPS = {MEMORY: "memory-mb", CPU: "vcores", GPU: "yarn.io/gpu"}


def unwritten(workload: Workload) -> list[str]:
    """Warnings of what a replay would play, and neither form can hold."""
    idle = sum(bool(job.idle_spans_ms) for job in workload.jobs)
    spent = bool(workload.spent) or any(use.owner.project for use in workload.skipped_use)
    return [
        *[f"jobs whose idle spans are left out, so that no idle limit will stop them: {idle:,}"] * bool(idle),
        *["what projects had spent before these jobs is left out, so their budgets will begin full"] * spent,
    ]


def write_sls(workload: Workload, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(json.encode(_sls_job(job)) + b"\n" for job in workload.jobs)


def write_nodes(workload: Workload, path: Path) -> None:
    with path.open("wb") as file:
        for rack, nodes in groupby(workload.nodes, key=lambda node: node.rack):
            file.write(json.encode({"rack": rack.removeprefix("/"), "nodes": list(map(_sls_node, nodes))}) + b"\n")


def write_csv(workload: Workload, path: Path) -> None:
    """Only the columns that some row fills."""
    columns = {name: None for job in workload.jobs for row in _rows(job, 0) for name in row}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        for job in workload.jobs:
            for row in _rows(job, workload.baseline_ms):
                writer.writerow({name: as_cell(cell) if isinstance(cell, str) else cell for name, cell in row.items()})


def _runs(job: RecordedJob, tasks: Tasks, indexes: slice, timed: bool) -> Iterator[tuple[int, int, str, int | None]]:
    """Neighbours that are alike, as their number, duration, host and recorded delay."""
    delays_ms = job.recorded_delays_ms[indexes] if timed and job.recorded_delays_ms else repeat(None)
    each = zip(job.durations_ms[indexes], tasks.places or repeat(NOWHERE), delays_ms, strict=False)
    for (duration_ms, place, delay_ms), alike in groupby(each):
        yield sum(1 for _ in alike), duration_ms, _host(place), delay_ms


def _host(place: Place) -> str:
    return f"{place.rack}/{place.host}" if place.rack else place.host


def _given(keys: Keys) -> Keys:
    return {name: value for name, value in keys.items() if value not in (None, "", [], {})}


def _rows(job: RecordedJob, baseline_ms: int) -> Iterator[Keys]:
    """The first row alone says what holds for the whole job."""
    times_ms = {"submit_ms": job.submit_ms, "start_ms": job.recorded_start_ms, "finish_ms": job.recorded_finish_ms}
    whole = {name: baseline_ms + ms for name, ms in times_ms.items() if ms is not None} | job_options(job.spec)
    for stage, tasks, indexes in job.groups():
        amounts = tasks.size.amounts()
        shape = {
            "stage": stage if len(job.spec.stages) > 1 else None,
            "kind": None if tasks.kind == "task" else tasks.kind,
            "task_priority": None if tasks.priority == MAP_PRIORITY else tasks.priority,
            "memory_mib": amounts.pop(MEMORY),
            "cpus": count_of(amounts.pop(CPU)),
            "gpus": count_of(amounts.pop(GPU, 0)) or None,
            "resources": amounts_text(amounts),
        } | task_options(tasks)
        for count, duration_ms, host, _ in _runs(job, tasks, indexes, timed=False):
            yield _given(
                {"id": job.spec.id, **whole, "tasks": count, "duration_ms": duration_ms, **shape, "host": host}
            )
            whole = {}


def _sizes(size: Resources, prefix: str = "") -> Keys:
    amounts = size.amounts().items()
    return {prefix + _HADOOPS.get(name, name): n if name == MEMORY else count_of(n) for name, n in amounts}


def _dotted(options: Keys, prefix: str) -> Keys:
    return {prefix + name.replace("_", "."): value for name, value in options.items()}


def _sls_job(job: RecordedJob) -> Keys:
    """SLS's own keys wherever it has one, and ours for the rest."""
    spec, options = job.spec, job_options(job.spec)
    only_maps = all(tasks.kind == "map" for _, tasks, _ in job.groups())
    style = "stream" if spec.service else "mapreduce" if len(spec.stages) > 1 or only_maps else "dag"
    if len(spec.stages) == 1 and all(tasks.kind == "reduce" for tasks in spec.stages[0]):
        style = "mapreduce"
    keys = {
        "am.type": style,
        "job.id": spec.id,
        "job.start.ms": job.submit_ms,
        "job.launch.ms": job.recorded_start_ms,
        "job.end.ms": job.recorded_finish_ms,
        "job.user": spec.user,
        "job.queue.name": options.pop("queue", "default"),
        "job.label.expression": options.pop("label", None),
    }
    options.pop("master", None)
    keys |= _dotted(options, "job.") | (_sizes(spec.master, "am.") if spec.master else {"job.master": "none"})
    return _given(keys) | {"job.tasks": list(_sls_tasks(job, style))}


def _sls_tasks(job: RecordedJob, style: str) -> Iterator[Keys]:
    for stage, tasks, indexes in job.groups():
        options = task_options(tasks)
        if style == "dag":
            options["request_delay"] = options.pop("delay_ms", None)
        implied = (1, REDUCE_PRIORITY) if style == "mapreduce" and tasks.kind == "reduce" else (0, MAP_PRIORITY)
        options["stage"] = None if (stage, tasks.priority) == implied else stage
        shape = _dotted({"type": tasks.kind, "priority": tasks.priority, **options}, "container.")
        for count, duration_ms, host, delay_ms in _runs(job, tasks, indexes, timed=True):
            keys: Keys = {"container.duration.ms": duration_ms, "container.host": host, "count": count}
            if delay_ms is not None:
                start_ms = job.submit_ms + delay_ms
                keys |= {"container.start.ms": start_ms, "container.end.ms": start_ms + duration_ms}
            yield _given(keys | shape | _sizes(tasks.size, "container."))


def _sls_node(node: NodeSpec) -> Keys:
    labels = ", ".join(label if node.exclusive else f"{label}(exclusive=false)" for label in node.labels)
    described = {"labels": labels, "attributes": _text(node.attributes), "devices": list(map(_device, node.devices))}
    return {"node": node.name} | _sizes(node.resources) | _given(described)


def _device(device: Device) -> Keys:
    keys = {name: getattr(device, name) for name in ("kind", "id", "model", "numa_node", "healthy", "links")}
    return _given(keys | {"memory": device.memory_mib, "attributes": _text(device.attributes)})


def _text(attributes: tuple[Attribute, ...]) -> str:
    return ",".join(map(format_attribute, attributes))
