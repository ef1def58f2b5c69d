"""Sorting ranks that have no order.

Under `drf`, a weight or a minimum of zero gives 0/0, which ties with every figure. Three queues can then each go
before the next, in a circle, and Hadoop's result is the path that each takes down its red-black tree.
"""

from treadle.core.scheduler.fair.ranks import Rank


class Branch:
    def __init__(self, index: int, rank: Rank, name: str) -> None:
        self.index = index
        self.rank = rank
        self.name = name
        self.red = True
        self.sides: list[Branch | None] = [None, None]

    def side_for(self, other: "Branch") -> int:
        for index, figure in enumerate(self.rank):
            if other.rank[index] < figure:
                return 0
            if other.rank[index] > figure:
                return 1
        return int(other.name > self.name)

    def red_child(self, side: int) -> "Branch | None":
        child = self.sides[side]
        return child if child is not None and child.red else None


def tree_order(ranks: list[Rank], names: list[str]) -> list[int]:
    """The indexes, as a red-black tree gives them back after they have gone in one by one."""
    top: Branch | None = None
    for index, rank in enumerate(ranks):
        top = _insert(top, Branch(index, rank, names[index]))
        top.red = False
    return _walk(top)


def _insert(top: Branch | None, new: Branch) -> Branch:
    if top is None:
        return new
    side = top.side_for(new)
    child = top.sides[side] = _insert(top.sides[side], new)
    inner = child.red_child(1 - side)
    if not child.red or (inner is None and child.red_child(side) is None):
        return top
    top.red = True
    uncle = top.red_child(1 - side)
    if uncle is not None:
        child.red = uncle.red = False
        return top
    if inner is not None:
        child = _lift(inner, child, 1 - side)
    child.red = False
    return _lift(child, top, side)


def _lift(child: Branch, top: Branch, side: int) -> Branch:
    top.sides[side] = child.sides[1 - side]
    child.sides[1 - side] = top
    return child


def _walk(top: Branch | None) -> list[int]:
    return [] if top is None else [*_walk(top.sides[0]), top.index, *_walk(top.sides[1])]
