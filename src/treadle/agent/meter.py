"""Measures what a container really uses."""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from treadle.agent.idle_clock import IdleClock
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.process_tree import TICKS_PER_S, ProcessStat
from treadle.agent.process import Process
from treadle.model.devices import DeviceUse
from treadle.protocol.program import Usage

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class UsageMeter:
    """One container's peak memory, CPU time and GPU use, and its steps' part of the first two."""

    def __init__(self, *, shares_gpu: bool) -> None:
        self.usage = Usage()
        self.samples = 0
        self._shares_gpu = shares_gpu
        self._step_peaks_mib: dict[int, int] = {}  # by number
        self._gpus_used: set[int] = set()  # by their places among its own
        self._gpu_samples = 0
        self._gpu_sum_percent = 0.0
        self._idle_clock = IdleClock()

    def sample(self, processes: Mapping[int, ProcessStat], cgroup: Cgroup | None, gpus: Iterable[DeviceUse]) -> None:
        """Memory is what its processes hold: a cgroup's own peak counts the file cache, which fills any limit."""
        self.samples += 1
        held_mib = _mib(sum(each.resident_pages for each in processes.values()))
        ticks, gpus = sum(each.cpu_ticks for each in processes.values()), list(gpus)
        self._sample_each_gpu(gpus, processes.keys())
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

    def _sample_each_gpu(self, gpus: Sequence[DeviceUse], pids: Collection[int]) -> None:
        """A driver gives a whole GPU's memory, which may be a sharer's too, or still that of its last holder."""
        whose = all if self._shares_gpu else any
        own = [gpu for gpu in gpus if not gpu.pids or whose(pid in pids for pid in gpu.pids)]
        if held_mib := [gpu.memory_mib for gpu in own if gpu.memory_mib is not None]:
            self.usage = replace(self.usage, gpu_memory_mib=max(self.usage.gpu_memory_mib or 0, *held_mib))
        if any(gpu.busy_percent is not None for gpu in gpus):
            self._gpus_used.update(place for place, gpu in enumerate(gpus) if gpu.busy_percent != 0)
            self.usage = replace(self.usage, gpus_used=max(self.usage.gpus_used or 0, len(self._gpus_used)))

    def sample_steps(self, processes: Mapping[int, ProcessStat], steps: Mapping[int, Process]) -> None:
        """A step's processes are its wrapper's descendants."""
        numbers = {step.wrapper.pid: number for number, step in steps.items() if step.wrapper and step.running}
        pages: Counter[int] = Counter()
        for stat in processes.values() if numbers else ():
            top, seen = stat, set()
            while top.parent in processes and top.parent not in numbers and top.parent not in seen:
                seen.add(top.parent)  # a pid that is reused during the pass could close a circle
                top = processes[top.parent]
            if top.parent in numbers:
                pages[numbers[top.parent]] += stat.resident_pages
        for number, count in pages.items():
            held_mib = min(_mib(count), self.usage.peak_memory_mib or 0)
            self._step_peaks_mib[number] = max(self._step_peaks_mib.get(number, 0), held_mib)

    def close_step(self, number: int, step: Process) -> Usage:
        return Usage(self._step_peaks_mib.pop(number, None), step.wrapper.cpu_ms if step.wrapper else None)

    def close(self, cgroup: Cgroup | None, waited_cpu_ms: int | None) -> None:
        if cgroup:
            self._update_peaks(cgroup.peak_without_cache_mib(), cgroup.cpu_ms())
        else:
            self._update_peaks(None, waited_cpu_ms)

    def _update_peaks(self, memory_mib: int | None, cpu_ms: int | None) -> None:
        peak_mib = max(memory_mib or 0, self.usage.peak_memory_mib or 0) or None
        self.usage = replace(self.usage, peak_memory_mib=peak_mib, cpu_ms=max(cpu_ms or 0, self.usage.cpu_ms or 0))


def _mib(pages: int) -> int:
    return -(-pages * _PAGE_BYTES >> 20)
