"""Reads a site's limits and outages from a record: from jobs that waited although there was room for them.

Only the record is looked at, so every replay of it gets the same answer, whatever its nodes and settings. Room is
measured against the most that the cluster, and the job's queue, were ever seen to hold.
"""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from operator import neg

from msgspec import Struct

from treadle.model.reasons import JOBS
from treadle.model.resources import MEMORY
from treadle.model.settings.replay import Pause
from treadle.model.workload import RecordedJob, SiteLimits, UserCeiling
from treadle.traces.builder import Stages

SLACK_MS = 300_000  # a scheduler may take this long to start a job that fits
MIN_HELD_JOBS = 3  # that waited at a user's peak, for it to count as a ceiling
MIN_PAUSE_MS = 3_600_000
MIN_PAUSED_USERS = 2  # one user's jobs may be held, or wait for each other
MIN_KNOWN = 0.95  # the part of the jobs whose runs must be recorded
IDLE = 0.5  # of its peak. A fuller cluster may only be keeping room for a large job


class _RecordedRun(Struct, gc=False):
    start_ms: int
    end_ms: int
    submit_ms: int
    user: str
    queue: str
    amounts: dict[str, int]


class _Use:
    """What some jobs held at any time, and how many of them ran."""

    def __init__(self, runs: list[_RecordedRun]) -> None:
        times_ms = [run.end_ms for run in runs] + [run.start_ms for run in runs]  # so that ends come first in a tie
        order = sorted(range(len(times_ms)), key=times_ms.__getitem__)
        self._times_ms = array("q", map(times_ms.__getitem__, order))
        self._levels: dict[str, list[int]] = {}  # before the first of those times, and after each
        for resource in dict.fromkeys(chain.from_iterable([run.amounts for run in runs])):
            amounts = [run.amounts.get(resource, 0) for run in runs]
            changes = [*map(neg, amounts), *amounts]
            self._levels[resource] = list(accumulate(map(changes.__getitem__, order), initial=0))
        self.peaks = {resource: max(levels) for resource, levels in self._levels.items()}

    def held(self, resource: str, time_ms: int) -> int:
        return self._levels[resource][bisect_right(self._times_ms, time_ms)]

    def exceeded(self, run: _RecordedRun, time_ms: int) -> set[str]:
        """The resources that this job would have taken past their peaks."""
        levels, peaks, step = self._levels, self.peaks, bisect_right(self._times_ms, time_ms)
        return {name for name, amount in run.amounts.items() if levels[name][step] + amount > peaks[name]}


class _RecordedUse:
    """The recorded use of the whole cluster, of each queue and of each user."""

    def __init__(self, runs: list[_RecordedRun]) -> None:
        self.runs = runs
        self.cluster = _Use(runs)
        by_user, by_queue = defaultdict(list), defaultdict(list)
        for run in runs:
            by_user[run.user].append(run)
            by_queue[run.queue].append(run)
        self.users = {user: _Use(each) for user, each in by_user.items()}
        self.queues = {queue: _Use(each) if len(by_queue) > 1 else self.cluster for queue, each in by_queue.items()}

    def had_room(self, run: _RecordedRun, time_ms: int) -> bool:
        return all(use.exceeded(run, time_ms) <= {JOBS} for use in (self.cluster, self.queues[run.queue]))

    def was_idle(self, time_ms: int) -> bool:
        peaks = self.cluster.peaks.items()
        return all(self.cluster.held(name, time_ms) <= IDLE * peak for name, peak in peaks if name != JOBS)


def suggested(jobs: Sequence[RecordedJob]) -> SiteLimits | None:
    """None where there is nothing to suggest, or the record is too incomplete to tell free room."""
    runs, partly_known_users = [], set()
    for job in jobs:
        if run := _run(job):
            runs.append(run)
        else:
            partly_known_users.add(job.spec.user)
    if len(runs) < MIN_KNOWN * len(jobs) or not any(run.start_ms - run.submit_ms > SLACK_MS for run in runs):
        return None
    record = _RecordedUse(runs)
    ceilings = tuple(each for each in _ceilings(record) if each.user not in partly_known_users)
    found = SiteLimits(ceilings, tuple(_pauses(record)))
    return found if found.ceilings or found.pauses else None


def _run(job: RecordedJob) -> _RecordedRun | None:
    """The run of a job that took all its room at once, else None. Held or dependent jobs count as not waiting."""
    spec, start_ms, end_ms = job.spec, job.began_ms(), job.recorded_finish_ms
    if end_ms is None or spec.master or not (spec.gang or len(job.durations_ms) == 1):
        return None
    wanted_ms = start_ms if spec.after or spec.held else job.submit_ms
    return _RecordedRun(start_ms, max(end_ms, start_ms + 1), wanted_ms, spec.user, spec.queue, _amounts(spec.stages))


@lru_cache(maxsize=1024)
def _amounts(stages: Stages) -> dict[str, int]:
    amounts = {JOBS: 1}
    for tasks in chain.from_iterable(stages):
        for resource, amount in tasks.size.amounts().items():
            if amount:
                amounts[resource] = amounts.get(resource, 0) + amount * tasks.count
    return amounts


def _ceilings(record: _RecordedUse) -> Iterator[UserCeiling]:
    """Looks at each job shortly before it started: was there room, with its user at their peak?"""
    held_jobs: Counter[str] = Counter()
    causes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for run in record.runs:
        time_ms = run.start_ms - SLACK_MS
        exceeded = record.users[run.user].exceeded(run, time_ms) if run.submit_ms < time_ms else ()
        if exceeded and record.had_room(run, time_ms):
            held_jobs[run.user] += 1
            causes[run.user].update(exceeded)
    for user, count in held_jobs.most_common():
        peaks = record.users[user].peaks
        most = {name: peaks[name] for name in sorted(causes[user]) if causes[user][name] >= MIN_HELD_JOBS}
        if len(most) > 1:
            most.pop(MEMORY, None)  # it only follows the rest, and some traces make it up
        if most:
            running_jobs = most.pop(JOBS, None)
            yield UserCeiling(user, most, running_jobs, count)


def _pauses(record: _RecordedUse) -> Iterator[Pause]:
    """Finds gaps between starts in which jobs waited beside free room.

    Between two starts, room and waiting jobs only grow. So it is enough to look one hour before the second.
    """
    arrivals = sorted(record.runs, key=lambda run: run.submit_ms, reverse=True)
    waiting: list[_RecordedRun] = []
    for start_ms, end_ms in pairwise([-1, *sorted({run.start_ms for run in record.runs})]):
        time_ms = end_ms - MIN_PAUSE_MS
        if time_ms <= start_ms or not record.was_idle(time_ms):
            continue
        while arrivals and arrivals[-1].submit_ms <= time_ms:
            waiting.append(arrivals.pop())
        waiting = [run for run in waiting if run.start_ms > time_ms]
        ready = (run for run in waiting if record.had_room(run, time_ms))
        if len({run.user for run in ready if not record.users[run.user].exceeded(run, time_ms)}) >= MIN_PAUSED_USERS:
            yield Pause(start_ms + 1, end_ms)
