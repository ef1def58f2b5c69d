"""Amounts, between YARN's names and units and ours."""

from collections import Counter
from collections.abc import Iterable

from treadle.config.hadoop.yarn import inner_amount
from treadle.manager.api import ManagerApi
from treadle.model.errors import InputError
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources, resource_name
from treadle.model.settings.yarn import ResourceType
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.submission import Resource, ResourceInformation, ResourceTypeInfo

_GPU = ResourceType("yarn.io/gpu", GPU)


class ResourceConverter:
    """Converts between YARN's `Resource` and Treadle's `Resources`."""

    def __init__(self, manager: ManagerApi) -> None:
        self._manager = manager

    def type_of(self, resource: str) -> ResourceType:
        declared = (*self._manager.settings.yarn.resource_types, _GPU)
        return next((kind for kind in declared if kind.resource == resource), ResourceType(resource, resource))

    def types(self) -> list[ResourceTypeInfo]:
        """Those that Hadoop's files declare, GPUs, and whatever else a node has."""
        specs = self._manager.node_specs()
        found = {resource_name(device.kind) for spec in specs for device in spec.devices}
        found |= {name for spec in specs for name, _ in spec.resources.named_milli}
        declared = [kind.resource for kind in self._manager.settings.yarn.resource_types]
        kinds = map(self.type_of, dict.fromkeys([*declared, GPU, *sorted(found)]))
        return [ResourceTypeInfo(kind.name, kind.units) for kind in kinds]

    def from_yarn(self, size: Resource) -> Resources:
        """A container's size. Where it names no memory or no CPU, it gets a default."""
        amounts, default = self.exact(size).amounts(), self._manager.settings.manager.default_size
        if min(amounts.values()) < 0:
            raise YarnError("InvalidResourceRequest", "an amount is negative")
        return Resources.of(amounts | {MEMORY: amounts[MEMORY] or default.memory_mib, CPU: amounts[CPU] or MILLI})

    def exact(self, size: Resource) -> Resources:
        amounts = {MEMORY: size.memory_mib, CPU: min(size.vcores, 2**31) * MILLI}
        try:
            for amount in size.amounts:
                if amount.name not in ("memory-mb", "vcores"):
                    kind = self.type_of(resource_name(amount.name))
                    amounts[kind.resource] = inner_amount(kind, amount.value, amount.units)
        except InputError as error:
            raise YarnError("InvalidResourceRequest", str(error)) from None
        return Resources.of(amounts)

    def to_yarn(self, size: Resources) -> Resource:
        kinds = ((self.type_of(resource), milli) for resource, milli in size.named_milli)
        named = [ResourceInformation(kind.name, milli // MILLI, kind.units) for kind, milli in kinds]
        return Resource(size.memory_mib, size.cpu_milli // MILLI, named)

    def largest(self) -> Resource:
        """Of each resource, the most that one container can have."""
        settings = self._manager.settings
        totals = [status.total.amounts() for status in self._manager.nodes()] or [settings.yarn.maximum.amounts()]
        most = {name: max(total.get(name, 0) for total in totals) for name in set().union(*totals)}
        allowed = settings.yarn.maximum.amounts() if settings.capacity or settings.fair else {}
        return self.to_yarn(Resources.of({name: min(value, allowed.get(name, value)) for name, value in most.items()}))


def total_of(sizes: Iterable[Resources]) -> Resources:
    total: Counter[str] = Counter()
    for size in sizes:
        total.update(size.amounts())
    return Resources.of(total)


def less(size: Resources, part: Resources) -> Resources:
    return Resources.of(Counter(size.amounts()) - Counter(part.amounts()))


def fraction(part: Resources, whole: Resources) -> float:
    """By the resource of which it has most."""
    has = part.amounts()
    return max((has.get(name, 0) / value for name, value in whole.amounts().items() if value), default=0.0)
