"""Asks one plugin what it has, and checks the answer before anything relies on it."""

import os
import re
from collections import Counter
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import device_file
from treadle.devices.plugin import Plugin
from treadle.model.attributes import NODE_PREFIX, Attribute, check_attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.errors import InputError
from treadle.model.resources import CPU, MEMORY
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import MAX_DEVICES


class PluginScan(Struct, frozen=True):
    devices: tuple[Device, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    usage: dict[str, DeviceUse] = {}  # by id
    variables: dict[str, str | None] = {}
    problems: tuple[str, ...] = ()
    hidden: frozenset[str] = frozenset()  # by name
    drivers: dict[str, tuple[str, ...]] = {}


def _scan(plugin: Plugin) -> PluginScan:
    devices = tuple(islice(plugin.devices(), MAX_DEVICES + 1))
    if len(devices) > MAX_DEVICES:
        raise InputError(f"it lists more than {MAX_DEVICES:,} devices")
    told = PluginScan(
        devices,
        tuple(plugin.node_attributes()),
        dict(plugin.usage()),
        dict(plugin.variables()),
        tuple(plugin.problems()),
        frozenset(device.name for device in devices if plugin.hides(device, os.environ)),
        {name: tuple(paths) for name, paths in plugin.drivers().items()},
    )
    told = msgspec.convert(msgspec.to_builtins(told), PluginScan)  # nothing else holds a plugin to its types
    RuntimeSpec(env={name: value or "" for name, value in told.variables.items()})
    for name, count in Counter(device.name for device in told.devices).most_common(1):
        if count > 1:
            raise InputError(f"it lists {name} twice")
    for device in told.devices:
        check_device(device)
    attributes = tuple(replace(attribute, prefix=NODE_PREFIX) for attribute in told.attributes)
    for attribute in attributes:
        check_attribute(attribute)
    return replace(told, devices=tuple(map(_with_files, told.devices)), attributes=attributes)


def check_device(device: Device) -> None:
    if not re.fullmatch(r"[A-Za-z][\w./-]{0,254}", device.kind) or device.kind in (CPU, MEMORY):
        raise InputError(f"{device.kind!r} is not a kind of device; write it like vendor.com/fpga")
    if not re.fullmatch(r"\w[\w.:/-]{0,254}", device.id):
        raise InputError(f"{device.id!r} is not the id of a device; use letters, digits and _.:/-")
    for attribute in device.attributes:
        check_attribute(attribute)


def _with_files(device: Device) -> Device:
    """Adds the numbers of its first file. A device whose files this process could not open is of no use to it."""
    for path in device.paths:
        file = device_file(path) if path.startswith("/") else None
        if file and device.major is None:
            device = replace(device, major=file.major, minor=file.minor)
        if device.healthy and not (file and os.access(path, os.R_OK)):
            cause = (
                "may not be opened" if file else "is not a device file" if os.access(path, os.F_OK) else "is missing"
            )
            device = replace(device, healthy=False, status=f"{path} {cause}")
    return device
