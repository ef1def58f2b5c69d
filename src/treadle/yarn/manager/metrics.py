"""Figures of the cluster and its queues, for `yarn top`, the REST API and /jmx.

Applications are those that are remembered. Resources, containers and users count Treadle's own jobs too.
"""

from collections import Counter
from functools import cached_property

from treadle.manager.api import Caller, ManagedJob
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.yarn.manager.reports import Reports
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.sizes import less, total_of
from treadle.yarn.wire.reports import ApplicationReport, ApplicationState, NodeState, QueueStatistics


class Metrics:
    """It caches what it reads, so make one for each request."""

    def __init__(self, rm: ResourceManager, reader: Caller | None = None) -> None:
        self._rm = rm
        self.reports = Reports(rm, reader)

    @cached_property
    def node_states(self) -> Counter[NodeState]:
        return Counter(node.state for node in self.reports.nodes().values())

    @cached_property
    def total(self) -> Resources:
        """A drained node counts only with what it still holds."""
        return total_of([self.reports.queues["root"].used, self.available["root"]])

    @cached_property
    def available(self) -> dict[str, Resources]:
        """By queue. A parent's free room is divided among its children, since `yarn top` adds theirs up."""
        queues, nodes = self.reports.queues, self._rm.manager.nodes()
        available = {"root": total_of(node.free for node in nodes if node.up and node.drain is None)}
        for path in queues:
            children = [queues[child] for child in self.reports.child_queues(path)]
            dues = [less(child.guarantee, child.used).amounts() for child in children]
            # A maximum says nothing of a resource that the policy does not count.
            rooms = [available[path].amounts() | _room(child.maximum, child.used) for child in children]
            parts: list[dict[str, int]] = [{} for _ in children]
            for name, free in available[path].amounts().items():
                unit = 1 if name == MEMORY else MILLI
                due, room = ([each.get(name, 0) // unit for each in amounts] for amounts in (dues, rooms))
                for part, count in zip(parts, _divide(free // unit, due, room), strict=True):
                    part[name] = count * unit
            available |= {child.queue: Resources.of(part) for child, part in zip(children, parts, strict=True)}
        return available

    def jobs(self, path: str) -> list[ManagedJob]:
        """Those in the queue, or below it, that have not ended."""
        return [job for job in self._jobs if _is_below(job.fact.queue, path)]

    def applications(self, path: str) -> list[ApplicationReport]:
        return [report for report in self._applications if _is_below(report.queue, path)]

    def statistics(self, path: str) -> QueueStatistics:
        status, jobs = self.reports.queues[path], self.jobs(path)
        states = Counter(report.state for report in self.applications(path))
        return QueueStatistics(
            submitted=states.total(),
            running=states[ApplicationState.RUNNING],
            waiting=states[ApplicationState.ACCEPTED],
            finished=states[ApplicationState.FINISHED],
            killed=states[ApplicationState.KILLED],
            failed=states[ApplicationState.FAILED],
            users=len({job.fact.spec.user for job in jobs}),
            free_mib=self.available[path].memory_mib,
            used_mib=status.used.memory_mib,
            waiting_mib=status.waiting.memory_mib,
            free_vcores=self.available[path].cpu_milli // MILLI,
            used_vcores=status.used.cpu_milli // MILLI,
            waiting_vcores=status.waiting.cpu_milli // MILLI,
            containers=sum(len(job.running()) for job in jobs),
            waiting_containers=count_tasks(jobs, "waiting"),
        )

    @cached_property
    def _jobs(self) -> list[ManagedJob]:
        return [job for job in self._rm.manager.jobs.values() if not job.ended]

    @cached_property
    def _applications(self) -> list[ApplicationReport]:
        return list(map(self.reports.application, self._rm.applications.newest_first()))


def count_tasks(jobs: list[ManagedJob], state: str) -> int:
    return sum(job.tally.tasks.get(state, 0) for job in jobs)


def _is_below(queue: str, path: str) -> bool:
    return f"{queue}.".startswith(f"{path}.")


def _room(maximum: Resources, used: Resources) -> dict[str, int]:
    return {name: max(0, most - used.amounts().get(name, 0)) for name, most in maximum.amounts().items() if most}


def _divide(free: int, dues: list[int], rooms: list[int]) -> list[int]:
    """Unused guarantees are met first. The rest goes by how much more each may hold."""
    first = _in_proportion(free, dues)
    rest = _in_proportion(free - sum(first), [max(0, room - part) for room, part in zip(rooms, first, strict=True)])
    return [sum(parts) for parts in zip(first, rest, strict=True)]


def _in_proportion(amount: int, claims: list[int]) -> list[int]:
    """Whole parts, each at most its claim, that leave nothing over while a claim is unmet."""
    parts, claimed = [], sum(claims)
    for claim in claims:
        parts.append(min(claim, amount * claim // claimed) if claim else 0)
        amount, claimed = amount - parts[-1], claimed - claim
    return parts
