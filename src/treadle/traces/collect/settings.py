"""The manager's configuration, as Hadoop's files."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from lxml import etree
from msgspec import Struct, field, json

from treadle.model.settings.capacity import PREFIX
from treadle.traces.collect.fetch import API, Fetcher, FetchError

MARK = b"<!-- Written by treadle collect, which leaves this file alone once this line is gone. -->\n"
REBUILT = (
    "the manager does not serve capacity-scheduler.xml, so it is rebuilt from the queues' present limits, without"
    " mappings, access lists or the resource calculator; for those, copy the real file into the folder"
)
_SECRET = re.compile(r"password|secret|keytab|credential|keystore|zk[.-]auth|admin-env", re.IGNORECASE)
Properties = dict[str, str]


class _Property(Struct):
    key: str = ""  # /conf says key, and /scheduler-conf says name
    name: str = ""
    value: str | None = None
    resource: str = ""


class _Properties(Struct):
    properties: list[_Property] = []
    property: list[_Property] = []


class _PartitionCapacity(Struct, rename="camel"):
    partition_name: str = ""
    capacity: float = 0
    max_capacity: float = 100
    weight: float = -1


class _QueueInfo(Struct, rename="camel"):
    queue_name: str
    queues: "dict[str, list[_QueueInfo]] | None" = None
    capacities: dict[str, list[_PartitionCapacity]] = {}
    node_labels: list[str] = []
    user_limit: float | None = None
    user_limit_factor: float | None = None
    master_share: float | None = field(default=None, name="configuredMaxAMResourceLimit")
    max_parallel_apps: int | None = None
    ordering_policy_info: str | None = None
    preemption_disabled: bool | None = None
    default_priority: int | None = None
    default_node_label_expression: str | None = None


class _SchedulerReply(Struct):
    scheduler: dict[str, _QueueInfo]


def site_properties(fetcher: Fetcher) -> Properties:
    """YARN's keys that the site has set, apart from any that may hold a secret."""
    content = fetcher.fetch("/conf")
    try:
        if content.lstrip().startswith(b"{"):
            listed = json.decode(content, type=_Properties).properties
        else:
            root = etree.fromstring(content, etree.XMLParser(resolve_entities=False, no_network=True))
            fields = ([each.findtext(tag, "") for tag in ("name", "value", "source[last()]")] for each in root)
            listed = [_Property(key, "", value, source) for key, value, source in fields]
    except (ValueError, etree.XMLSyntaxError):
        listed = []
    if not any(each.key.startswith("yarn.") for each in listed):
        raise FetchError("the manager does not serve its configuration; copy its files into the folder")
    own = (each for each in listed if each.key.startswith("yarn.") and not each.resource.endswith("-default.xml"))
    return {each.key: each.value or "" for each in own if not _SECRET.search(each.key)}


def stored_queues(fetcher: Fetcher) -> Properties:
    return {each.name: each.value or "" for each in fetcher.get(f"{API}/scheduler-conf", _Properties).property}


def rebuilt_queues(fetcher: Fetcher) -> Properties:
    roots = fetcher.get(f"{API}/scheduler", _SchedulerReply).scheduler.values()
    return {PREFIX + key: value for root in roots for key, value in _keys(root, "root")}


def _keys(queue: _QueueInfo, path: str) -> Iterator[tuple[str, str]]:
    """Capacities become weights, which need not add up as percentages must."""
    children = (queue.queues or {}).get("queue", [])
    keys: dict[str, object] = {
        "queues": ",".join(child.queue_name for child in children) or None,
        "accessible-node-labels": ",".join(queue.node_labels) or None,
        "minimum-user-limit-percent": queue.user_limit,
        "user-limit-factor": queue.user_limit_factor,
        "maximum-am-resource-percent": queue.master_share,
        "max-parallel-apps": queue.max_parallel_apps,
        "ordering-policy": "fair" if queue.ordering_policy_info == "fair" else None,
        "disable_preemption": queue.preemption_disabled,
        "default-application-priority": queue.default_priority,
        "default-node-label-expression": queue.default_node_label_expression,
    }
    for share in queue.capacities.get("queueCapacitiesByPartition", ()):
        label = share.partition_name and f"accessible-node-labels.{share.partition_name}."
        weight = share.weight if share.weight > 0 else share.capacity
        keys[f"{label}capacity"] = 100 if path == "root" else f"{weight:.4f}w"
        keys[f"{label}maximum-capacity"] = round(share.max_capacity, 4)
    yield from ((f"{path}.{key}", str(value)) for key, value in keys.items() if value is not None)
    for child in children:
        yield from _keys(child, f"{path}.{child.queue_name}")


def as_xml(properties: Properties) -> bytes:
    pairs = ((escape(key), escape(value)) for key, value in sorted(properties.items()))
    rows = (f"  <property><name>{key}</name><value>{value}</value></property>\n" for key, value in pairs)
    return MARK + f"<configuration>\n{''.join(rows)}</configuration>\n".encode()
