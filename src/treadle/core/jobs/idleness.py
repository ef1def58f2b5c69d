"""The rule by which idle GPUs come back.

A task whose GPUs have been idle for its idle limit is reclaimable. Preemption picks it only for a job that waits for
such GPUs and could then start. It is warned, and when its notice is over it is stopped, unless the cause has gone.
Only a measurement makes a task idle. What is not measured, or is on a node out of reach, counts as working.
"""

from treadle.core.jobs.lifecycles import LiveJob
from treadle.core.jobs.tasks import TaskAttempt
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.model.idleness import idle_limit_ms
from treadle.model.reasons import IdleHolder
from treadle.model.settings import Settings


class IdleRule:
    def __init__(self, scheduler: Scheduler, settings: Settings, jobs: dict[str, LiveJob]) -> None:
        self._scheduler = scheduler
        self._settings = settings
        self._jobs = jobs

    def review(self, job: LiveJob, attempt: TaskAttempt) -> int:
        """Tells the scheduler whether the attempt is idle, and reclaimable. Returns when to review it again."""
        container = attempt.container
        assert container is not None
        since_ms = attempt.idle_since_ms if container.node.up else NEVER
        if since_ms == NEVER and container.idle_since_ms == NEVER:
            return NEVER
        due_ms = self._reclaimable_ms(job, since_ms)
        reclaimable = due_ms <= self._scheduler.cluster.now_ms
        self._scheduler.note_idle(container, since_ms, reclaimable)
        return NEVER if reclaimable else due_ms

    def _reclaimable_ms(self, job: LiveJob, since_ms: int) -> int:
        limit_ms: int | None = idle_limit_ms(job.spec, job.app.queue, self._settings)
        return NEVER if limit_ms is None or since_ms == NEVER else since_ms + limit_ms

    def spares(self, attempt: TaskAttempt) -> bool:
        """At the end of its notice: whether it works again, has been given more time, or the other job has gone."""
        assert attempt.container is not None
        waiter = self._jobs.get(attempt.reclaimed_for)
        if waiter is None or not waiter.app.asks:
            return True
        return not all(each.reclaimable for each in self._scheduler.victims_with(attempt.container))

    def holders(self, waiter: LiveJob | None = None) -> list[IdleHolder]:
        """The jobs with idle GPUs, longest idle first; with a waiter, only those whose GPUs it could use."""
        if waiter is None:
            containers = self._scheduler.idle_containers(None)
        else:
            requests = [group.request for group in waiter.all_groups() if group.request.pending]
            containers = [each for request in requests for each in self._scheduler.idle_containers(request)]
        by_job: dict[str, dict[NodeContainer, None]] = {}
        for container in containers:
            by_job.setdefault(container.app.id, {})[container] = None
        found = [self._holder(self._jobs[name], list(held)) for name, held in by_job.items()]
        return sorted(found, key=lambda holder: (holder.since_ms, holder.job))

    def of(self, job: LiveJob) -> IdleHolder | None:
        containers = [each for each in job.app.containers if each.idle_since_ms < NEVER]
        return self._holder(job, containers) if containers else None

    def _holder(self, job: LiveJob, containers: list[NodeContainer]) -> IdleHolder:
        since_ms = min([each.idle_since_ms for each in containers])
        attempts = [job.running[each.task] for each in containers]
        stops_ms = [each.stop_ms for each in attempts if each.stop_cause == "idle" and not self.spares(each)]
        reclaimable_ms = self._reclaimable_ms(job, since_ms)
        return IdleHolder(
            job.id,
            job.spec.user,
            tuple(sorted({each.node.name for each in containers})),
            sum([milli for each in containers for milli in each.size.named_milli.values()]),
            since_ms,
            None if reclaimable_ms == NEVER else reclaimable_ms,
            min(stops_ms) if stops_ms else None,
        )
