"""Hadoop's maxRunningApps: a job counts as running from the moment that it is let in, and the rest are parked."""

from treadle.core.scheduler.fair.policy import FairPolicy
from treadle.core.scheduler.fair.tree import Job, Queue


class Admission:
    def __init__(self, policy: FairPolicy) -> None:
        self.policy = policy
        self.admitted: dict[Queue, list[Job]] = {}  # by leaf, in order of admission
        self.changed: dict[Queue, None] = {}  # the leaves where that has changed; the placer empties it
        self.by_leaf: dict[Queue, dict[Job, None]] = {}  # the parked, in order of arrival
        self.by_user: dict[str, dict[Job, None]] = {}
        self.parked = 0

    def arrive(self, job: Job) -> None:
        if self.policy.running_limit(job) is None:
            job.admitted = True
            self.admitted.setdefault(job.leaf, []).append(job)
            self.changed[job.leaf] = None
        else:
            job.parked = True
            self.parked += 1
            self.by_leaf.setdefault(job.leaf, {})[job] = None
            self.by_user.setdefault(job.user, {})[job] = None
        self.policy.review(job)

    def leave(self, job: Job) -> None:
        """Follows a job's dismissal, letting in the oldest of those that it kept out."""
        if job.parked:
            self._unpark(job)
            return
        self.admitted[job.leaf].remove(job)
        if not self.admitted[job.leaf]:
            del self.admitted[job.leaf]
        self.changed[job.leaf] = None
        while self.parked:
            lines: list[dict[Job, None]] = []
            freed = [queue for queue in job.leaf.lineage if queue.running == queue.max_running - 1]
            if freed:
                self._gather(freed[-1], lines)
            lines.append(self.by_user.get(job.user, {}))
            oldest = self._oldest_allowed(lines)
            if oldest is None:
                return
            self._unpark(oldest)
            self.arrive(oldest)

    def _gather(self, queue: Queue, lines: list[dict[Job, None]]) -> None:
        if queue.running < queue.max_running:
            if queue in self.by_leaf:
                lines.append(self.by_leaf[queue])
            for child in queue.children:
                self._gather(child, lines)

    def _oldest_allowed(self, lines: list[dict[Job, None]]) -> Job | None:
        oldest: Job | None = None
        for line in lines:
            for job in line:
                if oldest is not None and job.submit_ms >= oldest.submit_ms:
                    break
                if self.policy.running_limit(job) is None:
                    oldest = job
                    break
        return oldest

    def _unpark(self, job: Job) -> None:
        job.parked = False
        self.parked -= 1
        del self.by_leaf[job.leaf][job]
        del self.by_user[job.user][job]
