"""The cluster's state, for Prometheus. Each metric has one unit, and a series stays at zero rather than vanish."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, get_args, get_type_hints

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.nodes import list_nodes
from treadle.manager.records import NodeRecord
from treadle.model.resources import MILLI, Resources, resource_name
from treadle.protocol import views
from treadle.protocol.client import ListNodes

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
NODE_STATES = get_args(get_type_hints(views.Node)["state"])
DEVICE_STATES = get_args(get_type_hints(views.NodeDevice.state)["return"])


def exposition(manager: Manager, caller: Caller) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    queues, nodes = manager.core.queues(), list_nodes(manager, caller, ListNodes())
    # A node's record remembers the kinds of device that it has lost.
    kinds = [(node, kind) for node, record in manager.records(NodeRecord).items() for kind in record.device_counts]
    resources = {resource_name(kind) for _, kind in kinds}
    resources |= {name for node in nodes for name, _ in node.total.named_milli}

    def gauge(name: str, text: str, labels: Sequence[str], values: Mapping[Any, float]) -> None:
        family = Gauge(f"treadle_{name}", text, labels, registry=registry)
        for key, value in values.items():
            (family.labels(*key) if labels else family).set(value)

    def gauges(label: str, part: str, text: str, sizes: Mapping[str, Resources]) -> None:
        memory = {(key,): size.memory_mib * 2**20 for key, size in sizes.items()}
        cpus = {(key,): size.cpu_milli / MILLI for key, size in sizes.items()}
        devices = dict.fromkeys(product(sizes, sorted(resources)), 0.0)
        devices |= {(key, name): milli / MILLI for key, size in sizes.items() for name, milli in size.named_milli}
        gauge(f"{label}_{part}_memory_bytes", f"Memory that {text}.", [label], memory)
        gauge(f"{label}_{part}_cpus", f"CPUs that {text}.", [label], cpus)
        gauge(f"{label}_{part}_devices", f"Devices that {text}.", [label, "resource"], devices)

    gauge("epoch", "Grows whenever a manager becomes the leader.", [], {(): manager.counters.epoch})
    writable = not (manager.read_only_reason or manager.site.store.shortage())
    gauge("store_writable", "Whether new work can be stored.", [], {(): writable})
    jobs = {(each.queue, "running"): each.running_jobs for each in queues}
    jobs |= {(each.queue, "waiting"): each.waiting_jobs for each in queues}
    gauge("jobs", "Jobs that have not ended.", ["queue", "state"], jobs)
    gauges("queue", "used", "a queue holds", {each.queue: each.used for each in queues})
    gauges("queue", "waiting", "a queue asks for", {each.queue: each.waiting for each in queues})
    gauges("queue", "guarantee", "a queue is owed", {each.queue: each.guarantee for each in queues})
    gauges("node", "capacity", "a node has", {node.name: node.total for node in nodes})
    gauges("node", "free", "a node has left", {node.name: node.free for node in nodes})
    node_states = Counter(node.state for node in nodes)
    gauge("nodes", "Nodes, by state.", ["state"], {(state,): node_states[state] for state in NODE_STATES})
    devices = {(node, kind, state): 0 for node, kind in kinds for state in DEVICE_STATES}
    devices |= Counter((node.name, device.kind, device.state()) for node in nodes for device in node.devices)
    gauge("devices", "Devices, by state.", ["node", "kind", "state"], devices)
    return generate_latest(registry)
