"""How much each queue and user held over time, as replayed and as recorded."""

from collections import defaultdict

from treadle.model.resources import MEMORY, Resources
from treadle.model.summary import Timeline
from treadle.model.workload import Workload
from treadle.replay.record import JobRow, ReplayRecord


class Curve:
    """For how many milliseconds of each step something was held. Adding a period takes constant time."""

    def __init__(self, steps: int, step_ms: int) -> None:
        self.step_ms = step_ms
        self.end_ms = steps * step_ms
        self.changes = [0] * (steps + 2)  # from one step's total to the next

    def add(self, start_ms: int, end_ms: int, weight: int) -> None:
        self._from(start_ms, weight)
        self._from(end_ms, -weight)

    def _from(self, moment_ms: int, weight: int) -> None:
        moment_ms = max(0, min(moment_ms, self.end_ms))
        step, before_ms = moment_ms // self.step_ms, moment_ms % self.step_ms
        self.changes[step] += weight * (self.step_ms - before_ms)
        self.changes[step + 1] += weight * before_ms

    def absorb(self, other: "Curve", weight: int) -> None:
        for step, change in enumerate(other.changes):
            self.changes[step] += weight * change

    def totals(self) -> list[int]:
        totals, total = [], 0
        for change in self.changes[:-2]:
            total += change
            totals.append(total)
        return totals


class Holding:
    """The containers of one size that one user held in one queue."""

    def __init__(self, job: JobRow, size: Resources, curve: Curve) -> None:
        self.job = job  # the first of those that share this queue, cohort and user
        self.amounts = size.amounts()
        self.curve = curve
        self.held_ms = 0  # within the makespan
        self.preempted_ms = 0


def holdings(record: ReplayRecord, last_ms: int, steps: int, step_ms: int) -> list[Holding]:
    found: dict[tuple[str, str, str, Resources], Holding] = {}
    latest: dict[JobRow, tuple[Resources, Holding]] = {}  # a job's next container is most often like its last
    for row in record.containers:
        known = latest.get(row.job)
        if known is not None and known[0] is row.size:
            holding = known[1]
        else:
            key = (row.job.queue, row.job.cohort, row.job.recorded.spec.user, row.size)
            if key not in found:
                found[key] = Holding(row.job, row.size, Curve(steps, step_ms))
            holding = found[key]
            latest[row.job] = (row.size, holding)
        end_ms = last_ms if row.released_ms < 0 else min(row.released_ms, last_ms)
        if end_ms > row.allocated_ms:
            holding.curve.add(row.allocated_ms, end_ms, 1)
            holding.held_ms += end_ms - row.allocated_ms
            if row.outcome == "preempted":
                holding.preempted_ms += end_ms - row.allocated_ms
    return list(found.values())


def timeline(
    record: ReplayRecord, held: list[Holding], workload: Workload, resource: str, steps: int, step_ms: int
) -> Timeline:
    """Each queue's share of one resource in each step, as replayed and as recorded."""
    replayed: dict[str, Curve] = defaultdict(lambda: Curve(steps, step_ms))
    recorded: dict[str, Curve] = defaultdict(lambda: Curve(steps, step_ms))
    for holding in held:
        replayed[holding.job.queue].absorb(holding.curve, holding.amounts.get(resource, 0))
    if workload.queue_use:
        assert resource == MEMORY
        paths = {job.queue.rpartition(".")[2]: job.queue for job in record.jobs}  # an old manager names only the leaf
        for use in workload.queue_use:
            recorded[paths.get(use.queue, use.queue)].add(use.start_ms, use.end_ms, use.memory_mib)
    else:
        for job in record.jobs:
            for start_ms, end_ms, amounts in job.recorded.recorded_use():
                recorded[job.queue].add(start_ms, end_ms, round(amounts.get(resource, 0)))
    whole = max(1, record.cluster.amounts().get(resource, 0)) * step_ms
    return Timeline(resource, step_ms, _shares(replayed, whole), _shares(recorded, whole))


def _shares(curves: dict[str, Curve], whole: int) -> dict[str, list[float]]:
    return {queue: [round(total / whole, 4) for total in curves[queue].totals()] for queue in sorted(curves)}
