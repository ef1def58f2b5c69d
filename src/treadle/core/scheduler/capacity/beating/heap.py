"""A binary heap whose ties come out as they do in Hadoop, which `heapq` sifts differently."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Heap(Generic[T]):
    def __init__(self, precedes: Callable[[T, T], bool]) -> None:
        self.precedes = precedes
        self.items: list[T] = []  # the first is the least

    def push(self, item: T) -> None:
        items, index = self.items, len(self.items)
        items.append(item)
        while index and self.precedes(item, items[(index - 1) // 2]):
            items[index] = items[(index - 1) // 2]
            index = (index - 1) // 2
        items[index] = item

    def pop(self) -> T:
        items, index = self.items, 0
        least, last = items[0], items.pop()
        while (child := 2 * index + 1) < len(items):
            if child + 1 < len(items) and self.precedes(items[child + 1], items[child]):
                child += 1
            if not self.precedes(items[child], last):
                break
            items[index] = items[child]
            index = child
        if items:
            items[index] = last
        return least
