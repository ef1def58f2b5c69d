"""A live application: a job whose tasks are YARN's containers."""

import time
from collections.abc import Collection, Iterator

from treadle.manager.job import Job
from treadle.manager.records import Run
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
        self.nodes = {run.node for run in job.runs}  # on which it may have files

    @property
    def attempt(self) -> AttemptId:
        return AttemptId(self.id, self.session.attempt)

    @property
    def master(self) -> Run | None:
        """The present one's container."""
        run = self.job.latest.get(MASTER)
        return run if run and run.attempt.number + 1 == self.session.attempt else None

    def masters(self) -> list[Run]:
        return [run for run in self.job.runs if run.attempt.task == MASTER]

    def running(self) -> list[Run]:
        return [run for run in self.job.latest.values() if run.finish_ms is None]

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

    def container_id(self, run: Run) -> ContainerId:
        task = run.attempt.task
        if task == MASTER:
            return ContainerId(AttemptId(self.id, run.attempt.number + 1), task + _FIRST_CONTAINER)
        return ContainerId(AttemptId(self.id, self.asks_of([task])[task].attempt), task + _FIRST_CONTAINER)

    def run_of(self, container: ContainerId) -> Run:
        run = self.job.latest.get(task_of(container))
        if not run or self.container_id(run) != container:
            raise YarnError("ContainerNotFound", f"Container with id '{container}' doesn't exist in RM.")
        return run

    def outcome(self, run: Run) -> tuple[ContainerState, int, str]:
        """With the exit status and the diagnostics."""
        if run.finish_ms is None:
            return ContainerState.RUNNING, Exit.NOT_YET, ""
        task = self.job.tasks[run.attempt.task]
        said = f"Container {run.message or task.message}." if run.message or task.message else ""
        if task.stop_cause == "done" and task.task in self.session.talk.stopped:
            return ContainerState.COMPLETE, Exit.KILLED_BY_MASTER, "Container killed by the ApplicationMaster."
        if task.stop_cause == "done":
            return ContainerState.COMPLETE, Exit.ABORTED, "Container released by application"
        if task.stop_cause or run.exit_code is None:
            return ContainerState.COMPLETE, _STOPPED.get(task.stop_cause or "gang", Exit.ABORTED), said
        if run.message.startswith("ran out of memory"):
            return ContainerState.COMPLETE, Exit.OUT_OF_MEMORY, said
        advice = f" See `treadle logs {self.job.id} --task {task.task}`." if run.exit_code else ""
        return ContainerState.COMPLETE, run.exit_code, said + advice
