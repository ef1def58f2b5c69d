"""The cluster's nodes, and what follows from their descriptions alone."""

from treadle.core.scheduler.attributes import AttributeTable
from treadle.core.scheduler.native.sites import Kind, Site, kind_label
from treadle.core.scheduler.records import Node
from treadle.model.expressions import Expression


class Layout:
    def __init__(self, attributes: AttributeTable) -> None:
        self.attributes = attributes
        self.sites: dict[str, Site] = {}  # in order of joining
        self.by_rank: list[Site] = []  # where no node has a rank, its entry means nothing
        self.kinds: dict[str, Kind] = {}
        self.racks: dict[str, list[Site]] = {}  # each in order of joining
        self._changes = 0
        self._ranks: dict[tuple[str, str], int] = {}  # masks, by topic and name
        self._entered: dict[Site, tuple[str, list[tuple[str, str]]]] = {}  # each node's rack, and its masks

    def version(self) -> int:
        return self._changes + self.attributes.version

    def describe(self, node: Node, drain: str | None) -> Site:
        site = self.sites.get(node.name)
        if site is not None:
            self._leave(site)
        label = kind_label(node)
        kind = self.kinds.get(label)
        if kind is None:
            kind = self.kinds[label] = Kind(label, node)
        if site is None:
            site = self.sites[node.name] = Site(node, kind)
            self.by_rank += [site] * (node.rank + 1 - len(self.by_rank))
            self.by_rank[node.rank] = site
        site.kind, site.drain, site.only_user = kind, drain, node.spec.only_user
        site.accepting = node.up and drain is None
        kind.nodes += 1
        rack = self.racks.setdefault(node.rack, [])
        position = len(rack)
        while position and rack[position - 1].rank > site.rank:
            position -= 1
        rack.insert(position, site)
        masks = [("label", label) for label in node.spec.labels or ("",)]
        masks += [("shared", node.partition)] if node.partition and not node.spec.exclusive else []
        masks += [("model " + unit.resource, unit.model) for unit in node.units]
        self._entered[site] = (node.rack, masks)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] = self._ranks.get(mask, 0) | 1 << site.rank
        self.attributes.place(node)
        self._changes += 1
        return site

    def remove(self, site: Site) -> None:
        self._leave(site)
        site.accepting = False
        del self.sites[site.node.name]
        self.attributes.remove(site.node)
        self._changes += 1

    def _leave(self, site: Site) -> None:
        site.kind.nodes -= 1
        if not site.kind.nodes:
            del self.kinds[site.kind.label]
        rack, masks = self._entered.pop(site)
        self.racks[rack].remove(site)
        for mask in dict.fromkeys(masks):
            self._ranks[mask] ^= 1 << site.rank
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
