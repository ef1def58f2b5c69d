"""The Container Device Interface (CDI): a plugin for the devices in a machine's specs, and a writer of specs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from treadle.devices.files import spec_under
from treadle.devices.plugin import Plugin
from treadle.model.devices import Device
from treadle.model.errors import InputError
from treadle.model.runtime import DeviceMount, RuntimeSpec, VolumeMount, merge

FOLDERS = ("etc/cdi", "var/run/cdi")  # the later wins
MAX_BYTES = 4 << 20
_WORD = r"[A-Za-z0-9](?:[\w.:-]*[A-Za-z0-9])?"
_OWN_VENDOR = "treadle.local"  # for kinds that name none


class _DeviceNode(Struct, rename="camel", omit_defaults=True):
    path: str
    host_path: str = ""
    permissions: str = ""


class _CdiMount(Struct, rename="camel", omit_defaults=True):
    host_path: str
    container_path: str
    options: tuple[str, ...] = ()


class _ContainerEdits(Struct, rename="camel", omit_defaults=True):
    env: tuple[str, ...] = ()
    device_nodes: tuple[_DeviceNode, ...] = ()
    mounts: tuple[_CdiMount, ...] = ()
    hooks: Any = None
    additional_gids: Any = None
    intel_rdt: Any = None
    net_devices: Any = None


class _SpecDevice(Struct, rename="camel"):
    name: str | int
    container_edits: _ContainerEdits


class CdiSpec(Struct, rename="camel", omit_defaults=True):
    cdi_version: str
    kind: str
    devices: tuple[_SpecDevice, ...]
    container_edits: _ContainerEdits = field(default_factory=_ContainerEdits)


class CdiDevice(NamedTuple):
    paths: tuple[str, ...]  # its own files, without those that its kind shares
    spec: RuntimeSpec


class SpecFolders:
    """The specs of one machine, read again only when a file has changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._entries: dict[str, CdiDevice] = {}
        self.problems: list[str] = []

    def entries(self) -> dict[str, CdiDevice]:
        """By name, such as vendor.com/class=0."""
        paths = [path for folder in FOLDERS for path in sorted((self._root / folder).glob("*"))]
        found = {path: path.stat() for path in paths if path.suffix in (".json", ".yaml") and path.is_file()}
        stamps = {path: (stat.st_ctime_ns, stat.st_size) for path, stat in found.items()}
        if stamps != self._stamps:
            self._entries, self.problems = {}, []
            for path in stamps:
                try:
                    self._entries |= dict(_entries(_read(path), self._root))
                except (ValueError, OSError, RecursionError, msgspec.DecodeError) as error:
                    self.problems.append(f"{path}: {' '.join(str(error).split())}")
            self._stamps = stamps
        return self._entries


def spec_of(kind: str, specs: Mapping[str, RuntimeSpec]) -> CdiSpec:
    """A spec for devices of one kind, given by id, in the lowest version that can say it."""
    devices = tuple(_SpecDevice(name.replace("/", "_"), _edits(spec)) for name, spec in specs.items())
    devices = tuple(device for device in devices if device.container_edits != _ContainerEdits())
    if not devices:
        raise InputError(f"the devices of kind {kind} need no file, variable or mount, so CDI cannot describe them")
    kind = kind if "/" in kind else f"{_OWN_VENDOR}/{kind}"
    renamed = any(node.host_path for device in devices for node in device.container_edits.device_nodes)
    numbered = any(str(device.name)[0].isdigit() for device in devices)
    version = "0.6.0" if "." in kind.partition("/")[2] else "0.5.0" if renamed or numbered else "0.3.0"
    return CdiSpec(version, kind, devices)


def _edits(spec: RuntimeSpec) -> _ContainerEdits:
    files = []
    for file in spec.devices:
        host_path = "" if file.host_path == file.container_path else file.host_path
        files.append(_DeviceNode(file.container_path, host_path, file.permission))
    binds = [mount for mount in spec.mounts if not mount.is_named]
    mounts = (_CdiMount(m.source, m.container_path, ("rbind", "ro" if m.read_only else "rw")) for m in binds)
    return _ContainerEdits(tuple(f"{name}={value}" for name, value in spec.env.items()), tuple(files), tuple(mounts))


def _read(path: Path) -> CdiSpec:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES >> 20} MiB")
    decode = msgspec.json.decode if path.suffix == ".json" else msgspec.yaml.decode
    spec: CdiSpec = decode(path.read_text(encoding="utf-8-sig"), type=CdiSpec)
    if not re.fullmatch(r"v?[01]\.\d+\.\d+", spec.cdi_version):
        raise InputError(f"cdiVersion is {spec.cdi_version!r}; versions 0.x.y and 1.x.y can be read")
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,190}/[\w.-]{1,63}", spec.kind, re.ASCII):
        raise InputError(f"{spec.kind!r} is not a kind; write it like vendor.com/class")
    if not spec.devices:
        raise InputError("it has no devices")
    return spec


def _entries(spec: CdiSpec, root: Path) -> Iterator[tuple[str, CdiDevice]]:
    shared, names = spec.container_edits, set()
    for device in spec.devices:
        name = f"{spec.kind}={device.name}"
        if not re.fullmatch(_WORD, str(device.name), re.ASCII):
            raise InputError(f"{device.name!r} is not the name of a device")
        if name in names:
            raise InputError(f"it lists {name} twice")
        names.add(name)
        own, common = (spec_under(root, _needs(edits, name)) for edits in (device.container_edits, shared))
        common = replace(common, env={**common.env, **own.env})
        yield name, CdiDevice(tuple(file.host_path for file in own.devices), merge(common, own))


def _needs(edits: _ContainerEdits, name: str) -> RuntimeSpec:
    binds = [mount for mount in edits.mounts if mount.host_path.startswith("/")]
    for_engines = edits.hooks or edits.additional_gids or edits.intel_rdt or edits.net_devices
    return RuntimeSpec(
        env={variable: value for variable, _, value in (pair.partition("=") for pair in edits.env)},
        devices=tuple(
            DeviceMount(node.host_path or node.path, node.path, "rw" if "w" in (node.permissions or "w") else "r")
            for node in edits.device_nodes
            if node.permissions != "none"
        ),
        mounts=tuple(VolumeMount(bind.host_path, bind.container_path, "ro" in bind.options) for bind in binds),
        cdi_devices=(name,) if for_engines or len(binds) < len(edits.mounts) else (),
    )


class CdiDevices(Plugin):
    """The devices of any CDI spec on the machine."""

    def __init__(self, root: Path, gpu_vendors: Sequence[str]) -> None:
        """It leaves these vendors' GPUs to their own plugins, as a spec lists a GPU even when it is lost."""
        super().__init__(root)
        self._left_out = tuple(f".{vendor}/gpu" for vendor in gpu_vendors)
        self._folders = SpecFolders(root)

    def devices(self) -> Iterable[Device]:
        """A spec may list one device under several names, and all as `all`. The entry with fewest files is kept."""
        every = self._folders.entries().items()
        entries = {name: entry for name, entry in every if not f".{name.partition('=')[0]}".endswith(self._left_out)}
        kept: dict[str, frozenset[str]] = {}
        for name in sorted(entries, key=lambda name: (name.endswith("=all"), len(entries[name].paths))):
            files = frozenset(entries[name].paths)
            repeats = any(others and others <= files for others in kept.values())
            sums_up = name.endswith("=all") and any(other.startswith(name.removesuffix("all")) for other in kept)
            if not repeats and not sums_up:
                kept[name] = files
        names = [name.partition("=") for name in entries if name in kept]
        return [Device(kind, own, entries[f"{kind}={own}"].paths, status="OK") for kind, _, own in names]

    def spec(self, devices: Sequence[Device]) -> RuntimeSpec:
        """Where devices give one variable different values, it lists them all; an engine would keep the last."""
        entries = self._folders.entries()
        specs = [entries[device.name].spec for device in devices]
        names = {name for spec in specs for name in spec.env}
        env = {name: ",".join(dict.fromkeys(spec.env[name] for spec in specs if name in spec.env)) for name in names}
        return merge(*(replace(spec, env=env) for spec in specs))

    def problems(self) -> Iterable[str]:
        return self._folders.problems
