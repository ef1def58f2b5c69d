"""SWIM's samples, which have only bytes. Tasks are counted and timed from those, and reduces follow maps."""

from treadle.model.job import MAP_PRIORITY, REDUCE_PRIORITY, Tasks
from treadle.traces.builder import JobBuilder
from treadle.traces.rows import milliseconds, natural, untitled_rows
from treadle.traces.source import Source
from treadle.traces.trace import Trace
from treadle.words.amounts import duration, memory

_MIB = 1 << 20
_COLUMNS = ("name", "submit", "gap", "input", "shuffle", "output")


def read(source: Source, trace: Trace) -> None:
    settings = trace.settings
    trace.note(
        f"SWIM has no tasks or durations. There is a map for each {memory(settings.block_mib)} of input (replay.block)"
        f" and a reduce for each {memory(settings.reduce_input_mib)} of shuffle (replay.reduce_input). A task takes"
        f" {duration(settings.task_startup_ms)} (replay.task_startup), and a second for each"
        f" {memory(settings.per_second_mib)} that it reads or writes (replay.per_second)."
    )
    for row in untitled_rows(source.lines(), _COLUMNS, surplus=True):
        builder = JobBuilder(
            row.text("name"), row.need("submit", milliseconds), type="mapreduce", master=settings.master_size
        )
        input_bytes, shuffle_bytes, output_bytes = (row.need(name, natural) for name in _COLUMNS[3:])
        maps = max(1, -(-input_bytes // (settings.block_mib * _MIB)))
        reduces = -(-shuffle_bytes // (settings.reduce_input_mib * _MIB))
        stages = (
            ("map", MAP_PRIORITY, maps, input_bytes + (shuffle_bytes or output_bytes)),
            ("reduce", REDUCE_PRIORITY, reduces, shuffle_bytes + output_bytes),
        )
        for stage, (kind, priority, count, moved_bytes) in enumerate(stages):
            if count:
                duration_ms = settings.task_startup_ms + moved_bytes * 1000 // (count * settings.per_second_mib * _MIB)
                builder.batch(Tasks(0, settings.container_size, kind, priority), stage).add(duration_ms, count=count)
        trace.add_job(builder.build())
