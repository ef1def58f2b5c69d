"""The cluster's state, for Prometheus. Memory is in bytes, and other resources are counts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from treadle.manager.identity import Caller
from treadle.manager.operations.nodes import list_nodes
from treadle.manager.term import Manager
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.protocol.client import ListNodes

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(manager: Manager, caller: Caller) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def gauge(name: str, text: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> None:
        family = Gauge(f"treadle_{name}", text, labels, registry=registry)
        for key, value in values.items():
            (family.labels(*key) if labels else family).set(value)

    queues, nodes = manager.core.queues(), list_nodes(manager, caller, ListNodes())
    gauge("epoch", "Grows whenever a manager takes charge.", (), {(): manager.counters.epoch})
    gauge("store_writable", "Whether new work can be stored.", (), {(): not manager.trouble})
    gauge(
        "jobs",
        "Jobs that have not ended.",
        ("queue", "state"),
        {
            (q.queue, state): jobs
            for q in queues
            for state, jobs in (("running", q.running_jobs), ("waiting", q.waiting_jobs))
        },
    )
    for part, text in (
        ("used", "What a queue holds."),
        ("waiting", "What it asks for."),
        ("guarantee", "What it is owed."),
    ):
        amounts = {(q.queue, name): amount for q in queues for name, amount in _amounts(getattr(q, part))}
        gauge(f"queue_{part}", text, ("queue", "resource"), amounts)
    gauge("nodes", "Nodes, by state.", ("state",), Counter((node.state,) for node in nodes))
    for part, text in (("total", "What a node has."), ("free", "What it has left.")):
        amounts = {(node.name, name): amount for node in nodes for name, amount in _amounts(getattr(node, part))}
        gauge(f"node_{'capacity' if part == 'total' else part}", text, ("node", "resource"), amounts)
    devices = Counter((node.name, device.kind, device.state()) for node in nodes for device in node.devices)
    gauge("devices", "Devices, by state.", ("node", "kind", "state"), devices)
    return generate_latest(registry)


def _amounts(size: Resources) -> Iterator[tuple[str, float]]:
    for name, amount in size.amounts().items():
        yield name, amount * 2**20 if name == MEMORY else amount / MILLI
