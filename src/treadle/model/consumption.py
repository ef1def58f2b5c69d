"""What a job's tasks really used, against what they were given."""

from msgspec import Struct


class UsedOf(Struct, frozen=True):
    used: int
    granted: int | None  # None is unknown, or no limit


class Consumption(Struct, frozen=True):
    """Each figure is that of the attempt which used most. None is not measured."""

    memory_mib: UsedOf | None = None  # at its peak
    cpu_milli: UsedOf | None = None  # on average
    gpus: UsedOf | None = None  # that were ever seen to work
    gpu_percent: float | None = None  # the mean, over its GPUs and its life
    gpu_memory_mib: UsedOf | None = None  # at its peak, on one GPU
    time_ms: UsedOf | None = None


class Suggestion(Struct, frozen=True):
    """A better ask, as an option of `treadle resubmit`."""

    keyword: str  # of the Python client
    value: str
    reason: str
    sbatch: str = ""  # for a batch job, the same as its script would say it

    def __str__(self) -> str:
        return f"--{self.keyword.replace('_', '-')} {self.value}"
