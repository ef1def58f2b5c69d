"""Counts how long a container's GPUs have been measured as idle. A job can lose them for that, so doubt is work."""

from collections.abc import Sequence

from treadle.model.devices import DeviceUse

LONGEST_GAP_S = 300  # between two samples; past it, nobody knows what the GPUs did meanwhile


class IdleClock:
    def __init__(self) -> None:
        self._since_s = self._sampled_s = 0.0
        self._memory_mib: list[int | None] | None = None  # of each GPU, if all were idle at the last sample

    def sample(self, gpus: Sequence[DeviceUse | None], now_s: float) -> int:
        """Returns the milliseconds so far. A change in their memory shows work that fell between two samples."""
        memory_mib = [gpu.memory_mib for gpu in gpus if gpu and gpu.busy_percent == 0]
        idle = bool(gpus) and len(memory_mib) == len(gpus)
        if not idle or memory_mib != self._memory_mib or now_s - self._sampled_s > LONGEST_GAP_S:
            self._since_s = now_s
        self._memory_mib, self._sampled_s = memory_mib if idle else None, now_s
        return round((now_s - self._since_s) * 1000)
