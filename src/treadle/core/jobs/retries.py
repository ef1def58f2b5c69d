"""Keeps a job's waiting tasks away from the nodes on which they, or their siblings, have failed."""

from heapq import heappop, heappush
from typing import Final

from msgspec.structs import replace

from treadle.core.jobs.lifecycles import LiveJob
from treadle.core.jobs.tasks import RetryQueue, TaskAttempt, TaskGroup
from treadle.core.jobs.termination import Termination
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import NEVER
from treadle.model.facts import Streak

FAILURE_STREAK: Final = 5  # failures in a row on one node, after which it is avoided or drained
MINUTE_MS: Final = 60_000
AVOID_MS: Final = 30 * MINUTE_MS  # for which a task waits for another node than the one where it ran and failed


class Blame:
    """For each node, the tasks that failed there and succeeded elsewhere. `NodeController.weigh_blame` acts on it."""

    def __init__(self) -> None:
        self.users: dict[str, tuple[str, ...]] = {}  # by node: whose tasks those were, since its last success
        self.changed: dict[str, None] = {}

    def add(self, node: str, user: str, tasks: int) -> None:
        """One entry of another user is always kept, as failures of two users count for more than those of one."""
        before = self.users.get(node, ())
        other = [name for name in before if name != user][-1:]
        self.users[node] = (*other, *[user] * (min(len(before) + tasks, FAILURE_STREAK) - len(other)))
        self.changed[node] = None

    def clear(self, node: str, but: int = 0) -> None:
        if before := self.users.pop(node, None):
            self.changed[node] = None
            if but:
                self.users[node] = before[-but:]


class Retrier:
    """Notes where tasks fail and succeed, and sets the nodes that each request avoids."""

    def __init__(self, scheduler: Scheduler, termination: Termination) -> None:
        self.blame = Blame()
        self.jobs: dict[LiveJob, None] = {}  # that have had a failure
        self._scheduler = scheduler
        self._termination = termination

    def succeeded(self, job: LiveJob, attempt: TaskAttempt, node: str) -> None:
        for name in attempt.failed_on:
            self.blame.add(name, job.app.user, 1)
        attempt.failed_on = ()
        self.blame.clear(node)
        job.streaks.pop(node, None)
        for name, streak in job.streaks.items():
            if streak.failures >= FAILURE_STREAK and not streak.blamed:
                job.streaks[name] = replace(streak, blamed=True)
                self.blame.add(name, job.app.user, FAILURE_STREAK)

    def failed(self, job: LiveJob, attempt: TaskAttempt, node: str) -> None:
        """Counts failures in a row. A node that fails tasks at once is always free, and could use up a whole array."""
        now_ms, group = self._scheduler.cluster.now_ms, attempt.group
        if attempt.failed_on != attempt.unstarted_on:  # on the minute, so that many share a timer
            attempt.avoid_until_ms = (now_ms + AVOID_MS) // MINUTE_MS * MINUTE_MS
        if group.count > 1 and group.independent:
            failures = job.streaks[node].failures + 1 if node in job.streaks else 1
            job.streaks[node] = Streak(node, failures, now_ms)

    def put_back(self, job: LiveJob, attempt: TaskAttempt) -> None:
        attempt.group.put_back(attempt.task, attempt.retry_ms, attempt.failed_on)
        if attempt.avoid_until_ms:
            heappush(job.avoidance_ends, (attempt.avoid_until_ms, attempt.task))

    def end_avoidance(self, job: LiveJob) -> int:
        """Lets tasks that have waited for long enough return to where they failed. Returns when the next may."""
        changed: dict[TaskGroup, None] = {}
        while job.avoidance_ends:
            at_ms, task = job.avoidance_ends[0]
            attempt = job.past.get(task)
            if attempt is not None and attempt.avoid_until_ms == at_ms:
                if at_ms > self._scheduler.cluster.now_ms:
                    break
                attempt.failed_on, attempt.avoid_until_ms = attempt.unstarted_on, 0
                self._termination.write(attempt)
                changed[attempt.group] = None
            heappop(job.avoidance_ends)
        for group in changed:
            for task in group.take_retries():
                group.put_back(task, job.past[task].retry_ms, job.past[task].failed_on)
        return job.avoidance_ends[0][0] if job.avoidance_ends and job.ending is None else NEVER

    def avoid_failed_nodes(self, job: LiveJob, group: TaskGroup) -> int:
        """Keeps its request off the nodes where no waiting task should go. Returns when that is next to change."""
        if group.retries is None and not job.streaks:
            return NEVER
        group.retries = retries = group.retries or RetryQueue()
        self.jobs[job] = None
        request, next_ms = group.request, retries.due_ms()
        if group.independent:
            nodes = () if group.has_line() else retries.avoided_by_all(request)
            ends_ms = {name: _excluded_until_ms(streak) for name, streak in job.streaks.items()}
            excluded = [name for name, end_ms in ends_ms.items() if end_ms > self._scheduler.cluster.now_ms]
            next_ms = min([next_ms, *[ends_ms[name] for name in excluded]])
            both = tuple(sorted({*nodes, *excluded}))
            self._scheduler.avoid(request, both if excluded and request.could_run_without(both) else nodes)
        elif group.waiting == group.count:
            members = [job.past[task] for task in sorted(job.past) if job.past[task].group is group]
            failed_on = {node: None for attempt in members for node in attempt.failed_on}
            self._scheduler.avoid(request, request.avoidable(tuple(failed_on)))
        return NEVER if job.ending else next_ms

    def nodes_changed(self) -> None:
        """A retry may have somewhere else to go now, or nowhere."""
        for job in self.jobs:
            for group in job.all_groups():
                if group.retries is not None:
                    group.retries.nodes_changed()
                    self.avoid_failed_nodes(job, group)


def _excluded_until_ms(streak: Streak) -> int:
    """A node is avoided only for a while, as the tasks may be to blame. Each further failure doubles the time."""
    failures: int = streak.failures
    return 0 if failures < FAILURE_STREAK else int(streak.latest_ms) + (MINUTE_MS << min(failures - FAILURE_STREAK, 20))
