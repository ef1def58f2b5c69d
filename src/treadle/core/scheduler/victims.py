"""The fewest containers whose end really makes room."""

from collections.abc import Callable
from itertools import combinations
from math import comb
from typing import Final

from treadle.core.scheduler.records import Container
from treadle.core.scheduler.requests import Request

MAX_SETS: Final = 1000  # of one size, on one node; past it, the greedy choice stands

Victim = list[Container]  # what stops as one: a container, a gang, or a master with its tasks
Cost = tuple[int, int, int, int]


def is_preemptible(container: Container) -> bool:
    return isinstance(container.ask, Request) and container.ask.preemptible


def victim_of(container: Container) -> Victim:
    """Whatever stops with this container, itself included."""
    ask = container.ask
    assert isinstance(ask, Request)
    if not ask.gang and not ask.for_master:
        return [container]
    along = [each for each in ask.app.containers if ask.for_master or each.ask is ask]
    return [each for _, each in sorted([(each.serial, each) for each in along])]


def cost_of(containers: list[Container], now_ms: int) -> Cost:
    """Spares ordinary jobs first, then numbers, then high priorities, and then the work that would be lost."""
    return (
        len([each for each in containers if not is_preemptible(each)]),
        len(containers),
        sum([each.app.priority + each.app.own_priority for each in containers]),
        sum([now_ms - each.granted_ms for each in containers]),
    )


def cheapest(
    victims: list[Victim],
    suffices: Callable[[list[Container]], bool],
    permitted: Callable[[list[Container]], bool],
    now_ms: int,
) -> list[Container] | None:
    """Spares what it can of all the victims, dearest first, and then looks for a smaller or cheaper set."""
    victims = [victim for _, _, victim in sorted([(cost_of(each, now_ms), -each[0].serial, each) for each in victims])]
    if not suffices(_joined(victims)):
        return None
    needed = victims
    for victim in reversed(victims):
        others = [other for other in needed if other is not victim]
        if suffices(_joined(others)):
            needed = others
    best = _joined(needed) if permitted(_joined(needed)) else None
    for count in range(1, len(victims) + 1):
        if comb(len(victims), count) > MAX_SETS or (best is not None and count > len(best)):
            break
        for chosen in combinations(victims, count):
            containers = _joined(list(chosen))
            cheaper = best is None or cost_of(containers, now_ms) < cost_of(best, now_ms)
            if cheaper and suffices(containers) and permitted(containers):
                best = containers
    return best


def _joined(victims: list[Victim]) -> list[Container]:
    return list({container: None for victim in victims for container in victim})
