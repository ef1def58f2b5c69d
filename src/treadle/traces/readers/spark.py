"""Spark's event logs. A container is an executor; those of dynamic allocation are wanted in bursts."""

import re
from typing import Any

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_memory_mib, parse_milli
from treadle.traces import demand
from treadle.traces.draft import Draft
from treadle.traces.intake import MAX_TIME_MS, Intake
from treadle.traces.rows import Row
from treadle.traces.source import Source, in_progress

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


class _Amount(Struct, rename=_titled):
    amount: int


class _Event(Struct, rename=lambda field: _titled(field).replace("App Id", "App ID").replace("tor Id", "tor ID")):
    event: str
    timestamp: int = 0
    completion_time: int = 0
    app_id: str = ""
    app_name: str = ""
    user: str = ""
    executor_id: str = ""
    executor_info: _Executor | None = None
    resource_profile_id: int = 0
    executor_resource_requests: dict[str, _Amount] = {}
    spark_properties: dict[str, str] = {}


class _Application:
    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.start: _Event | None = None
        self.last_ms = 0
        self.ended = False
        self.properties: dict[str, str] = {}
        self.profiles: dict[int, dict[str, _Amount]] = {}
        self.added: dict[str, tuple[int, _Executor]] = {}
        self.removed_ms: dict[str, int] = {}

    def hear(self, event: _Event) -> None:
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

    def add_to(self, intake: Intake) -> None:
        if not self.start and not self.added and in_progress(self.path):
            intake.warn("Spark logs passed over, as their application has yet to start: {}")
            return
        if not (start := self.start):
            raise InputError("it has no ApplicationStart event; if the log was rolled, give its whole folder")
        if not self.ended:
            intake.note("Spark applications that had not ended, which last until their last event: {}.")
        queue = self.properties.get("spark.yarn.queue", "")
        spec = {"user": start.user or "default", "name": start.app_name, "queue": queue, "type": "spark"}
        draft = Draft(start.app_id or self.path.name, start.timestamp, master=self._master(), **spec)
        draft.finish_ms = self.last_ms
        grants = sorted(
            (
                demand.Grant(added_ms, self.removed_ms.get(id, self.last_ms), self._executor(executor))
                for id, (added_ms, executor) in self.added.items()
            ),
            key=lambda grant: grant.start_ms,
        )
        model = "elastic" if intake.settings.demand == "auto" else intake.settings.demand
        dynamic = self.properties.get("spark.dynamicAllocation.enabled", "").lower() == "true"
        room = demand.Room([] if dynamic else [(0, MAX_TIME_MS)])  # a fixed set is all wanted from the start
        demand.add_grants(draft, grants, model, start.timestamp, room, intake.settings)
        intake.add_job(draft.job(), note=demand.NOTES[model])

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


class _Logs:
    """A rolled log is several files, which share the end of their names."""

    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self.applications: dict[object, _Application] = {}

    def finish(self) -> None:
        for application in self.applications.values():
            try:
                self.intake.begin_file()
                application.add_to(self.intake)
            except InputError as error:
                raise InputError(error.cause, application.path, error.place) from None


def read(source: Source, intake: Intake) -> None:
    rolled = re.match(r"events_\d+_([^.]+)", source.path.name)
    application = intake.gatherer(_Logs).applications.setdefault(
        rolled[1] if rolled else source.path, _Application(source)
    )
    for event in source.values(_Event):
        application.hear(event)
