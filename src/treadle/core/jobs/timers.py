"""The moments at which a job or one of its attempts needs attention."""

from heapq import heapify, heappop, heappush

from treadle.core.jobs.job import WHOLE_JOB, JobRecord
from treadle.core.scheduler.records import NEVER


class Timers:
    """An entry counts only while its job or attempt still names that moment, so none is ever cancelled."""

    def __init__(self, jobs: dict[str, JobRecord]) -> None:
        self._jobs = jobs
        self._heap: list[tuple[int, int, int, str]] = []
        self._sweep_at = 1000

    def add(self, at_ms: int, job: JobRecord, task: int) -> None:
        if at_ms < NEVER:
            heappush(self._heap, (at_ms, job.serial, task, job.id))
        if len(self._heap) > self._sweep_at:
            self._heap = [entry for entry in self._heap if self._counts(entry)]
            heapify(self._heap)
            self._sweep_at = 2 * len(self._heap) + 1000

    def next_ms(self) -> int:
        while self._heap and not self._counts(self._heap[0]):
            heappop(self._heap)
        return self._heap[0][0] if self._heap else NEVER

    def pop(self) -> tuple[JobRecord, int]:
        """The timer that `next_ms` has just named."""
        _, _, task, job = heappop(self._heap)
        return self._jobs[job], task

    def _counts(self, entry: tuple[int, int, int, str]) -> bool:
        at_ms, serial, task, name = entry
        job = self._jobs.get(name)
        if job is None or job.serial != serial:
            return False
        if task == WHOLE_JOB:
            return job.timer_ms == at_ms
        return task in job.running and job.running[task].timer_ms == at_ms
