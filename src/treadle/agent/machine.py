"""Describes this machine to the manager, and keeps the description true."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from treadle.agent.attributes import Reporter
from treadle.config.cgroups import outer_limits
from treadle.devices.inventory import Inventory, Scan
from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings.node import NodeSettings

log = logging.getLogger("treadle.agent")

MOST_RESERVED_MIB = 8192


def node_name(settings: NodeSettings) -> str:
    return settings.name or socket.gethostname().partition(".")[0]


def offered(settings: NodeSettings) -> Resources:
    """What the settings name; or else what the machine has, within the limits of any container or job around us."""
    memory_limits_mib, cpu_limits_milli = outer_limits()
    total_mib = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20, *memory_limits_mib])
    reserved_mib = settings.reserved_memory_mib
    memory_mib = total_mib - (min(total_mib // 10, MOST_RESERVED_MIB) if reserved_mib is None else reserved_mib)
    named = settings.resources
    if not named.memory_mib and memory_mib <= 0:
        raise InputError(f"this leaves nothing of the machine's {total_mib} MiB", place="node.reserved_memory")
    cpu_milli = named.cpu_milli or min([len(os.sched_getaffinity(0)) * MILLI, *cpu_limits_milli])
    return Resources(named.memory_mib or memory_mib, cpu_milli, named.named_milli)


class Machine:
    def __init__(self, settings: NodeSettings, inventory: Inventory, on_change: Callable[[], object]) -> None:
        self._settings = settings
        self._inventory = inventory
        self._on_change = on_change
        self._resources = offered(settings)
        self._reporter = Reporter(settings.attributes)
        self._scan = Scan()
        self._resting = False
        self._stirred = asyncio.Event()
        self._tending = asyncio.Lock()
        self.current = asyncio.Event()  # the drivers are loaded, and have been asked

    def spec(self) -> NodeSpec:
        settings, attributes = self._settings, self._reporter.merged(self._scan.attributes)
        return NodeSpec(
            node_name(settings), self._resources, settings.rack, self._scan.devices, attributes, settings.labels
        )

    def problems(self) -> tuple[str, ...]:
        return tuple(self._scan.problems.values())

    async def survey(self) -> None:
        await asyncio.gather(self._look(), self._reporter.refresh())

    def rest(self, resting: bool) -> None:
        """A resting machine has let go of its drivers, so that they can be replaced."""
        if resting != self._resting:
            self._resting = resting
            self.current.clear()
            self._stirred.set()

    async def watch(self) -> None:
        await asyncio.gather(self._watch_devices(), self._reporter.watch(self._on_change))

    async def tend(self, *, look: bool = False) -> None:
        """Looks at the devices, unless it rests and need not. A resting machine then lets go of its drivers."""
        async with self._tending:
            if (look or not self._resting) and await self._look():
                self._on_change()
            if self._resting:
                for problem in await asyncio.to_thread(self._inventory.close):
                    log.warning("%s", problem)

    async def _watch_devices(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), None if self._resting else self._inventory.interval_s)
            self._stirred.clear()
            await self.tend()

    async def _look(self) -> bool:
        before, self._scan = self._scan, await asyncio.to_thread(self._inventory.scan)
        for problem in set(self._scan.problems.values()) - set(before.problems.values()):
            log.warning("%s", problem)
        self.current.set()
        return self._scan != before
