"""Which of a node's free devices go to one task.

A set is worth the sum of the links between its members. The best set wins, or the worst if the task asks to spread.
Among equals it is the one least tied to the other free devices, which leaves the best-linked rest behind.
"""

from math import comb
from typing import Final

from treadle.core.scheduler.records import Unit

MAX_STEPS: Final = 400_000  # covers any choice among 16 devices; past it, sets are grown greedily
MAX_CANDIDATES: Final = 128  # the first so many free devices are weighed
_LINK_WEIGHT: Final = 256  # against 1 for sharing a NUMA node, which only breaks ties


def choose_linked(free: list[Unit], count: int, spread: bool) -> tuple[Unit, ...]:
    """`count` of the free units, of which there must be enough, in their own order."""
    if count >= min(len(free), MAX_CANDIDATES) or _unrelated(free):
        return tuple(free[:count])
    chosen = [] if spread else _preferred(free, count)
    if not chosen:
        chosen = _Search(free[:MAX_CANDIDATES], count, spread).run()
    return tuple([free[index] for index in sorted(chosen)])


def _unrelated(free: list[Unit]) -> bool:
    numa_node = free[0].device.numa_node
    for unit in free:
        device = unit.device
        if device.links or device.preferred_sets or device.numa_node != numa_node:
            return False
    return True


def _preferred(free: list[Unit], count: int) -> list[int]:
    """The best-ranked set of this size that a plugin names and that is wholly free, or nothing."""
    indexes = {unit.device.id: index for index, unit in enumerate(free)}
    best: list[int] = []
    best_rank = 0
    for unit in free:
        for rank, ids in enumerate(unit.device.preferred_sets):
            if len(ids) == count and (not best or rank < best_rank):
                members = {indexes[member] for member in ids if member in indexes}
                if len(members) == count:
                    best, best_rank = list(members), rank
    return best


def _weight(one: Unit, other: Unit) -> int:
    a, b = one.device, other.device
    if one is other or a.kind != b.kind:
        return 0
    return max(a.links.get(b.id, 0), b.links.get(a.id, 0)) * _LINK_WEIGHT + int(a.numa_node == b.numa_node)


class _Search:
    """Both aims are folded into one score. `gains[i]` is what device i would add to the set in hand."""

    def __init__(self, free: list[Unit], count: int, spread: bool) -> None:
        self.count = count
        self.weights = [[_weight(one, other) for other in free] for one in free]
        self.first_gains = [-sum(row) for row in self.weights]
        self.scale = (1 - sum(self.first_gains)) * (-1 if spread else 1)  # any link inside outweighs all ties outside
        self.best: list[int] = []
        self.best_score = 0

    def run(self) -> list[int]:
        size = len(self.weights)
        if comb(size + 1, self.count) * size <= MAX_STEPS:  # the partial sets, and the work for each
            self._try_all([], 0, self.first_gains)
        else:
            seeds = max(1, MAX_STEPS // 2 // (size * self.count))
            for seed in range(0, size, -(-size // seeds)):
                self._grow(seed)
        return self.best

    def _try_all(self, chosen: list[int], score: int, gains: list[int]) -> None:
        start = chosen[-1] + 1 if chosen else 0
        wanted = self.count - len(chosen)
        for index in range(start, len(gains) - wanted + 1):
            if index > start and gains[index] == gains[index - 1] and self._twins(index - 1, index):
                continue
            chosen.append(index)
            if wanted == 1:
                self._offer(chosen, score + gains[index])
            else:
                self._try_all(chosen, score + gains[index], self._gains_with(index, gains))
            chosen.pop()

    def _grow(self, seed: int) -> None:
        chosen, score, gains = [seed], self.first_gains[seed], self.first_gains
        others = [index for index in range(len(gains)) if index != seed]
        while len(chosen) < self.count:
            gains = self._gains_with(chosen[-1], gains)
            best = max(others, key=gains.__getitem__)
            others.remove(best)
            chosen.append(best)
            score += gains[best]
        self._offer(chosen, score)

    def _twins(self, one: int, other: int) -> bool:
        """Whether they are linked alike to all the rest, as on a switch, so that trying one is trying both."""
        ours, theirs = self.weights[one], self.weights[other]
        return ours[:one] == theirs[:one] and ours[other + 1 :] == theirs[other + 1 :]

    def _gains_with(self, index: int, gains: list[int]) -> list[int]:
        row = self.weights[index]
        return [gains[peer] + row[peer] * self.scale for peer in range(len(gains))]

    def _offer(self, chosen: list[int], score: int) -> None:
        if not self.best or score > self.best_score:
            self.best, self.best_score = list(chosen), score
