"""Keys that no reader asked for: harmless, approximated, not modelled, misplaced or misspelt."""

import re

from treadle.config.files import COMMAND_LINE
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.typo_hints import CAPACITY, KnownKeys

FAIR = "yarn.scheduler.fair."
MANAGER = "yarn.resourcemanager."
MAX_EXPLAINED = 2000  # the search for a near key takes about a millisecond

_APPROXIMATED = {
    f"{CAPACITY}schedule-asynchronously.enable": "asynchronous scheduling is played as scheduling on heartbeats",
    f"{CAPACITY}multi-node-placement-enabled": "multi-node placement is played as placement on the beating node",
    f"{FAIR}continuous-scheduling-enabled": "continuous scheduling is played as scheduling on heartbeats",
}

# Each would change Hadoop's decisions unless it has the value given here.
_NOT_MODELLED = {
    f"{CAPACITY}lazy-preemption-enabled": "false",
    f"{CAPACITY}workflow-priority-mappings": "",
    f"{MANAGER}am.global.max-attempts": "",
    f"{MANAGER}application-tag-based-placement.enable": "false",
    f"{MANAGER}auto-update.containers": "false",
    f"{MANAGER}nodemanagers.heartbeat-interval-scaling-enable": "false",
    f"{MANAGER}opportunistic-container-allocation.enabled": "false",
    f"{MANAGER}reservation-system.enable": "false",
    f"{MANAGER}resource-profiles.enabled": "false",
    f"{MANAGER}submission-preprocessor.enabled": "false",
    "yarn.federation.enabled": "false",
    "yarn.node-labels.exclusive-enforced-partitions": "",
    "yarn.nodemanager.distributed-scheduling.enabled": "false",
    "yarn.nodemanager.resource.detect-hardware-capabilities": "false",
    "yarn.scheduler.app-placement-allocator.class": "",
    "yarn.scheduler.configuration.store.class": "file",
    "yarn.scheduler.queue-placement-rules": "user-group",
}

# Where keys are expected to bear on scheduling, and the real keys there that do not, or only under a switch above.
_WATCHED = re.compile(
    r"yarn\.(scheduler|resource-types|nodemanager\.resource-type|resourcemanager\.monitor\.capacity\.preemption)\."
)
_HARMLESS = re.compile(
    r"""yarn\.scheduler\.(configuration\..+ | include-port-in-node-name | skip\.node\.multiplier)
    | yarn\.scheduler\.capacity\.(schedule-asynchronously\..+ | multi-node-.+ | application\.fail-fast
        | workflow-priority-mappings-override\.enable | queue\.auto\.refresh\..+)
    | yarn\.scheduler\.capacity\.root\..*(reservation-[a-z-]+ | show-reservations-as-queues
        | (average|instantaneous-max)-capacity | multi-node-sorting\.policy)
    | yarn\.scheduler\.fair\.(continuous-scheduling-.+ | locality-delay-(node|rack)-ms | event-log-enabled)
    | yarn\.resourcemanager\.nodemanagers\.heartbeat-interval-.+
    | yarn\.resource-types\..+\.(tags | increment-allocation)""",
    re.VERBOSE,
)
_OTHER_SCHEDULER = {
    "capacity": (FAIR, "yarn.scheduler.increment-allocation-", "yarn.scheduler.reservation-threshold."),
    "fair": (CAPACITY, f"{MANAGER}monitor.capacity.", f"{MANAGER}scheduler.monitor.", "yarn.scheduler.queue-placement"),
}


def report_unread(properties: Properties, scheduler: str) -> None:
    """Warns of each key that looks as if it should matter. An override that is surely a slip is refused."""
    idle = _OTHER_SCHEDULER[scheduler]
    for key, approximation in _APPROXIMATED.items():
        if not key.startswith(idle) and properties.flag(key, False):
            properties.approximations.append(f"{approximation} ({key})")
    for key, harmless in _NOT_MODELLED.items():
        unread = key not in properties.asked and not key.startswith(idle)
        if unread and properties.trimmed(key, harmless).lower() != harmless:
            properties.warn(key, "is not modelled, so Hadoop may decide otherwise")
    properties.warnings += [clash for key, clash in properties.clashes.items() if key in properties.asked]

    suspects = []
    for key in [key for key in properties.values if key not in properties.asked]:
        overridden = properties.origins.get(key) == COMMAND_LINE
        if not (key.startswith(idle) or _HARMLESS.fullmatch(key)) and (overridden or key.lower().startswith("yarn")):
            suspects.append(key)
        elif overridden:
            properties.warn(key, f"has no effect on what the {scheduler.title()} scheduler decides")
    if suspects:
        _report_suspects(properties, suspects)


def _report_suspects(properties: Properties, keys: list[str]) -> None:
    known = KnownKeys(properties.asked)
    slips: set[str] = set()
    for number, key in enumerate(keys):
        overridden = properties.origins.get(key) == COMMAND_LINE
        slip = known.slip(key) if overridden or number < MAX_EXPLAINED else ""
        if overridden and (slip or not key.startswith("yarn.")):
            properties.refuse(key, slip or "is not a setting, and no file uses it as a variable")
        if slip and slip not in slips:  # an unlisted queue is named once, not for each of its keys
            properties.warn(key, slip)
        elif not slip and (overridden or _WATCHED.match(key)):
            properties.warn(key, "has no effect here: Hadoop 3.4.1 does not read it, or Treadle does not model it")
        slips.add(slip)
