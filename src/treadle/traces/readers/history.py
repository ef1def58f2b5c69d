"""A manager's own history. Version 1 has only ended jobs, each task's last attempt, and no settings."""

from itertools import chain

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.facts import SpendingFact
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Snapshot
from treadle.model.workload import RecordedJob
from treadle.traces.source import CUT_OFF, Source, check_version
from treadle.traces.trace import Trace

VERSION = 2
PARTIAL = "This history leaves out running jobs and earlier attempts, as Treadle did when it was written."


class _Line(Struct):
    treadle_history: int | None = None
    settings: Snapshot | None = None
    spent: list[SpendingFact] | None = None  # before its period
    node: NodeSpec | None = None
    job: RecordedJob | None = None
    note: str = ""
    warning: str = ""
    end: bool = False


def _total(spent: list[SpendingFact]) -> int:
    return sum(sum(fact.by_month.values()) for fact in spent)


def read(source: Source, trace: Trace) -> None:
    ended = False
    for line in source.values(_Line):
        ended = line.end
        if line.treadle_history is not None:
            if line.treadle_history == 1:
                trace.note(PARTIAL)
            else:
                check_version(line.treadle_history, VERSION)
            trace.begin_file()
        if line.settings is not None:
            trace.snapshot = line.settings
        if line.spent is not None and (trace.spent is None or _total(line.spent) < _total(trace.spent)):
            trace.spent = line.spent
        if line.note:
            trace.note(line.note)
        if line.warning:
            trace.warn(line.warning)
        if line.node:
            trace.add_node(line.node)
        if job := line.job:
            count = job.spec.task_count()
            if len(job.durations_ms) != count or len(job.recorded_delays_ms) not in (0, count):
                raise InputError(f"it has {count:,} tasks, but not as many times", place=f"job {job.spec.id}")
            for task, spans in job.idle_spans_ms.items():
                moments_ms = [0, *chain(*spans)]
                if not 0 <= task < count or moments_ms != sorted(moments_ms):
                    raise InputError("its idle spans are out of order, or of no task", place=f"job {job.spec.id}")
            trace.add_job(job, key=("history", job.spec.id, job.submit_ms))
    if not ended:
        raise InputError(CUT_OFF)
