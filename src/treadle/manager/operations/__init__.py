"""Everything that a client can ask, each written once and checking its caller. Front ends only translate."""

from treadle.manager.operations import (
    access,
    accounting,
    attributes,
    history,
    job_report,
    jobs,
    nodes,
    output,
    overview,
    partitions,
    sessions,
    signals,
    steps,
    submit,
    usage,
    why,
)
from treadle.manager.operations.registry import OPERATIONS, Operations, perform, stream

__all__ = [
    "OPERATIONS",
    "Operations",
    "access",
    "accounting",
    "attributes",
    "history",
    "job_report",
    "jobs",
    "nodes",
    "output",
    "overview",
    "partitions",
    "perform",
    "sessions",
    "signals",
    "steps",
    "stream",
    "submit",
    "usage",
    "why",
]
