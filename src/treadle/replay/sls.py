"""A replay's record as the two files that SLS writes."""

import json
from pathlib import Path
from typing import Final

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
    track = Track(record)
    with (folder / "realtimetrack.json").open("w", encoding="utf-8") as file:
        for sample in range(track.samples):
            file.write(("," if sample else "[") + json.dumps(track.advance(sample)) + "\n")
        file.write("]\n")


class Held:
    def __init__(self) -> None:
        self.count = 0
        self.memory_mib = 0
        self.cpu_milli = 0

    def add(self, count: int, memory_mib: int, cpu_milli: int) -> None:
        self.count += count
        self.memory_mib += memory_mib
        self.cpu_milli += cpu_milli


class Track:
    """What was held at each moment of sampling."""

    def __init__(self, record: ReplayRecord) -> None:
        last_ms = max([job.finish_ms or 0 for job in record.jobs] + [row.released_ms for row in record.containers])
        self.step_ms = 1000 * (last_ms // (1000 * MOST_SAMPLES) + 1)
        self.samples = self._next_sample(last_ms) + 1
        self.cluster = record.cluster
        self.changes: dict[int, dict[str, Held]] = {}  # by sample and queue
        self.job_changes = [0] * (self.samples + 1)
        self.jobs = 0
        self.held = {queue: Held() for queue in sorted({job.queue for job in record.jobs if job.state != "rejected"})}
        for job in record.jobs:
            if job.state != "rejected":
                self.job_changes[min(self.samples, self._next_sample(job.recorded.submit_ms))] += 1
                self.job_changes[self.samples if job.finish_ms is None else self._next_sample(job.finish_ms)] -= 1
        for row in record.containers:
            memory_mib, cpu_milli = row.size.memory_mib, row.size.cpu_milli
            self._change(row.allocated_ms, row.job.queue).add(1, memory_mib, cpu_milli)
            if row.released_ms >= 0:
                self._change(row.released_ms, row.job.queue).add(-1, -memory_mib, -cpu_milli)

    def _next_sample(self, moment_ms: int) -> int:
        return -(-moment_ms // self.step_ms)

    def _change(self, moment_ms: int, queue: str) -> Held:
        by_queue = self.changes.setdefault(self._next_sample(moment_ms), {})
        return by_queue.get(queue) or by_queue.setdefault(queue, Held())

    def advance(self, sample: int) -> dict[str, object]:
        """Memory is in GiB, as SLS has it."""
        self.jobs += self.job_changes[sample]
        for queue, change in self.changes.pop(sample, {}).items():
            self.held[queue].add(change.count, change.memory_mib, change.cpu_milli)
        total = Held()
        by_queue: dict[str, object] = {}
        for queue, held in self.held.items():
            total.add(held.count, held.memory_mib, held.cpu_milli)
            by_queue[f"queue.{queue}.allocated.memory"] = held.memory_mib / 1024
            by_queue[f"queue.{queue}.allocated.vcores"] = held.cpu_milli / MILLI
        figures: dict[str, object] = {
            "time": sample * self.step_ms,
            "running.applications": self.jobs,
            "running.containers": total.count,
            "cluster.allocated.memory": total.memory_mib / 1024,
            "cluster.allocated.vcores": total.cpu_milli / MILLI,
            "cluster.available.memory": (self.cluster.memory_mib - total.memory_mib) / 1024,
            "cluster.available.vcores": (self.cluster.cpu_milli - total.cpu_milli) / MILLI,
        }
        return figures | by_queue
