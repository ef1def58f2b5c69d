"""Settings of native mode and of the `share` policy."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from treadle.model.resources import Quota

Positive = Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]


class SchedulerSettings(Struct, frozen=True):
    master_share: Annotated[float, Meta(gt=0, le=1)] = 0.5  # the most of the cluster that masters may hold
    half_life_ms: int = 0  # of past use; 0 forgets it at once
    backfill: Literal["predicted", "easy"] = "predicted"  # "easy" goes by order of arrival and time limits alone
    preempt_for_guarantees: bool = False  # stop others' tasks to give a queue its guarantee
    preempt_for_priority: bool = False  # stop tasks of lower priority, in the same queue, for a job of higher
    grace_ms: int = 10_000  # between the request to stop and the kill, unless the job sets its own
    max_notice_ms: int = 900_000  # the most that a job's notice, or its grace, may delay a preemption or a drain
    idle_notice_ms: int = 300_000  # between the warning that idle GPUs are to be taken back, and the stop
    free_retries: Count = 10  # after a node or a device fails; the cap is for a job that is the cause
    create_queues: bool = False  # a job may name a queue that is not listed
    default_project: str = ""  # for a job without --account, whose user no project lists


class ProjectSettings(Struct, frozen=True):
    members: tuple[str, ...] | None = None  # who may charge it, with groups as @name; None is everyone
    gpu_hours: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # its budget for each period
    period: Literal["month", "quarter", "year", "ever"] = "month"  # by the calendar, in UTC
    over_budget: Literal["wait", "preemptible"] = "wait"  # what its jobs with GPUs do once the budget is spent


class QueueSettings(Struct, frozen=True):
    # The `share` policy's.
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1.0  # its share beside its siblings'
    guarantee: Quota | None = None  # what it is served before weights count
    users: tuple[str, ...] | None = None  # who may submit, with groups as @name; None is everyone

    # Under any policy.
    maximum: Quota | None = None  # the most that it may hold
    user_maximum: Quota | None = None  # the most that one user may hold in it
    max_running_jobs: Count | None = None  # in the queue at once
    user_max_running_jobs: Count | None = None  # of one user at once
    maximum_by_user: dict[str, Quota] = {}  # in place of user_maximum, for the users named
    max_running_jobs_by_user: dict[str, Count] = {}  # in place of user_max_running_jobs, for the users named
    max_priority: int | None = None  # the highest that a job may ask for; once set, priorities count between users
    user_max_priority: dict[str, int] = {}  # the same, by user
    default_time_ms: int | None = None  # of a job that sets no time limit
    max_time_ms: int | None = None  # the longest time limit that a job may set
    default_idle_ms: Positive | None = None  # GPUs that are idle for this long are taken back when another job waits
    max_idle_ms: Positive | None = None  # the longest idle limit that a job may set in place of default_idle
