"""Who goes first, among sibling queues or the jobs of a leaf: the one with the lowest rank."""

from math import copysign, inf, isfinite, nan

from treadle.core.policies.fair.vectors import FairVector, ResourceTypes
from treadle.core.policies.hadoop.floats import f32

Rank = list[float]


def precedes(rank: Rank, other: Rank) -> bool:
    """As `<`, which is far slower when compiled."""
    for index in range(min(len(rank), len(other))):
        ours, theirs = rank[index], other[index]
        if ours != theirs:
            return ours < theirs
    return len(rank) < len(other)


def place_of(rank: Rank, ranks: list[Rank]) -> int:
    """How many of the sorted ranks precede this one."""
    low, high = 0, len(ranks)
    while low < high:
        middle = (low + high) >> 1
        if precedes(ranks[middle], rank):
            low = middle + 1
        else:
            high = middle
    return low


def fair_rank(used_mib: int, minimum_mib: int, demand_mib: int, weight: float) -> Rank:
    """Those with demand, then those short of their minimum, then the least use for the weight. Only memory counts."""
    due_mib, used = min(minimum_mib, demand_mib), float(used_mib)
    need = used / due_mib if used_mib < due_mib else 1.0 if demand_mib else 2.0
    return [need, -1.0, used / weight] if weight > 0 else [need, -weight, used]


def dominant_rank(space: ResourceTypes, used: FairVector, minimum: FairVector, weight: float) -> Rank:
    """Those short of their minimum, then the least use for the weight, from the resource most used downwards."""
    # With only memory and CPU, Hadoop takes a path of its own, in doubles.
    single = bool(used.others)
    parts = [
        (-_ratio(used[index], whole, space.units[index], single), index)
        for index, whole in enumerate(space.total.amounts())
        if whole
    ]
    parts.sort()
    if parts and used[parts[0][1]] < minimum[parts[0][1]]:
        return [0.0, *[_ratio(used[index], minimum[index], space.units[index], single) for _, index in parts]]
    return [1.0, *[_quotient(-part, weight, single) for part, _ in parts]]


def _ratio(part: int, whole: int, unit: int, single: bool) -> float:
    if single:
        return _quotient(f32(part / unit), f32(whole / unit), True)
    return _quotient(float(part), float(whole), False)


def _quotient(top: float, bottom: float, single: bool) -> float:
    if not bottom:
        return copysign(inf, top) if top else nan
    quotient = top / bottom
    return f32(quotient) if single and isfinite(quotient) else quotient
