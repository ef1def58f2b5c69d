"""The folder of aggregated logs, from which Hadoop's clients read those of an application that has ended.

Nothing is copied into it. It is a view of the nodes' own logs, served read-only over WebHDFS, so it needs no shared
file system and knows its reader as every other request does.
"""

import asyncio
import re
import time
from collections import defaultdict
from itertools import islice
from typing import Any, NamedTuple

from aiohttp import web

from treadle.manager.api import Caller, ManagedJob, ManagerApi
from treadle.model.errors import TreadleError
from treadle.protocol.client import Wait
from treadle.protocol.errors import Forbidden, NotFound
from treadle.yarn.manager.applications import Applications
from treadle.yarn.manager.logs import Content, containers_of, logs_of, part_of, send
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.tfile import aggregated_log, length_of

ROOT = "/logs"
END_PATIENCE_MS = 30_000  # for a master that has reported its end, and has yet to exit
FRESH_S = 10  # one `yarn logs` makes dozens of requests, which need not each ask every node
LISTINGS_AT_ONCE = 100
# ROOT/USER/logs/APPLICATION/NODE, as in Hadoop 2 and skein, or with Hadoop 3's buckets.
_PATH = re.compile(rf"{ROOT}/[^/]+/(?:logs|bucket-logs-tfile/[0-9]{{4}})/(application(?:_[0-9]{{1,18}}){{2}})/?([^/]*)")
_JAVA_ERRORS: dict[type[TreadleError], tuple[int, str]] = {
    NotFound: (404, "java.io.FileNotFoundException"),
    Forbidden: (403, "org.apache.hadoop.security.AccessControlException"),
}


class AggregatedLogs(NamedTuple):
    """One application's folder."""

    job: ManagedJob
    files: dict[str, Content]  # one for each node
    listed_at: float


class AggregationFolder:
    """Answers the three operations of WebHDFS with which it is read."""

    def __init__(self, manager: ManagerApi, applications: Applications, hosts: YarnNodes) -> None:
        self._manager = manager
        self._applications = applications
        self._hosts = hosts
        self._recent: dict[str, AggregatedLogs] = {}  # by application

    async def answer(self, caller: Caller, http: web.Request, path: str, part: slice) -> web.StreamResponse:
        try:
            return await self._answer(caller, http, path, part)
        except (NotFound, Forbidden) as error:
            status, name = next(named for kind, named in _JAVA_ERRORS.items() if isinstance(error, kind))
            thrown = {"exception": name.rpartition(".")[2], "javaClassName": name, "message": str(error)}
            return web.json_response({"RemoteException": thrown}, status=status)

    async def _answer(self, caller: Caller, http: web.Request, path: str, part: slice) -> web.StreamResponse:
        if not (match := _PATH.fullmatch(path)):
            raise NotFound(f"{path} is not the folder of an application's logs")
        logs, name = await self._find(caller, ApplicationId.parse(match[1])), match[2]
        if name and name not in logs.files:
            raise NotFound(f"{match[1]} has no logs on {name}")
        match http.query.get("op", "").upper():
            case "GETFILESTATUS":
                return web.json_response({"FileStatus": _status(logs, name)})
            case "LISTSTATUS" if not name:
                files = [_status(logs, each) | {"pathSuffix": each} for each in logs.files]
                return web.json_response({"FileStatuses": {"FileStatus": files}})
            case "OPEN" if name:
                return await send(self._manager, http, part_of(logs.files[name], part), "application/octet-stream")
        raise Forbidden("the folder of logs can only be listed, and its files read")

    async def _find(self, caller: Caller, id: ApplicationId) -> AggregatedLogs:
        self._recent = {key: each for key, each in self._recent.items() if each.listed_at + FRESH_S > time.monotonic()}
        if logs := self._recent.get(str(id)):
            caller.require_owner(logs.job)
            return logs
        job = await self._manager.own_job(caller, str(id.number))
        if (live := self._applications.live.get(job.id)) and (live.record.finish_request or job.fact.ending):
            await self._manager.perform(caller, Wait(job.id, END_PATIENCE_MS))
        if id != self._applications.id_of(job.id) or not job.ended:
            raise NotFound(f"{id} is not an application that has ended")
        logs = self._recent[str(id)] = AggregatedLogs(job, await self._files(id, job), time.monotonic())
        return logs

    async def _files(self, id: ApplicationId, job: ManagedJob) -> dict[str, Content]:
        by_node: defaultdict[str, dict[str, dict[str, Content]]] = defaultdict(dict)
        containers = iter(containers_of(id, job).items())
        while some := dict(islice(containers, LISTINGS_AT_ONCE)):
            listed = await asyncio.gather(*(logs_of(self._manager, allocation) for allocation in some.values()))
            for (container, allocation), logs in zip(some.items(), listed, strict=True):
                if logs:
                    node = str(self._hosts.id_of(allocation.node)).replace(":", "_")
                    by_node[node][container] = {name: log.content for name, log in logs.items()}
        return {node: aggregated_log(job.fact.spec.user, its_own) for node, its_own in by_node.items()}


def _status(logs: AggregatedLogs, name: str) -> dict[str, Any]:
    """Of a file, or with no name of the folder."""
    fact = logs.job.fact
    own = {"type": "FILE", "permission": "400"} if name else {"type": "DIRECTORY", "permission": "500"}
    return own | {
        "length": length_of(logs.files.get(name, ())),
        "pathSuffix": "",
        **dict.fromkeys(("owner", "group"), fact.spec.user),
        **dict.fromkeys(("accessTime", "modificationTime"), fact.finish_ms),
        **dict.fromkeys(("blockSize", "replication"), 0),
    }
