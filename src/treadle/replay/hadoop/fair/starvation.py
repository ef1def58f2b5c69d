"""Which jobs have gone short of their fair share, or their queue of its minimum, for too long."""

from treadle.core.policies.fair.policy import FairPolicy
from treadle.core.policies.fair.tree import FairJob, FairQueueState
from treadle.core.policies.fair.vectors import FairVector, add, least, shortfall
from treadle.core.policies.hadoop.floats import f32
from treadle.core.scheduler.records import NEVER


class StarvationState:
    """How long a job or a leaf queue has been starved, and of how much."""

    def __init__(self, now_ms: int, nothing: FairVector) -> None:
        self.satisfied_ms = now_ms  # when it was last seen to have its due
        self.rests_until_ms = 0  # it is not looked at while preemption on its behalf takes its course
        self.for_share = nothing
        self.for_minimum = nothing


class Starvation:
    """Finds the starved jobs at each update."""

    def __init__(self, policy: FairPolicy) -> None:
        self.policy = policy
        self.space = policy.space
        self.nothing = policy.space.zero()
        self.of_job: dict[FairJob, StarvationState] = {}
        self.of_leaf: dict[FairQueueState, StarvationState] = {}
        self.looked = False  # only preemption does
        self.satisfied: list[StarvationState] = []  # at the last look
        self.deadline_ms = NEVER  # the first moment at which time alone could change what that look found

    def arrive(self, job: FairJob, now_ms: int) -> None:
        self.of_job[job] = StarvationState(now_ms, self.nothing)

    def starved(self, job: FairJob) -> bool:
        """Whether the job may reserve a node. No timeout applies to its share here."""
        return job.below_share() or (self.looked and not self.of_job[job].for_minimum.is_zero())

    def still_owed(self, job: FairJob) -> bool:
        state = self.of_job.get(job)
        return state is not None and (
            not state.for_minimum.is_zero() or (not state.for_share.is_zero() and job.below_share())
        )

    def look(self, now_ms: int, previous_ms: int) -> list[FairJob]:
        """The jobs to preempt for. Looks that were skipped, up to `previous_ms`, would have found what the last did."""
        for state in self.satisfied:
            state.satisfied_ms = previous_ms
        self.satisfied.clear()
        self.deadline_ms, self.looked = NEVER, True
        found: dict[FairJob, None] = {}
        if self._busy():
            for queue in self.policy.by_path.values():
                if queue.leaf:
                    self._look_into(queue, now_ms, found)
        return list(found)

    def _busy(self) -> bool:
        for index in (0, 1):
            unit = self.space.units[index]
            used, total = self.policy.root.used[index] / unit, self.space.total[index] / unit
            if total and f32(f32(used) / f32(total)) > self.policy.settings.preemption.utilization:
                return True
        return False

    def _look_into(self, leaf: FairQueueState, now_ms: int, found: dict[FairJob, None]) -> None:
        line = [job for job in leaf.line if self._reached(self.of_job[job].rests_until_ms, now_ms)]
        for_shares = self.space.zero()
        for job in line:
            state = self.of_job[job]
            due = least(self.space.part(job.share, leaf.fair_share_threshold), job.demand)
            short = self.space.below(job.held, due, leaf.dominant)
            too_long = self._too_long(state, short, leaf.fair_share_timeout_ms, now_ms)
            state.for_share = shortfall(due, job.held) if short and too_long else self.nothing
            if state.for_share.is_zero():
                break
            found[job] = None
            add(for_shares, state.for_share)

        if leaf not in self.of_leaf:
            self.of_leaf[leaf] = StarvationState(leaf.made_ms, self.nothing)
        lacking = shortfall(least(leaf.minimum, leaf.demand), leaf.used)
        too_long = self._too_long(self.of_leaf[leaf], not lacking.is_zero(), leaf.min_share_timeout_ms, now_ms)
        lacking = shortfall(lacking if too_long else self.nothing, for_shares)
        for job in line:
            state = self.of_job[job]
            state.for_minimum = self.nothing
            if not lacking.is_zero():
                wanted = shortfall(job.waiting, state.for_share)
                if self.space.exceeds(wanted, lacking, leaf.dominant):
                    # Hadoop credits the job with what it wants beyond the queue's lack, rather than with the lack.
                    state.for_minimum, lacking = shortfall(wanted, lacking), self.nothing
                else:
                    state.for_minimum, lacking = wanted, shortfall(lacking, wanted)
                found[job] = None

    def _too_long(self, state: StarvationState, short: bool, timeout_ms: int, now_ms: int) -> bool:
        if short:
            return timeout_ms < NEVER and self._reached(state.satisfied_ms + timeout_ms, now_ms)
        state.satisfied_ms = now_ms
        self.satisfied.append(state)
        return False

    def _reached(self, moment_ms: int, now_ms: int) -> bool:
        if now_ms < moment_ms:
            self.deadline_ms = min(self.deadline_ms, moment_ms)
        return now_ms >= moment_ms
