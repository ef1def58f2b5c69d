"""A live application: a job whose tasks are YARN's containers."""

import time
from collections.abc import Collection, Iterator

from treadle.manager.api import Allocation, Job
from treadle.model.facts import StopCause
from treadle.model.job import MASTER, Tasks
from treadle.yarn.manager.records import Ask, Session
from treadle.yarn.wire.containers import ContainerState, Exit
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId

_FIRST_CONTAINER = 1 - MASTER  # so that task 0 is container 2, and the master's is 1
_STOPPED: dict[StopCause, Exit] = {
    "preempted": Exit.PREEMPTED,
    "killed": Exit.KILLED_BY_MANAGER,
    "timeout": Exit.KILLED_BY_MANAGER,
}


def task_of(container: ContainerId) -> int:
    return container.number - _FIRST_CONTAINER


class YarnApplication:
    def __init__(self, id: ApplicationId, job: Job, session: Session) -> None:
        self.id = id
        self.job = job
        self.session = session
        self.progress = 0.0
        self.heard = time.monotonic()  # from its master
        self.nodes = {allocation.node for allocation in job.allocations}  # on which it may have files

    @property
    def attempt(self) -> AttemptId:
        return AttemptId(self.id, self.session.attempt)

    @property
    def master(self) -> Allocation | None:
        """The present one's container."""
        allocation = self.job.latest.get(MASTER)
        return allocation if allocation and allocation.attempt.number + 1 == self.session.attempt else None

    def masters(self) -> list[Allocation]:
        return [allocation for allocation in self.job.allocations if allocation.attempt.task == MASTER]

    def groups(self) -> Iterator[tuple[Tasks, range]]:
        """The job's tasks, with their indexes."""
        first = 0
        for tasks in self.job.fact.spec.stages[0]:
            yield tasks, range(first, first + tasks.count)
            first += tasks.count

    def asks_of(self, tasks: Collection[int]) -> dict[int, Ask]:
        return {
            task: self.session.asks[int(group.kind.removeprefix("ask "))]
            for group, indexes in (self.groups() if tasks else ())
            for task in tasks
            if task in indexes
        }

    def container_id(self, allocation: Allocation) -> ContainerId:
        task = allocation.attempt.task
        if task == MASTER:
            return ContainerId(AttemptId(self.id, allocation.attempt.number + 1), task + _FIRST_CONTAINER)
        return ContainerId(AttemptId(self.id, self.asks_of([task])[task].attempt), task + _FIRST_CONTAINER)

    def allocation_of(self, container: ContainerId) -> Allocation:
        allocation = self.job.latest.get(task_of(container))
        if not allocation or self.container_id(allocation) != container:
            raise YarnError("ContainerNotFound", f"Container with id '{container}' doesn't exist in RM.")
        return allocation

    def outcome(self, allocation: Allocation) -> tuple[ContainerState, int, str]:
        """With the exit status and the diagnostics."""
        if allocation.finish_ms is None:
            return ContainerState.RUNNING, Exit.NOT_YET, ""
        task = self.job.tasks[allocation.attempt.task]
        said = f"Container {allocation.message or task.message}." if allocation.message or task.message else ""
        if task.stop_cause == "done" and task.task in self.session.talk.stopped:
            return ContainerState.COMPLETE, Exit.KILLED_BY_MASTER, "Container killed by the ApplicationMaster."
        if task.stop_cause == "done":
            return ContainerState.COMPLETE, Exit.ABORTED, "Container released by application"
        if task.stop_cause or allocation.exit_code is None:
            return ContainerState.COMPLETE, _STOPPED.get(task.stop_cause or "gang", Exit.ABORTED), said
        if allocation.cause == "out_of_memory":
            return ContainerState.COMPLETE, Exit.OUT_OF_MEMORY, said
        advice = f" See `treadle logs {self.job.id} --task {task.task}`." if allocation.exit_code else ""
        return ContainerState.COMPLETE, allocation.exit_code, said + advice
