"""The agent's extension. It loads nothing of YARN's until the manager says that it is on."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import msgpack

from treadle.agent.accounts import UnixAccount
from treadle.agent.places import local_folders
from treadle.model.errors import Refused
from treadle.model.settings.node import NodeSettings
from treadle.protocol.address import ManagerAddress
from treadle.protocol.agent import Launch
from treadle.yarn.messages import NodeConfig
from treadle.yarn.node.aux_services import AuxServices

if TYPE_CHECKING:
    from treadle.yarn.node.service import NodeService


class YarnAgentExtension:
    """Starts and stops the node's `NodeService`, as the manager's messages say."""

    def __init__(self, home: Path, manager: ManagerAddress, settings: NodeSettings) -> None:
        self._folder = home / "yarn"
        self._local_folders = local_folders(settings, home)
        self._aux_services = AuxServices(settings, self._folder / "services")
        self._manager = manager
        self._service: NodeService | None = None

    async def receive(self, body: bytes) -> bytes:
        config = msgpack.decode(body, type=NodeConfig | None)
        if not config:
            await self.aclose()
            return b""
        from treadle.yarn.node.service import NodeService

        self._service = self._service or NodeService(
            self._folder, self._local_folders, self._aux_services, self._manager
        )
        ports = await self._service.configure(config)
        return msgpack.encode(ports) if ports else b""

    def prepare(self, launch: Launch, account: UnixAccount) -> Launch:
        if not self._service:
            raise Refused("reached a node on which YARN is off")
        return self._service.prepare(launch, account)

    async def aclose(self) -> None:
        if self._service:
            await self._service.close()
            self._service = None
