"""Containers' logs as YARN names them. They stay on their nodes, and are fetched while they are being sent."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import formatdate
from typing import Any, NamedTuple

from aiohttp import web

from treadle.manager.api import Allocation, Caller, ManagedJob, ManagerApi
from treadle.model.errors import Refused, TreadleError
from treadle.model.job import MASTER
from treadle.protocol.agent import LogFile
from treadle.protocol.errors import NotFound, Unavailable, VersionSkew
from treadle.yarn.manager.application import FIRST_CONTAINER
from treadle.yarn.wire.ids import ApplicationId, AttemptId, ContainerId, NodeId
from treadle.yarn.wire.tfile import LARGEST_PART_BYTES, length_of

TEXT = "text/plain; charset=utf-8"
# Hadoop's names for what a container printed before its own redirections took effect.
_BEFORE_REDIRECTION = {"stdout": "prelaunch.out", "stderr": "prelaunch.err"}


@dataclass(frozen=True)
class LogSpan:
    """Bytes of a log, still on their node."""

    allocation: Allocation
    file: LogFile
    offsets: range

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> "LogSpan":
        return replace(self, offsets=self.offsets[part])


Content = Sequence[bytes | LogSpan]


class ContainerLog(NamedTuple):
    content: Content
    modified_ms: int


def containers_of(application: ApplicationId, job: ManagedJob) -> dict[str, Allocation]:
    """From the job alone, which is stored for longer than the application. Each is of the latest master before it."""
    masters = sorted(each.start_ms for each in job.allocations if each.attempt.task == MASTER)
    found = {}
    for each in job.allocations:
        task = each.attempt.task
        attempt = each.attempt.number + 1 if task == MASTER else bisect_right(masters, each.start_ms) or 1
        found[str(ContainerId(AttemptId(application, attempt), task + FIRST_CONTAINER))] = each
    return found


async def find_container(manager: ManagerApi, caller: Caller, id: ContainerId) -> Allocation:
    """If the caller may read its logs."""
    application = id.attempt.application
    if allocation := containers_of(application, await manager.own_job(caller, str(application.number))).get(str(id)):
        return allocation
    raise NotFound(f"there is no container {id}")


async def logs_of(manager: ManagerApi, allocation: Allocation) -> dict[str, ContainerLog]:
    """By name. If they cannot be had, a log named `missing` says why; one that never ran has none."""
    try:
        files = await manager.list_logs(allocation)
    except (Refused, Unavailable) as error:
        if not isinstance(error, Unavailable | VersionSkew) and allocation.exit_code is None:
            return {}
        return {"missing": ContainerLog([f"[treadle: {error}]\n".encode()], allocation.start_ms)}
    in_folder = {file.name for file in files if file.in_folder}
    logs = {}
    for file in files:
        name = _BEFORE_REDIRECTION[file.name] if file.name in in_folder and not file.in_folder else file.name
        logs[name] = ContainerLog(list(_content(allocation, file)), file.modified_ms)
    return dict(sorted(logs.items()))


def _content(allocation: Allocation, file: LogFile) -> Iterator[bytes | LogSpan]:
    start, end = file.dropped
    if end:
        yield LogSpan(allocation, file, range(start))
        yield f"\n[treadle: {end - start:,} bytes were dropped (node.logs.limit)]\n".encode()
    for offset in range(end, file.size, LARGEST_PART_BYTES):
        yield LogSpan(allocation, file, range(offset, min(offset + LARGEST_PART_BYTES, file.size)))


def part_of(content: Content, part: slice) -> Content:
    start, stop, _ = part.indices(length_of(content))
    chosen = []
    for each in content:
        chosen.append(each[max(0, start) : max(0, stop)])
        start, stop = start - len(each), stop - len(each)
    return list(filter(len, chosen))


def as_listing(id: ContainerId, node: NodeId, logs: dict[str, ContainerLog]) -> dict[str, Any]:
    """As a NodeManager's /ws/v1/node/containers/ID/logs."""
    files = [
        {"fileName": name, "fileSize": str(length_of(log.content)), "lastModifiedTime": _date(log)}
        for name, log in logs.items()
    ]
    about = {"containerId": str(id), "nodeId": str(node), "logAggregationType": "LOCAL"}
    return {"containerLogsInfo": [about | {"containerLogInfo": files}]}


def as_report(id: ContainerId, node: NodeId, name: str, log: ContainerLog, size: int) -> Content:
    """Between the lines with which `yarn logs` prints a file. A negative size counts from its end."""
    title, end = f"Container: {id} on {node}", f"End of LogType:{name}"
    lines = [title, "LogAggregationType: LOCAL", "=" * len(title), f"LogType:{name}"]
    lines += f"LogLastModifiedTime:{_date(log)}", f"LogLength:{length_of(log.content)}", "LogContents:", ""
    content = part_of(log.content, slice(size, None) if size < 0 else slice(size))
    return ["\n".join(lines).encode(), *content, f"\n{end}\n{'*' * len(end)}\n".encode()]


def as_page(logs: dict[str, Content]) -> Content:
    """Those that are not empty; if there are several, each under its name."""
    shown = [(name, content) for name, content in logs.items() if length_of(content)]
    if len(shown) == 1:
        return shown[0][1]
    return [part for name, content in shown for part in (f"==> {name} <==\n".encode(), *content, b"\n")]


def _date(log: ContainerLog) -> str:
    return formatdate(log.modified_ms / 1000, usegmt=True)


async def send(manager: ManagerApi, http: web.Request, content: Content, content_type: str) -> web.StreamResponse:
    """At the reader's pace. If a node or a file goes meanwhile, the reply is cut off short of its stated length."""
    response = web.StreamResponse(headers={"Content-Type": content_type, "X-Content-Type-Options": "nosniff"})
    response.content_length = length_of(content)
    with suppress(ConnectionError, TreadleError):
        await response.prepare(http)
        for part in content:
            if isinstance(part, bytes):
                await response.write(part)
                continue
            while part:
                data = await manager.read_log(part.allocation, part.file, part.offsets.start, len(part))
                if not data:
                    raise Refused(f"{part.file.name} has shrunk")
                await response.write(data)
                part = part[len(data) :]
        return response
    response.force_close()
    return response
