"""Jobs that were submitted as one array, and are each a job of their own, as in Slurm."""

from treadle.core.jobs.lifecycles import LiveJob


class JobArray:
    """An array's live elements. Only those within its cap ask for room."""

    def __init__(self, max_running: int | None) -> None:
        self.elements: dict[LiveJob, None] = {}  # in order of submission
        self.unstarted: set[LiveJob] = set()
        self.max_running = max_running
        self._within_cap: dict[LiveJob, None] = {}

    def add(self, job: LiveJob, running: bool) -> None:
        self.elements[job] = None
        job.throttled = self.max_running is not None and not running
        if running:
            self._within_cap[job] = None
        if job.start_ms is None:
            self.unstarted.add(job)

    def remove(self, job: LiveJob) -> None:
        del self.elements[job]
        self._within_cap.pop(job, None)
        self.unstarted.discard(job)

    def throttle(self) -> list[LiveJob]:
        """Lets in those that run, and then the earliest that could. Returns those for which that is a change."""
        allowed = {job: None for job in self._within_cap if job.running}
        for job in self.elements:
            if len(allowed) >= (self.max_running or 0):
                break
            if job.is_eligible():
                allowed[job] = None
        changed = [job for job in self._within_cap if job not in allowed]
        changed += [job for job in allowed if job not in self._within_cap]
        for job in changed:
            job.throttled = job not in allowed
        self._within_cap = allowed
        return changed
