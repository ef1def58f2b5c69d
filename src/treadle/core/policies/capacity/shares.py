"""What each queue is guaranteed, and may reach, of each partition."""

from math import floor, inf
from typing import Final

from treadle.core.policies.capacity.calculator import quotient
from treadle.core.policies.capacity.queues import CapacityQueueState, PartitionAccount
from treadle.core.policies.capacity.vector import Vector, of_counts
from treadle.core.policies.hadoop.floats import f32
from treadle.model.settings.capacity import CapacityPart

SLACK: Final = f32(0.001)  # by which made leaves may together pass their parent's fraction


def share_out(root: CapacityQueueState, partition: str, whole: Vector, cluster: Vector, legacy: bool) -> None:
    account = root.account(partition)
    if partition in root.settings.capacities:
        account.fraction, account.max_fraction = 1.0, account.configured.max_fraction
        account.guarantee = account.maximum = whole
    _descend(account, whole, cluster, legacy)


def _descend(account: PartitionAccount, whole: Vector, cluster: Vector, legacy: bool) -> None:
    account.whole = whole
    account.reset_order()
    children = [child.account(account.partition) for child in account.queue.children]
    with_capacity = [child for child in children if account.partition in child.queue.settings.capacities]
    for child in with_capacity:
        child.least = account.calculator.vector_of(child.configured.least)
    if with_capacity and legacy:
        _by_legacy_rules(account, with_capacity, cluster)
    elif with_capacity and account.partition in account.queue.settings.capacities:
        _by_resource(account, with_capacity)
    for child in children:
        _descend(child, whole, cluster, legacy)


def _by_legacy_rules(parent: PartitionAccount, children: list[PartitionAccount], cluster: Vector) -> None:
    """Legacy queue mode, where siblings are all percentages, all weights or all amounts."""
    calculator = parent.calculator
    left_out = _left_without(parent, children, cluster)
    weights = 0.0
    for sibling in parent.queue.children:
        weight = sibling.account(parent.partition).configured.weight
        weights = f32(weights + (float(sibling.made and not _makes_legacy(parent)) if weight is None else weight))
    for child in left_out:
        child.least = calculator.zero
    claimed = calculator.total([child.least for child in children])
    ratios = [1.0] * len(calculator.resources)
    if calculator.exceeds(cluster, claimed, parent.guarantee):
        ratios = [
            quotient(has, asked) if asked else 1.0
            for has, asked in zip(parent.guarantee.counts(), claimed.counts(), strict=True)
        ]
    for child in children:
        configured = child.configured
        if child.queue.settings.absolute:
            counts = child.least.counts()
            child.guarantee = of_counts([int(f32(f32(counts[index]) * ratio)) for index, ratio in enumerate(ratios)])
            ceiling = parent.maximum if parent.configured.most is None else calculator.vector_of(parent.configured.most)
            most = ceiling if configured.most is None else calculator.vector_of(configured.most)
            child.maximum = calculator.lesser(parent.whole, most, ceiling)
            _derive_fractions(parent, child, cluster)
            continue
        fraction = 0.0 if child in left_out else configured.fraction
        if configured.weight is not None and weights > 1e-6:
            fraction = f32(configured.weight / weights)
        child.fraction = f32(fraction * parent.fraction)
        child.max_fraction = f32(configured.max_fraction * parent.max_fraction)
        child.guarantee = parent.whole.times(child.fraction)
        child.maximum = parent.whole.times(child.max_fraction)


def _makes_legacy(account: PartitionAccount) -> bool:
    creation = account.queue.settings.creation
    return creation is not None and creation.legacy


def _left_without(parent: PartitionAccount, children: list[PartitionAccount], cluster: Vector) -> set[PartitionAccount]:
    """The leaves that were made after their parent's capacity had run out."""
    left_out: set[PartitionAccount] = set()
    given = 0.0
    for child in children if _makes_legacy(parent) else []:
        if child.queue.made:
            part = template_fraction(parent, child.configured.fraction, child.least, cluster)
            if f32(f32(parent.fraction - given) + SLACK) >= part:
                given = f32(given + part)
            else:
                left_out.add(child)
    return left_out


def template_fraction(parent: PartitionAccount, fraction: float, least: Vector, cluster: Vector) -> float:
    """The part of the partition that one more leaf of this capacity would take."""
    if parent.configured.least is not None:
        fraction = parent.calculator.relative(cluster, least, parent.calculator.vector_of(parent.configured.least))
    return f32(fraction * parent.fraction)


def _derive_fractions(parent: PartitionAccount, child: PartitionAccount, whole: Vector) -> None:
    fraction = parent.calculator.relative(whole, child.guarantee, parent.guarantee)
    max_fraction = parent.calculator.relative(whole, child.maximum, parent.maximum)
    child.fraction = 0.0 if fraction == inf else f32(fraction * parent.fraction)
    child.max_fraction = 0.0 if max_fraction == inf else f32(max_fraction * parent.max_fraction)


def _by_resource(parent: PartitionAccount, children: list[PartitionAccount]) -> None:
    """Each resource on its own: amounts first, then percentages of what is left, and weights for the rest."""
    children = [child for child in children if child.configured.parts]
    guarantees: list[list[int]] = [[] for _ in children]
    maxima: list[list[int]] = [[] for _ in children]
    for index, resource in enumerate(parent.calculator.resources):
        whole, own, ceiling = (vector.counts()[index] for vector in (parent.whole, parent.guarantee, parent.maximum))
        parts = [child.configured.parts[resource] for child in children]
        left = own
        for kind in ("absolute", "percent", "weight"):
            claimed = _total([part for part in parts if part.kind == kind])
            shrink = 1.0 if own >= claimed or _makes_legacy(parent) else quotient(own, claimed)
            available = left
            for number, part in enumerate(parts):
                if part.kind != kind:
                    continue
                most = _maximum(children[number].configured.max_parts.get(resource), whole, ceiling)
                least = min(_guarantee(part, whole, own, available, claimed, shrink), most)
                if (index and not guarantees[number][0]) or (least > left and _makes_legacy(parent)):
                    least = 0
                least = min(least, int(left))
                left -= least
                guarantees[number].append(least)
                maxima[number].append(most)
    for number, child in enumerate(children):
        child.guarantee, child.maximum = of_counts(guarantees[number]), of_counts(maxima[number])
        _derive_fractions(parent, child, parent.whole)


def _total(parts: list[CapacityPart]) -> float:
    total = 0.0
    for part in parts:
        total += floor(part.value) if part.kind == "absolute" else part.value
    return total


def _guarantee(part: CapacityPart, whole: float, own: float, available: float, claimed: float, shrink: float) -> int:
    """The roundabout products are Hadoop's; a shorter one would sometimes land on the other side of a whole number."""
    if not own or not part.value:
        return 0
    if part.kind == "absolute":
        return floor(shrink * part.value)
    reach = own / whole * (available / own)
    if part.kind == "percent":
        return floor(whole * (reach * part.value / 100))
    return int(available) if part.value == claimed else floor(whole * (reach * (part.value / claimed)) + 0.5)


def _maximum(part: CapacityPart | None, whole: float, ceiling: float) -> int:
    most = 0
    if part is not None and whole:
        most = floor(part.value if part.kind == "absolute" else whole * (ceiling / whole * part.value / 100))
    return min(most, int(ceiling)) if most else int(ceiling)
