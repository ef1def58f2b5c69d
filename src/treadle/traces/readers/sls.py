"""Jobs in the JSON of Hadoop's Scheduler Load Simulator, which may also use any of our options."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, convert

from treadle.model.errors import InputError, nearest_hint
from treadle.model.jobs import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import Resources
from treadle.model.units import parse_amount
from treadle.traces.draft import MAX_TASKS, TOO_MANY_TASKS, Batch, Draft
from treadle.traces.intake import MAX_JOBS, MAX_NODES, Intake
from treadle.traces.options import JOB_OPTIONS, TASK_OPTIONS, job_fields, task_shape
from treadle.traces.readers.nodes import add_rack
from treadle.traces.rows import Row, integer, name_and_unit, natural
from treadle.traces.source import Source

STYLES = ("mapreduce", "stream", "dag")
_JOB_KEYS = (*JOB_OPTIONS, *TASK_OPTIONS, "id", "start", "end", "count", "launch", "queue_name", "label_expression")
_TASK_KEYS = (*TASK_OPTIONS, "type", "stage", "priority", "execution_type", "request_delay")
_decode = msgspec.json.Decoder().decode
_decode_task = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder().encode
Shapes = dict[bytes, tuple[Tasks, int]]  # with the stage, by what a task's entry says besides its times and host


class _Cluster(Struct, rename={"nodes": "num.nodes", "racks": "num.racks"}):
    nodes: int
    racks: int = 1


def read(source: Source, intake: Intake) -> None:
    shapes: dict[bytes, Shapes] = {}  # by what a job says of all its tasks
    for raw in source.values(dict[str, Raw]):
        entries = raw.pop("job.tasks", None)
        keys = {key: _decode(value) for key, value in raw.items()}
        if "num.nodes" in keys:
            _add_hosts(convert(keys, _Cluster, strict=False), intake)
        if "nodes" in keys:
            add_rack(keys, intake)
        elif entries or any(key.startswith("job.") for key in keys):
            intake.from_zero = True
            tasks = msgspec.json.decode(entries or b"[]", type=list[Raw] | None) or []
            _add_job(keys, tasks, shapes, intake)
        elif keys and "num.nodes" not in keys:
            raise InputError("this is neither a job nor a rack of nodes")


def _add_hosts(cluster: _Cluster, intake: Intake) -> None:
    if not 0 <= cluster.nodes <= MAX_NODES or cluster.racks < 1:
        raise InputError(f"num.nodes must be from 0 to {MAX_NODES:,}, and num.racks at least 1")
    for number in range(cluster.nodes):
        intake.place(f"/rack{number % cluster.racks}/node{number}")


def _add_job(keys: dict[str, Any], tasks: list[Raw], shapes: dict[bytes, Shapes], intake: Intake) -> None:
    style = str(keys.pop("am.type", None) or keys.get("yarn.sls.am.type") or "mapreduce").lower()
    own = {key.removeprefix("job."): value for key, value in keys.items() if key.startswith("job.")}
    row = Row.of(own)
    id = row.text("id", str(len(intake.entries)))
    for name in row.cells.keys() - _JOB_KEYS:
        intake.warn(f"job.{name} is not a key that is read" + nearest_hint(name, _JOB_KEYS))
    try:
        if style not in STYLES:
            raise InputError(f"am.type {style!r} is not one of {', '.join(STYLES)}")
        draft = _draft(id, style, row, _size(keys, "am.", intake.settings.master_size))
        copies = max(1, row.get("count", integer, 1))
    except InputError as error:
        raise InputError(error.cause, place=", ".join(filter(None, (f"job {id}", error.place)))) from None
    common = {key: value for key, value in own.items() if name_and_unit(key)[0] in TASK_OPTIONS}
    _add_tasks(draft, tasks, style, common, shapes.setdefault(_encode((style, common)), {}), intake)
    job = draft.job()
    if copies > MAX_JOBS or copies * len(job.durations_ms) > MAX_TASKS:
        raise InputError(f"{TOO_MANY_TASKS} or {MAX_JOBS:,} jobs", place=f"job {id}")
    for _ in range(copies):
        intake.add_job(msgspec.structs.replace(job))


def _draft(id: str, style: str, row: Row, master: Resources) -> Draft:
    start_ms, end_ms, launch_ms = (_ms(row, name) for name in ("start", "end", "launch"))
    spec = {
        "type": style,
        "master": master,
        "queue": row.text("queue_name", "default"),
        "label": row.text("label_expression"),
    }
    draft = Draft(id, start_ms, **spec)
    draft.start_ms = launch_ms if "launch" in row else None
    if end_ms > start_ms:
        draft.finish_ms = end_ms
        if style == "stream":
            draft.spec |= {"service": True, "lifetime_ms": end_ms - start_ms}
    draft.spec |= job_fields(row)
    return draft


def _ms(row: Row, name: str) -> int:
    return row.get(name, lambda text: natural(text.removesuffix("ms")), 0)


def _add_tasks(
    draft: Draft, tasks: list[Raw], style: str, common: dict[str, Any], shapes: Shapes, intake: Intake
) -> None:
    batches: dict[bytes, Batch] = {}
    for number, raw in enumerate(tasks):
        try:
            task = _decode_task(raw)
            pop = task.pop
            start_ms, end_ms = pop("container.start.ms", None), pop("container.end.ms", None)
            duration_ms = pop("container.duration.ms", pop("duration.ms", None))
            if duration_ms is None:
                duration_ms = 0 if end_ms is None else _whole(end_ms) - _whole(start_ms or 0)
            elif type(duration_ms) is not int:
                duration_ms = _whole(duration_ms)
            host, count = pop("container.host", None), max(1, _whole(pop("count"))) if "count" in task else 1
            if host is not None and type(host) is not str:
                raise InputError(f"the host {host!r} is not text")
            pop("container.allocation.id", None)
            key = _encode(task)
            if (batch := batches.get(key)) is None:
                shape = shapes.get(key) or shapes.setdefault(key, _shape(task, style, common, intake))
                batch = batches[key] = draft.batch(*shape)
            if duration_ms > 0:
                batch.add(duration_ms, intake.place(host), None if end_ms is None else _whole(start_ms or 0), count)
                continue
        except (InputError, msgspec.ValidationError) as error:
            place = ", ".join(filter(None, (f"job {draft.id}, task {number}", getattr(error, "place", ""))))
            raise InputError(getattr(error, "cause", "this is not an object"), place=place) from None
        intake.leave_out("no usable times", draft.id, str(number), count)


def _whole(value: object) -> int:
    return value if type(value) is int else round(value) if type(value) is float else integer(str(value))


def _shape(task: dict[str, Any], style: str, common: dict[str, Any], intake: Intake) -> tuple[Tasks, int]:
    """A task's keys that mean nothing else are its resources. The kind of master decides its stage and priority."""
    for key in task:
        if not key.startswith("container."):
            intake.warn(f"a task's {key} is not a key that is read; did you mean container.{key}?")
    given = {key.removeprefix("container."): value for key, value in task.items() if key.startswith("container.")}
    options = {key: given.pop(key) for key in list(given) if name_and_unit(key)[0] in _TASK_KEYS}
    if style == "dag" and "request.delay" in options:
        options["delay.ms"] = options["request.delay"]
    row = Row.of(common | options)
    if row.text("execution_type").upper() == "OPPORTUNISTIC":
        intake.note("Opportunistic containers are replayed as guaranteed ones.")
    kind = row.text("type", "map").lower()
    reduces = style == "mapreduce" and kind == "reduce"
    priority = (
        row.get("priority", integer, MAP_PRIORITY) if "stage" in row else REDUCE_PRIORITY if reduces else MAP_PRIORITY
    )
    size = _size(given, "", intake.settings.container_size)
    return task_shape(row, size, kind, priority), row.get("stage", natural, int(reduces))


def _size(keys: dict[str, Any], prefix: str, default: Resources) -> Resources:
    amounts = default.amounts()
    for key, value in keys.items():
        if key.startswith(prefix) and value is not None:
            try:
                amounts.update([parse_amount(key.removeprefix(prefix).replace("memory.mb", "memory"), str(value))])
            except InputError as error:
                raise InputError(error.cause, place=key) from None
    return Resources.of(amounts)
