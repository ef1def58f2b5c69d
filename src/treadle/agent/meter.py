"""Measures what a container really uses."""

import os
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from treadle.agent.idle_clock import IdleClock
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.process_tree import TICKS_PER_S, ProcessStat
from treadle.model.devices import DeviceUse
from treadle.protocol.program import Usage

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class UsageMeter:
    """One container's peak memory, CPU time and GPU use."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._gpu_samples = 0
        self._gpu_sum_percent = 0.0
        self._idle_clock = IdleClock()

    def sample(self, processes: Sequence[ProcessStat], cgroup: Cgroup | None, gpus: Iterable[DeviceUse]) -> None:
        """Memory is what its processes hold: a cgroup's own peak counts the file cache, which fills any limit."""
        pages, ticks = sum(each.resident_pages for each in processes), sum(each.cpu_ticks for each in processes)
        held_mib = -(-pages * _PAGE_BYTES >> 20)
        if cgroup and (charged_mib := cgroup.peak_memory_mib()):
            held_mib = min(held_mib, charged_mib)  # pages that they share count once
        self._update_peaks(held_mib, cgroup.cpu_ms() if cgroup else ticks * 1000 // TICKS_PER_S)
        if busy := [gpu.busy_percent for gpu in gpus if gpu.busy_percent is not None]:
            self._gpu_samples += 1
            self._gpu_sum_percent += sum(busy) / len(busy)
            mean_percent = round(self._gpu_sum_percent / self._gpu_samples, 1)
            self.usage = replace(self.usage, gpu_percent=mean_percent)

    def sample_idleness(self, gpus: Sequence[DeviceUse | None]) -> None:
        self.usage = replace(self.usage, gpu_idle_ms=self._idle_clock.sample(gpus, time.monotonic()))

    def close(self, cgroup: Cgroup | None, waited_cpu_ms: int | None) -> None:
        if cgroup:
            self._update_peaks(cgroup.peak_without_cache_mib(), cgroup.cpu_ms())
        else:
            self._update_peaks(None, waited_cpu_ms)

    def _update_peaks(self, memory_mib: int | None, cpu_ms: int | None) -> None:
        peak_mib = max(memory_mib or 0, self.usage.peak_memory_mib or 0) or None
        self.usage = replace(self.usage, peak_memory_mib=peak_mib, cpu_ms=max(cpu_ms or 0, self.usage.cpu_ms or 0))
