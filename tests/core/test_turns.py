"""Who goes next: shares, limits, reservations and backfill."""

from tests.core.rig import SECOND, Rig, node, settings_of, tasks
from treadle.core import events
from treadle.model.reasons import KeptFor, Limited

GPU = "1G, 1 cpu, 1 gpu"


def opened_to(rig, jobs):
    """Submits the jobs while the node is closed, so that they all compete for it."""
    rig.tell(events.DrainNode("n0", "not yet"))
    for job, (work, more) in jobs.items():
        assert rig.submit(job, work, **more) is None
    rig.tell(events.DrainNode("n0", None))
    return [rig.holding(job) for job in jobs]


def sharing(settings, size="12G, 12 cpus"):
    return Rig(settings_of(settings), node("n0", size))


def test_queues_share_by_weight():
    rig = sharing({"queues.a.weight": 2, "queues.b.weight": 1})
    assert opened_to(rig, {"a": (tasks(12), {"queue": "a"}), "b": (tasks(12), {"queue": "b"})}) == [8, 4]


def test_a_guarantee_comes_before_weight():
    rig = sharing({"queues.a.weight": 9, "queues.b.guarantee": "75%"})
    assert opened_to(rig, {"a": (tasks(12), {"queue": "a"}), "b": (tasks(12), {"queue": "b"})}) == [3, 9]


def test_a_parents_maximum_holds_for_all_below_it():
    rig = sharing({"queues.lab.maximum": "4 cpus", "queues.lab.x.weight": 1, "queues.lab.y.weight": 1})
    assert opened_to(rig, {"x": (tasks(9), {"queue": "x"}), "y": (tasks(9), {"queue": "lab.y"})}) == [2, 2]
    assert rig.core.why("x") == [Limited("queue", "root.lab", "queues.root.lab.maximum", "cpu", 4000, 1000, 4000)]
    assert "queues.root.lab.maximum" in rig.settings.origins


def test_users_share_by_dominant_resource():
    rig = sharing({"queues.a.weight": 1}, "18G, 9 cpus")
    jobs = {"ann": (tasks(9, "4G, 1 cpu"), {"user": "ann"}), "bob": (tasks(9, "1G, 3 cpus"), {"user": "bob"})}
    assert opened_to(rig, jobs) == [3, 2]


def test_any_named_resource_is_counted():
    rig = sharing({"queues.a.weight": 1}, "8G, 8 cpus, 3 licence")
    assert opened_to(rig, {"job": (tasks(5, "1G, 1 cpu, 1 licence"), {})}) == [3]


def test_past_use_counts_and_fades(cluster):
    def first_after(pause_s):
        rig = cluster("1G, 1 cpu", settings={"scheduler.half_life": "100s"})
        rig.submit("bob long ago", user="bob", seconds=1000)
        rig.run(1000 + pause_s)
        rig.submit("ann lately", user="ann", seconds=10)
        rig.submit("ann", user="ann")
        rig.submit("bob", user="bob")
        rig.run(1020 + pause_s)
        return [job for job, _ in rig.running]

    assert (first_after(0), first_after(2000)) == (["ann"], ["bob"])


def test_limits_on_each_users_devices_and_jobs(cluster):
    limits = {"queues.a.user_maximum": "2 gpus", "queues.a.user_max_running_jobs": 2}
    rig = cluster("32G, 32 cpus, 8 gpus", settings=limits)
    rig.submit("ann", tasks(4, GPU), user="ann")
    for number in range(3):
        rig.submit(f"bob{number}", user="bob")
    assert [rig.holding(job) for job in ("ann", "bob0", "bob1", "bob2")] == [2, 1, 1, 0]
    assert [reason.setting for reason in rig.core.why("bob2")] == ["queues.root.a.user_max_running_jobs"]


def test_a_queue_limits_priority_and_time_and_gives_a_default(cluster):
    rules = {"queues.a.max_priority": 2, "queues.a.max_time": "1h", "queues.a.default_time": "10s"}
    rig = cluster("8G, 8 cpus", settings=rules)
    assert "at most 2 (queues.root.a.max_priority)" in rig.submit("pushy", priority=3)
    assert "at most 1 h (queues.root.a.max_time)" in rig.submit("long", time_limit_ms=3601 * SECOND)
    rig.submit("plain")
    rig.run(60)
    assert rig.stops("plain") == [(10, "timeout")]


def test_room_does_not_stand_idle_for_a_job_that_already_runs_and_holds_the_most(cluster):
    rig = cluster("8G, 8 cpus")
    rig.submit("wide", tasks(9, "3G, 3 cpus"))
    rig.submit("small", tasks(2))
    assert (rig.holding("wide"), rig.holding("small")) == (2, 2)


def test_under_easy_only_a_job_that_ends_in_time_with_its_grace_may_use_reserved_room(cluster):
    rig = cluster("8G, 8 cpus", settings={"scheduler.backfill": "easy"})
    rig.submit("running", tasks(1, "4G, 4 cpus"), time_limit_ms=90 * SECOND, lingers=10)
    rig.submit("large", tasks(1, "8G, 8 cpus"), seconds=5)
    rig.submit("no limit", seconds=1)
    rig.submit("too long with its grace", time_limit_ms=95 * SECOND, seconds=1)
    rig.submit("short", time_limit_ms=90 * SECOND, lingers=10)
    assert [job for job, _ in rig.running] == ["running", "short"]
    assert rig.core.why("no limit") == [KeptFor("job", "large", 100 * SECOND)]
    rig.run(200)
    assert (rig.starts("large"), rig.starts("no limit")) == ([100], [105])
