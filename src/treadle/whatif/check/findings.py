"""What a check finds. `treadle check --json` prints these as they are."""

from typing import Literal, get_args

from msgspec import Struct

from treadle.model.settings import Settings
from treadle.model.settings.yarn import YarnKey

Amounts = dict[str, int]  # by resource: MiB of memory, thousandths of the rest

# The gravest first: jobs that never run, then those that wait beside idle room, then settings that do nothing.
Kind = Literal[
    "no-usable-node",
    "rejected",
    "no-nodes",
    "never-starts",
    "large-master",
    "large-task",
    "masters-fill",
    "no-default-queue",
    "few-admitted",
    "few-jobs",
    "user-limit",
    "idle-partition",
    "not-counted",
    "small-maximum",
    "rounded-up",
    "over-promised",
    "no-preemption",
    "first-come",
    "slow-ramp",
    "no-effect",
]


class QueueRoom(Struct):
    """What one queue can have."""

    queue: str
    guarantee: Amounts
    maximum: Amounts
    on_demand: bool = False  # it stands for the queues that are made as jobs arrive
    # Of a leaf, on an otherwise idle cluster.
    one_user: Amounts | None = None
    jobs_at_once: int | None = None  # of one user, counted up to simulation.MAX_JOBS
    partition: str = ""  # where its jobs run unless they say otherwise


class ContainerSizes(Struct):
    smallest: Amounts
    step: Amounts
    largest: Amounts


class Trap(Struct):
    """A valid setting that probably does not do what was meant."""

    kind: Kind
    message: str  # about the first of `queues`
    setting: str = ""
    queues: list[str] = []
    file: str = ""  # where the setting is, if it is not left at its default
    line: int = 0


class Findings(Struct):
    policy: str
    nodes: int
    nodes_assumed: bool
    total: Amounts
    containers: ContainerSizes | None  # under Hadoop's policies
    queues: list[QueueRoom]  # parents before their children
    traps: list[Trap]
    warnings: tuple[str, ...]
    approximations: tuple[str, ...]
    keys: tuple[YarnKey, ...]  # of Hadoop's files
    version: int = 1


def gathered(traps: list[Trap], settings: Settings) -> list[Trap]:
    """Merges the traps that several queues share, adds each setting's file and line, and puts the gravest first."""
    firsts: dict[tuple[str, str], Trap] = {}
    for trap in traps:
        cause = trap.setting.rpartition(".")[2] or trap.message.replace(trap.queues[0], "") if trap.queues else ""
        first = firsts.setdefault((trap.kind, cause or trap.message), trap)
        if first is not trap:
            first.queues += [queue for queue in trap.queues if queue not in first.queues]
        elif origin := settings.origins.get(trap.setting):
            trap.file, trap.line = origin.file, origin.line
    return sorted(firsts.values(), key=lambda trap: get_args(Kind).index(trap.kind))
