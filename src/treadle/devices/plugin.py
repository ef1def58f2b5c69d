"""The class that every device plugin extends."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.model.attributes import Attribute
from treadle.model.devices import Device, DeviceUse
from treadle.model.runtime import DeviceMount, RuntimeSpec


class Plugin(ABC):
    """Describes devices as data. The scheduler chooses among them, and the agent enforces its choice.

    Calls to one plugin never overlap, and each has a time limit. So have its import and construction.
    """

    def __init__(self, root: Path) -> None:
        self.root = root  # stands for / in every path that the plugin reads or returns

    @abstractmethod
    def devices(self) -> Iterable[Device]:
        """Every device as it is now, the broken ones too. Called every few seconds, and first of all."""

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        """What a task needs to use these devices. It changes nothing, as it is also asked only to be shown."""
        return RuntimeSpec(devices=tuple(DeviceMount(path) for device in devices for path in device.paths))

    def allocate(self, devices: Sequence[Device]) -> RuntimeSpec:
        """Readies these devices for a task, and says what it needs. If this raises, the task does not start."""
        return self.spec(devices)

    def release(self, devices: Sequence[Device]) -> None:
        """Called once for each `allocate` that returned, when the task's processes are gone."""
        return

    def variables(self) -> Mapping[str, str | None]:
        """Variables that select these devices, which no task inherits from its submitter.

        Each comes with the value that hides every device, for a task that was granted none, or with None.
        """
        return {}

    def indexes(self, devices: Sequence[Device], *, filtered: bool) -> Mapping[str, str]:
        """Variables that name a task's devices by index, over the spec's. If `filtered`, it can open no others."""
        return {}

    def hides(self, device: Device, env: Mapping[str, str]) -> bool:
        """Whether the agent's own variables keep it from this device, as when another scheduler started it."""
        return False

    def drivers(self) -> Mapping[str, Sequence[str]]:
        """Drivers, as in /proc/devices, whose later files a task is denied too. Each has the files that stay open."""
        return {}

    def node_attributes(self) -> Iterable[Attribute]:
        """Facts about the node, such as the driver's version."""
        return ()

    def usage(self) -> Mapping[str, DeviceUse]:
        """What each device is really doing, by id."""
        return {}

    def problems(self) -> Iterable[str]:
        """What the latest `devices` had to leave out, and why."""
        return ()

    def close(self) -> None:
        """Lets go of the driver, so that it can be unloaded. A later `devices` takes it up again."""
        return
