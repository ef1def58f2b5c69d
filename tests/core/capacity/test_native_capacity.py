"""The `capacity` policy under Treadle's own placer. The rig also rebuilds the core from facts at every step."""

import pytest

from tests.core.rig import Rig, node, settings_of, tasks
from tests.oracle import harness
from tests.oracle.capacity_families import DOMINANT, FAMILIES, under
from tests.oracle.scenarios import CAPACITY
from treadle.model.reasons import Limited
from treadle.model.units import parse_resources
from treadle.whatif.load import load_scenario

QUEUES = {"root.queues": "a,b", "root.a.capacity": 25, "root.b.capacity": 75}
FREE = {"user-limit-factor": -1}
PREEMPTION = {"yarn.resourcemanager.scheduler.monitor.enable": "true"}
MASTER = parse_resources("1G, 1 cpu")


def cluster(keys=None, site=None, labelled=(), exclusive=True):
    """With room for 16 tasks, of which a is guaranteed 4."""
    nodes = [node(name, "4G, 4 cpus", labels=("fast",) * (name in labelled), exclusive=exclusive) for name in "wxyz"]
    return Rig(settings_of(under(CAPACITY, QUEUES | (keys or {})) | (site or {})), *nodes)


def blamed(rig, job):
    return [reason.setting.removeprefix(CAPACITY) for reason in rig.core.why(job) if isinstance(reason, Limited)]


@pytest.mark.parametrize(
    ("keys", "held", "setting"),
    [
        ({}, 5, "root.a.user-limit-factor"),
        ({"user-limit-factor": 2}, 9, "user-limit-factor"),
        (FREE | {"root.a.maximum-capacity": 50}, 8, "root.a.maximum-capacity"),
        ({"root.a.user-settings.ann.weight": 0.5}, 3, "root.a.user-limit-factor"),
    ],
)
def test_a_limit_holds_and_names_its_key(keys, held, setting):
    rig = cluster(keys)
    rig.submit("one", tasks(100), user="ann")
    assert (rig.holding("one"), blamed(rig, "one")) == (held, [setting])


def test_all_but_the_last_task_of_a_gang_count_against_the_users_limit():
    rig = cluster()
    rig.submit("six", tasks(6), gang=True, user="ann")
    rig.submit("five", tasks(5), gang=True, user="bob")
    assert (rig.holding("six"), rig.holding("five")) == (0, 5)


def test_preemption_takes_no_more_than_the_users_limit_lets_start():
    rig = cluster({"root.a.user-limit-factor": -1, "root.b.user-limit-factor": 0.25}, PREEMPTION)
    rig.submit("early", tasks(16))
    rig.submit("late", tasks(12), queue="b")
    rig.run(60)
    assert rig.holding("late") == len(rig.stops("early")) == 4


@pytest.mark.parametrize(("spared", "taken"), [("false", 12), ("true", 0)])
def test_preemption_stops_at_the_guarantee(spared, taken):
    rig = cluster(FREE | {"root.a.disable_preemption": spared}, PREEMPTION)
    rig.submit("early", tasks(16))
    rig.submit("late", tasks(16), queue="b")
    rig.run(60)
    assert (rig.holding("late"), rig.holding("early")) == (taken, 16 - taken)


def test_nothing_is_kept_for_a_user_whose_job_may_not_start():
    rig = cluster(FREE | {"minimum-user-limit-percent": 25, "root.a.max-parallel-apps": 1})
    rig.submit("running", tasks(1), tasks(100), user="ann", master=MASTER, seconds=10)
    rig.submit("parked", tasks(100), user="bob")
    rig.run(15)
    assert (rig.holding("running"), blamed(rig, "parked")) == (15, ["root.a.max-parallel-apps"])


def test_only_the_first_master_may_pass_the_limit_on_masters():
    rig = cluster()
    for name in ("first", "second"):
        rig.submit(name, master=parse_resources("3G, 1 cpu"))
    assert (rig.holding("first"), blamed(rig, "second")) == (1, ["root.a.maximum-am-resource-percent"])


@pytest.mark.parametrize(("exclusive", "held"), [(True, 8), (False, 16)])
def test_only_a_shared_partition_is_borrowed(exclusive, held):
    rig = cluster(FREE, {"yarn.node-labels.enabled": "true"}, labelled="wx", exclusive=exclusive)
    rig.submit("plain", tasks(100))
    assert rig.holding("plain") == held


def test_a_lifetime_ends_a_job():
    rig = cluster({"root.a.maximum-application-lifetime": 30})
    rig.submit("long", lifetime_ms=3_600_000)
    rig.run(60)
    assert [second for second, _ in rig.stops("long")] == [30]


def test_a_queue_made_on_demand_goes_with_its_last_job():
    rig = cluster({"root.b.auto-queue-creation-v2.enabled": "true", "queue-mappings": "u:%user:b.%user"})
    rig.submit("mapped", queue="", user="ann", seconds=5)
    assert rig.fact("mapped").queue == "root.b.ann"
    rig.run(10)
    assert [status.queue for status in rig.core.queues()] == ["root", "root.a", "root.b"]


@pytest.mark.parametrize(
    ("keys", "job", "words"),
    [
        ({}, {"queue": "root.aa"}, "did you mean root.a"),
        ({}, {"queue": "root"}, "has queues below it"),
        ({"root.a.state": "STOPPED"}, {}, "is stopped"),
        ({"root.a.maximum-applications": 0}, {}, "root.a.maximum-applications"),
        ({"root.acl_submit_applications": "bob", "root.acl_administer_queue": "bob"}, {}, "acl_submit_applications"),
        ({"root.a.maximum-allocation-mb": 512}, {}, "maximum allocation in root.a"),
        ({}, {"label": "fast"}, "yarn.node-labels.enabled"),
    ],
)
def test_a_refusal_names_its_cause(keys, job, words):
    assert words in cluster(keys, {"yarn.acl.enable": "true"}).submit("one", user="ann", **job)


def test_the_default_calculator_still_fits_cpus_on_nodes():
    held = []
    for keys in (FREE, FREE | {"resource-calculator": DOMINANT}):
        rig = cluster(keys)
        rig.submit("one", tasks(100, "1G, 2 cpus"))
        held.append(rig.holding("one"))
    assert held == [8, 8]


@pytest.mark.parametrize("family", FAMILIES)
def test_what_finishes_in_yarn_mode_finishes_in_native_mode(tmp_path, family):
    folder = harness.generate(tmp_path, family, 2)
    finished = {}
    for mode in ("yarn", "native"):
        options = {"nodes": folder / "nodes.json", "conf": folder, "groups": folder / "groups.txt", "mode": mode}
        jobs = load_scenario(folder / "jobs.json", **options).run().jobs()
        finished[mode] = {job["job_id"] for job in jobs if job["state"] == "finished"}
    assert finished["yarn"]
    assert finished["yarn"] <= finished["native"]
