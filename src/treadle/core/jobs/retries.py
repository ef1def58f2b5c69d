"""Tasks that wait to be tried again: not at once, and not where they failed."""

from heapq import heappop, heappush
from typing import Final

from treadle.core.scheduler.records import NEVER
from treadle.core.scheduler.requests import Request

FIRST_BACKOFF_MS: Final = 1000
LONGEST_BACKOFF_MS: Final = 300_000
REMEMBERED_NODES: Final = 16


def backoff_ms(failures: int) -> int:
    """From the start of the failed attempt, so one that ran for long goes again at once, as the first retry does."""
    return 0 if failures < 2 else min(FIRST_BACKOFF_MS << min(failures - 2, 20), LONGEST_BACKOFF_MS)


def with_node(failed_on: tuple[str, ...], node: str) -> tuple[str, ...]:
    """Latest last."""
    return (*[name for name in failed_on if name != node], node)[-REMEMBERED_NODES:]


def could_run_without(request: Request, nodes: tuple[str, ...]) -> bool:
    """Whether the other nodes that take work would hold it, were they empty."""
    if request.spaced or request.followers:  # these have rules that an empty node may not meet
        return False
    pool, slots = request.shape.broad_pools()[0], 0
    for node_state in pool.node_states():
        if node_state.node.name not in nodes and request.is_welcome_on(node_state):
            slots += request.bundled(pool.count(node_state, node_state.whole(), request.together))
            if slots >= request.together:
                return True
    return False


def avoidable(request: Request, failed_on: tuple[str, ...]) -> tuple[str, ...]:
    """All of those nodes, or else the latest, or else none."""
    for nodes in (failed_on, failed_on[-1:]):
        if nodes and could_run_without(request, nodes):
            return nodes
    return ()


class Retries:
    """Those of one group of tasks."""

    def __init__(self) -> None:
        self.backing_off: list[tuple[int, int, tuple[str, ...]]] = []  # a heap of when, the task, and where it failed
        self._ready: dict[tuple[str, ...], list[int]] = {}  # heaps of tasks, by where they failed
        self._avoided: dict[tuple[str, ...], tuple[str, ...]] = {}  # by the same

    def due_ms(self) -> int:
        return self.backing_off[0][0] if self.backing_off else NEVER

    def add(self, task: int, failed_on: tuple[str, ...]) -> None:
        heappush(self._ready.setdefault(failed_on, []), task)

    def tasks(self) -> list[int]:
        return [task for _, task, _ in self.backing_off] + [task for tasks in self._ready.values() for task in tasks]

    def nodes_changed(self) -> None:
        self._avoided.clear()

    def avoided_by_all(self, request: Request) -> tuple[str, ...]:
        common: set[str] | None = None
        for failed_on in self._ready:
            own = set(self._avoided_by(request, failed_on))
            common = own if common is None else common & own
            if not common:
                break
        return tuple(sorted(common)) if common else ()

    def take_for(self, request: Request, node: str) -> int:
        """The earliest that does not avoid this node, or -1."""
        heads = [(tasks[0], key) for key, tasks in self._ready.items() if node not in self._avoided_by(request, key)]
        if not heads:
            return -1
        _, key = min(heads)
        task = heappop(self._ready[key])
        if not self._ready[key]:
            del self._ready[key]
            del self._avoided[key]
        return task

    def _avoided_by(self, request: Request, failed_on: tuple[str, ...]) -> tuple[str, ...]:
        if failed_on not in self._avoided:
            self._avoided[failed_on] = avoidable(request, failed_on)
        return self._avoided[failed_on]
