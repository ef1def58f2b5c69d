"""Which resources keep a task off a node. It mirrors `Need.fit`, which says only whether one does."""

from typing import Final

from treadle.core.scheduler.nodes import NodeState, Space
from treadle.core.scheduler.pools import Pool
from treadle.model.reasons import GPU_MEMORY, Short
from treadle.model.resources import CPU, GPU, MEMORY, MILLI

PLENTY: Final = 1 << 50


def shortfall(pool: Pool, node_state: NodeState, space: Space) -> list[Short]:
    """All that one more task would lack in this room."""
    need, size = pool.need, pool.need.size
    found: list[Short] = []
    for resource in size.named_milli:
        found += _of_devices(pool, node_state, space, resource)
    if need.varies:  # what goes with its devices is known only once they are chosen
        ample = space.copy()
        ample.amount.memory_mib = ample.amount.cpu_milli = PLENTY
        fit = pool.fit(node_state, ample)
        size = size if fit is None else fit.size
    for resource, implied in ((MEMORY, need.memory_in_proportion), (CPU, need.cpu_in_proportion)):
        if size is not need.size or not implied:
            found += _if_short(resource, size.get(resource), space.amount.get(resource), implied, False)
    return found


def _of_devices(pool: Pool, node_state: NodeState, space: Space, resource: str) -> list[Short]:
    need, allowed = pool.need, pool.units_allowed(node_state)
    units = [unit for unit in node_state.node.units if unit.resource == resource]
    eligible = [unit for unit in units if allowed >> unit.index & 1]
    constrained, needed = len(eligible) < len(units), need.size.get(resource)
    if resource == GPU and need.gpu_memory_mib:
        free_mib = [space.unit_milli[unit.index] * unit.device.memory_mib // MILLI for unit in eligible]
        return _if_short(GPU_MEMORY, need.gpu_memory_mib, max([0, *free_mib]), False, constrained)
    if resource not in node_state.kind.with_units:
        return _if_short(resource, needed, space.amount.get(resource), False, False)
    parts = [space.unit_milli[unit.index] for unit in eligible]
    free = max([0, *parts]) if needed < MILLI else parts.count(MILLI) * MILLI
    return _if_short(resource, needed, free, False, constrained)


def _if_short(resource: str, needed: int, free: int, implied: bool, constrained: bool) -> list[Short]:
    return [Short(resource, 1, needed, max(free, 0), implied, constrained)] if needed > free else []
