"""A manager's own history. A job asks for what it asked for then, and each task lasts as long as its last attempt."""

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.workload import RecordedJob
from treadle.traces.intake import Intake
from treadle.traces.source import CUT_OFF, Source, check_version

VERSION = 1


class _Line(Struct):
    treadle_history: int | None = None
    node: NodeSpec | None = None
    job: RecordedJob | None = None
    end: bool = False


def read(source: Source, intake: Intake) -> None:
    ended = False
    for line in source.values(_Line):
        ended = line.end
        if line.treadle_history is not None:
            check_version(line.treadle_history, VERSION)
            intake.begin_file()
        if line.node:
            intake.add_node(line.node)
        if job := line.job:
            count = job.spec.task_count()
            if len(job.durations_ms) != count or len(job.recorded_delays_ms) not in (0, count):
                raise InputError(f"it has {count:,} tasks, but not as many times", place=f"job {job.spec.id}")
            intake.add_job(job, key=("history", job.spec.id, job.submit_ms))
    if not ended:
        raise InputError(CUT_OFF)
