"""Reading and writing the attributes of hosts."""

from msgspec.structs import replace

from treadle.core import events
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.model.attributes import NODE_PREFIX, Attribute, AttributeKey, Match
from treadle.model.errors import InputError
from treadle.model.syntax.expression import parse_expression
from treadle.protocol.client import (
    ListAttributeKeys,
    ListAttributeValues,
    ListHostAttributes,
    MatchNodes,
    WriteAttributes,
)
from treadle.words.text import natural_order


@operation("admin", changes=True)
def write_attributes(manager: Manager, caller: Caller, request: WriteAttributes) -> None:
    write = request.write
    for host, attributes in write.hosts.items():
        if write.operation != "remove" and any(attribute.prefix == NODE_PREFIX for attribute in attributes):
            raise InputError(f"only the node itself reports under {NODE_PREFIX}", place=host)
    manager.core.attributes.check(write)
    manager.apply_or_raise(events.ChangeAttributes(write))


@operation()
def list_keys(manager: Manager, caller: Caller, request: ListAttributeKeys) -> list[AttributeKey]:
    return manager.core.attributes.cluster_keys(request.prefixes)


@operation()
def list_values(manager: Manager, caller: Caller, request: ListAttributeValues) -> dict[str, dict[str, str]]:
    return manager.core.attributes.values_by_key(request.keys)


@operation()
def list_hosts(manager: Manager, caller: Caller, request: ListHostAttributes) -> dict[str, tuple[Attribute, ...]]:
    return manager.core.attributes.by_host(request.prefixes, request.hosts)


@operation()
def match_nodes(manager: Manager, caller: Caller, request: MatchNodes) -> Match:
    found = manager.core.attributes.match(parse_expression(request.expression))
    return replace(found, nodes=tuple(sorted(found.nodes, key=natural_order)))
