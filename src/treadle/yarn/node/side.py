"""The agent's extension. It loads nothing of YARN's until the manager says that it is on."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import msgpack

from treadle.model.errors import Refused
from treadle.protocol.address import ManagerAddress
from treadle.protocol.agent import Launch
from treadle.yarn.messages import Orders

if TYPE_CHECKING:
    from treadle.yarn.node.service import Service


class NodeSide:
    def __init__(self, home: Path, manager: ManagerAddress) -> None:
        self._folder = home / "yarn"
        self._manager = manager
        self._service: Service | None = None

    async def receive(self, body: bytes) -> bytes:
        orders = msgpack.decode(body, type=Orders | None)
        if not orders:
            await self.aclose()
            return b""
        from treadle.yarn.node.service import Service

        self._service = self._service or Service(self._folder, self._manager)
        ports = await self._service.follow(orders)
        return msgpack.encode(ports) if ports else b""

    def prepare(self, launch: Launch) -> Launch:
        if not self._service:
            raise Refused("reached a node on which YARN is off")
        return self._service.prepare(launch)

    async def aclose(self) -> None:
        if self._service:
            await self._service.close()
            self._service = None
