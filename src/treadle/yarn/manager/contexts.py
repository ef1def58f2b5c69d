"""Checks what a client asks for in a submission or launch context, and turns a submission into a job.

docs/yarn.md says of every field whether it is honoured, harmless or refused.
"""

import re
from collections.abc import Collection, Mapping

from treadle.manager.api import Caller, ManagerApi
from treadle.model.errors import InputError, Refused
from treadle.model.job import MOST_RETRIES, JobSpec
from treadle.yarn.docker import docker_request
from treadle.yarn.manager.sizes import ResourceConverter
from treadle.yarn.messages import SHUFFLE
from treadle.yarn.wire.credentials import read_credentials
from treadle.yarn.wire.errors import MalformedMessage, YarnError
from treadle.yarn.wire.submission import (
    ANYWHERE,
    LIFETIME,
    ApplicationSubmissionContext,
    ContainerLaunchContext,
    ExecutionTypeRequest,
    ResourceRequest,
)

NOTICE_MS = 15_000  # between telling a master of a preemption, and carrying it out
GRACE_MS = 2000
MOST_TAGS = 100
MOST_ATTEMPTS = 100
_NO_PRIORITY = (0, -1)  # Spark's default, and Hadoop's Priority.UNDEFINED
_OPPORTUNISTIC = 2


def check_context(context: ContainerLaunchContext, env: Mapping[str, str], services: Collection[str]) -> None:
    """`env` is what the admin gives every container, and `services` are hosted where this one may run."""
    for link, file in context.files.items():
        if link.startswith("/") or {"", ".."} & {*link.split("/")} or link == ".":
            raise InputError(f"{link!r} cannot name a file inside the container's folder")
        if file.url.scheme not in ("file", "hdfs", "viewfs") or not file.url.path.startswith("/"):
            raise InputError(f"{link}: only whole paths in file: and hdfs: can be localized, and not {file.url}")
    for name in context.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"{name!r} is not the name of a variable")
    if any("\0" in text for text in (*context.files, *context.env.values(), *context.command)):
        raise InputError("no name, variable or command can hold a NUL")
    if unknown := context.services.keys() - {SHUFFLE, *services}:
        advice = "an admin can add it to node.aux_services"
        raise YarnError("InvalidAuxService", f"there is no auxiliary service {min(unknown)[:255]} here; {advice}")
    docker_request({**env, **context.env}, context.files)
    try:
        read_credentials(context.credentials)
    except MalformedMessage as error:
        raise InputError(str(error), place="the container's credentials") from None


def check_execution_type(execution: ExecutionTypeRequest | None) -> None:
    """Unless the type is enforced, YARN too may grant a guaranteed container in place of an opportunistic one."""
    if execution and execution.enforced and execution.type == _OPPORTUNISTIC:
        raise InputError("Treadle has no opportunistic containers; do not enforce that execution type")


def max_attempts(manager: ManagerApi, submission: ApplicationSubmissionContext) -> int:
    asked = submission.max_attempts if submission.max_attempts > 0 else manager.settings.yarn.max_attempts
    return min(asked, MOST_ATTEMPTS)


def job_spec(manager: ManagerApi, caller: Caller, submission: ApplicationSubmissionContext) -> JobSpec:
    ask = _master_ask(submission)
    size = ask.size if ask else submission.size
    label = ask.label if ask else ""
    texts = (submission.name[:255], submission.type, submission.queue, submission.label, label, *submission.tags)
    if len(submission.tags) > MOST_TAGS or any(len(text) > 255 or "\0" in text for text in texts):
        raise InputError(f"an application has at most {MOST_TAGS} tags, and no name of over 255 characters")
    if not submission.unmanaged and not (size and submission.master.command):
        raise YarnError("InvalidResourceRequest", "the application's master needs a size and a command")
    if submission.reservation is not None:
        raise Refused("Treadle has no reservations of YARN's; an admin can set room aside with `treadle book`")
    if submission.scheduling_properties:
        raise Refused(f"Treadle has no scheduling property {min(submission.scheduling_properties)[:255]}")
    lifetime_s = submission.timeouts_s.get(LIFETIME, 0)
    priority = submission.priority.value if submission.priority else 0
    return JobSpec(
        str(submission.id.number),
        ((),),
        user=caller.user,
        groups=caller.groups,
        queue="" if submission.queue == "default" else submission.queue,
        name=submission.name[:255],
        type=submission.type,
        priority=None if priority in _NO_PRIORITY else max(-(2**31), min(priority, 2**31 - 1)),
        label=submission.label.strip(),
        master=ResourceConverter(manager).from_yarn(size) if size and not submission.unmanaged else None,
        master_label=label.strip(),
        # Where failures expire, the application's `FailureLimit` ends it.
        retries=MOST_RETRIES if submission.failure_window_ms > 0 else max_attempts(manager, submission) - 1,
        lifetime_ms=min(lifetime_s, 10**10) * 1000 if lifetime_s > 0 else None,
        notice_ms=NOTICE_MS,
        grace_ms=min(GRACE_MS, manager.settings.scheduler.max_notice_ms),
        open=True,
        keeps_tasks=submission.keeps_containers,
    )


def _master_ask(submission: ApplicationSubmissionContext) -> ResourceRequest | None:
    """Its other requests name hosts and racks, which it may prefer but not demand."""
    if submission.unmanaged or not submission.master_asks:
        return None
    ask = next((each for each in submission.master_asks if each.place == ANYWHERE), None)
    if not ask or not ask.relaxed:
        raise YarnError("InvalidResourceRequest", "a master cannot demand a host or a rack; give it a node label")
    check_execution_type(ask.execution)
    return ask
