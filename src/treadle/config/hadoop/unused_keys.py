"""Warns of keys that no loader used: those that are approximated, not modelled, misplaced or misspelt."""

import re
from collections import defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

from treadle.config.files import COMMAND_LINE
from treadle.config.hadoop.properties import FAIR, Properties
from treadle.model.errors import nearest_hint
from treadle.model.settings.capacity import PREFIX

MANAGER = "yarn.resourcemanager."
MAX_EXPLAINED = 2000  # the search for a near key takes about a millisecond

_APPROXIMATED = {
    f"{PREFIX}schedule-asynchronously.enable": "asynchronous scheduling is played as scheduling on heartbeats",
    f"{PREFIX}multi-node-placement-enabled": "multi-node placement is played as placement on the beating node",
    f"{FAIR}continuous-scheduling-enabled": "continuous scheduling is played as scheduling on heartbeats",
}

# Each would change Hadoop's decisions unless it has the value given here.
_NOT_MODELLED = {
    f"{PREFIX}lazy-preemption-enabled": "false",
    f"{PREFIX}workflow-priority-mappings": "",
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
    "fair": (PREFIX, f"{MANAGER}monitor.capacity.", f"{MANAGER}scheduler.monitor.", "yarn.scheduler.queue-placement"),
}
LIKENESS = 0.8

_OF_RESOURCE = re.compile(r"yarn\.(?:nodemanager\.resource-type\.(.+)|resource-types\.(.+)\.[^.]+)")
_MISTAKEN = {  # endings that go about in old guides
    "acl_submit_jobs": "acl_submit_applications",
    "acl_administer_jobs": "acl_administer_queue",
    "nodemanager.resource.vcores": "nodemanager.resource.cpu-vcores",
}
# After a queue's path these begin a longer key; any other word there is the name of a child.
_KEY_GROUP = re.compile(r"accessible-node-labels|user-settings|ordering-policy|.*template|auto-.+|intra-queue-.+")


def report_unused_keys(properties: Properties, scheduler: str) -> None:
    """Warns of each unused key that looks as if it should matter. A misspelt `--set` is refused."""
    other_scheduler = _OTHER_SCHEDULER[scheduler]
    for key, approximation in _APPROXIMATED.items():
        if not key.startswith(other_scheduler) and properties.flag(key, False):
            properties.approximations.append(f"{approximation} ({key})")
    for key, harmless in _NOT_MODELLED.items():
        unused = key not in properties.asked and not key.startswith(other_scheduler)
        if unused and properties.trimmed(key, harmless).lower() != harmless:
            properties.warn(key, "is not modelled, so Hadoop may decide otherwise")
    properties.warnings += [clash for key, clash in properties.clashes.items() if key in properties.asked]

    suspects = []
    for key in [key for key in properties.values if key not in properties.asked]:
        overridden = properties.origins.get(key) == COMMAND_LINE
        if not (key.startswith(other_scheduler) or _HARMLESS.fullmatch(key)) and (
            overridden or key.lower().startswith("yarn")
        ):
            suspects.append(key)
        elif overridden:
            properties.warn(key, f"has no effect on what the {scheduler.title()} scheduler decides")
    if suspects:
        _report_suspects(properties, suspects)


def _report_suspects(properties: Properties, keys: list[str]) -> None:
    known = _KnownKeys(properties.asked)
    typos: set[str] = set()
    for number, key in enumerate(keys):
        overridden = properties.origins.get(key) == COMMAND_LINE
        typo = known.typo(key) if overridden or number < MAX_EXPLAINED else ""
        if overridden and (typo or not key.startswith("yarn.")):
            properties.refuse(key, typo or "is not a setting, and no file uses it as a variable")
        if typo:
            properties.ignored[key] = typo
        if typo and typo not in typos:  # an unlisted queue is named once, not for each of its keys
            properties.warn(key, typo)
        elif not typo and (overridden or _WATCHED.match(key)):
            properties.warn(key, "has no effect here: Hadoop 3.4.1 does not read it, or Treadle does not model it")
        typos.add(typo)


class _KnownKeys:
    """The keys that the loaders looked for, from which to guess what an unknown key was meant to be."""

    def __init__(self, asked: set[str]) -> None:
        self.queues = {key.removesuffix(".queues") for key in asked if key.endswith(".queues")}
        self.children: dict[str, list[str]] = defaultdict(list)
        for parent, _, name in (queue.rpartition(".") for queue in sorted(self.queues)):
            self.children[parent].append(name)
        parts = [self._split(key) for key in asked]
        self.of_queues = sorted({rest for queue, rest in parts if queue})
        self.general = sorted(rest for queue, rest in parts if not queue)

    def typo(self, key: str) -> str:
        """What is wrong with the key, or nothing where that cannot be told."""
        queue, rest = self._split(key)
        if meant := self._meant(key):
            return f"is not a setting; did you mean {meant}?"
        if resource := _OF_RESOURCE.fullmatch(key):
            return f"has no effect, because yarn.resource-types does not list {resource[1] or resource[2]}"
        path, listed = queue.removeprefix(PREFIX), self.children[queue]
        if listed and rest in self.of_queues:
            return f"has no effect, because {path} has children; set it on them"
        child, dot, _ = rest.partition(".")
        if queue and dot and not _KEY_GROUP.fullmatch(child):
            return f"{path}.queues does not list {child}, so its keys have no effect{nearest_hint(child, listed)}"
        return ""

    def _meant(self, key: str) -> str:
        for mistaken, real in _MISTAKEN.items():
            if key.endswith(f".{mistaken}"):
                return key.removesuffix(mistaken) + real
        queue, rest = self._split(key)
        if queue:
            meant = _nearest(rest, (name for name in self.of_queues if name.count(".") <= rest.count(".")))
            return f"{queue}.{meant}" if meant and meant != rest else ""
        tail = key.removeprefix(PREFIX)
        for whole in (f"{PREFIX}{tail}", f"{PREFIX}root.{tail}"):  # a beginning was left out
            queue, rest = self._split(whole)
            if rest in (self.of_queues if queue else self.general):
                return whole
        return _nearest(key, self.general)

    def _split(self, key: str) -> tuple[str, str]:
        queue = key[:1000] if key.startswith(f"{PREFIX}root.") else ""
        while queue and queue not in self.queues:
            queue = queue.rpartition(".")[0]
        return queue, key[len(queue) + 1 :] if queue else key


def _nearest(key: str, known: Iterable[str]) -> str:
    """The known key most like this one. Dotted parts that both have do not count towards the likeness."""
    for match in get_close_matches(key.lower(), list(known), cutoff=LIKENESS):
        written, real = key.split("."), match.split(".")
        ours = ".".join(part for part in written if part not in real).lower()
        theirs = ".".join(part for part in real if part not in written).lower()
        if SequenceMatcher(None, ours, theirs).ratio() >= LIKENESS:
            return match
    return ""
