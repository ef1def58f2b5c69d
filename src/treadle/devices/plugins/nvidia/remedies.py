"""What each fault of a GPU calls for."""

from typing import Literal, NamedTuple

Action = Literal["reset", "reboot"]


class Remedy(NamedTuple):
    action: Action
    evict: bool  # otherwise its tasks may finish first


DRAIN, RESET, REBOOT = Remedy("reset", False), Remedy("reset", True), Remedy("reboot", True)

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


def for_xid(xid: int, *, driver_advises: bool) -> Remedy | None:
    """Some Xids, such as NVLink's, depend on details that NVML omits. A driver that names a recovery action decides."""
    if xid in _RESET_GPU:
        return RESET
    if xid in _RESTART_MACHINE:
        return REBOOT
    return None if driver_advises or xid in _IGNORE | _RESTART_APP | _INFORMATION else DRAIN


def for_recovery_action(action: int) -> Remedy | None:
    return _RECOVERY_ACTIONS.get(action, DRAIN)
