"""What `yarn rmadmin` and `yarn nodeattributes` change."""

from treadle.manager.api import Caller, account
from treadle.model.attributes import ADMIN_PREFIX, Attribute, AttributeWrite, Operation, check_name
from treadle.model.errors import InputError, Refused
from treadle.protocol.client import Reload, WriteAttributes
from treadle.protocol.request import Request
from treadle.yarn.manager.resource_manager import ResourceManager, RpcProtocol
from treadle.yarn.wire.ids import NodeId
from treadle.yarn.wire.proto import One, Pair, Proto
from treadle.yarn.wire.reports import (
    GRACEFULLY,
    NodeLabel,
    NodeLabels,
    NodesToAttributesMappingRequest,
    RefreshNodesRequest,
)

_OPERATIONS: dict[int, Operation] = {1: "replace", 2: "add", 3: "remove"}
admin = RpcProtocol("ResourceManagerAdministrationProtocolPB")


class ChangeLabels(Request[None], frozen=True):
    """For the audit trail."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    nodes: tuple[tuple[str, str], ...] = ()


@admin("refreshQueues", "refreshUserToGroupsMappings", "refreshAdminAcls", "refreshClusterMaxPriority")
async def refresh(rm: ResourceManager, caller: Caller, request: Proto) -> None:
    await rm.manager.perform(caller, Reload())


@admin("refreshNodes")
async def refresh_nodes(rm: ResourceManager, caller: Caller, request: RefreshNodesRequest) -> None:
    await rm.manager.perform(caller, Reload())
    graceful = request.manner == GRACEFULLY
    rm.decommissioner.begin(request.timeout_s * 1000 if graceful else 0, graceful=graceful)


@admin("checkForDecommissioningNodes")
def decommissioning_nodes(rm: ResourceManager, caller: Caller, request: Proto) -> One[list[NodeId]]:
    caller.require_admin()
    return One(list(map(rm.hosts.id_of, rm.decommissioner.busy_nodes())))


@admin("getGroupsForUser")
async def groups(rm: ResourceManager, caller: Caller, request: One[str]) -> One[list[str]]:
    found = await account(request.value)
    return One(list(rm.manager.settings.groups.get(found.name, found.groups)))


@admin("addToClusterNodeLabels")
def add_labels(rm: ResourceManager, caller: Caller, request: NodeLabels) -> None:
    caller.require_admin()
    known, added = rm.hosts.labels(), request.value or [NodeLabel(name) for name in request.key]
    for label in added:
        check_name(label.name, "label")
        if known.get(label.name, label.exclusive) != label.exclusive:
            raise Refused(f"Exclusivity cannot be modified for an existing label with : {label.name}")
    for label in added:
        rm.hosts.declared_labels.put(label.name, label.exclusive)
    rm.manager.audit(caller, ChangeLabels(added=tuple(label.name for label in added)))


@admin("removeFromClusterNodeLabels")
def remove_labels(rm: ResourceManager, caller: Caller, request: One[list[str]]) -> None:
    caller.require_admin()
    hosts = rm.hosts
    for label in request.value:
        if label not in hosts.labels():
            raise Refused(f"Node label={label} to be removed doesn't existed in cluster node labels collection.")
    specs = map(hosts.labelled, rm.manager.node_specs())
    hosts.relabel({spec.name: "" for spec in specs if {*spec.labels} & {*request.value}})
    for label in request.value:
        hosts.declared_labels.drop(label)
    rm.manager.audit(caller, ChangeLabels(removed=tuple(request.value)))


@admin("replaceLabelsOnNodes")
def replace_labels(rm: ResourceManager, caller: Caller, request: Pair[list[Pair[NodeId, list[str]]], bool]) -> None:
    """Port 0 is the whole host. A host that has not joined may be named, unless the second field forbids it."""
    caller.require_admin()
    hosts, given, unknown = rm.hosts, dict[str, str](), []
    for id, labels in ((each.key, each.value) for each in request.key):
        if len(labels) > 1 or not {*labels} <= hosts.labels().keys():
            raise Refused(
                f"Not all labels being replaced contained by known label collections, or more than one: {labels}"
            )
        nodes = [node for node in hosts.named([id.host]) if id.port in (0, hosts.id_of(node).port)]
        unknown += [] if nodes else [id.host]
        given |= dict.fromkeys(nodes or [id.host], "".join(labels))
    if unknown and request.value:
        raise Refused(f"Failed to replace labels as there are unknown nodes:[{', '.join(unknown)}]")
    hosts.relabel(given)
    rm.manager.audit(caller, ChangeLabels(nodes=tuple(given.items())))


@admin("mapAttributesToNodes")
async def map_attributes(rm: ResourceManager, caller: Caller, request: NodesToAttributesMappingRequest) -> None:
    caller.require_admin()
    table, operation = rm.manager.attributes, _OPERATIONS.get(request.operation)
    if not operation or any(each.key.prefix != ADMIN_PREFIX for host in request.hosts for each in host.value):
        raise InputError(f"Invalid Attribute Mapping for the node. Prefix should be {ADMIN_PREFIX}")
    unknown = [host.key for host in request.hosts if not rm.hosts.named([host.key])]
    if unknown and request.known_hosts_only:
        raise Refused(f" Following nodes does not exist : [{', '.join(unknown)}]")
    types = {key.name: key.type for key in table.cluster_keys([ADMIN_PREFIX])}  # YARN can only say 'string'
    written = {
        node: tuple(Attribute(each.key.name, each.value, types.get(each.key.name, "string")) for each in host.value)
        for host in request.hosts
        for node in rm.hosts.named([host.key]) or [host.key]
    }
    for node, attributes in written.items() if operation == "remove" else ():
        if not {each.key for each in attributes} <= {each.key for each in table.of(node)}:
            names = ", ".join(each.key for each in attributes)
            raise Refused(f"Not all node attributes [{names}] exist on node {node}")
    await rm.manager.perform(caller, WriteAttributes(AttributeWrite(operation, written, ADMIN_PREFIX)))
