"""Describes this machine to the manager: its resources, devices and attributes."""

import asyncio
import logging
import os
import platform
import re
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.config.cgroups import outer_limits
from treadle.devices.inventory import Inventory, Scan
from treadle.model.attributes import NODE_PREFIX, OF_NODE, Attribute, AttributeType, misfit
from treadle.model.errors import InputError
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings.node import AttributeSettings, NodeSettings
from treadle.model.syntax.mappings import parse_configured, parse_script_output

log = logging.getLogger("treadle.agent")

MOST_RESERVED_MIB = 8192
MAX_OUTPUT_BYTES = 1 << 20  # of the attribute script
# The flags that decide whether a program runs, or runs fast. The rest, some 150, describe the kernel's quirks.
_INSTRUCTION_SETS = re.compile(
    r"(avx|amx|sse|ssse|fma|f16c|bmi|aes|vaes|sha|pclmul|vpclmul|gfni|popcnt|rdrand|rdseed|adx|vmx|svm$"
    r"|asimd|neon|sve|sme\d|bf16|i8mm|fphp|atomics|crc32)\w*"
)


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
    """Keeps the node's description current, by scanning its devices and rerunning its attribute script."""

    def __init__(self, settings: NodeSettings, inventory: Inventory, on_change: Callable[[], object]) -> None:
        self._settings = settings
        self._inventory = inventory
        self._on_change = on_change
        self._resources = offered(settings)
        self._reporter = AttributeReporter(settings.attributes)
        self._scan = Scan()
        self._drivers_released = False
        self._wakeup = asyncio.Event()
        self._refreshing = asyncio.Lock()
        self.scanned = asyncio.Event()  # the drivers are loaded, and have been asked

    def spec(self) -> NodeSpec:
        settings, attributes = self._settings, self._reporter.merged(self._scan.attributes)
        return NodeSpec(
            node_name(settings), self._resources, settings.rack, self._scan.devices, attributes, settings.labels
        )

    def problems(self) -> tuple[str, ...]:
        return tuple(self._scan.problems.values())

    async def scan(self) -> None:
        await asyncio.gather(self._scan_devices(), self._reporter.refresh())

    def release_drivers(self, released: bool) -> None:
        """A drained, idle node unloads its device drivers, so that they can be replaced."""
        if released != self._drivers_released:
            self._drivers_released = released
            self.scanned.clear()
            self._wakeup.set()

    async def watch(self) -> None:
        await asyncio.gather(self._watch_devices(), self._reporter.watch(self._on_change))

    async def refresh_devices(self, *, force: bool = False) -> None:
        """Scans the devices, unless the drivers are released. With `force` it scans, and then unloads them again."""
        async with self._refreshing:
            if (force or not self._drivers_released) and await self._scan_devices():
                self._on_change()
            if self._drivers_released:
                for problem in await asyncio.to_thread(self._inventory.close):
                    log.warning("%s", problem)

    async def _watch_devices(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._wakeup.wait(), None if self._drivers_released else self._inventory.interval_s
                )
            self._wakeup.clear()
            await self.refresh_devices()

    async def _scan_devices(self) -> bool:
        before, self._scan = self._scan, await asyncio.to_thread(self._inventory.scan)
        for problem in set(self._scan.problems.values()) - set(before.problems.values()):
            log.warning("%s", problem)
        self.scanned.set()
        return self._scan != before


class AttributeReporter:
    """The node's attributes: those discovered, those in the settings, and a script's. The later of these count."""

    def __init__(self, settings: AttributeSettings) -> None:
        self._settings = settings
        if settings.script and not (Path(settings.script).is_file() and os.access(settings.script, os.X_OK)):
            raise InputError(f"{settings.script} is not an executable file", place="node.attributes.script")
        try:
            self._fixed = (*discover(), *parse_configured(settings.values))
        except InputError as error:
            raise InputError(str(error), place="node.attributes.values") from None
        self._scripted: tuple[Attribute, ...] = ()

    def merged(self, of_drivers: Iterable[Attribute] = ()) -> tuple[Attribute, ...]:
        """All that the node reports, given what its device plugins have found."""
        found = [replace(each, name=OF_NODE + each.name, prefix=NODE_PREFIX) for each in of_drivers]
        return tuple({each.name: each for each in (*found, *self._fixed, *self._scripted)}.values())

    async def refresh(self) -> bool:
        """Runs the script, and returns whether its report changed. After a bad run, the last good report stands."""
        if not self._settings.script:
            return False
        before = self._scripted
        try:
            self._scripted = parse_script_output(await self._run_script())
        except (InputError, OSError) as error:
            log.warning("%s: %s; the node keeps its attributes", self._settings.script, error)
        return self._scripted != before

    async def watch(self, on_change: Callable[[], object]) -> None:
        while self._settings.script and self._settings.interval_ms > 0:
            await asyncio.sleep(self._settings.interval_ms / 1000)
            if await self.refresh():
                on_change()

    async def _run_script(self) -> str:
        process = await asyncio.create_subprocess_exec(
            Path(self._settings.script).absolute(),
            *self._settings.script_args,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            process_group=0,
        )
        assert process.stdout
        output = b""
        try:
            async with asyncio.timeout(self._settings.timeout_ms / 1000):
                while chunk := await process.stdout.read(MAX_OUTPUT_BYTES):
                    if len(output := output + chunk) > MAX_OUTPUT_BYTES:
                        raise InputError(f"it printed more than {MAX_OUTPUT_BYTES:,} bytes")
                if status := await process.wait():
                    raise InputError(f"it exited with status {status}")
        except TimeoutError:
            raise InputError(f"it ran for more than {self._settings.timeout_ms / 1000:g} s") from None
        finally:
            if process.returncode is None or not process.stdout.at_eof():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(TimeoutError):  # a child that left the group may still hold the pipe
                    await asyncio.wait_for(process.communicate(), 5)
        return output.decode(errors="replace")


def discover(cpuinfo: Path = Path("/proc/cpuinfo")) -> tuple[Attribute, ...]:
    """The architecture, system and CPU of this machine."""
    release, cpu = {"ID": platform.system().lower()}, {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    with suppress(OSError):
        cpu = dict(re.findall(r"(?m)^([^:\n]+?)[ \t]*:[ \t]*(.*)$", cpuinfo.read_text(errors="replace")))
    flags = filter(_INSTRUCTION_SETS.fullmatch, cpu.get("flags", cpu.get("Features", "")).split())
    found: list[tuple[str, str, AttributeType]] = [
        ("arch", platform.machine(), "string"),
        ("os", release["ID"], "string"),
        ("os.version", release.get("VERSION_ID", ""), "version"),
        ("kernel", platform.release(), "version"),
        ("cpu.model", " ".join(cpu.get("model name", cpu.get("cpu", "")).split()), "string"),
    ]
    found += [(f"cpu.{flag}", "true", "boolean") for flag in sorted(flags)]
    return tuple(
        Attribute(OF_NODE + name, value, type_, NODE_PREFIX)
        for name, value, type_ in found
        if value and not misfit(type_, value)
    )
