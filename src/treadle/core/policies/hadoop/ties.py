"""A heap and a sort for comparisons that tie, or go round in a circle. Hadoop's answer then turns on the method."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from treadle.core.scheduler.records import NEVER, Application

T = TypeVar("T")
Job = TypeVar("Job", bound=Application)


class Heap(Generic[T]):
    """Unlike `heapq`, it sinks an item no further than it must."""

    def __init__(self, compare: Callable[[T, T], int]) -> None:
        self.compare = compare
        self.items: list[T] = []  # the first is the least

    def push(self, item: T) -> None:
        items, index = self.items, len(self.items)
        items.append(item)
        while index and self.compare(item, items[(index - 1) // 2]) < 0:
            items[index] = items[(index - 1) // 2]
            index = (index - 1) // 2
        items[index] = item

    def pop(self) -> T:
        items, index = self.items, 0
        least, last = items[0], items.pop()
        while (child := 2 * index + 1) < len(items):
            if child + 1 < len(items) and self.compare(items[child], items[child + 1]) > 0:
                child += 1
            if self.compare(last, items[child]) <= 0:
                break
            items[index] = items[child]
            index = child
        if items:
            items[index] = last
        return least


def oldest_first(lines: list[list[Job]]) -> Iterator[Job]:
    """Merges lines of jobs that are each in order of arrival. They must not change meanwhile."""
    heads: Heap[tuple[int, int, int]] = Heap(lambda one, other: one[0] - other[0])  # submission, line and place in it
    for number, line in enumerate(lines):
        heads.push((line[0].submit_ms if line else NEVER, number, 0))
    while heads.items and heads.items[0][0] != NEVER:
        _, number, place = heads.pop()
        line = lines[number]
        heads.push((line[place + 1].submit_ms if place + 1 < len(line) else NEVER, number, place + 1))
        yield line[place]


class Branch:
    def __init__(self, index: int) -> None:
        self.index = index
        self.red = True
        self.sides: list[Branch | None] = [None, None]

    def red_child(self, side: int) -> "Branch | None":
        child = self.sides[side]
        return child if child is not None and child.red else None


def tree_sorted(items: list[T], compare: Callable[[T, T], int]) -> list[T]:
    """As a red-black tree gives them back, after they have gone in one by one."""
    top: Branch | None = None
    for index in range(len(items)):
        top = _insert(top, Branch(index), items, compare)
        top.red = False
    return [items[index] for index in _walk(top)]


def _insert(top: Branch | None, new: Branch, items: list[T], compare: Callable[[T, T], int]) -> Branch:
    if top is None:
        return new
    side = int(compare(items[new.index], items[top.index]) > 0)
    child = top.sides[side] = _insert(top.sides[side], new, items, compare)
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
