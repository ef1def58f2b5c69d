"""Passes each connection on to the manager, over the node's own credentials, and says whose it is."""

import asyncio
from contextlib import suppress

from aiohttp import ClientError, ClientWebSocketResponse

from treadle.agent.accounts import user_name
from treadle.protocol.address import ManagerAddress
from treadle.protocol.dial import open_session
from treadle.yarn.messages import TUNNEL_PATH
from treadle.yarn.sockets import peer_uid, splice

MOST_CONNECTIONS = 512
PATIENCE_S = 60  # a client waits for a manager that is away; Hadoop's would give up on some kinds of hang-up
RETRY_S = 0.25


class RpcRelay:
    def __init__(self, manager: ManagerAddress) -> None:
        self.node = ""
        self._sessions = [open_session(manager, url) for url in manager.urls]
        self._open: set[asyncio.StreamWriter] = set()

    async def pass_on(self, service: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        try:
            if len(self._open) <= MOST_CONNECTIONS:
                uid = None if service == "containers" else peer_uid(writer.transport)
                user = "" if uid is None else await asyncio.to_thread(user_name, uid)
                with suppress(TimeoutError, asyncio.CancelledError):
                    async with await self._dial({"service": service, "node": self.node, "user": user}) as tunnel:
                        await splice(reader, writer, tunnel)
        finally:
            self._open.discard(writer)
            writer.close()

    async def close(self) -> None:
        for writer in self._open:
            writer.close()
        for session in self._sessions:
            await session.close()

    async def _dial(self, query: dict[str, str]) -> ClientWebSocketResponse:
        async with asyncio.timeout(PATIENCE_S):
            while not self._sessions[0].closed:
                session = self._sessions[0]
                try:
                    return await session.ws_connect(TUNNEL_PATH, params=query)
                except (ClientError, OSError):
                    self._sessions.sort(key=lambda each, failed=session: each is failed)  # type: ignore[misc]
                    await asyncio.sleep(RETRY_S)
        raise TimeoutError
