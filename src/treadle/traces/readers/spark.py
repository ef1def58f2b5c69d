"""Spark's event logs. A container is an executor; those of dynamic allocation are wanted in bursts."""

import re
from typing import Any

from msgspec import Struct

from treadle.model.errors import InputError, blaming
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib, parse_milli
from treadle.traces import demand
from treadle.traces.builder import JobBuilder
from treadle.traces.rows import Row
from treadle.traces.source import Source, in_progress
from treadle.traces.trace import MAX_TIME_MS, Trace

MIN_OVERHEAD_MIB = 384
OVERHEAD = 0.1  # of the heap, where none is set


def _titled(field: str) -> str:
    return field.replace("_", " ").title()


def _factor(text: str) -> float:
    if not re.fullmatch(r"\d{0,6}\.?\d+", text):
        raise InputError(f"{text!r} is not a fraction, such as 0.2")
    return float(text)


def _bytes_as_mib(text: str) -> int:
    return int(text) >> 20 if text.isdecimal() and len(text) < 19 else parse_memory_mib(text)


class _Executor(Struct, rename=_titled):
    total_cores: int = 1
    resource_profile_id: int = 0


class _ExecutorRequest(Struct, rename=_titled):
    amount: int


class _SparkEvent(Struct, rename=lambda field: _titled(field).replace("App Id", "App ID").replace("tor Id", "tor ID")):
    event: str
    timestamp: int = 0
    completion_time: int = 0
    app_id: str = ""
    app_name: str = ""
    user: str = ""
    executor_id: str = ""
    executor_info: _Executor | None = None
    resource_profile_id: int = 0
    executor_resource_requests: dict[str, _ExecutorRequest] = {}
    spark_properties: dict[str, str] = {}


class _SparkApplication:
    """One application's executors and properties, collected from its events."""

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.start: _SparkEvent | None = None
        self.last_ms = 0
        self.ended = False
        self.properties: dict[str, str] = {}
        self.profiles: dict[int, dict[str, _ExecutorRequest]] = {}
        self.added: dict[str, tuple[int, _Executor]] = {}
        self.removed_ms: dict[str, int] = {}

    def add_event(self, event: _SparkEvent) -> None:
        self.last_ms = max(self.last_ms, event.timestamp, event.completion_time)
        match event.event.removeprefix("SparkListener"):
            case "ApplicationStart":
                self.start = event
            case "ApplicationEnd":
                self.ended = True
            case "EnvironmentUpdate":
                self.properties |= {key: value for key, value in event.spark_properties.items() if len(value) < 256}
            case "ResourceProfileAdded":
                self.profiles[event.resource_profile_id] = event.executor_resource_requests
            case "ExecutorAdded" if event.executor_info and event.executor_id != "driver":
                self.added[event.executor_id] = event.timestamp, event.executor_info
            case "ExecutorRemoved":
                self.removed_ms.setdefault(event.executor_id, event.timestamp)

    def add_to(self, trace: Trace) -> None:
        if not self.start and not self.added and in_progress(self.path):
            trace.warn("Spark logs passed over, as their application has yet to start: {}")
            return
        if not (start := self.start):
            raise InputError("it has no ApplicationStart event; if the log was rolled, give its whole folder")
        if not self.ended:
            trace.note("Spark applications that had not ended, which last until their last event: {}.")
        queue = self.properties.get("spark.yarn.queue", "")
        spec = {"user": start.user or "default", "name": start.app_name, "queue": queue, "type": "spark"}
        builder = JobBuilder(start.app_id or self.path.name, start.timestamp, master=self._master(), **spec)
        builder.finish_ms = self.last_ms
        grants = sorted(
            (
                demand.RecordedContainer(added_ms, self.removed_ms.get(id, self.last_ms), self._executor(executor))
                for id, (added_ms, executor) in self.added.items()
            ),
            key=lambda grant: grant.start_ms,
        )
        model = "elastic" if trace.settings.demand == "auto" else trace.settings.demand
        dynamic = self.properties.get("spark.dynamicAllocation.enabled", "").lower() == "true"
        room = demand.FreeTime([] if dynamic else [(0, MAX_TIME_MS)])  # a fixed set is all wanted from the start
        demand.add_grants(builder, grants, model, start.timestamp, room, trace.settings)
        trace.add_job(builder.build(), note=demand.NOTES[model])

    def _master(self) -> Resources:
        on_cluster = self.properties.get("spark.submit.deployMode") == "cluster"
        return self._size("driver" if on_cluster else "yarn.am", 1024 if on_cluster else 512, {})

    def _executor(self, executor: _Executor) -> Resources:
        asked = {name: each.amount for name, each in self.profiles.get(executor.resource_profile_id, {}).items()}
        return self._size("executor", 1024, asked | {"cores": executor.total_cores})

    def _size(self, role: str, default_mib: int, asked: dict[str, int]) -> Resources:
        """A resource profile's amounts go before the properties'."""
        keys = Row(self.properties, {})

        def amount(name: str, key: str, default: int, parse: Any = parse_memory_mib) -> int:
            return asked.get(name) or keys.get(key, parse, default)

        heap_mib = amount("memory", f"spark.{role}.memory", default_mib)
        least_mib = keys.get(f"spark.{role}.minMemoryOverhead", parse_memory_mib, MIN_OVERHEAD_MIB)
        usual_mib = max(least_mib, int(heap_mib * keys.get(f"spark.{role}.memoryOverheadFactor", _factor, OVERHEAD)))
        usual_mib = keys.get(f"spark.yarn.{role}.memoryOverhead", parse_memory_mib, usual_mib)
        overhead_mib = amount("memoryOverhead", f"spark.{role}.memoryOverhead", usual_mib)
        off_heap = role == "executor" and keys.text("spark.memory.offHeap.enabled").lower() == "true"
        more_mib = amount("offHeap", "spark.memory.offHeap.size" * off_heap, 0, _bytes_as_mib) + amount(
            "pyspark.memory", f"spark.{role}.pyspark.memory", 0
        )
        return Resources.of(
            {
                MEMORY: heap_mib + overhead_mib + more_mib,
                CPU: asked.get("cores", 0) * MILLI or keys.get(f"spark.{role}.cores", parse_milli, MILLI),
                GPU: asked.get("gpu", 0) * MILLI or keys.get(f"spark.{role}.resource.gpu.amount", parse_milli, 0),
            }
        )


class _SparkLogs:
    """A rolled log is several files, which share the end of their names."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.applications: dict[object, _SparkApplication] = {}

    def finish(self) -> None:
        for application in self.applications.values():
            self.trace.begin_file()
            with blaming(str(application.path)):
                application.add_to(self.trace)


def read(source: Source, trace: Trace) -> None:
    rolled = re.match(r"events_\d+_([^.]+)", source.path.name)
    application = trace.gatherer(_SparkLogs).applications.setdefault(
        rolled[1] if rolled else source.path, _SparkApplication(source)
    )
    for event in source.values(_SparkEvent):
        application.add_event(event)
