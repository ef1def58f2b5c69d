"""What a check finds. `treadle check --json` prints these as they are."""

from msgspec import Struct

from treadle.model.settings import Settings

Amounts = dict[str, int]  # by resource: MiB of memory, thousandths of the rest


class QueueRoom(Struct):
    queue: str
    guarantee: Amounts
    maximum: Amounts
    # Of a leaf, on an otherwise idle cluster.
    one_user: Amounts | None = None
    jobs_at_once: int | None = None  # of one user, counted up to bench.MAX_JOBS
    partition: str = ""  # where its jobs run unless they say otherwise


class Trap(Struct):
    kind: str
    message: str  # about the first of `queues`
    setting: str = ""
    queues: list[str] = []
    file: str = ""  # where the setting is, if it is not left at its default
    line: int = 0


class Findings(Struct):
    policy: str
    nodes: int
    total: Amounts
    queues: list[QueueRoom]  # parents before their children
    traps: list[Trap]
    warnings: tuple[str, ...]
    approximations: tuple[str, ...]


def gathered(traps: list[Trap], settings: Settings) -> list[Trap]:
    """One trap for all the queues that fall into it, with the place of its setting."""
    firsts: dict[tuple[str, str], Trap] = {}
    for trap in traps:
        first = firsts.setdefault((trap.kind, trap.setting.rpartition(".")[2] if trap.queues else trap.message), trap)
        if first is not trap:
            first.queues += trap.queues
        elif origin := settings.origins.get(trap.setting):
            trap.file, trap.line = origin.file, origin.line
    return list(firsts.values())
