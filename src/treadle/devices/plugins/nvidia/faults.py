"""Remembers the GPUs that await a reset. NVML tells an Xid once, and only to those who are listening."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import read_text
from treadle.devices.plugins.nvidia.remedies import Action
from treadle.model.errors import InputError


class Vitals(Struct, frozen=True):
    """What shows whether a GPU has been reset. None is what it does not tell."""

    recovery_action: int | None = None
    energy_mj: int | None = None  # since the driver took it up; told only if persistence mode keeps it up


class Fault(Struct, frozen=True):
    cause: str
    action: Action
    evicts: frozenset[str] = frozenset()  # the ids of the GPU or slices whose tasks cannot go on
    boot_id: str = ""
    advised: bool = False  # the driver has asked for a recovery too, and so will stop asking
    energy_mj: int | None = None


class Faults:
    """One file for each GPU, named by its UUID, in the agent's home. So an admin can clear it from another process."""

    def __init__(self, root: Path, home: Path | None, *, read_only: bool) -> None:
        self._boot_id = read_text(root / "proc/sys/kernel/random/boot_id")
        self._folder = home and home / "faults"
        self._read_only = read_only
        self._unsaved: dict[str, Fault | None] = {}

    def add(self, uuid: str, fault: Fault, vitals: Vitals) -> None:
        """The gravest of a GPU's faults names the cause, and of equals the first."""
        faults = [each for each in (self.of(uuid, vitals), fault) if each]
        gravest = max(faults, key=lambda each: (each.action == "reboot", bool(each.evicts)))
        evicts = fault.evicts | faults[0].evicts
        self._keep(uuid, replace(gravest, evicts=evicts, boot_id=self._boot_id, energy_mj=vitals.energy_mj))

    def of(self, uuid: str, vitals: Vitals) -> Fault | None:
        """Forgets a fault that has been mended."""
        known = fault = self._unsaved[uuid] if uuid in self._unsaved else self._read(uuid)
        if fault and (fault.boot_id != self._boot_id or (fault.action == "reset" and _was_reset(fault, vitals))):
            fault = None
        elif fault and vitals.recovery_action:
            fault = replace(fault, advised=True)
        if fault != known or uuid in self._unsaved:
            self._keep(uuid, fault)
        return fault

    def clear(self, name: str) -> str:
        """Forgets the fault of the one GPU whose UUID begins so, and returns the UUID. Raises OSError."""
        paths = sorted(self._folder.iterdir()) if self._folder and self._folder.exists() else []
        named = [path for path in paths if path.name == name] or [path for path in paths if path.name.startswith(name)]
        if not name or len(named) != 1:
            known = ", ".join(path.name for path in paths) or "none"
            raise InputError(f"{name!r} does not name one of the GPUs with a fault on record: {known}")
        named[0].unlink()
        return named[0].name

    def _read(self, uuid: str) -> Fault | None:
        text = read_text(self._folder / uuid) if self._folder else ""
        try:
            return msgspec.json.decode(text, type=Fault) if text else None
        except msgspec.DecodeError:
            return Fault("a fault whose record is damaged", "reset", boot_id=self._boot_id)

    def _keep(self, uuid: str, fault: Fault | None) -> None:
        self._unsaved[uuid] = fault
        if self._folder and not self._read_only:
            with suppress(OSError):  # on a full disk, the next scan tries again
                if fault:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    (draft := self._folder.with_suffix(".draft")).write_bytes(msgspec.json.encode(fault))
                    draft.replace(self._folder / uuid)
                else:
                    (self._folder / uuid).unlink(missing_ok=True)
                del self._unsaved[uuid]


def _was_reset(fault: Fault, vitals: Vitals) -> bool:
    if fault.advised:
        return vitals.recovery_action == 0
    return vitals.energy_mj is not None and vitals.energy_mj < (fault.energy_mj or 0)
