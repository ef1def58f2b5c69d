"""What this node reports about itself: what the agent finds, what its settings say, and what a script prints."""

import asyncio
import logging
import os
import platform
import re
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.model.attributes import NODE_PREFIX, OF_NODE, Attribute, AttributeType, misfit
from treadle.model.errors import InputError
from treadle.model.settings.node import AttributeSettings
from treadle.model.syntax.mappings import parse_configured, parse_script_output

MAX_OUTPUT_BYTES = 1 << 20
# The flags that decide whether a program runs, or runs fast. The rest, some 150, describe the kernel's quirks.
_INSTRUCTION_SETS = re.compile(
    r"(avx|amx|sse|ssse|fma|f16c|bmi|aes|vaes|sha|pclmul|vpclmul|gfni|popcnt|rdrand|rdseed|adx|vmx|svm$"
    r"|asimd|neon|sve|sme\d|bf16|i8mm|fphp|atomics|crc32)\w*"
)

log = logging.getLogger(__name__)


class Reporter:
    """Where the settings and the script give the same name, the script's value counts."""

    def __init__(self, settings: AttributeSettings) -> None:
        self._settings = settings
        if settings.script and not (Path(settings.script).is_file() and os.access(settings.script, os.X_OK)):
            raise InputError(f"{settings.script} is not an executable file", place="node.attributes.script")
        try:
            self._fixed = (*discover(), *parse_configured(settings.values))
        except InputError as error:
            raise InputError(str(error), place="node.attributes.values") from None
        self._scripted: tuple[Attribute, ...] = ()

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return self.merged(())

    def merged(self, of_drivers: Iterable[Attribute]) -> tuple[Attribute, ...]:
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
