"""How replay reads a trace, and what it assumes where the trace is silent."""

from typing import Literal

from msgspec import Struct

from treadle.model.resources import Resources
from treadle.model.settings.scheduler import Positive


class Pause(Struct, frozen=True):
    start_ms: int  # from the replay's time 0
    end_ms: int  # likewise


class ReplaySettings(Struct, frozen=True):
    node_size: Resources = Resources(10_240, 10_000)  # of a node whose size is not given
    container_size: Resources = Resources(1024, 1000)  # of a task whose size is not given
    master_size: Resources = Resources(1024, 1000)  # of a master whose size is not given
    label: str = ""  # the label expression of a job that has none
    sizes_from_properties: bool = False  # take a Rumen job's sizes from its jobProperties

    baseline: int | None = None  # the moment that becomes time 0, in ms since 1970; by default the earliest submission
    time_zone: str = ""  # of times that name none, such as Europe/Oslo or +02:00; by default UTC
    date_order: Literal["", "day-first", "month-first"] = ""  # how to read 01/02/2024
    remap: bool = False  # apply queue mappings again, instead of keeping each job's recorded queue
    site_limits: bool = False  # apply the users' ceilings and the pauses that the trace's recorded waits suggest
    pauses: tuple[Pause, ...] = ()  # periods in which nothing starts, and what runs goes on
    pool_nodes: bool | None = None  # play the nodes as one, where no job can tell them apart; by default only for SWF

    demand: Literal["auto", "stages", "elastic", "recorded", "at-once"] = "auto"  # when a log's containers were wanted
    idle_ms: Positive = 30_000  # a pause in a job's grants that is this long was its own choice
    task_duration_ms: Positive = 3_600_000  # of a task in a list that has no times
    block_mib: Positive = 128  # SWIM: the input of one map
    reduce_input_mib: Positive = 1024  # SWIM: the shuffle of one reduce
    per_second_mib: Positive = 8  # SWIM: what a task reads or writes in a second
    task_startup_ms: Positive = 3000  # SWIM: what a task takes besides

    max_expansion: Positive = 500  # of a compressed file, past its first 32 MiB; logs reach 30
