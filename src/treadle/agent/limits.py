"""The limits that tasks get from their agent and its machine."""

import resource
from contextlib import suppress
from pathlib import Path


def raise_limits() -> None:
    """InfiniBand and some accelerators lock a great deal of memory."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)


def usual_max_processes() -> int:
    """For one task: a quarter of what the kernel allows in all."""
    return min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max")) // 4
