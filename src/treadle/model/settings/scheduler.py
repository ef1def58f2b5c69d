"""Settings of native mode and of the `share` policy."""

from typing import Annotated

from msgspec import Meta, Struct

from treadle.model.resources import Quota

Count = Annotated[int, Meta(ge=0)]


class SchedulerSettings(Struct, frozen=True):
    master_share: Annotated[float, Meta(gt=0, le=1)] = 0.5
    half_life_ms: int = 0  # of past use; 0 forgets it at once
    preempt_for_guarantees: bool = False
    preempt_for_priority: bool = False
    grace_ms: int = 10_000
    max_notice_ms: int = 900_000  # the most that a job's notice, or its grace, may delay a preemption or a drain
    free_retries: Count = 3  # after a node or a device fails
    create_queues: bool = False  # a job may name a queue that is not listed


class QueueSettings(Struct, frozen=True):
    # The `share` policy's.
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    guarantee: Quota | None = None
    users: tuple[str, ...] | None = None  # who may submit, with groups as @name; None is everyone

    # Under any policy.
    maximum: Quota | None = None
    user_maximum: Quota | None = None
    max_running_jobs: Count | None = None
    user_max_running_jobs: Count | None = None
    max_priority: int | None = None
    user_max_priority: dict[str, int] = {}
    default_time_ms: int | None = None
    max_time_ms: int | None = None
