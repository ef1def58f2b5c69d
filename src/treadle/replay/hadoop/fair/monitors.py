"""The Fair scheduler's background work: updating demand and shares on an interval, and preempting."""

from collections import deque

from treadle.core.policies.fair.policy import FairPolicy
from treadle.core.policies.fair.tree import FairJob, FairQueueState
from treadle.core.policies.fair.vectors import FairVector, same
from treadle.core.scheduler.records import NEVER, NodeContainer
from treadle.replay.hadoop.asks import HeartbeatAsk
from treadle.replay.hadoop.fair.admission import RunningAppsLimit
from treadle.replay.hadoop.fair.starvation import Starvation
from treadle.replay.hadoop.fair.victims import Victims


class Monitors:
    """The twin of Hadoop's update and preemption threads."""

    def __init__(self, policy: FairPolicy, admission: RunningAppsLimit) -> None:
        self.policy = policy
        self.admission = admission
        self.interval_ms = policy.settings.update_ms
        self.preemption = policy.settings.preemption
        self.starvation = Starvation(policy)
        self.victims = Victims(policy.space, list(policy.cluster.nodes.values()))
        # Each job's asks that name any place, in order of first doing so.
        self.listed: dict[FairJob, dict[HeartbeatAsk, None]] = {}
        self.updated_ms = 0
        self.due_ms = 0  # the next update that is needed even if no job is touched
        self.divided: dict[FairQueueState, FairVector] = {}  # the share of each leaf that its jobs' shares are parts of
        self.kills: deque[tuple[int, list[NodeContainer]]] = deque()

    def kill_ms(self) -> int:
        return self.kills[0][0] if self.kills else NEVER

    def update_ms(self) -> int:
        """The next update that could change anything."""
        due_ms = 0 if self.policy.touched else self.due_ms
        if due_ms == NEVER:
            return NEVER
        earliest_ms = max(due_ms, max(self.policy.cluster.now_ms, self.updated_ms + 1))
        return earliest_ms + -earliest_ms % self.interval_ms

    def update(self) -> None:
        now_ms = self.updated_ms = self.policy.cluster.now_ms
        self.due_ms = NEVER
        self._share_out()
        if self.preemption.enabled:
            starved = self.starvation.look(now_ms, now_ms - self.interval_ms)
            self.due_ms = now_ms if starved else self.starvation.deadline_ms
            for job in starved:
                self._preempt_for(job, now_ms)

    def _share_out(self) -> None:
        size_based, stale = self.policy.settings.size_based_weight, self.admission.changed
        if size_based:
            for job in self.policy.touched:
                stale[job.leaf] = None
        self.policy.refresh()
        for leaf, jobs in self.admission.admitted.items():
            if leaf in stale or not same(self.divided[leaf], leaf.share):
                self.divided[leaf] = leaf.share
                leaf.divide_among_jobs(jobs, size_based)
        stale.clear()

    def _preempt_for(self, job: FairJob, now_ms: int) -> None:
        state = self.starvation.of_job[job]
        kill_ms = now_ms + self.preemption.kill_after_ms
        state.rests_until_ms = kill_ms + self.preemption.rest_ms
        terminating = self.victims.choose(
            job, list(self.listed[job]), state.for_share.memory_mib + state.for_minimum.memory_mib
        )
        if terminating:
            self.kills.append((kill_ms, terminating))

    def note(self, job: FairJob, ask: HeartbeatAsk) -> None:
        """Follows a change in the ask's places."""
        if ask.places:
            self.listed[job][ask] = None
        else:
            self.listed[job].pop(ask, None)

    def arrive(self, job: FairJob) -> None:
        self.listed[job] = {}
        self.starvation.arrive(job, self.policy.cluster.now_ms)

    def leave(self, job: FairJob) -> None:
        del self.listed[job]
        del self.starvation.of_job[job]
