"""What each fault of a GPU calls for, and a record of the GPUs that await a reset.

The record is needed because NVML reports an Xid once, and only to processes that are listening.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.devices.files import read_text
from treadle.model.errors import InputError

Action = Literal["reset", "reboot"]


class Recovery(NamedTuple):
    action: Action
    evict: bool  # otherwise its tasks may finish first


DRAIN, RESET, REBOOT = Recovery("reset", False), Recovery("reset", True), Recovery("reboot", True)

# By the column "Resolution Bucket (Immediate Action)" of NVIDIA's Xid catalog.
_IGNORE = {14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161}
_RESTART_APP = {8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89}
_RESTART_APP |= {94, *range(96, 106), *range(126, 136), 139}
_INFORMATION = {45, 154, 162, 163, 164, 165, 171, 172}  # on power smoothing, or beside the Xid that matters
_RESET_GPU = {46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_RESTART_MACHINE = {79, 151}

DOUBLE_BIT_XID = 48
# By nvmlDeviceGpuRecoveryAction_t, which older bindings lack. The others are DRAIN_AND_RESET and those like it.
_RECOVERY_ACTIONS = {0: None, 1: RESET, 2: REBOOT, 3: RESET, 6: RESET, 7: REBOOT}


def recovery_for_xid(xid: int, *, driver_advises: bool) -> Recovery | None:
    """Some Xids, such as NVLink's, depend on details that NVML omits. A driver that names a recovery action decides."""
    if xid in _RESET_GPU:
        return RESET
    if xid in _RESTART_MACHINE:
        return REBOOT
    return None if driver_advises or xid in _IGNORE | _RESTART_APP | _INFORMATION else DRAIN


def recovery_for_action(action: int) -> Recovery | None:
    return _RECOVERY_ACTIONS.get(action, DRAIN)


class ResetSigns(Struct, frozen=True):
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

    def add(self, uuid: str, fault: Fault, signs: ResetSigns) -> None:
        """Records a fault. Of a GPU's faults the worst, and then the first, gives the cause."""
        faults = [each for each in (self.of(uuid, signs), fault) if each]
        worst = max(faults, key=lambda each: (each.action == "reboot", bool(each.evicts)))
        evicts = fault.evicts | faults[0].evicts
        self._keep(uuid, replace(worst, evicts=evicts, boot_id=self._boot_id, energy_mj=signs.energy_mj))

    def of(self, uuid: str, signs: ResetSigns) -> Fault | None:
        """This GPU's fault, if any. One that a reset or reboot has cured is forgotten."""
        known = fault = self._unsaved[uuid] if uuid in self._unsaved else self._read(uuid)
        if fault and (fault.boot_id != self._boot_id or (fault.action == "reset" and _was_reset(fault, signs))):
            fault = None
        elif fault and signs.recovery_action:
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
                    (temporary := self._folder.with_suffix(".draft")).write_bytes(msgspec.json.encode(fault))
                    temporary.replace(self._folder / uuid)
                else:
                    (self._folder / uuid).unlink(missing_ok=True)
                del self._unsaved[uuid]


def _was_reset(fault: Fault, signs: ResetSigns) -> bool:
    if fault.advised:
        return signs.recovery_action == 0
    return signs.energy_mj is not None and signs.energy_mj < (fault.energy_mj or 0)
