"""Masters leave their share of every resource to tasks, whatever Hadoop's calculator counts."""

import json
import random

import pytest

from tests.core.rig import Rig, node, settings_of, tasks
from tests.oracle.capacity_families import DOMINANT
from tests.oracle.scenarios import CAPACITY, hadoop_xml
from treadle.model.job import MASTER
from treadle.model.reasons import Limited
from treadle.model.units import parse_resources
from treadle.whatif.load import load_scenario

NODES = "6 x 64G, 8 cpus"
QUEUES = {"root.queues": "a,b", "root.a.capacity": 25, "root.b.capacity": 75, "user-limit-factor": -1}
BY_MEMORY = {CAPACITY + key: value for key, value in (QUEUES | {"maximum-am-resource-percent": 0.5}).items()}


def cluster(settings):
    return Rig(settings, *(node(name, "64G, 8 cpus, 2 gpus") for name in "uvwxyz"))


def masters_started(rig, queue, count, master="1G, 1 cpu", user=""):
    """Without a user, each is of its own."""
    names, size = [f"{user}{queue}{number}" for number in range(count)], parse_resources(master)
    for name in names:
        rig.submit(name, tasks(delay_ms=10**9), queue=queue, user=user or name, master=size, rebuild=name == names[-1])
    return sum((name, MASTER) in rig.running for name in names)


def test_a_queue_borrows_for_masters_only_while_all_stay_within_the_share():
    rig = cluster(settings_of(BY_MEMORY))
    assert (masters_started(rig, "b", 21), masters_started(rig, "a", 12)) == (21, 6)
    assert Limited("masters", "root.a", f"{CAPACITY}maximum-am-resource-percent", "cpu", 6000, 1000, 6000) in (
        rig.core.why("a11")
    )
    assert masters_started(cluster(settings_of(BY_MEMORY)), "a", 30) == 24


@pytest.mark.parametrize(("factor", "each"), [(1, 6), (0.5, 3), (-1, 6)])
def test_one_user_leaves_room_for_the_masters_of_another(factor, each):
    rig = cluster(settings_of(BY_MEMORY | {f"{CAPACITY}root.a.user-limit-factor": factor}))
    assert [masters_started(rig, "a", 25, user=user) for user in ("u", "v")] == [each, each]
    key, most = f"{CAPACITY}maximum-am-resource-percent", each * 1000
    assert Limited("user's masters", "u", key, "cpu", most, 1000, most) in rig.core.why("ua24")


def test_a_queues_maximum_bounds_its_masters():
    rig = cluster(settings_of(BY_MEMORY | {f"{CAPACITY}root.a.maximum-capacity": 50}))
    assert masters_started(rig, "a", 15) == 12


@pytest.mark.parametrize("policy", ["capacity", "fair"])
def test_a_resource_that_hadoop_was_not_told_of_counts_too(policy, tmp_path):
    (path := tmp_path / "fair-scheduler.xml").write_text('<allocations><queue name="a"/></allocations>')
    rig = cluster(settings_of(BY_MEMORY) if policy == "capacity" else settings_of({}, [path]))
    assert masters_started(rig, "a", 10, "1G, 1 cpu, 1 gpu") == 6


def test_a_backlog_takes_about_as_long_as_under_the_calculator_that_counts_cpus(tmp_path):
    """Limited only by memory, masters held 47 of the 48 CPUs, and it took 13 times as long."""
    chance = random.Random(1)
    with (tmp_path / "jobs.json").open("w") as trace:
        for number in range(120):
            maps = {"count": chance.randint(5, 40), "container.duration.ms": chance.randint(20, 90) * 1000}
            reduces = {"count": chance.randint(1, 9), "container.duration.ms": 60_000, "container.type": "reduce"}
            job = {"job.start.ms": number * 5000, "job.queue.name": "ab"[number % 2], "job.tasks": [maps, reduces]}
            print(json.dumps(job), file=trace)

    def turnaround_ms(keys):
        keys = BY_MEMORY | {f"{CAPACITY}root.{queue}.ordering-policy": "fair" for queue in "ab"} | keys
        (tmp_path / "capacity-scheduler.xml").write_text(hadoop_xml(keys))
        jobs = load_scenario(tmp_path / "jobs.json", nodes=NODES, conf=tmp_path, mode="native").run().jobs()
        assert {job["state"] for job in jobs} == {"finished"}
        return sum(job["finish_ms"] - job["submit_ms"] for job in jobs)

    assert turnaround_ms({}) < 1.25 * turnaround_ms({f"{CAPACITY}resource-calculator": DOMINANT})
