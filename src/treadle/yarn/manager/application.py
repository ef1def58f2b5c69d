"""A live application: a job whose tasks are YARN's containers. Each is launched as its allocation's main step."""

import base64
import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec import msgpack

from treadle.manager.api import Allocation, MainStep, ManagedJob
from treadle.model.facts import StopCause
from treadle.model.job import MASTER, Tasks
from treadle.protocol.program import Program
from treadle.yarn.docker import image_of
from treadle.yarn.manager.identity import Tokens
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.manager.records import ApplicationRecord, AskRecord
from treadle.yarn.manager.sizes import ResourceConverter
from treadle.yarn.messages import SHUFFLE, ContainerSetup, FileToLocalize, Relaunch
from treadle.yarn.wire.containers import ContainerExitStatus, ContainerState, ContainerStatus
from treadle.yarn.wire.credentials import read_credentials, read_token, write_credentials
from treadle.yarn.wire.errors import MalformedMessage, YarnError
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId
from treadle.yarn.wire.submission import ContainerLaunchContext, ContainerRetryContext, RetryPolicy
from treadle.yarn.wire.writable import WritableReader

FIRST_CONTAINER = 1 - MASTER  # so that task 0 is container 2, and the master's is 1
_OWN_FAULTS = ("exited", "out_of_memory", "not_started", "killed", "timeout")
_FOR_EVER = 2**31
_STOPPED: dict[StopCause, ContainerExitStatus] = {
    "preempted": ContainerExitStatus.PREEMPTED,
    "idle": ContainerExitStatus.PREEMPTED,
    "killed": ContainerExitStatus.KILLED_BY_MANAGER,
    "timeout": ContainerExitStatus.KILLED_BY_MANAGER,
}


def task_of(container: ContainerId) -> int:
    return container.number - FIRST_CONTAINER


class YarnApplication:
    """A job and its stored record. It maps between the job's allocations and YARN's container ids."""

    def __init__(self, id: ApplicationId, job: ManagedJob, record: ApplicationRecord) -> None:
        self.id = id
        self.job = job
        self.record = record
        self.progress = 0.0
        self.heard = time.monotonic()  # from its master
        self.running_from = 0.0  # on the monotonic clock; until then, it is not reported as running
        self.nodes = {allocation.node for allocation in job.allocations}  # on which it may have files

    @property
    def attempt(self) -> AttemptId:
        return AttemptId(self.id, self.record.attempt)

    @property
    def master(self) -> Allocation | None:
        """The allocation of the present attempt's master."""
        allocation = self.job.latest.get(MASTER)
        return allocation if allocation and allocation.attempt.number + 1 == self.record.attempt else None

    def masters(self) -> list[Allocation]:
        return [allocation for allocation in self.job.allocations if allocation.attempt.task == MASTER]

    def has_failed_too_often(self) -> bool:
        """Ask when a master has just ended."""
        if not (limit := self.record.failure_limit):
            return False
        failed_ms = [each.finish_ms for each in self.masters() if each.finish_ms and each.cause in _OWN_FAULTS]
        return sum(at_ms >= failed_ms[-1] - limit.window_ms for at_ms in failed_ms) >= limit.most

    def groups(self) -> Iterator[tuple[Tasks, range]]:
        """The job's tasks, with their indexes."""
        first = 0
        for tasks in self.job.fact.spec.stages[0]:
            yield tasks, range(first, first + tasks.count)
            first += tasks.count

    def asks_of(self, tasks: Collection[int]) -> dict[int, AskRecord]:
        return {
            task: self.record.asks[int(group.kind.removeprefix("ask "))]
            for group, indexes in (self.groups() if tasks else ())
            for task in tasks
            if task in indexes
        }

    def container_id(self, allocation: Allocation) -> ContainerId:
        task = allocation.attempt.task
        if task == MASTER:
            return ContainerId(AttemptId(self.id, allocation.attempt.number + 1), task + FIRST_CONTAINER)
        return ContainerId(AttemptId(self.id, self.asks_of([task])[task].attempt), task + FIRST_CONTAINER)

    def allocation_of(self, container: ContainerId) -> Allocation:
        allocation = self.job.latest.get(task_of(container))
        if not allocation or self.container_id(allocation) != container:
            raise YarnError("ContainerNotFound", f"Container with id '{container}' doesn't exist in RM.")
        return allocation

    def status(self, allocation: Allocation, sizes: ResourceConverter) -> ContainerStatus:
        id, size = self.container_id(allocation), sizes.to_yarn(allocation.size)
        if allocation.finish_ms is None:
            return ContainerStatus(id, ContainerState.RUNNING, "", ContainerExitStatus.INVALID, size)
        return ContainerStatus(id, ContainerState.COMPLETE, *self._ending(allocation), size)

    def _ending(self, allocation: Allocation) -> tuple[str, int]:
        """The diagnostics and exit status of a container that has ended."""
        task = self.job.tasks[allocation.attempt.task]
        said = f"Container {allocation.message or task.message}." if allocation.message or task.message else ""
        if task.stop_cause == "done" and task.task in self.record.master_state.stopped:
            return "Container killed by the ApplicationMaster.", ContainerExitStatus.KILLED_BY_MASTER
        if task.stop_cause == "done":
            return "Container released by application", ContainerExitStatus.ABORTED
        if not task.stop_cause and allocation.exit_code is None and allocation.cause in _OWN_FAULTS:
            return said, ContainerExitStatus.INVALID  # a master would take ABORTED for bad luck, and ask for ever
        if task.stop_cause or allocation.exit_code is None:
            return said, _STOPPED.get(task.stop_cause or "gang", ContainerExitStatus.ABORTED)
        if allocation.cause == "out_of_memory":
            return said, ContainerExitStatus.OUT_OF_MEMORY
        advice = f" See `treadle logs {self.job.id} --task {task.task}`." if allocation.exit_code else ""
        return said + advice, allocation.exit_code


def main_step(
    application: YarnApplication,
    allocation: Allocation,
    context: ContainerLaunchContext,
    hosts: YarnNodes,
    tokens: Tokens,
    admins_env: Mapping[str, str],
) -> MainStep:
    fact, container, node = application.job.fact, application.container_id(allocation), hosts.id_of(allocation.node)
    held, secrets = read_credentials(context.credentials)
    env = {
        "CONTAINER_ID": str(container),
        "NM_HOST": node.host,
        "NM_PORT": str(node.port),
        "NM_HTTP_PORT": str(hosts.ports_of(allocation.node).shuffle),
        f"NM_AUX_SERVICE_{SHUFFLE}": base64.b64encode(hosts.ports_of(allocation.node).shuffle.to_bytes(4)).decode(),
        "USER": fact.spec.user,
        "LOGNAME": fact.spec.user,
        "TREADLE_JOB": fact.key,
        "TREADLE_TASK": str(allocation.attempt.task),
        "TREADLE_NODE": allocation.node,
    }
    if allocation.attempt.task == MASTER:
        own = tokens.for_master(container.attempt)
        held = {alias: token for alias, token in held.items() if token.kind != own.kind} | {own.service: own}
        env |= {"APP_SUBMIT_TIME_ENV": str(fact.submit_ms), "APPLICATION_WEB_PROXY_BASE": f"/proxy/{application.id}"}
    shuffle_secret = b""
    with suppress(MalformedMessage):
        shuffle_secret = read_token(WritableReader(context.services.get(SHUFFLE, b""))).password
    setup = ContainerSetup(
        str(application.id),
        [
            FileToLocalize(link, str(file.url), file.modified_ms, file.type.name, file.pattern)
            for link, file in context.files.items()
        ],
        write_credentials(held, secrets),
        {name: value for name, value in context.env.items() if name not in env},
        " ".join(context.command),
        shuffle_secret,
        _relaunch(context.retry),
        tuple(name for name in context.services if name != SHUFFLE),
    )
    program = Program((str(container),), cwd="", image=image_of({**admins_env, **context.env}))
    return MainStep(program, env, msgpack.encode(setup))


def _relaunch(retry: ContainerRetryContext | None) -> Relaunch | None:
    """Times are rounded up to seconds. Like YARN, it pauses for at least one."""
    if not retry or not (retry.policy == RetryPolicy.ON_ALL_ERRORS or (retry.policy and retry.exit_codes)):
        return None
    return Relaunch(
        retry.exit_codes if retry.policy == RetryPolicy.ON_SPECIFIC_CODES else [],
        _FOR_EVER if retry.most == -1 else retry.most,
        math.ceil(retry.failure_window_ms / 1000) if retry.failure_window_ms > 0 else _FOR_EVER,
        max(1, math.ceil(retry.pause_ms / 1000)),
    )
