"""A manager's own history. Version 1 has only ended jobs, each task's last attempt, and no settings."""

from msgspec import Struct

from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.settings.snapshot import Snapshot
from treadle.model.workload import RecordedJob
from treadle.traces.intake import Intake
from treadle.traces.source import CUT_OFF, Source, check_version

VERSION = 2
PARTIAL = "This history leaves out running jobs and earlier attempts, as Treadle did when it was written."


class _Line(Struct):
    treadle_history: int | None = None
    settings: Snapshot | None = None
    node: NodeSpec | None = None
    job: RecordedJob | None = None
    note: str = ""
    warning: str = ""
    end: bool = False


def read(source: Source, intake: Intake) -> None:
    ended = False
    for line in source.values(_Line):
        ended = line.end
        if line.treadle_history is not None:
            if line.treadle_history == 1:
                intake.note(PARTIAL)
            else:
                check_version(line.treadle_history, VERSION)
            intake.begin_file()
        if line.settings is not None:
            intake.snapshot = line.settings
        if line.note:
            intake.note(line.note)
        if line.warning:
            intake.warn(line.warning)
        if line.node:
            intake.add_node(line.node)
        if job := line.job:
            count = job.spec.task_count()
            if len(job.durations_ms) != count or len(job.recorded_delays_ms) not in (0, count):
                raise InputError(f"it has {count:,} tasks, but not as many times", place=f"job {job.spec.id}")
            intake.add_job(job, key=("history", job.spec.id, job.submit_ms))
    if not ended:
        raise InputError(CUT_OFF)
