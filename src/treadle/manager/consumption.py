"""Sums up what a job's attempts used, and suggests a better ask where that was far off."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil

from msgspec.structs import replace

from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation
from treadle.model.consumption import Consumption, Suggestion, UsedOf
from treadle.model.facts import NodeFact
from treadle.model.resources import GPU, MILLI, resource_name
from treadle.words.amounts import duration, memory
from treadle.words.cluster import number

HEADROOM = 1.25  # over what was used
LEAST_SAVING_MIB = 1024
LEAST_SAVING_MS = 1_800_000
SHORTEST_TELLING_MS = 10_000  # GPUs are sampled, so a shorter run may only seem not to have used them
LOW_GPU_PERCENT = 30
MINUTE_MS = 60_000


def consumption(
    allocations: Sequence[Allocation], nodes: Mapping[str, NodeFact], limit_ms: int | None, now_ms: int, ping_ms: int
) -> Consumption:
    """A running task's figures come with its node's pings, and only if they have changed."""

    def cpu_milli(each: Allocation) -> int | None:
        measured_ms = (each.finish_ms or max(each.heard_ms or 0, now_ms - ping_ms)) - each.start_ms
        return None if each.usage.cpu_ms is None or measured_ms <= 0 else each.usage.cpu_ms * MILLI // measured_ms

    def gpu_capacity_mib(each: Allocation) -> int | None:
        devices = nodes[each.node].spec.devices if each.node in nodes else ()
        whole_mib = max((one.memory_mib for one in devices if (one.kind, one.id) in each.devices), default=0)
        return whole_mib * min(MILLI, each.size.amounts().get(GPU, MILLI)) // MILLI or None

    on_gpus = [each for each in allocations if each.usage.gpu_memory_mib is not None]
    fullest = sorted(on_gpus, key=lambda each: each.usage.gpu_memory_mib or 0)[-1:]
    return Consumption(
        _most((each.usage.peak_memory_mib, each.size.memory_mib) for each in allocations),
        _most((cpu_milli(each), each.size.cpu_milli) for each in allocations),
        _most((each.usage.gpus_used, _gpu_count(each)) for each in allocations),
        max((each.usage.gpu_percent for each in allocations if each.usage.gpu_percent is not None), default=None),
        _most((each.usage.gpu_memory_mib, gpu_capacity_mib(each)) for each in fullest),
        _most((max(0, (each.finish_ms or now_ms) - each.start_ms), limit_ms) for each in allocations),
    )


def _most(figures: Iterable[tuple[int | None, int | None]]) -> UsedOf | None:
    measured = (UsedOf(used, granted) for used, granted in figures if used is not None)
    return max(measured, key=lambda figure: figure.used, default=None)


def _gpu_count(allocation: Allocation) -> int:
    return sum(resource_name(kind) == GPU for kind, _ in allocation.devices)


def suggestions(jobs: Sequence[ManagedJob], used: Consumption, *, succeeded: bool) -> list[Suggestion]:
    """Of one job, or an array's elements. Less is suggested only after a success, as a failure may have come early."""
    adviser = _Adviser(jobs[0], used)
    last = [allocation for job in jobs for allocation in job.latest.values()]
    found = [*adviser.more(last), *(adviser.less() if succeeded else ())]
    found += adviser.kept_memory({each.keyword for each in found})
    return found if jobs[0].submission.batch else [replace(each, sbatch="") for each in found]


class _Adviser:
    """A batch job is measured by node, and asks for each of Slurm's tasks."""

    def __init__(self, job: ManagedJob, used: Consumption) -> None:
        batch = job.submission.batch
        self._used = used
        self._job = job
        self._per_node = max(batch.tasks_per_node) if batch else 1
        self._whole = batch.whole if batch else ()

    def more(self, last: Sequence[Allocation]) -> Iterator[Suggestion]:
        spec, peak = self._job.fact.spec, self._used.memory_mib
        if short_mib := max((each.size.memory_mib for each in last if each.cause == "out_of_memory"), default=0):
            yield self._memory(2 * short_mib, f"it ran out of memory with {memory(short_mib)}")
        elif peak and peak.granted and peak.used > peak.granted:  # on a node that does not limit memory
            reason = f"it peaked at {memory(peak.used)}, over the {memory(peak.granted)} that it asked for"
            yield self._memory(_round_mib(peak.used * HEADROOM), reason)
        if spec.time_limit_ms and not spec.requeue_on_timeout and any(each.cause == "timeout" for each in last):
            yield _time(2 * spec.time_limit_ms, f"it reached its limit of {duration(spec.time_limit_ms)}")

    def less(self) -> Iterator[Suggestion]:
        peak, cpu, time = self._used.memory_mib, self._used.cpu_milli, self._used.time_ms
        if peak and peak.granted:
            enough_mib = _round_mib(peak.used * HEADROOM)
            if enough_mib <= min(peak.granted / 2, peak.granted - LEAST_SAVING_MIB):
                yield self._memory(enough_mib, f"it peaked at {memory(peak.used)} of {memory(peak.granted)}")
        if cpu and cpu.granted and "cpu" not in self._whole:
            enough = ceil(max(1, cpu.used) * HEADROOM / MILLI / self._per_node)
            if enough * self._per_node * MILLI <= cpu.granted / 2:
                reason = f"it kept {number(cpu.used)} of {number(cpu.granted)} CPUs busy, on average"
                yield Suggestion("cpus", str(enough), reason, f"--cpus-per-task={enough}")
        if time and time.used >= SHORTEST_TELLING_MS and "devices" not in self._whole:
            yield from self._fewer_gpus()
        if time and time.granted and 4 * time.used <= time.granted - LEAST_SAVING_MS:
            reason = f"it ran for {duration(time.used)} of {duration(time.granted)}, and shorter jobs can start sooner"
            yield _time(max(2 * time.used, 10 * MINUTE_MS), reason)

    def kept_memory(self, suggested: set[str]) -> list[Suggestion]:
        """Memory that came with the CPUs or GPUs would shrink with them."""
        peak, asked = self._used.memory_mib, self._job.submission
        stated = "mem" in asked.batch.options if asked.batch else asked.memory_mib
        if stated or "memory" in suggested or not suggested & {"cpus", "gpus", "gpu_memory"} or not peak:
            return []
        enough_mib = min(_round_mib(peak.used * HEADROOM), peak.granted or 0)
        reason = f"it peaked at {memory(peak.used)}, and fewer CPUs or GPUs would bring less memory"
        return [self._memory(enough_mib, reason)] if enough_mib else []

    def _fewer_gpus(self) -> Iterator[Suggestion]:
        gpus, held, percent = self._used.gpus, self._used.gpu_memory_mib, self._used.gpu_percent or 0
        if not (gpus and gpus.granted) or (not gpus.used and held and held.used > 0.01 * (held.granted or 0)):
            return  # memory on a GPU means work between the samples
        enough = ceil(gpus.used / self._per_node)
        if enough * self._per_node < gpus.granted:
            reason = (
                f"{gpus.used or 'none'} of its {gpus.granted} GPUs worked"
                if gpus.granted > 1
                else "its GPU never worked"
            )
            yield Suggestion("gpus", str(enough), reason, f"--gpus-per-node={enough * self._per_node}")
        elif gpus.granted == 1 and held and held.granted and not self._job.submission.batch:
            enough_mib = _round_mib(held.used * HEADROOM)
            if percent < LOW_GPU_PERCENT and enough_mib <= held.granted / 4:
                reason = f"its GPU was {percent:.0f}% busy and held {memory(held.used)}, so others could share it"
                yield Suggestion("gpu_memory", _size(enough_mib), reason)

    def _memory(self, node_mib: int, reason: str) -> Suggestion:
        return Suggestion("memory", _size(ceil(node_mib / self._per_node)), reason, f"--mem={_size(node_mib)}")


def _time(ms: int, reason: str) -> Suggestion:
    minutes = ceil(ms / MINUTE_MS)
    minutes = minutes if minutes <= 60 else 60 * ceil(minutes / 60)
    return Suggestion("time", f"{minutes}m" if minutes % 60 else f"{minutes // 60}h", reason, f"--time={minutes}")


def _round_mib(mib: float) -> int:
    step_mib = 256 if mib <= 1024 else 1024
    return step_mib * max(1, ceil(mib / step_mib))


def _size(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
