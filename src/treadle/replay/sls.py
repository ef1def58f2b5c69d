"""A replay's record as the two files that SLS writes."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from treadle.core.scheduler.amount import ResourceSum
from treadle.model.resources import MILLI
from treadle.replay.record import ReplayRecord
from treadle.replay.tables import write_table
from treadle.words.text import as_cell

RUNTIME_COLUMNS: Final = "JobID real_start_time real_end_time simulate_start_time simulate_end_time"
MOST_SAMPLES: Final = 100_000  # they are a second apart, or as many seconds as keeps to this


def write_sls_output(record: ReplayRecord, folder: Path) -> None:
    rows = [
        [
            as_cell(job.recorded.spec.id),
            job.recorded.submit_ms,
            job.recorded.recorded_finish_ms or 0,
            job.recorded.submit_ms,
            job.finish_ms,
        ]
        for job in record.jobs
        if job.state == "finished"
    ]
    write_table(folder / "jobruntime.csv", RUNTIME_COLUMNS, rows)
    with (folder / "realtimetrack.json").open("w", encoding="utf-8") as file:
        for number, sample in enumerate(_samples(record)):
            file.write(("," if number else "[") + json.dumps(sample) + "\n")
        file.write("]\n")


def _samples(record: ReplayRecord) -> Iterator[dict[str, object]]:
    """What was held at each moment of sampling. Memory is in GiB, as SLS has it."""
    last_ms = max([job.finish_ms or 0 for job in record.jobs] + [row.released_ms for row in record.containers])
    step_ms = 1000 * (last_ms // (1000 * MOST_SAMPLES) + 1)
    jobs = [job for job in record.jobs if job.state != "rejected"]
    submits_ms = sorted([job.recorded.submit_ms for job in jobs])
    finishes_ms = sorted([job.finish_ms for job in jobs if job.finish_ms is not None])
    changes: dict[int, dict[str, ResourceSum]] = defaultdict(lambda: defaultdict(ResourceSum))  # by sample and queue
    counts: dict[int, int] = defaultdict(int)  # the change in the number of containers, by sample
    for row in record.containers:
        size = ResourceSum(row.size.memory_mib, row.size.cpu_milli)
        for moment_ms, sign in [(row.allocated_ms, 1), (row.released_ms, -1)]:
            if moment_ms >= 0:
                number = (moment_ms + step_ms - 1) // step_ms  # of the first sample that sees it
                changes[number][row.job.queue].add(size, sign)
                counts[number] += sign
    containers, total = 0, ResourceSum()
    by_queue = {queue: ResourceSum() for queue in sorted({job.queue for job in jobs})}
    for number, at_ms in enumerate(range(0, last_ms + step_ms, step_ms)):
        containers += counts[number]
        for queue, change in changes.pop(number, {}).items():
            total.add(change)
            by_queue[queue].add(change)
        sample: dict[str, object] = {
            "time": at_ms,
            "running.applications": bisect_right(submits_ms, at_ms) - bisect_right(finishes_ms, at_ms),
            "running.containers": containers,
            "cluster.allocated.memory": total.memory_mib / 1024,
            "cluster.allocated.vcores": total.cpu_milli / MILLI,
            "cluster.available.memory": (record.cluster.memory_mib - total.memory_mib) / 1024,
            "cluster.available.vcores": (record.cluster.cpu_milli - total.cpu_milli) / MILLI,
        }
        for queue, held in by_queue.items():
            sample[f"queue.{queue}.allocated.memory"] = held.memory_mib / 1024
            sample[f"queue.{queue}.allocated.vcores"] = held.cpu_milli / MILLI
        yield sample
