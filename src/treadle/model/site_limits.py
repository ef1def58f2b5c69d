"""What a trace's recorded waits suggest of the site's limits and outages, which no trace states."""

from msgspec import Struct

from treadle.model.settings.replay import Pause


class Ceiling(Struct, frozen=True):
    """The most that one user ever ran at once, where further jobs waited beside free room."""

    user: str
    amounts: dict[str, int]  # MiB of memory, and thousandths of the rest
    running_jobs: int | None
    held_jobs: int  # those that were seen to wait at it


class SiteLimits(Struct, frozen=True):
    ceilings: tuple[Ceiling, ...]  # the one that held the most jobs first
    pauses: tuple[Pause, ...]
    applied: bool = False
