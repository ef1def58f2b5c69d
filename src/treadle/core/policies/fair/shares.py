"""Fair shares: of each resource, every claimant gets its weight times one common rate, within its own bounds."""

from typing import Final

from treadle.core.policies.fair.vectors import FairVector, vector_of

HALVINGS: Final = 25  # Hadoop stops its search for the rate here, and the error shows in the shares


class Claimant:
    """Stands for `count` that are alike."""

    def __init__(self, weight: float, minimum: FairVector, maximum: FairVector, count: int = 1) -> None:
        self.weight = weight
        self.minimum = minimum
        self.maximum = maximum
        self.count = count
        # In whole units of the resource that is being divided.
        self.least = 0
        self.most = 0

    def at(self, rate: float) -> int:
        return int(min(max(self.weight * rate, float(self.least)), float(self.most)))


def divide(total: FairVector, units: list[int], claimants: list[Claimant]) -> list[FairVector]:
    """Each claimant's share of the leading resources whose units are given, and none of the others.

    Minimums are met even where they add up to more than there is.
    """
    shares = [[0] * (2 + len(total.others)) for _ in claimants]
    for index, unit in enumerate(units):
        left, most, weighted = total[index] // unit, 0, []
        for claimant in claimants:
            claimant.least, claimant.most = claimant.minimum[index] // unit, claimant.maximum[index] // unit
            if claimant.weight > 0:
                weighted.append(claimant)
                most += claimant.most * claimant.count
            else:
                left -= claimant.least * claimant.count
        rate = _rate(min(max(left, 0), most), weighted)
        for number, claimant in enumerate(claimants):
            shares[number][index] = claimant.at(rate) * unit
    return [vector_of(share) for share in shares]


def _rate(total: int, claimants: list[Claimant]) -> float:
    low, high = 0.0, 1.0
    while _taken(high, claimants) < total:
        high *= 2.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2.0
        taken = _taken(middle, claimants)
        if taken == total:
            return middle
        if taken < total:
            low = middle
        else:
            high = middle
    return high


def _taken(rate: float, claimants: list[Claimant]) -> int:
    taken = 0
    for claimant in claimants:
        taken += claimant.at(rate) * claimant.count
    return taken
