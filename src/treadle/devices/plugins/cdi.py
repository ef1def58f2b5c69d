"""The devices of any CDI spec on the machine."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.devices.cdi import SpecFolders
from treadle.devices.plugin import Plugin
from treadle.model.devices import Device
from treadle.model.runtime import RuntimeSpec, merge


class CdiDevices(Plugin):
    def __init__(self, root: Path, gpu_vendors: Sequence[str] = ()) -> None:
        """It leaves these vendors' GPUs to their own plugins, as a spec lists a GPU even when it is lost."""
        super().__init__(root)
        self._left_out = tuple(f".{vendor}/gpu" for vendor in gpu_vendors)
        self._folders = SpecFolders(root)

    def devices(self) -> Iterable[Device]:
        """Specs name one device several times, and all of them as `all`. Only the first of the smallest is one."""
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
