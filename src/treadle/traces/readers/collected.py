"""What `treadle collect` saw for itself: the memory that each queue held, and gaps in what it saved."""

from msgspec import Struct

from treadle.model.workload import QueueUse
from treadle.traces.source import Source, check_version
from treadle.traces.trace import Trace

VERSION = 1


class UseRecord(Struct, omit_defaults=True):
    treadle_use: int
    start_ms: int = 0
    end_ms: int = 0
    memory_mib: dict[str, int] = {}  # by queue
    gap: str = ""


def read(source: Source, trace: Trace) -> None:
    for entry in source.values(UseRecord):
        check_version(entry.treadle_use, VERSION)
        trace.queue_use += [
            QueueUse(queue, entry.start_ms, entry.end_ms, mib) for queue, mib in entry.memory_mib.items()
        ]
        if entry.gap:
            trace.warn(entry.gap)
