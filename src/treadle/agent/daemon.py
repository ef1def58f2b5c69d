"""The agent as a process."""

import asyncio
import fcntl
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from pathlib import Path

from treadle.agent import machine
from treadle.agent.extension import Extension
from treadle.agent.isolation.choice import choose
from treadle.agent.limits import raise_limits
from treadle.agent.link import Link
from treadle.agent.node import Node
from treadle.model.errors import Refused
from treadle.model.settings import Settings
from treadle.protocol.address import ManagerAddress


def node_name(settings: Settings) -> str:
    return machine.node_name(settings.node)


async def run_agent(
    settings: Settings, home: Path, address: ManagerAddress, extension: Extension | None = None
) -> None:
    """Runs until it is cancelled. Its tasks go on."""
    home, link = home / "node", Link(address)
    raise_limits()
    async with AsyncExitStack() as stack:
        stack.enter_context(_claimed(home))
        isolation = stack.enter_context(closing(choose(settings.node.isolation, home)))
        node = stack.enter_context(closing(Node(settings.node, home, isolation, link.send, extension)))
        await node.begin()
        if address.token and os.geteuid() == 0:
            from treadle.agent.door import open_door

            await stack.enter_async_context(open_door(home.parent, address, link))
        await asyncio.gather(link.keep(node), node.watch())


@contextmanager
def _claimed(home: Path) -> Iterator[None]:
    os.umask(os.umask(0o077) & ~0o011)  # submitters must be able to reach their scripts and work folders
    home.mkdir(0o711, exist_ok=True)
    with open(os.open(home / "lock", os.O_CREAT, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"an agent is running in {home.parent} already") from None
        yield
