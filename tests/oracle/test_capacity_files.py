"""Odd and broken scheduler files: Treadle refuses those that Hadoop refuses, and decides the same under the rest."""

import pytest

from tests.oracle import harness, scenarios
from tests.oracle.capacity_families import DOMINANT, under

pytestmark = pytest.mark.timeout(1800)

PLAIN = {"root.queues": "a,b", "root.a.capacity": 40, "root.b.capacity": 60}
NESTED = {"root.b.queues": "x,y", "root.b.x.capacity": 50, "root.b.y.capacity": 50}
AMOUNTS = {"root.a.capacity": "[memory=4096,vcores=4]", "root.b.capacity": "[memory=8192,vcores=4]"}
VECTORS = {"legacy-queue-mode.enabled": "false"}
FAST = "accessible-node-labels.fast.capacity"
CHANGES = [
    *({"root.a.capacity": value} for value in (40.04, 40.06, " 40 ", "40%", "4e1", "40f", -1, "2w", "[memory=4096]")),
    *({"root.a.maximum-capacity": value} for value in (-1, -2, 0, 10, 150, "2w", "[memory=2048,vcores=1]")),
    *({"root.queues": value} for value in ("a, b", "a,b,", "a,b,c", "a")),
    *({"root.a.state": value} for value in ("stopped", "DRAINING", " RUNNING")),
    *({"root.a.ordering-policy": value} for value in ("FAIR", "utilization", "fifo-for-pending-apps")),
    *({"root.a.user-limit-factor": value} for value in (0, -2, "x")),
    *({"root.a.minimum-user-limit-percent": value} for value in (0, 150)),
    *({"root.a.maximum-allocation": value} for value in ("memory-mb=2048,vcores=1", "memory=2G", "[vcores=2]")),
    *({"queue-mappings": value} for value in ("u:ann:b", "u:ann:c", "u:ann", "u:%user:b.%user", "g:%user:a")),
    {"root.capacity": 50},
    {"root.maximum-capacity": 50},
    {"root.state": "STOPPED", "root.a.state": "RUNNING"},
    {"root.ordering-policy": "fair"},
    {"root.a.capacity": 0, "root.b.capacity": 0},
    {"root.a.capacity": 0, "root.b.capacity": 100},
    {"root.a.capacity": "0w", "root.b.capacity": "0w"},
    {"root.a.capacity": "1w", "root.b.capacity": "10001w"},
    {"root.a.maximum-allocation-mb": 100_000},
    {"root.a.maximum-applications": 1},
    {"root.a.max-parallel-apps": 0},
    {"root.a.maximum-am-resource-percent": 50},
    {"root.a.user-settings.ann.weight": 2},
    {"root.a.maximum-application-lifetime": 10, "root.a.default-application-lifetime": 20},
    {"root.a.default-node-label-expression": "fast"},
    {"root.a.accessible-node-labels": "slow", "root.a.default-node-label-expression": "fast"},
    {"root.a.reservable": "true"},
    {"root.a.auto-create-child-queue.enabled": "true"},
    {"resource-calculator": "DominantResourceCalculator"},
    {f"root.a.{FAST}": 50},
    {f"root.{FAST}": 100, f"root.a.{FAST}": 100},
    NESTED | {"root.b.y.capacity": "1w"},
    NESTED | {"root.a.capacity": 100, "root.b.capacity": 0},
    NESTED | {"root.a.capacity": 100, "root.b.capacity": 0, "root.b.allow-zero-capacity-sum": "true"},
    NESTED | {"root.b.queues": "a,y", "root.b.a.capacity": 50},
    NESTED | {"root.b.auto-create-child-queue.enabled": "true"},
    NESTED | AMOUNTS,
    AMOUNTS,
    AMOUNTS | {"root.a.capacity": "[memory=4Gi, vcores=4]"},
    AMOUNTS | {"root.a.capacity": "[memory=40960,vcores=1]", "resource-calculator": DOMINANT},
    AMOUNTS | {"root.a.maximum-capacity": "[memory=2048,vcores=8]"},
    AMOUNTS | {"root.a.maximum-capacity": 50},
    VECTORS | {"root.a.capacity": 70},
    VECTORS | {"root.a.capacity": "[memory=25%,vcores=2w]", "root.b.capacity": "1w"},
    VECTORS | {"root.a.maximum-capacity": "[memory=50%,vcores=3]"},
    VECTORS | {"root.a.maximum-capacity": "2w"},
    VECTORS | NESTED | AMOUNTS,
]


def test_odd_files(oracle, tmp_path):
    tasks = [{"count": 8, "container.duration.ms": 3000, "container.memory-mb": 2048}]
    jobs = [
        {"job.id": f"j{at}", "job.start.ms": at, "job.queue.name": "a", "job.user": user, "job.tasks": tasks}
        for at, user in enumerate(["ann", "bob", "ann"])
    ]
    work = scenarios.workload_files([{"rack": "r", "nodes": [{"node": "n0"}, {"node": "n1"}]}], jobs)
    folders = {}
    for number, change in enumerate(CHANGES):
        text = scenarios.hadoop_xml(under(scenarios.CAPACITY, PLAIN | change))
        folders[str(change)] = harness.save(tmp_path / str(number), work | {"capacity-scheduler.xml": text})
    oracle.ask(folders.values())
    assert {(folder / "hadoop" / "refusal.txt").exists() for folder in folders.values()} == {True, False}
    assert {change: found for change, folder in folders.items() if (found := harness.disagreement(folder))} == {}
