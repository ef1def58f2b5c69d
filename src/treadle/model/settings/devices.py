"""Settings of a node's devices: [node.devices]."""

from typing import Annotated

from msgspec import Meta, Struct, field

from treadle.model.errors import InputError
from treadle.model.runtime import RuntimeSpec

MAX_DEVICES = 4096  # from one plugin


class ListedDevice(Struct, frozen=True):
    """A device that no plugin finds, or `count` of them with no file, such as licences."""

    kind: str  # such as vendor.com/fpga; gpu, or one that ends in /gpu, counts for --gpus
    id: str = ""  # empty numbers the devices of a kind from 0
    count: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] = 1  # of devices alike
    paths: tuple[str, ...] = ()  # its device files
    model: str = ""  # for people, and for --where
    memory_mib: int = 0  # on the device
    numa_node: int | None = None  # that it is nearest to
    attributes: dict[str, str | bool | int | float] = {}  # for --where
    links: dict[str, int] = {}  # by the peer's id; higher is better
    variable: str = ""  # tells a task the ids that it was granted, joined by commas
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)  # what else its holder needs

    def __post_init__(self) -> None:
        if self.count > 1 and (self.id or self.paths):
            raise InputError("devices with a count have no id or paths; list each by itself")


class DeviceScript(Struct, frozen=True):
    """A command that prints one device a line. It is run again at each scan."""

    kind: str  # of all the devices that it prints
    command: Annotated[tuple[str, ...], Meta(min_length=1)]  # with its arguments
    variable: str = ""  # tells a task the ids that it was granted, joined by commas
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class DeviceSettings(Struct, frozen=True):
    interval_ms: Annotated[int, Meta(gt=0)] = 3_000  # between scans
    timeout_ms: Annotated[int, Meta(gt=0)] = 10_000  # for each call to a plugin
    skip: tuple[str, ...] = ()  # plugins by name, and devices as kind=id
    ignored_programs: tuple[str, ...] = ()  # by name; their use of a device does not make it busy
    ignored_xids: tuple[int, ...] = ()  # NVIDIA's error codes that are to take no GPU out
    listed: tuple[ListedDevice, ...] = ()
    scripts: tuple[DeviceScript, ...] = ()
