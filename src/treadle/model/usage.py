"""Sums of what jobs have held."""

from typing import Literal

from msgspec import Struct, field

UsageKey = Literal["month", "user", "queue", "project", "gpu_model"]


class Spent(Struct):
    """What was held. Of user, queue, project, month and GPU model, only those that it was summed by are set."""

    user: str = ""
    queue: str = ""
    cpu_hours: float = 0.0
    device_hours: dict[str, float] = field(default_factory=dict)
    project: str = ""
    month: str = ""  # such as 2030-01
    gpu_model: str = ""
