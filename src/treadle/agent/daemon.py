"""The agent as a process."""

import asyncio
import fcntl
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from pathlib import Path

from treadle.agent.health import HealthMonitor
from treadle.agent.isolation.choice import choose
from treadle.agent.kernel import raise_limits
from treadle.agent.launcher import AgentExtension
from treadle.agent.link import ManagerLink
from treadle.agent.machine import Machine, node_name
from treadle.agent.node import NodeAgent
from treadle.agent.places import local_folders, wanted_tasks_folder
from treadle.agent.subprocesses import shutting_down
from treadle.devices.inventory import Inventory
from treadle.model.errors import InputError, Refused
from treadle.model.settings import Settings
from treadle.protocol.address import ManagerAddress


async def run_agent(
    settings: Settings, home: Path, address: ManagerAddress, extensions: Mapping[str, AgentExtension] | None = None
) -> None:
    """Runs until it is cancelled. Its tasks go on, unless the machine is shutting down."""
    home, link = home / "node", ManagerLink(address)
    raise_limits()
    async with AsyncExitStack() as stack:
        stack.enter_context(_lock_home(home))
        isolation = stack.enter_context(closing(choose(settings.node.isolation, home)))
        node = stack.enter_context(closing(NodeAgent(settings.node, home, isolation, link.send, extensions or {})))
        await node.begin()
        if address.token:
            from treadle.agent.auth_proxy import serve_auth_proxy

            await stack.enter_async_context(serve_auth_proxy(home.parent, address, link))
        _tell_systemd(b"READY=1")
        work = asyncio.gather(link.stay_connected(node), node.watch())
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            if node.is_busy and await shutting_down():
                await node.stop_for_shutdown()
            raise
        finally:
            work.cancel()
            await asyncio.wait([work])
            work.exception()  # which has been raised already, or is the cancellation


def check_reload(old: Settings, new: Settings, home: Path) -> None:
    """Raises TreadleError where an agent could not go on under the new settings."""
    if node_name(new.node) != (name := node_name(old.node)):
        raise InputError(f"this machine has joined as {name}; a reload cannot rename it", place="node.name")
    local_folders(new.node, home)
    wanted_tasks_folder(new.node, home / "node")
    HealthMonitor(new.node.health, lambda message: None)
    Machine(new.node, Inventory(new.node.devices), lambda: None)
    if new.node.isolation != old.node.isolation:
        choose(new.node.isolation, home / "probe").close()


def _tell_systemd(news: bytes) -> None:
    """As sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as wire, suppress(OSError):
            wire.sendto(news, f"\0{address[1:]}" if address.startswith("@") else address)


@contextmanager
def _lock_home(home: Path) -> Iterator[None]:
    os.umask(os.umask(0o077) & ~0o011)  # submitters must be able to reach their scripts and work folders
    home.mkdir(0o711, exist_ok=True)
    with open(os.open(home / "lock", os.O_CREAT, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"an agent is running in {home.parent} already") from None
        yield
