"""What Rumen traces and history files share: a MapReduce job, from its tasks' attempts."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.model.resources import CPU, MEMORY, Resources
from treadle.model.units import parse_amount
from treadle.traces.builder import JobBuilder
from treadle.traces.trace import Trace

# For each kind of container: the prefix of its resources, then the keys of its memory and of its CPUs, newest last.
_KEYS = {
    kind: (
        f"mapreduce.{kind}.resource.",
        (f"mapred.job.{kind}.memory.mb", f"mapreduce.{kind}.memory.mb"),
        (f"mapreduce.{kind}.cpu.vcores",),
    )
    for kind in ("map", "reduce")
} | {
    "am": (
        "yarn.app.mapreduce.am.resource.",
        ("yarn.app.mapreduce.am.resource.mb",),
        ("yarn.app.mapreduce.am.resource.cpu-vcores",),
    )
}


class MapReduceAttempt(Struct, rename="camel", gc=False):
    start_time: int | None = None
    finish_time: int | None = None
    host_name: str | None = None

    def duration_ms(self) -> int:
        """0 where its times are unusable. Hadoop writes -1 or 0 for one that it does not know."""
        return max(0, (self.finish_time or 0) - self.start_time) if self.start_time and self.start_time > 0 else 0


class MapReduceTask(Struct, rename={"id": "taskID"}, gc=False):
    id: str | None = None
    attempts: list[MapReduceAttempt | None] | None = None


def add_job(
    builder: JobBuilder,
    maps: Iterable[MapReduceTask],
    reduces: Iterable[MapReduceTask],
    properties: Mapping[str, Any],
    trace: Trace,
    note: str,
    startup_ms: int = 0,
) -> None:
    """One container a task, as long as its last attempt and preferring that host. Reduces follow maps."""
    builder.spec["master"] = _size("am", properties, trace.settings.master_size)
    builder.spec["label"] = str(properties.get("mapreduce.job.node-label-expression") or "")
    retried_mib_ms = 0
    for stage, (kind, priority, tasks) in enumerate(
        (("map", MAP_PRIORITY, maps), ("reduce", REDUCE_PRIORITY, reduces))
    ):
        size = _size(kind, properties, trace.settings.container_size)
        batch = builder.batch(Tasks(0, size, kind, priority, delay_ms=startup_ms), stage)
        for number, task in enumerate(tasks):
            *earlier, last = task.attempts or [None]
            retried_mib_ms += size.memory_mib * sum(attempt.duration_ms() for attempt in earlier if attempt)
            if last and (duration_ms := last.duration_ms()):
                batch.add(duration_ms, trace.place(last.host_name), last.start_time)
            else:
                trace.leave_out("no usable times" if last else "no attempt", builder.id, task.id or f"{kind} {number}")
    job = builder.build()
    job.recorded_mib_ms = job.work().get(MEMORY, 0) + retried_mib_ms
    trace.add_job(job, note=note)


def _size(kind: str, properties: Mapping[str, Any], default: Resources) -> Resources:
    if not properties:
        return default
    prefix, memory_keys, cpu_keys = _KEYS[kind]
    names = dict.fromkeys(memory_keys, MEMORY) | dict.fromkeys(cpu_keys, CPU)
    names |= {key: key.removeprefix(prefix) for key in properties if key.startswith(prefix) and key not in names}
    amounts = default.amounts()
    for key, name in names.items():
        if (value := str(properties.get(key) or "-1").strip()) != "-1":
            try:
                amounts.update([parse_amount(name, value)])
            except InputError as error:
                raise InputError(error.cause, place=key) from None
    return Resources.of(amounts)
