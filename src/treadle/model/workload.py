"""Recorded work, as the trace readers give it to replay."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.model.jobs import JobSpec
from treadle.model.nodes import NodeSpec


class RecordedJob(Struct):
    spec: JobSpec
    submit_ms: int  # from the baseline, as are the recorded times
    durations_ms: Sequence[int]  # by task index
    recorded_start_ms: int | None = None
    recorded_finish_ms: int | None = None
    recorded_delays_ms: Sequence[int] = ()  # from submission to each task's start; empty where that is unknown
    recorded_mib_ms: int | None = None  # all the memory that it held, where the trace says


class Workload(Struct):
    jobs: list[RecordedJob]  # in order of submission, with unique ids
    nodes: list[NodeSpec]  # in file order
    left_out: dict[str, int] = {}  # tasks, by cause
    notes: list[str] = []  # what was assumed or renamed, for the user to read
    baseline_ms: int = 0  # the trace's own time at time 0
    coverage: float | None = None  # the share of recorded memory-seconds that the jobs stand for
