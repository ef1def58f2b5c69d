"""Devices that treadle.toml declares: it lists them, or names a script that prints them."""

import os
import re
import signal
import subprocess
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Timer

from treadle.devices.files import spec_under, under
from treadle.devices.plugin import Plugin
from treadle.devices.plugins import nec
from treadle.devices.worker import check_device
from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.errors import InputError, TreadleError
from treadle.model.runtime import DeviceMount, RuntimeSpec, merge
from treadle.model.settings.node import DeviceScript, ListedDevice
from treadle.model.units import parse_memory_mib

MAX_BYTES = 1 << 20
HEALTHY_STATES = ("ONLINE", "OK", "HEALTHY")


class _DeclaredDevices(Plugin):
    """Devices whose variable and needs the settings give."""

    @abstractmethod
    def _entry(self, device: Device) -> ListedDevice | DeviceScript: ...

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        """A file that the settings mount their own way is not mounted again."""
        ids: dict[str, list[str]] = {}
        files, specs = [], []
        for device in devices:
            entry = self._entry(device)
            if entry.variable:
                ids.setdefault(entry.variable, []).append(device.id)
            specs.append(spec_under(self.root, entry.spec))
            placed = {file.host_path for file in specs[-1].devices}
            files += [DeviceMount(path) for path in device.paths if path not in placed]
        if slots := [device.id for device in devices if device.kind == nec.KIND]:
            specs.insert(0, nec.slots_spec(self.root, slots))
        return merge(RuntimeSpec(env={name: ",".join(own) for name, own in ids.items()}, devices=tuple(files)), *specs)

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        """Whether the variable that would tell a task its ids is set for the agent itself, and leaves this one out."""
        variable = self._entry(device).variable
        return variable in env and device.id not in env[variable].replace(" ", "").split(",")


class ListedDevices(_DeclaredDevices):
    """The devices of `node.devices.listed`."""

    def __init__(self, root: Path, entries: Sequence[ListedDevice]) -> None:
        super().__init__(root)
        self._listed: list[tuple[Device, ListedDevice]] = []
        counts: Counter[str] = Counter()
        for entry in entries:
            for _ in range(entry.count):
                self._listed.append((self._device(entry, entry.id or str(counts[entry.kind])), entry))
                counts[entry.kind] += 1
        self._entries = {device.name: entry for device, entry in self._listed}

    def _device(self, entry: ListedDevice, name: str) -> Device:
        return Device(
            entry.kind,
            name,
            tuple(under(self.root, path) for path in entry.paths),
            numa_node=entry.numa_node,
            status="OK",
            model=entry.model,
            memory_mib=entry.memory_mib,
            attributes=tuple(_attribute(key, value) for key, value in entry.attributes.items()),
            links=entry.links,
        )

    def devices(self) -> Iterable[Device]:
        return [device for device, _ in self._listed]

    def _entry(self, device: Device) -> ListedDevice:
        return self._entries[device.name]

    def variables(self) -> Mapping[str, str | None]:
        return {entry.variable: "" for entry in self._entries.values() if entry.variable}


def _attribute(name: str, value: str | bool | float) -> Attribute:
    if isinstance(value, bool):
        return Attribute(name, str(value).lower(), "boolean")
    return Attribute(name, str(value), "string" if isinstance(value, str) else "number")


class ScriptedDevices(_DeclaredDevices):
    """Devices that a script prints, one a line, as `key=value` pairs. Hadoop's nec-ve-get.py is such a script."""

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

    def _entry(self, device: Device) -> DeviceScript:
        return self._script

    def variables(self) -> Mapping[str, str | None]:
        return {self._script.variable: ""} if self._script.variable else {}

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
    """Runs a script. At the time limit it is killed, with all that it started."""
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
