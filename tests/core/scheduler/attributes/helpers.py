from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.records import SchedulerNode
from treadle.model.attributes import ADMIN_PREFIX, AttributeWrite
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import parse_mappings


class Table:
    """Drives an AttributeTable with text. It wraps one, as a compiled class cannot be subclassed here."""

    def __init__(self, mappings=""):
        self.real = AttributeTable()
        self.joined = {}
        if mappings:
            for host in self.write("add", mappings):
                self.join(host)

    def __getattr__(self, name):
        return getattr(self.real, name)

    def write(self, operation, mappings, prefix=ADMIN_PREFIX, clear=None):
        hosts = parse_mappings(mappings, prefix, warn=print, operation=operation)
        return self.apply(AttributeWrite(operation, hosts, clear))

    def join(self, name, **described):
        spec = NodeSpec(name, Resources(1024, 1000), **described)
        node = self.joined.setdefault(name, SchedulerNode(spec, len(self.joined)))
        node.describe(spec)
        self.place(node)
        return node

    def ask(self, text):
        return self.match(parse_expression(text))

    def select(self, text):
        return " ".join(self.ask(text).nodes)

    def values(self, host):
        return {attribute.name: attribute.value for attribute in self.of(host)}
