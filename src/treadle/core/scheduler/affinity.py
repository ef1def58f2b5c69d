"""Affinity and anti-affinity: keeps tasks together or apart, by counting their tags on each node and rack."""

from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.records import NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.expressions import AffinityRule, Either, Placement


class TagCounts:
    """Where the containers of one kind are."""

    def __init__(self) -> None:
        self.total = 0
        self.by_node: dict[str, int] = {}
        self.by_rack: dict[str, int] = {}


class Affinity:
    """Holds nothing but sums over the containers that it is told of, so counting them again rebuilds it exactly."""

    def __init__(self, attributes: AttributeTable) -> None:
        self._attributes = attributes
        self._seen_version = attributes.version
        self._racks: dict[NodeContainer, str] = {}  # each counted container, with the rack that it was counted in
        self._counts: dict[str, TagCounts] = {}
        self._nobody = TagCounts()

    def count(self, container: NodeContainer, sign: int) -> None:
        """Enters a container, or with -1 takes it out. Doing either twice does no harm."""
        if container.ask.for_master or (container in self._racks) == (sign > 0):
            return
        rack = self._racks.setdefault(container, container.node.rack) if sign > 0 else self._racks.pop(container)
        for kind in _kinds_of(container.ask):
            counts = self._counts.get(kind)
            if counts is None:
                counts = self._counts[kind] = TagCounts()
            counts.total += sign
            counts.by_node[container.node.name] = counts.by_node.get(container.node.name, 0) + sign
            counts.by_rack[rack] = counts.by_rack.get(rack, 0) + sign
            if not counts.total:
                del self._counts[kind]

    def allows(self, ask: ResourceAsk, node: SchedulerNode) -> bool:
        return ask.placement is None or self._all_hold(ask.placement, ask, node)

    def ruled_out(self, ask: ResourceAsk, nodes: list[SchedulerNode]) -> tuple[tuple[str, int], ...]:
        """Each rule that some of these nodes break, with their number."""
        rules = ask.placement.affinity if ask.placement else ()
        counts = [(str(rule), len([node for node in nodes if not self._holds(rule, ask, node)])) for rule in rules]
        return tuple([(text, count) for text, count in counts if count])

    def _all_hold(self, placement: Placement, ask: ResourceAsk, node: SchedulerNode) -> bool:
        return all(self._holds(rule, ask, node) for rule in placement.affinity)

    def _holds(self, rule: AffinityRule | Either, ask: ResourceAsk, node: SchedulerNode) -> bool:
        if isinstance(rule, Either):
            return any(
                (option.where is None or self._attributes.mask(option.where) >> node.rank & 1)
                and self._all_hold(option, ask, node)
                for option in rule.options
            )
        if self._seen_version != self._attributes.version:
            self._follow_moved_nodes()
        kind = _kind_named(rule, ask.app.id)
        here = self._held(kind, rule, node)
        least = rule.least
        if rule.among == "not-self":
            here -= self._held(f"job {ask.app.id} {rule.tag}", rule, node)
        elif here < least and kind in _kinds_of(ask):
            # Tasks that keep to their own kind have to start somewhere.
            least = min(least, self._counts.get(kind, self._nobody).total)
        return here >= least and (rule.most is None or here <= rule.most)

    def _held(self, kind: str, rule: AffinityRule, node: SchedulerNode) -> int:
        counts = self._counts.get(kind, self._nobody)
        return counts.by_node.get(node.name, 0) if rule.scope == "node" else counts.by_rack.get(node.rack, 0)

    def _follow_moved_nodes(self) -> None:
        self._seen_version = self._attributes.version
        for container in [container for container, rack in self._racks.items() if rack != container.node.rack]:
            self.count(container, -1)
            self.count(container, 1)


def _kinds_of(ask: ResourceAsk) -> list[str]:
    """The tallies that a container of this ask adds to."""
    job = ask.app.id
    kinds = [f"job {job} "]
    tags = list(dict.fromkeys(ask.placement.tags)) if ask.placement else []
    for tag in tags:
        kinds += [f"job {job} {tag}", f"all {tag}"]
        kinds += [f"with {other} {tag}" for other in tags]
    return kinds


def _kind_named(rule: AffinityRule, job: str) -> str:
    if rule.among == "self":
        return f"job {job} {rule.tag}"
    if rule.among == "app-id":
        return f"job {rule.owner} {rule.tag}"
    return f"with {rule.owner} {rule.tag}" if rule.among == "app-tag" else f"all {rule.tag}"
