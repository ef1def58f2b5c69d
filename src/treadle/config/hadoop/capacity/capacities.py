"""A queue's capacity, as a percentage, a weight or amounts, and the rules on how sibling queues must agree."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.config.hadoop.capacity.keys import QueueKeys
from treadle.config.hadoop.properties import Properties, f32
from treadle.config.hadoop.yarn import inner_amount
from treadle.model.errors import InputError, nearest_hint
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings.capacity import CapacityPart, CapacityQueue, QueueCapacity
from treadle.model.settings.yarn import ResourceType, YarnSettings

TOLERANCE = 0.0005  # of a sum of fractions
MAX_WEIGHT = 10_000
_AMOUNTS = re.compile(r"\[[\w.,\-= /]+\]$", re.ASCII)
_VECTOR = re.compile(r"\[[\w.,\-%/]+=[\w.,\-%/=]+\]$", re.ASCII)
_NUMBER = r"(\d{1,19}(?:\.\d*)?|\.\d+)"


class CapacityReader:
    """Reads and checks the `capacity` and `maximum-capacity` keys."""

    def __init__(self, properties: Properties, yarn: YarnSettings, dominant: bool, legacy: bool) -> None:
        self.properties = properties
        self.dominant = dominant
        self.legacy = legacy
        self.kinds = {kind.name: kind for kind in yarn.resource_types} | {"memory": yarn.resource_types[0]}

    def read(self, keys: QueueKeys, label: str, parent: CapacityQueue | None) -> QueueCapacity:
        key, max_key = keys.of_label(label, "capacity"), keys.of_label(label, "maximum-capacity")
        least, most = self._amounts(key), self._amounts(max_key)
        ceiling = parent.capacities.get(label, QueueCapacity()).most if parent else None
        if most and ceiling and self._exceeds(most, ceiling):
            self.properties.refuse(max_key, "is above the parent's maximum-capacity; lower it, or raise the parent's")
        most = most or (ceiling if least else None)
        if least and most and self._exceeds(least, most):
            self.properties.refuse(key, "is above the queue's maximum-capacity; lower it, or raise the maximum")
        weight = self._weight(key)
        if parent is None:  # all is root's, whatever is written, but for a maximum on the nodes without a label
            ceiling_fraction = 1.0 if label else self._max_fraction(max_key, label)
            return QueueCapacity(fraction=1.0, weight=weight, least=least, max_fraction=ceiling_fraction, most=most)
        parts, max_parts = self._parts(key), self._parts(max_key)
        if not self.legacy and any(part.kind == "weight" for part in max_parts.values()):
            self.properties.refuse(max_key, "cannot be a weight; write a percentage or an amount")
        if {part.kind for part in parts.values()} == {"weight"} and len(set(parts.values())) == 1:
            weight = parts[MEMORY].value
        elif self.legacy and parts and not least and self._is_vector(key):
            self.properties.warn(key, "counts as 0: only with legacy-queue-mode.enabled false may it mix kinds")
        return QueueCapacity(
            fraction=0.0 if weight is not None else self._fraction(key, 0.0),
            weight=weight,
            least=least,
            max_fraction=self._max_fraction(max_key, label),
            most=most,
            parts=parts,
            max_parts=max_parts,
        )

    def weighted(self, capacity: QueueCapacity) -> QueueCapacity:
        """The capacity of an auto-created queue: a weight of 1, unless its template says otherwise."""
        if capacity.parts:
            return capacity
        parts = {kind.resource: CapacityPart("weight", 1.0) for kind in self.kinds.values()}
        return replace(capacity, weight=1.0, parts=parts, max_parts={})

    def is_absolute(self, keys: QueueKeys, capacities: dict[str, QueueCapacity]) -> bool:
        if not self.legacy:
            return {part.kind for part in capacities[""].parts.values()} == {"absolute"}
        capacity_keys = [keys.of_label(label, "capacity") for label in capacities]
        absolute = [bool(_AMOUNTS.match(self.properties.text(key, ""))) for key in capacity_keys]
        if any(absolute) != all(absolute) and keys.path != "root":
            blamed = capacity_keys[absolute.index(True)]
            self.properties.refuse(blamed, "is an amount; so must the queue's capacity be in each of its partitions")
        return absolute[0]

    def _is_vector(self, key: str) -> bool:
        text = self.properties.text(key, "")
        return bool(_AMOUNTS.match(text) or _VECTOR.match(text.replace(" ", "")))

    def _percent(self, key: str, default: float) -> float:
        if self._is_vector(key):
            return default
        try:
            return self.properties.real(key, default)
        except InputError as error:
            forms = "write a percentage such as 12.5, a weight such as 2w, or amounts such as [memory=4096,vcores=2]"
            if key.endswith("maximum-capacity"):
                forms = forms.replace(" a weight such as 2w,", "")
            self.properties.refuse(key, f"{error.cause}; {forms}")

    def _fraction(self, key: str, default: float) -> float:
        percent = self._percent(key, default)
        if not 0 <= percent <= 100:
            self.properties.refuse(key, f"is {percent:g}; make it a percentage from 0 to 100")
        return f32(percent / 100)

    def _max_fraction(self, key: str, label: str) -> float:
        if label:
            return self._fraction(key, 100.0)
        percent = self._percent(key, 100.0)
        return 1.0 if percent == -1 else f32(max(percent, 0) / 100)

    def _weight(self, key: str) -> float | None:
        text = self.properties.text(key, "")
        if not text.endswith("w") or text == "-1w":
            return None
        if not re.fullmatch(rf"\s*\+?{_NUMBER}\s*w", text) or float(text[:-1]) > MAX_WEIGHT:
            self.properties.refuse(key, f"{text!r} is not a weight; write one from 0w to {MAX_WEIGHT}w")
        return f32(float(text[:-1]))

    def _pairs(self, key: str) -> list[tuple[ResourceType, str]]:
        pairs = []
        for pair in self.properties.text(key, "").strip()[1:-1].split(","):
            name, _, value = pair.partition("=")
            if name.strip() in self.kinds and value:
                pairs.append((self.kinds[name.strip()], value))
            elif name.strip():
                cause = f"{pair.strip()!r} is not an amount of a known resource, and is ignored"
                self.properties.warn(key, cause + nearest_hint(name, self.kinds))
        return pairs

    def _count(self, key: str, kind: ResourceType, count: int, units: str) -> int:
        try:
            return inner_amount(kind, count, units)
        except InputError as error:
            self.properties.warn(key, f"its {kind.name} counts as 0, because {error.cause}")
            return 0

    def _amounts(self, key: str) -> Resources | None:
        if not _AMOUNTS.match(self.properties.text(key, "")):
            return None
        amounts = {}
        for kind, value in self._pairs(key):
            if value.endswith("w"):
                continue
            match = re.fullmatch(r"(\d{1,18})([A-Za-z]*)", value)
            if not match:
                self.properties.refuse(key, f"{value!r} is not an amount; write a whole number with no spaces")
            amounts[kind.resource] = self._count(key, kind, int(match[1]), match[2])
        return Resources.of(amounts) if amounts.get(MEMORY) else None

    def _parts(self, key: str) -> dict[str, CapacityPart]:
        text = self.properties.text(key, "").replace(" ", "")
        resources = [kind.resource for kind in self.kinds.values()]
        if uniform := re.match(rf"{_NUMBER}(w?)(\n|$)", text):
            return dict.fromkeys(resources, CapacityPart("weight" if uniform[2] else "percent", f32(float(uniform[1]))))
        if not _VECTOR.match(text):
            return {}
        parts = dict.fromkeys(resources, CapacityPart("absolute", 0.0))
        for kind, value in self._pairs(key):
            match = re.fullmatch(rf"{_NUMBER}(%|[A-Za-z]*)", value.replace(" ", ""))
            if not match:
                self.properties.refuse(key, f"{value!r} is not an amount; write it like 4096, 4Gi, 50% or 2w")
            number = float(match[1])
            if match[2] in ("%", "w"):
                parts[kind.resource] = CapacityPart("percent" if match[2] == "%" else "weight", f32(number))
                continue
            if match[2] and (inner := self._count(key, kind, int(number), match[2])):
                number = inner if kind.resource == MEMORY else inner / MILLI
            parts[kind.resource] = CapacityPart("absolute", f32(number))
        return parts if parts[MEMORY].value else {}

    def _exceeds(self, size: Resources, bound: Resources) -> bool:
        """Compares as Hadoop's resource calculator does on an empty cluster."""
        if not self.dominant:
            return size.memory_mib > bound.memory_mib
        ours, theirs = size.amounts(), bound.amounts()
        return size != bound and all(ours.get(name, 0) >= value for name, value in theirs.items())

    # In legacy queue mode.

    def check_children(self, keys: QueueKeys, parent: CapacityQueue) -> None:
        allow_zero = self.properties.flag(keys("allow-zero-capacity-sum"), False)
        if not self.legacy or not parent.children:
            return
        is_root = keys.path == "root"
        own, theirs = _modes([parent], parent), _modes(parent.children, parent)
        if len(own) > 1 and not is_root:
            self.properties.refuse(keys("capacity"), f"mixes {' and '.join(own)} across partitions; use one of them")
        if len(theirs) > 1:
            self.properties.refuse(keys("queues"), f"these queues mix {' and '.join(theirs)}; give them all one kind")
        if not is_root and ("amounts" in own) != ("amounts" in theirs):
            cause = "a parent and its children must all have amounts as their capacity, or none of them"
            self.properties.refuse(keys("capacity" if "amounts" in own else "queues"), cause)
        for label, capacity in parent.capacities.items():
            capacities = [child.capacities.get(label, QueueCapacity()) for child in parent.children]
            if capacity.least and self._exceeds(_total(capacities), capacity.least):
                cause = "is less than the sum of the children's; raise it, or lower theirs"
                self.properties.refuse(keys.of_label(label, "capacity"), cause)
            if theirs in ([], ["percentages"]):
                self._check_sum(keys, parent, label, any_parent=allow_zero or own not in ([], ["percentages"]))

    def _check_sum(self, keys: QueueKeys, parent: CapacityQueue, label: str, any_parent: bool) -> None:
        fractions = [child.capacities.get(label, QueueCapacity()).fraction for child in parent.children]
        total = 0.0
        for fraction in fractions:
            total = f32(total + fraction)
        own = parent.capacities[label].fraction
        ending = f"accessible-node-labels.{label}.capacity" if label else "capacity"
        if abs(1 - total) <= TOLERANCE:
            if not own and not any_parent:
                cause = f"{keys.path} has no {ending}, yet its children share it; give it some"
                self.properties.refuse(keys("queues"), f"{cause}, or set {keys('allow-zero-capacity-sum')} to true")
        elif total > TOLERANCE or (own > TOLERANCE and not any_parent):
            listed = [f"{child.name} {part * 100:.4g}" for child, part in zip(parent.children, fractions, strict=True)]
            shown = ", ".join(listed[:20]) + (", ..." if listed[20:] else "")
            cause = f"the {ending} of these queues adds up to {total * 100:.5g} ({shown}); make it add up to 100"
            self.properties.refuse(keys("queues"), cause)


def _modes(queues: Sequence[CapacityQueue], parent: CapacityQueue) -> list[str]:
    modes: dict[str, None] = {}
    for capacity in filter(None, (queue.capacities.get(label) for queue in queues for label in parent.capacities)):
        if capacity.fraction:
            modes["percentages"] = None
        if capacity.weight is not None:
            modes["weights"] = None
        if capacity.least:
            modes["amounts"] = None
            modes.pop("percentages", None)  # Hadoop overlooks those that come before an amount
    return list(modes)


def _total(capacities: list[QueueCapacity]) -> Resources:
    total: Counter[str] = Counter()
    for capacity in capacities:
        total.update(capacity.least.amounts() if capacity.least else {})
    return Resources.of(total)
