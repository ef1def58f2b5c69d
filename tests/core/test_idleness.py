"""Idle GPUs come back: only when measured, only for a job that waits for them, and only after a warning."""

import pytest

from tests.core.rig import SECOND, refusal, tasks
from treadle.core import events
from treadle.model.reasons import IdleHolder

RULE = {"queues.a.default_idle": "100s", "queues.a.max_idle": "1000s", "scheduler.idle_notice": "30s"}
NODE = "16G, 16 cpus, 1 gpu"
GPU = "1G, 1 cpu, 1 gpu"


def idles(rig, job, task=0, *, idle=True):
    rig.tell(events.Idle(job, task, rig.running[job, task].attempt, rig.now_ms if idle else None))


@pytest.fixture
def rig(cluster):
    """A notebook has left the only GPU idle since second 0."""
    rig = cluster(NODE, settings=RULE)
    rig.submit("notebook", tasks(1, GPU), user="ann", retries=3)
    idles(rig, "notebook")
    return rig


@pytest.fixture
def warned(rig):
    """At second 110: it was warned at 100, and is to stop at 130."""
    rig.submit("waiter", tasks(1, GPU), queue="b", user="bob")
    rig.run(110)
    assert rig.warnings("notebook") == [100]
    return rig


def test_at_its_limit_a_job_is_warned_then_stopped_for_good_and_the_waiter_starts(warned):
    warned.run(500)
    assert (warned.stops("notebook"), warned.starts("waiter"), warned.starts("notebook")) == (
        [(130, "idle")],
        [130],
        [0],
    )
    assert warned.fact("notebook").state == "failed"
    assert warned.fact("notebook").message == "it was stopped, as its GPUs were idle while another job waited"


def test_nothing_happens_until_somebody_waits(rig):
    rig.run(5000)
    assert rig.warnings("notebook") == []
    rig.submit("waiter", tasks(1, GPU))
    rig.run(6000)
    assert (rig.warnings("notebook"), rig.starts("waiter")) == ([5000], [5030])


@pytest.mark.parametrize(
    ("size", "options"),
    [("16G, 1 cpu", {}), (GPU, {"preemptible": True}), (GPU, {"held": True})],
    ids=["for memory", "preemptible", "held"],
)
def test_a_job_that_waits_for_something_else_takes_nothing(rig, size, options):
    rig.submit("waiter", tasks(1, size), **options)
    rig.run(500)
    assert (rig.warnings("notebook"), rig.starts("waiter")) == ([], [])


def test_nor_does_one_that_has_a_gpu_free_and_lacks_memory(cluster):
    rig = cluster("16G, 16 cpus, 2 gpus", settings=RULE)
    rig.submit("notebook", tasks(1, "10G, 1 cpu, 1 gpu"))
    idles(rig, "notebook")
    rig.submit("waiter", tasks(1, "10G, 1 cpu, 1 gpu"))
    rig.run(500)
    assert (rig.warnings("notebook"), rig.starts("waiter")) == ([], [])


def test_nor_one_that_could_not_start_even_so(cluster):
    rig = cluster("16G, 16 cpus, 2 gpus", settings=RULE)
    rig.submit("notebook", tasks(1, GPU))
    rig.submit("unmeasured", tasks(1, GPU))
    idles(rig, "notebook")
    rig.submit("waiter", tasks(1, "1G, 1 cpu, 2 gpus"))
    rig.run(500)
    assert rig.warnings("notebook") + rig.warnings("unmeasured") == []


def test_a_job_never_takes_from_itself(cluster):
    rig = cluster(NODE, settings=RULE)
    rig.submit("array", tasks(2, GPU))
    idles(rig, "array")
    rig.run(500)
    assert rig.warnings("array") == []


def test_a_queue_without_the_rule_keeps_its_gpus_unless_the_job_sets_a_limit(cluster):
    rig = cluster("16G, 16 cpus, 2 gpus", settings=RULE)
    rig.submit("kept", tasks(1, GPU), queue="b")
    rig.submit("offered", tasks(1, GPU), queue="b", idle_limit_ms=10 * SECOND)
    idles(rig, "kept")
    idles(rig, "offered")
    rig.submit("waiter", tasks(2, GPU))
    rig.run(5000)
    assert (rig.stops("kept"), rig.stops("offered")) == ([], [(40, "idle")])


def test_only_as_many_stop_as_are_needed_and_the_longest_idle_first(cluster):
    rig = cluster("16G, 16 cpus, 3 gpus", settings=RULE)
    for job in ("second", "first", "third"):
        rig.submit(job, tasks(1, GPU))
    for second, job in enumerate(("first", "second", "third")):
        rig.run(second)
        idles(rig, job)
    rig.run(200)
    rig.submit("waiter", tasks(2, GPU))
    rig.run(500)
    assert [len(rig.stops(job)) for job in ("first", "second", "third")] == [1, 1, 0]


@pytest.mark.parametrize(
    "event",
    [
        events.Idle("notebook", 0, 0, None),
        events.ChangeJob("notebook", idle_limit_ms=1000 * SECOND),
        events.KillJob("waiter"),
        events.NodeDown("n0"),
    ],
    ids=["it works again", "it gets more time", "the waiter goes", "nobody knows"],
)
def test_a_warned_job_is_spared_if_the_cause_goes(warned, event):
    warned.tell(event)
    warned.run(900)
    assert (warned.warnings("notebook"), warned.stops("notebook")) == ([100], [])


def test_more_time_is_within_the_admins_limit_and_runs_out(warned):
    said = refusal(warned.tell(events.ChangeJob("notebook", idle_limit_ms=1001 * SECOND)))
    assert said == "the idle limit may be at most 16 min 40 s (queues.root.a.max_idle)"
    warned.tell(events.ChangeJob("notebook", idle_limit_ms=1000 * SECOND))
    warned.run(2000)
    assert (warned.warnings("notebook"), warned.stops("notebook")) == ([100, 1000], [(1030, "idle")])


def test_a_change_that_leaves_it_past_its_limit_gains_it_nothing(warned):
    warned.tell(events.ChangeJob("notebook", idle_limit_ms=105 * SECOND))
    warned.run(500)
    assert warned.stops("notebook") == [(130, "idle")]


def test_an_eviction_during_the_warning_stands(warned):
    warned.tell(events.DrainNode("n0", "repair", evict=True), events.Idle("notebook", 0, 0, None))
    warned.run(500)
    assert (warned.stops("notebook"), warned.fact("notebook").state) == ([(110, "drained")], "waiting")


@pytest.mark.parametrize(("undisturbed", "state"), [(True, "finished"), (False, "failed")])
def test_leaving_at_the_signal_is_no_success(warned, undisturbed, state):
    warned.end("notebook", undisturbed=undisturbed)
    assert (warned.fact("notebook").state, warned.starts("waiter")) == (state, [110])


def test_a_job_that_takes_checkpoints_gets_all_its_notice(cluster):
    rig = cluster(NODE, settings=RULE)
    rig.submit("training", tasks(1, GPU), notice_ms=200 * SECOND)
    idles(rig, "training")
    rig.submit("waiter", tasks(1, GPU))
    rig.run(500)
    assert (rig.warnings("training"), rig.stops("training")) == ([100], [(300, "idle")])


def test_a_gang_is_idle_only_when_all_its_tasks_are(cluster):
    rig = cluster(NODE, NODE, settings=RULE)
    rig.submit("gang", tasks(2, GPU), gang=True)
    idles(rig, "gang", 0)
    rig.submit("waiter", tasks(1, GPU))
    rig.run(500)
    assert rig.warnings("gang") == []
    idles(rig, "gang", 1)
    rig.run(1000)
    assert (rig.stops("gang"), rig.fact("gang").state) == ([(630, "idle")] * 2, "failed")


def test_a_queue_at_its_maximum_gets_its_idle_gpus_back(cluster):
    rig = cluster("16G, 16 cpus, 4 gpus", settings=RULE | {"queues.a.maximum": "1 gpu"})
    rig.submit("notebook", tasks(1, GPU))
    idles(rig, "notebook")
    rig.submit("waiter", tasks(1, GPU), user="bob")
    rig.run(500)
    assert rig.starts("waiter") == [130]


def test_a_waiter_is_told_who_holds_idle_what_it_could_use(cluster):
    rig = cluster(NODE, "2G, 2 cpus, 1 gpu", settings=RULE)
    rig.submit("notebook", tasks(1, "8G, 1 cpu, 1 gpu"), user="ann")
    rig.submit("on a small node", tasks(1, GPU))
    idles(rig, "notebook")
    idles(rig, "on a small node")
    rig.submit("waiter", tasks(1, "4G, 1 cpu, 1 gpu"))
    assert rig.core.idle_holders("waiter") == [IdleHolder("notebook", "ann", ("n0",), 1000, 0, 100 * SECOND, None)]
    assert len(rig.core.idle_holders()) == 2
