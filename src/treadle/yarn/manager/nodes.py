"""Nodes as YARN knows them: by address and port, and with the labels that its admin commands gave them."""

from collections.abc import Iterable

from msgspec.structs import replace

from treadle.manager.api import ManagerApi
from treadle.model.errors import nearest_hint
from treadle.model.nodes import NodeSpec
from treadle.yarn.messages import NodePorts
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.ids import NodeId


class YarnNodes:
    """Maps between node names and YARN's node ids, and stores each node's ports and label."""

    def __init__(self, manager: ManagerApi) -> None:
        self._manager = manager
        self.ports = manager.records("ports", NodePorts)  # by node
        self.declared_labels = manager.records("label", bool)  # whether each is exclusive
        self.given_labels = manager.records("labelled", str)  # by node, in place of its own; empty is none

    def ports_of(self, node: str) -> NodePorts:
        return self.ports.get(node) or NodePorts()

    def aux_services(self) -> set[str]:
        """Those that any node hosts."""
        return {name for _, ports in self.ports.items() for name in ports.aux_services}

    def id_of(self, node: str) -> NodeId:
        """An address is sure to be reachable from the other nodes, as a name is not."""
        record = self._manager.node_records().get(node)
        return NodeId(record.address if record else node, self.ports_of(node).containers)

    def http_address(self, node: str) -> str:
        return f"{self.id_of(node).host}:{self.ports_of(node).shuffle}"

    def named(self, hosts: Iterable[str]) -> list[str]:
        """The nodes that these addresses or names stand for. A name may have a domain, as HDFS gives it."""
        records, nodes = self._manager.node_records(), []
        for host in hosts:
            if name := next((name for name in (host, host.partition(".")[0]) if name in records), None):
                nodes.append(name)
            else:
                nodes += [name for name, record in records.items() if record.address == host]
        return nodes

    def labels(self) -> dict[str, bool]:
        """Every label, and whether it is exclusive."""
        specs = self._manager.node_specs()
        return {label: spec.exclusive for spec in specs for label in spec.labels} | dict(self.declared_labels.items())

    def check_label(self, label: str) -> None:
        if label and label not in self.labels():
            raise YarnError(
                "InvalidLabelResourceRequest",
                f"there is no label {label[:255]}{nearest_hint(label[:255], self.labels())}",
            )

    def labelled(self, spec: NodeSpec) -> NodeSpec:
        label = self.given_labels.get(spec.name)
        if label is None:
            return spec
        return replace(spec, labels=(label,) if label else (), exclusive=self.labels().get(label, True))

    def relabel(self, labels: dict[str, str]) -> None:
        """A node that is down gets its label when it comes back."""
        for node, label in labels.items():
            self.given_labels.put(node, label)
        self._manager.describe_nodes(labels, self.labelled)
