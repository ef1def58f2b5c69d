"""SLS's SYNTH files, which describe jobs by distributions. The same seed gives the same jobs, though not SLS's."""

from math import log, sqrt
from random import Random
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert

from treadle.model.errors import InputError
from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Place, Tasks
from treadle.model.resources import MILLI, Resources
from treadle.model.workload import MAX_TASKS, TOO_MANY_TASKS
from treadle.traces.builder import NOWHERE, JobBuilder
from treadle.traces.source import Source
from treadle.traces.trace import MAX_JOBS, MAX_NODES, Trace

Amount = Annotated[float, Meta(ge=0, le=1e12)]
MIN_MEMORY_MIB = 1024


class _Distribution(Struct):
    val: Amount | None = None
    std: Amount | None = None
    dist: Literal["LOGNORM", "NORM"] = "LOGNORM"
    discrete: list[Amount] = []
    weights: list[Amount] | None = None

    def __post_init__(self) -> None:
        if (self.val is None) == (not self.discrete):
            raise ValueError("give either val or discrete")
        if self.weights is not None and (len(self.weights) != len(self.discrete) or not any(self.weights)):
            raise ValueError("give one weight for each value, and not all of them 0")

    def draw(self, random: Random) -> float:
        if self.val is None:
            return random.choices(self.discrete, self.weights)[0]
        if self.std is None or not self.val:
            return self.val
        std = self.std or self.val / 6  # as in SLS
        if self.dist == "NORM":
            return random.normalvariate(self.val, std)
        variance = log(1 + (std / self.val) ** 2)
        return random.lognormvariate(log(self.val) - variance / 2, sqrt(variance))


class _TaskClass(Struct):
    count: _Distribution
    time: _Distribution
    max_memory: _Distribution
    max_vcores: _Distribution
    type: str = "map"


class _JobClass(Struct):
    tasks: list[_TaskClass]
    class_name: str = ""
    user_name: str = "default"
    class_weight: Amount = 1
    type: Literal["mapreduce", "stream", "dag"] = "mapreduce"
    duration: _Distribution | None = None


class _Bucket(Struct):
    time: Annotated[int, Meta(ge=0)]
    weight: Amount


class _SynthWorkload(Struct):
    job_classes: list[dict[str, Any]]
    time_distribution: list[_Bucket]
    workload_weight: Amount = 1
    queue_name: str = "default"


class _SynthFile(Struct):
    num_jobs: Annotated[int, Meta(ge=0, le=MAX_JOBS)]
    workloads: list[_SynthWorkload]
    num_nodes: Annotated[int, Meta(ge=0, le=MAX_NODES)] = 0
    nodes_per_rack: Annotated[int, Meta(gt=0)] = 1
    rand_seed: int = 0


def read(source: Source, trace: Trace) -> None:
    trace.from_zero = True
    trace.note("SYNTH's jobs are drawn with its seed. Task times are milliseconds, and reservations are not made.")
    for synth in source.values(_SynthFile):
        random, racks = Random(synth.rand_seed), max(1, synth.num_nodes // synth.nodes_per_rack)
        places = [trace.place(f"/rack{number % racks}/node{number}") for number in range(synth.num_nodes)]
        classes = [[_class(keys) for keys in workload.job_classes] for workload in synth.workloads]
        for _ in range(synth.num_jobs):
            chosen = _choose(random, [each.workload_weight for each in synth.workloads], "workloads")
            workload = synth.workloads[chosen]
            kind = classes[chosen][_choose(random, [each.class_weight for each in classes[chosen]], "job_classes")]
            spec = {"user": kind.user_name, "queue": workload.queue_name, "name": kind.class_name, "type": kind.type}
            submit_ms = _submit_s(random, workload.time_distribution) * 1000
            builder = JobBuilder(f"job_{len(trace.entries)}", submit_ms, master=trace.settings.master_size, **spec)
            _add_tasks(builder, kind, places, random)
            trace.add_job(builder.build())


def _class(keys: dict[str, Any]) -> _JobClass:
    """The older style has a pair of keys for each sample, and always maps and reduces."""

    def sample(name: str, default: int) -> dict[str, Any]:
        return {"val": keys.get(f"{name}_avg", default), "std": keys.get(f"{name}_stddev")}

    groups = [
        {"type": kind, "count": sample(f"{kind[0]}tasks", 0), "time": sample(f"{kind[0]}time", 1)}
        | {name: sample(f"{kind}_{name}", 1) for name in ("max_memory", "max_vcores")}
        for kind in ("map", "reduce")
    ]
    return convert({"tasks": groups, "duration": sample("dur", 0)} | keys, _JobClass, strict=False)


def _choose(random: Random, weights: list[float], key: str) -> int:
    if not any(weights):
        raise InputError("it needs an entry with a weight above 0", place=key)
    return random.choices(range(len(weights)), weights)[0]


def _submit_s(random: Random, buckets: list[_Bucket]) -> int:
    chosen = _choose(random, [bucket.weight for bucket in buckets], "time_distribution")
    first_s, next_s = buckets[chosen].time, buckets[min(chosen + 1, len(buckets) - 1)].time
    return random.randrange(first_s, next_s) if next_s > first_s else first_s


def _add_tasks(builder: JobBuilder, kind: _JobClass, places: list[Place], random: Random) -> None:
    if kind.type == "stream" and kind.duration:
        builder.spec |= {"service": True, "lifetime_ms": max(1, round(kind.duration.draw(random))) * 1000}
    for group in kind.tasks:
        memory_mib, vcores = round(group.max_memory.draw(random)), round(group.max_vcores.draw(random))
        size = Resources(max(MIN_MEMORY_MIB, memory_mib), max(1, vcores) * MILLI)
        reduces = kind.type == "mapreduce" and group.type == "reduce"
        batch = builder.batch(Tasks(0, size, group.type, REDUCE_PRIORITY if reduces else MAP_PRIORITY), reduces)
        if (count := round(group.count.draw(random))) > MAX_TASKS:
            raise InputError(TOO_MANY_TASKS)
        for _ in range(count):
            batch.add(max(1, round(group.time.draw(random))), random.choice(places) if places else NOWHERE)
