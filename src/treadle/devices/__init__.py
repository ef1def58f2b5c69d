"""Finds and watches a node's devices. The names in `__all__` are the public plugin interface; see docs/plugins.md."""

from treadle.devices.plugin import Plugin
from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.runtime import DeviceMount, RuntimeSpec, Volume, VolumeMount

__all__ = ["Attribute", "Device", "DeviceMount", "DeviceUse", "Plugin", "RuntimeSpec", "Volume", "VolumeMount"]
