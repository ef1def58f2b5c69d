"""The Capacity scheduler's tree of queues, with the templates of auto-created ones."""

import re
from typing import Literal

from msgspec.structs import replace

from treadle.config.hadoop.capacity.capacities import CapacityReader
from treadle.config.hadoop.capacity.keys import (
    CREATION,
    LABELS,
    LEGACY_CREATION,
    LEGACY_TEMPLATE,
    USERS,
    KeyIndex,
    QueueKeys,
)
from treadle.config.hadoop.properties import Properties, f32
from treadle.config.hadoop.yarn import inner_amount
from treadle.model.errors import InputError
from treadle.model.resources import CPU, MEMORY, Resources
from treadle.model.settings.capacity import (
    ANY,
    PREFIX,
    UNLIMITED,
    AutoCreation,
    CapacityPart,
    CapacityQueue,
    Leaf,
    PriorityGrant,
    QueueCapacity,
)
from treadle.model.settings.yarn import YarnSettings

MAX_QUEUES = 50_000
MAX_DEPTH = 64
MASTERS = "maximum-am-resource-percent"
_CLASSES = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy."
_FAIR = ("fair", f"{_CLASSES}FairOrderingPolicy")
_FIFO = (
    *(f"fifo{variant}" for variant in ("", "-with-partitions", "-for-pending-apps")),
    *(f"{_CLASSES}FifoOrderingPolicy{variant}" for variant in ("", "WithExclusivePartitions", "ForPendingApps")),
)


class QueueTreeReader:
    """Reads the queues from the root down, filling in what each inherits."""

    def __init__(self, properties: Properties, yarn: YarnSettings, dominant: bool, legacy: bool) -> None:
        self.properties = properties
        self.yarn = yarn
        self.capacity_reader = CapacityReader(properties, yarn, dominant, legacy)
        self.index = KeyIndex(properties)
        self.count = 0

    def root(self) -> CapacityQueue:
        root = self._listed("root", "root", None)
        if root.leaf:
            self.properties.refuse(f"{PREFIX}root.queues", "is not set; list the top queues there, such as default")
        return root

    def _listed(self, path: str, name: str, parent: CapacityQueue | None) -> CapacityQueue:
        properties, keys = self.properties, QueueKeys(self.properties, path, [])
        names = [part.strip() for part in properties.text(keys("queues"), "").split(",") if part]
        if "" in names or len(set(names)) < len(names):
            properties.warn(keys("queues"), "has a name that is blank or repeated, which Hadoop takes for a queue")
        makes_legacy = properties.flag(keys(f"{LEGACY_CREATION}.enabled"), False)
        makes = properties.flag(keys(f"{CREATION}.enabled"), False)
        is_leaf = not (names or makes or makes_legacy)
        if properties.flag(keys("reservable"), False):
            if not is_leaf:
                properties.refuse(keys("reservable"), "is only for a leaf; take it out")
            return self._reservable(keys, name, parent)
        queue = self._queue(keys, name, parent, is_leaf)
        queue = replace(queue, children=tuple(self._listed(f"{path}.{each}", each, queue) for each in names))
        self.capacity_reader.check_children(keys, queue)
        if makes_legacy:
            return replace(queue, creation=self._legacy_creation(keys, queue))
        return replace(queue, creation=self._creation(keys, queue, self._depth(keys))) if makes else queue

    def _reservable(self, keys: QueueKeys, name: str, parent: CapacityQueue | None) -> CapacityQueue:
        """With no reservation made, all of it goes to one hidden leaf, whose masters have a share of 0."""
        self.properties.ignore(keys("reservable"), f"reservations are not modelled; its jobs run in {name}-default")
        plan = self._queue(keys, name, parent, is_leaf=True)
        assert plan.leaf is not None
        whole = dict.fromkeys((kind.resource for kind in self.yarn.resource_types), CapacityPart("percent", 100.0))
        hidden = replace(
            self._listed(f"{keys.path}.{name}-default", f"{name}-default", plan),
            capacities={"": QueueCapacity(fraction=1.0, max_fraction=1.0, parts=whole)},
            leaf=Leaf(user_percent=plan.leaf.user_percent, user_factor=plan.leaf.user_factor),
        )
        return replace(plan, leaf=None, children=(hidden,), forwards=True)

    # Queues that are made on demand.

    def _legacy_creation(self, keys: QueueKeys, parent: CapacityQueue) -> AutoCreation:
        template = f"{keys.own}{LEGACY_TEMPLATE}."
        leaves = {}
        for name in dict.fromkeys([ANY, *self.index.children(keys.path)]):
            leaf_keys = QueueKeys(self.properties, f"{keys.path}.{name}", [template, f"{keys.own}{name}."])
            leaves[name] = self._queue(leaf_keys, name, parent, is_leaf=True)
        for label, capacity in leaves[ANY].capacities.items():
            key = template + (f"{LABELS}.{label}.capacity" if label else "capacity")
            if capacity.least and not parent.absolute:
                self.properties.refuse(key, f"is an amount; make it a percentage, like that of {keys.path}")
            if label and label not in (parent.capacities if ANY in parent.labels else parent.labels):
                self.properties.refuse(key, f"{keys.path} has no part in {label}; add it to its {LABELS}")
        return AutoCreation(
            legacy=True,
            max_queues=self.properties.integer(keys(f"{LEGACY_CREATION}.max-queues"), 1000),
            leaves=leaves,
            within_capacity=self.properties.flag(keys(f"{LEGACY_CREATION}.fail-on-exceeding-parent-capacity"), False),
        )

    def _depth(self, keys: QueueKeys) -> int:
        return self.properties.integer(keys(f"{CREATION}.maximum-queue-depth", general=True), 2)

    def _creation(self, keys: QueueKeys, parent: CapacityQueue, depth: int) -> AutoCreation:
        listed = {child.name for child in parent.children}
        names = [name for name in dict.fromkeys([ANY, *self.index.children(keys.path)]) if name not in listed]
        return AutoCreation(
            legacy=False,
            max_queues=self.properties.integer(keys(f"{CREATION}.max-queues"), 1000),
            leaves=self._models(keys, parent, names, 0) if depth > 0 else {},
            parents=self._models(keys, parent, names, depth - 1) if depth > 1 else {},
        )

    def _models(self, keys: QueueKeys, parent: CapacityQueue, names: list[str], depth: int) -> dict[str, CapacityQueue]:
        """Templates for new children with `depth` levels below them. A template's path may end in wildcards."""
        steps = keys.path.split(".")
        wildcards = range(min(len(steps) - 1, self._depth(keys)) + 1)
        paths = [".".join(steps[: len(steps) - count] + [ANY] * count) for count in wildcards]
        kinds = ("parent-template" if depth else "leaf-template", "template")
        templates = [f"{PREFIX}{path}.{CREATION}.{kind}." for kind in kinds for path in paths]
        models = {}
        for name in names:
            model_keys = QueueKeys(self.properties, f"{keys.path}.{name}", [f"{keys.own}{name}.", *templates])
            try:
                model = self._queue(model_keys, name, parent, is_leaf=not depth, made=True)
                models[name] = replace(model, creation=self._creation(model_keys, model, depth)) if depth else model
            except InputError as error:  # Hadoop starts all the same, and fails when the first job comes
                self.properties.warnings.append(f"{error} (until then, {model_keys.path} cannot be made)")
        return models

    # One queue, without its children.

    def _queue(
        self, keys: QueueKeys, name: str, parent: CapacityQueue | None, is_leaf: bool, made: bool = False
    ) -> CapacityQueue:
        self.count += 1
        if self.count > MAX_QUEUES or keys.path.count(".") > MAX_DEPTH:
            listing = f"{PREFIX}{keys.path.rpartition('.')[0]}.queues"
            self.properties.refuse(listing, f"is past the limit of {MAX_QUEUES:,} queues, {MAX_DEPTH} deep")
        properties = self.properties
        above = parent or CapacityQueue("", {}, self.yarn.maximum)
        capacities = self._capacities(keys, parent, made)
        labels, default_label = self._labels(keys, parent, is_leaf)
        max_lifetime_ms, default_lifetime_ms = self._lifetimes(keys, above)
        users = self.index.users.get(keys.own, {})  # Hadoop overlooks those in a template
        weights = {user: properties.real(f"{keys.own}{USERS}.{user}.weight", 1.0) for user in users}
        weights = above.user_weights | weights
        acl_keys = (keys("acl_submit_applications"), keys("acl_administer_queue"))
        priority = properties.integer(keys("priority"), 0)
        return CapacityQueue(
            name=name,
            capacities=capacities,
            max_size=self._max_size(keys, above),
            leaf=_read_leaf(keys, self.yarn, weights, made) if is_leaf else None,
            absolute=self.capacity_reader.is_absolute(keys, capacities),
            stopped=self._stopped(keys, above),
            acls=tuple(properties.text(key, " " if parent else ANY) for key in acl_keys),
            labels=labels,
            default_label=default_label,
            priority=priority if above.by_priority else 0,
            by_priority=not is_leaf and self._by_priority(keys, above),
            max_running=self._max_running(keys),
            user_weights=weights,
            max_lifetime_ms=max_lifetime_ms,
            default_lifetime_ms=default_lifetime_ms,
            preemptible=not properties.flag(keys("disable_preemption"), not above.preemptible),
            preemptible_within=not properties.flag(
                keys("intra-queue-preemption.disable_preemption"), not above.preemptible_within
            ),
            keys=keys.elsewhere,
        )

    def _capacities(self, keys: QueueKeys, parent: CapacityQueue | None, made: bool) -> dict[str, QueueCapacity]:
        everywhere = [label for labels in self.index.labels.values() for label in labels] if parent is None else []
        master_share = self.properties.real(keys(MASTERS, general=not made), 1.0 if made else f32(0.1))
        capacities = {}
        for label in dict.fromkeys(["", *keys.named(self.index.labels), *everywhere]):
            capacity = self.capacity_reader.read(keys, label, parent)
            share = self.properties.real(keys.of_label(label, MASTERS), master_share)
            capacity = self.capacity_reader.weighted(capacity) if made else capacity
            capacities[label] = replace(capacity, master_share=share)
        return capacities

    def _labels(self, keys: QueueKeys, parent: CapacityQueue | None, is_leaf: bool) -> tuple[tuple[str, ...], str]:
        key, default_key = keys(LABELS), keys("default-node-label-expression")
        default = self.properties.trimmed(default_key, None)
        if parent is None:
            return (ANY,), default or ""
        labels = self.properties.names(key) if key in self.properties else parent.labels
        labels = (ANY,) if ANY in labels else labels
        for label in labels:
            if label not in parent.labels and ANY not in parent.labels:
                self.properties.refuse(key, f"has {label}, which the parent's {LABELS} lacks; add it there")
        if default is None:
            default = parent.default_label if set(parent.labels) <= set(labels) else ""
        for label in filter(None, map(str.strip, default.split("&&"))):
            if is_leaf and label not in labels and ANY not in labels:
                self.properties.refuse(default_key, f"{keys.path} may not use {label}; add it to its {LABELS}")
        return labels, default

    def _stopped(self, keys: QueueKeys, parent: CapacityQueue) -> bool:
        key = keys("state")
        state = self.properties.text(key, "STOPPED" if parent.stopped else "RUNNING")
        if state.upper() not in ("RUNNING", "STOPPED"):
            self.properties.refuse(key, f"is {state!r}; write RUNNING or STOPPED, with no spaces")
        if state.upper() == "RUNNING" and parent.stopped:
            self.properties.refuse(key, "is RUNNING under a parent that is STOPPED; give them the same state")
        return state.upper() == "STOPPED"

    def _by_priority(self, keys: QueueKeys, parent: CapacityQueue) -> bool:
        key = keys("ordering-policy")
        policy = self.properties.trimmed(key, "priority-utilization" if parent.by_priority else "utilization")
        if policy not in ("utilization", "priority-utilization"):
            self.properties.refuse(key, f"is {policy!r}; a parent takes utilization or priority-utilization")
        return policy == "priority-utilization"

    def _max_running(self, keys: QueueKeys) -> int:
        key = keys("max-parallel-apps", general=True)
        if key.startswith(keys.own) and self.properties.text(key, "") != self.properties.trimmed(key, ""):
            self.properties.refuse(key, "has spaces around its number, which Hadoop cannot read here; take them out")
        return self.properties.integer(key, UNLIMITED)

    def _lifetimes(self, keys: QueueKeys, parent: CapacityQueue) -> tuple[int, int]:
        """A default that no queue has set stays negative, and stands for the maximum."""
        max_key, key = keys("maximum-application-lifetime"), keys("default-application-lifetime")
        most_ms, default_ms = (self.properties.integer(each, -1, bits=64) * 1000 for each in (max_key, key))
        if most_ms > 0 or default_ms > 0:
            self.properties.approximations.append("lifetimes of applications are enforced only in native mode")
        most_ms = most_ms if most_ms >= 0 else parent.max_lifetime_ms
        if default_ms < 0 and parent.default_lifetime_ms >= 0:
            default_ms = max(min(parent.default_lifetime_ms or parent.max_lifetime_ms, most_ms), 0)
        if 0 < most_ms < default_ms and keys.path != "root":
            self.properties.refuse(key, f"is above the maximum lifetime of {most_ms // 1000} s; lower it")
        return most_ms, default_ms

    def _max_size(self, keys: QueueKeys, parent: CapacityQueue) -> Resources:
        key = keys("maximum-allocation")
        older = {MEMORY: keys("maximum-allocation-mb"), CPU: keys("maximum-allocation-vcores")}
        amounts = self._listed_amounts(key) if key in self.properties else parent.max_size.amounts()
        for kind in self.yarn.resource_types:
            blamed = key
            if kind.resource in older and key not in self.properties:
                blamed = older[kind.resource]
                if (count := self.properties.integer(blamed, -1)) != -1:
                    amounts[kind.resource] = inner_amount(kind, count)
            if amounts.get(kind.resource, 0) > self.yarn.maximum.amounts().get(kind.resource, 0):
                cause = f"allows more {kind.name} than the cluster's maximum allocation; lower it, or raise that"
                self.properties.refuse(blamed, cause)
        return Resources.of(amounts)

    def _listed_amounts(self, key: str) -> dict[str, int]:
        amounts = {}
        for pair in self.properties.text(key, "").split(","):
            match = re.fullmatch(r"([^=]+)=(\d{1,18})\s?([mMgG]?)", pair.strip())
            if not match or match[1] not in self.capacity_reader.kinds:
                self.properties.refuse(key, f"{pair!r} is not an amount; write it like memory-mb=4096,vcores=2")
            kind, units = self.capacity_reader.kinds[match[1]], match[3] and f"{match[3].upper()}i"
            in_bytes = match[1] == "memory" and not units
            amounts[kind.resource] = int(match[2]) >> 20 if in_bytes else inner_amount(kind, int(match[2]), units)
        for kind in self.yarn.resource_types[:2]:
            if not amounts.get(kind.resource):
                self.properties.warn(key, f"allows no {kind.name}, so every job is refused; add {kind.name}=N")
        return amounts


def _read_leaf(keys: QueueKeys, yarn: YarnSettings, user_weights: dict[str, float], made: bool) -> Leaf:
    properties = keys.properties
    percent = properties.real(keys("minimum-user-limit-percent", general=True), 100.0)
    heaviest = f32(100 / min(percent, 100)) if percent else float("inf")
    for user, weight in user_weights.items():
        if not 0 <= weight <= heaviest:
            bounds = f"from 0 to 100 / minimum-user-limit-percent = {heaviest:g}"
            properties.refuse(keys(f"{USERS}.{user}.weight"), f"is {weight:g}; in {keys.path} it must be {bounds}")
    listed = keys.prefixes == [keys.own]  # Hadoop overlooks the grants of a queue that is made on demand
    grants = _priority_grants(properties, keys("acl_application_max_priority"), yarn.max_priority) if listed else ()
    return Leaf(
        ordering=_ordering(keys),
        user_percent=percent,
        user_factor=properties.real(keys("user-limit-factor", general=not made), -1.0 if made else 1.0),
        max_jobs=properties.integer(keys("maximum-applications"), -1),
        default_priority=properties.integer(keys("default-application-priority"), 0),
        priority_grants=grants,
    )


def _ordering(keys: QueueKeys) -> Literal["fifo", "fair", "fair by size"]:
    key = keys("ordering-policy")
    policy = keys.properties.trimmed(key, "fifo")
    by_size = keys.properties.text(keys("ordering-policy.fair.enable-size-based-weight"), "").lower() == "true"
    if policy in _FAIR:
        return "fair by size" if by_size else "fair"
    if policy not in _FIFO:
        keys.properties.refuse(key, f"is {policy!r}; a leaf takes fifo or fair")
    return "fifo"


def _priority_grants(properties: Properties, key: str, ceiling: int) -> tuple[PriorityGrant, ...]:
    grants = []
    for entry in filter(str.strip, re.findall(r"\[([^\]]+)", properties.text(key, ANY))):
        pairs = [word.split("=") for word in entry.split()]
        fields = {pair[0].lower(): pair[1] for pair in pairs if len(pair) > 1 and pair[1]}
        numbers = {name: value for name, value in fields.items() if name in ("max_priority", "default_priority")}
        names = [value for name, value in fields.items() if name in ("user", "group")]  # Hadoop goes by their order
        understood = names and "max_priority" in numbers and len(names) + len(numbers) == len(fields)
        if not understood or not all(re.fullmatch(r"[+-]?\d{1,9}", value) for value in numbers.values()):
            example = "[user=ann,bob group=staff max_priority=5 default_priority=2]"
            properties.refuse(key, f"cannot read [{entry}]; write it like {example}")
        default = max(int(numbers["default_priority"]), 0) if "default_priority" in numbers else None
        grants.append(PriorityGrant(" ".join(names), min(int(numbers["max_priority"]), ceiling), default))
    return tuple(sorted(grants, key=lambda grant: -grant.highest))
