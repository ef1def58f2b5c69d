"""Devices that a script prints, one a line, as `key=value` pairs between commas. Hadoop's nec-ve-get.py is one."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Timer

from treadle.devices.files import under
from treadle.devices.plugin import Plugin
from treadle.devices.plugins.listed import declared_spec, is_hidden
from treadle.devices.survey import check_device
from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.errors import InputError, TreadleError
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import DeviceScript
from treadle.model.units import parse_memory_mib

MAX_BYTES = 1 << 20
HEALTHY_STATES = ("ONLINE", "OK", "HEALTHY")


class ScriptedDevices(Plugin):
    def __init__(self, root: Path, script: DeviceScript, timeout_s: float) -> None:
        super().__init__(root)
        self._script = script
        self._timeout_s = timeout_s
        self._problems: list[str] = []

    def devices(self) -> Iterable[Device]:
        devices: dict[str, Device] = {}
        self._problems = []
        for number, line in enumerate(_output(self._script.command, self._timeout_s).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                try:
                    device = self._device(_fields(line))
                    check_device(device)
                    if devices.setdefault(device.id, device) is not device:
                        raise InputError(f"the id {device.id} is taken by an earlier line")
                except InputError as error:
                    self._problems.append(f"line {number}: {error}")
        return devices.values()

    def _device(self, fields: dict[str, str]) -> Device:
        if "id" not in fields:
            raise InputError("it has no id; write it like id=0, dev=/dev/fpga0, state=ONLINE")
        state = fields.pop("state", "OK")
        return Device(
            self._script.kind,
            fields.pop("id"),
            tuple(under(self.root, path) for path in fields.pop("dev", "").split()),
            major=_number(fields, "major"),
            minor=_number(fields, "minor"),
            bus_id=fields.pop("busid", ""),
            numa_node=_number(fields, "numa"),
            healthy=state.upper() in HEALTHY_STATES,
            status=state,
            model=fields.pop("model", ""),
            memory_mib=parse_memory_mib(fields.pop("memory", "0")),
            attributes=tuple(Attribute(name, value) for name, value in fields.items()),
        )

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        return declared_spec(self.root, [(device, self._script) for device in devices])

    def variables(self) -> Mapping[str, str | None]:
        return {self._script.variable: ""} if self._script.variable else {}

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        return is_hidden(device, self._script.variable, env)

    def problems(self) -> Iterable[str]:
        return self._problems


def _fields(line: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for part in filter(str.strip, re.split("[,;\t]", line)):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or "=" in value:
            raise InputError(f"{part.strip()[:40]!r} is not one key=value; put commas between them")
        if key.lower() in fields:
            raise InputError(f"it gives {key} twice")
        fields[key.lower()] = value
    return fields


def _number(fields: dict[str, str], key: str) -> int | None:
    text = fields.pop(key, "-1")
    if not re.fullmatch(r"-1|[0-9]{1,9}", text):
        raise InputError(f"{key} is {text[:40]!r}, not a number")
    return None if text == "-1" else int(text)


def _output(command: Sequence[str], timeout_s: float) -> str:
    """Neither the script nor anything that it starts outlasts the time limit."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True)
    except OSError as error:
        raise TreadleError(f"{command[0]}: {error.strerror}") from None

    def stop() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    deadline_s = time.monotonic() + timeout_s
    timer = Timer(timeout_s, stop)
    timer.daemon = True
    timer.start()
    with process:
        assert process.stdout
        output = process.stdout.read(MAX_BYTES + 1)
        if len(output) > MAX_BYTES:
            stop()
    timer.cancel()
    if len(output) > MAX_BYTES:
        raise TreadleError(f"{command[0]} printed more than {MAX_BYTES >> 20} MiB")
    if time.monotonic() >= deadline_s:
        raise TreadleError(f"{command[0]} did not finish in {timeout_s:g} s")
    if process.returncode:
        raise TreadleError(f"{command[0]} exited with {process.returncode}")
    return output.decode("utf-8-sig", errors="replace")
