"""Keys that no reader asked for: harmless, approximated, not modelled, misplaced or misspelt."""

import re
from difflib import SequenceMatcher, get_close_matches
from os.path import commonprefix

from treadle.config.files import COMMAND_LINE
from treadle.config.hadoop.properties import Properties
from treadle.model.errors import nearest_hint

CAPACITY = "yarn.scheduler.capacity."
FAIR = "yarn.scheduler.fair."
MANAGER = "yarn.resourcemanager."
MAX_EXPLAINED = 200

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
    f"{MANAGER}node-labels.am.allow-non-exclusive-allocation": "false",
    f"{MANAGER}node-labels.am.default-node-label-expression": "",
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
        | user-metrics\.enable | workflow-priority-mappings-override\.enable | queue\.auto\.refresh\..+)
    | yarn\.scheduler\.capacity\.root\..*(reservation-[a-z-]+ | show-reservations-as-queues
        | (average|instantaneous-max)-capacity | multi-node-sorting\.policy)
    | yarn\.scheduler\.fair\.(continuous-scheduling-.+ | locality-delay-(node|rack)-ms | event-log-enabled)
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
        if key not in properties.asked and not key.startswith(idle):
            if properties.trimmed(key, harmless).lower() != harmless:
                properties.warn(key, "is not modelled, so Hadoop may decide otherwise")

    properties.warnings += [clash for key, clash in properties.clashes.items() if key in properties.asked]
    known = _Known(properties.asked)
    causes: set[str] = set()
    for key in [key for key in properties.values if key not in properties.asked]:
        overridden = properties.origins.get(key) == COMMAND_LINE
        if key.startswith(idle) or _HARMLESS.fullmatch(key) or not (overridden or key.lower().startswith("yarn")):
            if overridden:
                properties.warn(key, f"has no effect on what the {scheduler.title()} scheduler decides here")
            continue
        slip = known.slip(key) if len(causes) < MAX_EXPLAINED else ""
        if slip and overridden:
            properties.refuse(key, slip)
        if slip and slip not in causes:
            causes.add(slip)
            properties.warn(key, slip)
        elif not slip and (overridden or _WATCHED.match(key)):
            properties.warn(key, "has no effect here: Hadoop 3.4.1 does not read it, or Treadle does not model it")


class _Known:
    """The keys that were asked for, with those of queues split into the queue and the rest."""

    def __init__(self, asked: set[str]) -> None:
        self.asked = asked
        self.queues = {key.removesuffix(".queues") for key in asked if key.endswith(".queues")}
        parts = [self._split(key) for key in asked]
        self.of_queues = sorted({rest for queue, rest in parts if queue})
        self.general = sorted(rest for queue, rest in parts if not queue)

    def _split(self, key: str) -> tuple[str, str]:
        queue = key if key.startswith(f"{CAPACITY}root.") else ""
        while queue and queue not in self.queues:
            queue = queue.rpartition(".")[0]
        return queue, key[len(queue) + 1 :] if queue else key

    def slip(self, key: str) -> str:
        """What is wrong with the key, where that can be told."""
        queue, rest = self._split(key)
        if queue:
            return self._slip_in_queue(queue, rest)
        tail = key.removeprefix(CAPACITY)
        for meant in (f"{CAPACITY}{tail}", f"{CAPACITY}root.{tail}", f"yarn.scheduler.{tail}"):
            if meant in self.asked:
                return f"is not a setting; did you mean {meant}?"
        if meant := _nearest(key, self.general):
            return f"is not a setting; did you mean {meant}?"
        if typed := re.fullmatch(r"yarn\.(?:nodemanager\.resource-type\.(.+)|resource-types\.(.+)\.[^.]+)", key):
            return f"has no effect, because yarn.resource-types does not list {typed[1] or typed[2]}"
        return ""

    def _slip_in_queue(self, queue: str, rest: str) -> str:
        path = queue.removeprefix(CAPACITY)
        if rest in self.of_queues:
            return ""
        child, _, setting = rest.partition(".")
        if child == "accessible-node-labels" and (label := setting.rpartition(".")[0]):
            return (
                ""
                if setting.endswith("capacity")
                else self._misspelt(f"{queue}.{child}.{label}", setting[len(label) + 1 :])
            )
        if misspelt := self._misspelt(queue, rest):
            return misspelt
        is_group = (
            any(name.startswith(f"{child}.") for name in self.of_queues) or "template" in child or "auto-" in child
        )
        if not is_group and setting and child != "user-settings":
            siblings = [name.rpartition(".")[2] for name in sorted(self.queues) if name.rpartition(".")[0] == queue]
            return f"{path}.queues does not list {child}, so no key of {path}.{child} has any effect" + nearest_hint(
                child, siblings
            )
        return ""

    def _misspelt(self, prefix: str, rest: str) -> str:
        meant = _nearest(rest, [name for name in self.of_queues if name.count(".") <= rest.count(".")])
        return f"is not a setting; did you mean {prefix}.{meant}?" if meant and meant != rest else ""


def _nearest(key: str, known: list[str]) -> str:
    """Keys share long beginnings, which must not count towards their likeness."""
    for match in get_close_matches(key.lower(), known, cutoff=0.75):
        start = commonprefix([key, match]).rfind(".") + 1
        if SequenceMatcher(None, key[start:].lower(), match[start:].lower()).ratio() >= 0.75:
            return match
    return ""
