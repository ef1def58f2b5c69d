"""Jobs in the JSON of Hadoop's Scheduler Load Simulator, which may also use any of our options."""

import re
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, convert, defstruct, field

from treadle.model.errors import InputError, nearest_hint
from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import Resources
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS
from treadle.traces.builder import JobBuilder, TasksBuilder
from treadle.traces.options import JOB_OPTIONS, TASK_OPTIONS, job_fields, task_shape
from treadle.traces.readers.nodes import add_rack
from treadle.traces.rows import Row, error_at, integer, name_and_unit, natural, with_amounts
from treadle.traces.source import Source
from treadle.traces.trace import MAX_JOBS, MAX_NODES, Trace

STYLES = ("mapreduce", "stream", "dag")
_JOB_KEYS = (*JOB_OPTIONS, *TASK_OPTIONS, "id", "start", "end", "count", "launch", "queue_name", "label_expression")
_TASK_KEYS = (*TASK_OPTIONS, "type", "stage", "priority", "execution_type", "request_delay")
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
Value = str | int | float | bool | tuple[str, ...] | None
MAX_TASK_KEYS = 200  # that differ, in one file


class _SlsTask(Struct, forbid_unknown_fields=True, gc=False):
    """The keys whose values differ from one task to the next."""

    duration: Value = field(default=None, name="container.duration.ms")
    old_duration: Value = field(default=None, name="duration.ms")
    start: Value = field(default=None, name="container.start.ms")
    end: Value = field(default=None, name="container.end.ms")
    host: str | None = field(default=None, name="container.host")
    allocation: Value = field(default=None, name="container.allocation.id")
    count: Value = None


class _TaskDecoder:
    """Decodes tasks into a type that grows a field for each other key met, which is far quicker than dictionaries."""

    def __init__(self) -> None:
        self._allow({"container.type"})

    def _allow(self, keys: set[str]) -> None:
        self.keys = {f"key{number}": key for number, key in enumerate(sorted(keys))}
        kind = defstruct("Task", [(name, Value, None) for name in self.keys], bases=(_SlsTask,), rename=self.keys)
        self.decoder = msgspec.json.Decoder(list[kind] | None)  # type: ignore[valid-type]
        self.rest_of = attrgetter(*self.keys)
        # With their stage, by the job's keys and then by the task's other keys.
        self.shapes: dict[bytes, dict[object, tuple[Tasks, int]]] = {}

    def decode(self, tasks: bytes, job: str) -> list[_SlsTask]:
        while True:
            try:
                return self.decoder.decode(tasks) or []
            except msgspec.ValidationError as error:
                if not (unknown := re.fullmatch(r"Object contains unknown field `(.*)` - at .*", str(error))):
                    cause, _, path = str(error).replace("`", "").partition(" - at $[")
                    task = path and "task " + path.replace("].", ", ").removesuffix("]")
                    raise error_at(InputError(cause, place=task), f"job {job}") from None
                if len(self.keys) == MAX_TASK_KEYS or unknown[1] in self.keys.values():
                    raise InputError(f"tasks have more than the limit of {MAX_TASK_KEYS} keys") from None
                self._allow({*self.keys.values(), unknown[1]})

    def keys_of(self, task: _SlsTask) -> dict[str, Any]:
        return {key: value for name, key in self.keys.items() if (value := getattr(task, name)) is not None}


class _SlsCluster(Struct, rename={"nodes": "num.nodes", "racks": "num.racks"}):
    nodes: int
    racks: int = 1


def read(source: Source, trace: Trace) -> None:
    decoder = _TaskDecoder()
    for raw in source.values(dict[str, Raw]):
        tasks = raw.pop("job.tasks", None)
        keys = {key: _decode(value) for key, value in raw.items()}
        if "num.nodes" in keys:
            _add_hosts(convert(keys, _SlsCluster, strict=False), trace)
        if "nodes" in keys:
            add_rack(keys, trace)
        elif tasks or any(key.startswith("job.") for key in keys):
            trace.from_zero = True
            _add_job(keys, bytes(tasks or b"[]"), decoder, trace)
        elif keys and "num.nodes" not in keys:
            raise InputError("this is neither a job nor a rack of nodes")


def _add_hosts(cluster: _SlsCluster, trace: Trace) -> None:
    if not 0 <= cluster.nodes <= MAX_NODES or cluster.racks < 1:
        raise InputError(f"num.nodes must be from 0 to {MAX_NODES:,}, and num.racks at least 1")
    for number in range(cluster.nodes):
        trace.place(f"/rack{number % cluster.racks}/node{number}")


def _add_job(keys: dict[str, Any], tasks: bytes, decoder: _TaskDecoder, trace: Trace) -> None:
    style = str(keys.pop("am.type", None) or keys.get("yarn.sls.am.type") or "mapreduce").lower()
    own = {key.removeprefix("job."): value for key, value in keys.items() if key.startswith("job.")}
    row = Row.of(own)
    id = row.text("id", str(len(trace.entries)))
    for name in row.cells.keys() - _JOB_KEYS:
        trace.warn(f"job.{name} is not a key that is read" + nearest_hint(name, _JOB_KEYS))
    for key in keys:
        if not key.startswith(("job.", "am.", "num.", "yarn.sls.am.type")):
            trace.warn(f"{key} is not a key that is read; a job's begin with job. or am.")
    try:
        if style not in STYLES:
            raise InputError(f"am.type {style!r} is not one of {', '.join(STYLES)}")
        builder = _job_builder(id, style, row, _size(keys, "am.", trace.settings.master_size))
        copies = max(1, row.get("count", integer, 1))
    except InputError as error:
        raise error_at(error, f"job {id}") from None
    common = {key: value for key, value in own.items() if name_and_unit(key)[0] in TASK_OPTIONS}
    _add_tasks(builder, tasks, style, common, decoder, trace)
    job = builder.build()
    if copies > MAX_JOBS or copies * len(job.durations_ms) > MAX_TASKS:
        raise InputError(f"{TOO_MANY_TASKS} or {MAX_JOBS:,} jobs", place=f"job {id}")
    for _ in range(copies):
        trace.add_job(msgspec.structs.replace(job))


def _job_builder(id: str, style: str, row: Row, master: Resources) -> JobBuilder:
    start_ms, end_ms, launch_ms = (_ms(row, name) for name in ("start", "end", "launch"))
    queue, label = row.text("queue_name", "default"), row.text("label_expression")
    builder = JobBuilder(id, start_ms, type=style, master=master, queue=queue, label=label)
    builder.start_ms = launch_ms if "launch" in row else None
    if end_ms > start_ms:
        builder.finish_ms = end_ms
        if style == "stream":
            builder.spec |= {"service": True, "lifetime_ms": end_ms - start_ms}
    builder.spec |= job_fields(row)
    return builder


def _ms(row: Row, name: str) -> int:
    return row.get(name, lambda text: natural(text.removesuffix("ms")), 0)


def _add_tasks(
    builder: JobBuilder, tasks: bytes, style: str, common: dict[str, Any], decoder: _TaskDecoder, trace: Trace
) -> None:
    decoded = decoder.decode(tasks, builder.id)
    shapes, rest_of, place = decoder.shapes.setdefault(_encode((style, common)), {}), decoder.rest_of, trace.place
    batches: dict[object, TasksBuilder] = {}
    for number, task in enumerate(decoded):
        try:
            start_ms = None if task.end is None else _whole(task.start or 0)
            if type(duration_ms := task.duration) is not int:
                given_ms = task.old_duration if duration_ms is None else duration_ms
                duration_ms = _whole(task.end or 0) - (start_ms or 0) if given_ms is None else _whole(given_ms)
            count = 1 if task.count is None else max(1, _whole(task.count))
            if (batch := batches.get(rest := rest_of(task))) is None:
                if rest not in shapes:
                    shapes[rest] = _shape(decoder.keys_of(task), style, common, trace)
                batch = batches[rest] = builder.batch(*shapes[rest])
            if duration_ms > 0:
                batch.add(duration_ms, place(task.host), start_ms, count)
                continue
        except InputError as error:
            raise error_at(error, f"job {builder.id}, task {number}") from None
        trace.leave_out("no usable times", builder.id, str(number), count)


def _whole(value: object) -> int:
    return value if type(value) is int else round(value) if type(value) is float else integer(str(value))


def _shape(task: dict[str, Any], style: str, common: dict[str, Any], trace: Trace) -> tuple[Tasks, int]:
    """A task's keys that mean nothing else are its resources. The kind of master decides its stage and priority."""
    for key in task:
        if not key.startswith("container."):
            trace.warn(f"a task's {key} is not a key that is read; did you mean container.{key}?")
    given = {key.removeprefix("container."): value for key, value in task.items() if key.startswith("container.")}
    options = {key: given.pop(key) for key in list(given) if name_and_unit(key)[0] in _TASK_KEYS}
    if style == "dag" and "request.delay" in options:
        options["delay.ms"] = options["request.delay"]
    row = Row.of(common | options)
    if row.text("execution_type").upper() == "OPPORTUNISTIC":
        trace.note("Opportunistic containers are replayed as guaranteed ones.")
    kind = row.text("type", "map").lower()
    reduces = style == "mapreduce" and kind == "reduce"
    implied = REDUCE_PRIORITY if reduces else MAP_PRIORITY
    priority = row.get("priority", integer, MAP_PRIORITY) if "stage" in row else implied
    if "priority" in row and row.need("priority", integer) != priority:
        trace.note("As in SLS, container.priority is left out, and the kind of task decides; give container.stage too.")
    if style != "dag" and row.text("request_delay", "0") != "0":
        trace.note("As in SLS, container.request.delay is left out of all but dag jobs; use container.delay.")
    size = _size(given, "", trace.settings.container_size)
    return task_shape(row, size, kind, priority), row.get("stage", natural, int(reduces))


def _size(keys: dict[str, Any], prefix: str, default: Resources) -> Resources:
    given = (key for key, value in keys.items() if key.startswith(prefix) and value is not None)
    return with_amounts(default, ((key, key[len(prefix) :].replace("memory.mb", "memory"), keys[key]) for key in given))
