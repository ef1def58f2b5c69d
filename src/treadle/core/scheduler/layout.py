"""The cluster's nodes, and what follows from their descriptions alone."""

from treadle.core.scheduler.attributes import AttributeTable
from treadle.core.scheduler.nodes import Kind, NodeState, kind_label
from treadle.core.scheduler.records import Node
from treadle.model.expressions import Expression


class Layout:
    """Nodes by name, rank, kind, rack and label. Its version grows at every change, so that caches can tell."""

    def __init__(self, attributes: AttributeTable) -> None:
        self.attributes = attributes
        self.node_states: dict[str, NodeState] = {}  # in order of joining
        self.by_rank: list[NodeState] = []  # where no node has a rank, its entry means nothing
        self.kinds: dict[str, Kind] = {}
        self.racks: dict[str, list[NodeState]] = {}  # each in order of joining
        self._changes = 0
        self._ranks: dict[tuple[str, str], int] = {}  # masks, by topic and name
        self._entered: dict[NodeState, tuple[str, list[tuple[str, str]]]] = {}  # each node's rack, and its masks

    def version(self) -> int:
        return self._changes + self.attributes.version

    def describe(self, node: Node, drain: str | None) -> NodeState:
        node_state = self.node_states.get(node.name)
        if node_state is not None:
            self._leave(node_state)
        label = kind_label(node)
        kind = self.kinds.get(label)
        if kind is None:
            kind = self.kinds[label] = Kind(label, node)
        if node_state is None:
            node_state = self.node_states[node.name] = NodeState(node, kind)
            self.by_rank += [node_state] * (node.rank + 1 - len(self.by_rank))
            self.by_rank[node.rank] = node_state
        node_state.kind, node_state.drain, node_state.only_user = kind, drain, node.spec.only_user
        node_state.accepting = node.up and drain is None
        kind.nodes += 1
        rack = self.racks.setdefault(node.rack, [])
        position = len(rack)
        while position and rack[position - 1].rank > node_state.rank:
            position -= 1
        rack.insert(position, node_state)
        masks = [("label", label) for label in node.spec.labels or ("",)]
        masks += [("shared", node.partition)] if node.partition and not node.spec.exclusive else []
        masks += [("model " + unit.resource, unit.model) for unit in node.units]
        self._entered[node_state] = (node.rack, masks)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] = self._ranks.get(mask, 0) | 1 << node_state.rank
        self.attributes.place(node)
        self._changes += 1
        return node_state

    def remove(self, node_state: NodeState) -> None:
        self._leave(node_state)
        node_state.accepting = False
        del self.node_states[node_state.node.name]
        self.attributes.remove(node_state.node)
        self._changes += 1

    def _leave(self, node_state: NodeState) -> None:
        node_state.kind.nodes -= 1
        if not node_state.kind.nodes:
            del self.kinds[node_state.kind.label]
        rack, masks = self._entered.pop(node_state)
        self.racks[rack].remove(node_state)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] ^= 1 << node_state.rank
            if not self._ranks[mask]:
                del self._ranks[mask]

    def partitions_for(self, label: str) -> list[tuple[str, int]]:
        """Where work with this label may run, each with a mask of its nodes. Unlabelled work may borrow shared ones."""
        own = [(label, self._ranks.get(("label", label), 0))]
        return own if label else own + self._masks("shared")

    def models(self) -> dict[str, dict[str, int]]:
        """The number of devices, by resource and model."""
        counts: dict[str, dict[str, int]] = {}
        for kind in self.kinds.values():
            for unit in kind.units:
                by_model = counts.setdefault(unit.resource, {})
                by_model[unit.model] = by_model.get(unit.model, 0) + kind.nodes
        return counts

    def models_allowed(self, resource: str, where: Expression) -> list[str]:
        """The models that a constraint allows, or none if it allows them all."""
        masks = self._masks("model " + resource)
        matching = self.attributes.mask(where)
        allowed = []
        for model, mask in masks:
            if mask & matching:
                node = self.by_rank[(mask & matching).bit_length() - 1].node
                units = self.attributes.unit_mask(where, node)
                if any(unit.model == model and units >> unit.index & 1 for unit in node.units):
                    allowed.append(model)
        return allowed if len(allowed) < len(masks) else []

    def _masks(self, topic: str) -> list[tuple[str, int]]:
        return sorted([(name, mask) for (about, name), mask in self._ranks.items() if about == topic])
