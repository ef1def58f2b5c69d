"""The limits that tasks inherit from their agent."""

import resource
from contextlib import suppress


def raise_limits() -> None:
    """InfiniBand and some accelerators lock a great deal of memory."""
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
