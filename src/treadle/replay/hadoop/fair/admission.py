"""Hadoop's maxRunningApps: a job counts as running from the moment that it is let in, and the rest are parked."""

from treadle.core.policies.fair.policy import FairPolicy
from treadle.core.policies.fair.tree import FairJob, FairQueueState
from treadle.core.policies.hadoop.ties import oldest_first


class RunningAppsLimit:
    """The twin of Hadoop's MaxRunningAppsEnforcer."""

    def __init__(self, policy: FairPolicy) -> None:
        self.policy = policy
        self.admitted: dict[FairQueueState, list[FairJob]] = {}  # by leaf, in order of admission
        self.changed: dict[FairQueueState, None] = {}  # the leaves where that has changed; the monitors empty it
        self.by_leaf: dict[FairQueueState, list[FairJob]] = {}  # the parked, in order of arrival
        self.by_user: dict[str, list[FairJob]] = {}

    def arrive(self, job: FairJob) -> None:
        if self.policy.running_limit(job) is None:
            self._admit(job)
        else:
            job.parked = True
            self.by_leaf.setdefault(job.leaf, []).append(job)
            self.by_user.setdefault(job.user, []).append(job)

    def leave(self, job: FairJob) -> None:
        """Follows a job's dismissal."""
        if job.parked:
            self._strike(job)
            return
        self.admitted[job.leaf].remove(job)
        if not self.admitted[job.leaf]:
            del self.admitted[job.leaf]
        self.changed[job.leaf] = None
        self._replace(job)

    def _replace(self, gone: FairJob) -> None:
        """Lets in the oldest of those that the job kept out, by its queues' limits or by its user's."""
        lines: list[list[FairJob]] = []
        freed = [queue for queue in gone.leaf.lineage if queue.running == queue.max_running - 1]
        if freed:
            self._gather(freed[-1], lines)
        if self.policy.places_left(gone.user) == 1:
            lines.append(self.by_user.get(gone.user, []))
        let_in = []
        for job in oldest_first(lines):
            if not (freed and freed[-1].running < freed[-1].max_running) and self.policy.places_left(gone.user) != 1:
                break
            if job.parked and self.policy.running_limit(job) is None:
                self._admit(job)
                let_in.append(job)
        for job in let_in:
            self._strike(job)

    def _gather(self, queue: FairQueueState, lines: list[list[FairJob]]) -> None:
        if queue.running < queue.max_running:
            if queue.leaf:
                lines.append(self.by_leaf.get(queue, []))
            for child in queue.children:
                self._gather(child, lines)

    def _admit(self, job: FairJob) -> None:
        job.admitted, job.parked = True, False
        self.admitted.setdefault(job.leaf, []).append(job)
        self.changed[job.leaf] = None
        self.policy.review(job)

    def _strike(self, job: FairJob) -> None:
        self.by_leaf[job.leaf].remove(job)
        self.by_user[job.user].remove(job)
