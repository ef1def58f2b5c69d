"""Order, reservations and backfill by predicted run times."""

import pytest

from tests.core.rig import SECOND, Rig, node, settings_of, tasks
from treadle.core import events
from treadle.core.prediction import KINDS_PER_USER
from treadle.model.expressions import AffinityRule, Placement
from treadle.model.facts import RunTimeFact
from treadle.model.job import ArrayElement
from treadle.model.nodes import Booking
from treadle.model.reasons import KeptFor

MINUTE, HOUR, DAY = 60, 3600, 86_400
NODE = "64G, 64 cpus, 8 gpus"
GPU = "1G, 1 cpu, 1 gpu"
ALL_GPUS = "1G, 1 cpu, 8 gpus"
EASY = {"scheduler.backfill": "easy"}


def lab(*sizes, settings=None):
    nodes = [node(f"n{number}", size) for number, size in enumerate(sizes)]
    return Rig(settings_of({"queues.a.weight": 1} | (settings or {})), *nodes)


def now(rig):
    return rig.now_ms / SECOND


def teach(rig, seconds, work=None, runs=4, **more):
    """Gives a user a past of such jobs."""
    for _ in range(runs):
        rig.submit(f"past{len(rig.behaviour)}", work or tasks(1, GPU), seconds=seconds, **more)
        rig.run(now(rig) + seconds)


def predicted(rig, job):
    return rig.facts["TaskFact", f"{job}/0"].expected_ms / SECOND


# Prediction.


def test_a_job_is_predicted_from_its_users_jobs_of_that_name_whatever_their_numbers():
    rig = lab(NODE)
    teach(rig, 10 * HOUR, user="ann", name="train-1")
    teach(rig, MINUTE, user="ann", name="plot-1")
    for job, user in [("train-22", "ann"), ("plot-22", "ann"), ("plot-23", "bob")]:
        rig.submit(job, tasks(1, GPU), user=user, name=job)
    assert [predicted(rig, job) for job in ("train-22", "plot-22")] == pytest.approx([10 * HOUR, MINUTE], rel=0.1)
    assert predicted(rig, "plot-23") == 4 * HOUR


def test_an_arrays_elements_learn_from_each_other_and_not_from_another_array():
    rig = lab(NODE)
    for index in range(3):
        teach(rig, HOUR, runs=1, element=ArrayElement("slow", index))
        teach(rig, MINUTE, runs=1, element=ArrayElement("quick", index))
    rig.submit("next", tasks(1, GPU), element=ArrayElement("slow", 3))
    assert predicted(rig, "next") == pytest.approx(HOUR, rel=0.4)


def test_a_prediction_stays_within_the_limit_and_never_stops_a_job():
    rig = lab(NODE)
    teach(rig, MINUTE)
    rig.submit("long", tasks(1, GPU), seconds=10 * DAY)
    rig.submit("limited", tasks(1, GPU), time_limit_ms=30 * SECOND, seconds=1)
    rig.submit("waits", tasks(1, ALL_GPUS), user="bob", seconds=1)
    rig.run(20 * DAY)
    assert (predicted(rig, "limited"), rig.stops("long"), rig.fact("long").state) == (30, [], "finished")


def test_a_preempted_attempt_teaches_nothing():
    rig = lab(NODE)
    rig.submit("spare", tasks(1, ALL_GPUS), preemptible=True)
    rig.submit("urgent", tasks(1, GPU), user="bob")
    rig.run(MINUTE)
    assert rig.stops("spare") and not [fact for fact in rig.facts.values() if isinstance(fact, RunTimeFact)]


def test_what_is_remembered_of_a_user_is_bounded():
    rig = lab(NODE)
    for number in range(KINDS_PER_USER):
        rig.submit(f"j{number}", time_limit_ms=(number + 1) * MINUTE * SECOND, seconds=1, rebuild=number % 40 == 0)
        rig.run(number + 1, rebuild=False)
    assert len([fact for fact in rig.facts.values() if isinstance(fact, RunTimeFact)]) == KINDS_PER_USER


# Order.


@pytest.mark.parametrize(("settings", "order"), [({}, ["plot", "train"]), (EASY, ["train", "plot"])])
def test_a_users_short_job_goes_before_their_long_one(settings, order):
    rig = lab(NODE, settings=settings)
    for name, seconds in [("train", HOUR), ("plot", MINUTE)]:
        teach(rig, seconds, tasks(1, ALL_GPUS), name=name)
    for name in ("first", "train", "plot"):
        rig.submit(name, tasks(1, ALL_GPUS), name=name, seconds=1)
    rig.run(now(rig) + 9)
    assert sorted(order, key=rig.starts) == order


def test_a_long_job_waits_two_days_at_most_behind_its_users_later_short_ones():
    rig = lab(NODE)
    rig.submit("first", tasks(1, ALL_GPUS), seconds=HOUR)
    rig.submit("long", tasks(1, ALL_GPUS), time_limit_ms=DAY * SECOND)
    rig.submit("sweep", tasks(100, ALL_GPUS), time_limit_ms=2 * HOUR * SECOND, seconds=HOUR)
    rig.run(3 * DAY)
    assert rig.starts("long") == [2 * DAY]


def test_the_user_who_holds_least_goes_first_however_long_their_job():
    rig = lab(NODE)
    teach(rig, MINUTE, user="ann")
    teach(rig, DAY, user="bob")
    rig.tell(events.DrainNode("n0", "not yet"))
    for number in range(16):
        rig.submit(f"j{number}", tasks(1, GPU), user="ann" if number < 8 else "bob")
    rig.tell(events.DrainNode("n0", None))
    assert sorted(int(job[1:]) for job, _ in rig.running) == [0, 1, 2, 3, 8, 9, 10, 11]


# Backfill.


@pytest.mark.parametrize(("settings", "wait"), [({}, 0), (EASY, 101 * HOUR - 2 * MINUTE)])
def test_short_jobs_use_the_gpus_that_wait_for_a_gang_though_nobody_gives_a_limit(cluster, settings, wait):
    rig = cluster(NODE, NODE, settings=settings | {"queues.a.weight": 1})
    rig.submit("long", tasks(1, GPU), user="ann", seconds=100 * HOUR)
    rig.run(MINUTE)
    rig.submit("big", tasks(2, ALL_GPUS), user="bo", gang=True, per_node=1, seconds=HOUR)
    rig.run(2 * MINUTE)
    rig.submit("short", tasks(1, GPU), user="cy", seconds=5 * MINUTE)
    rig.run(200 * HOUR)
    assert (rig.starts("short"), rig.starts("big")) == ([2 * MINUTE + wait], [100 * HOUR] * 2)


@pytest.mark.parametrize("limits", [{}, {"queues.a.maximum": "8 gpus"}])
def test_a_job_that_is_expected_to_delay_another_waits_until_the_one_in_the_way_outlives_its_prediction(limits):
    rig = lab(*[NODE] * (1 + len(limits)), settings=limits)
    teach(rig, HOUR, user="ann")
    teach(rig, 3 * HOUR, user="cy")
    began = now(rig)
    rig.submit("puts cy behind bob", tasks(1, "1G, 1 cpu"), user="cy")
    rig.submit("in the way", tasks(1, GPU), user="ann", seconds=DAY)
    rig.submit("large", tasks(1, ALL_GPUS), user="bob")
    rig.submit("later", tasks(1, GPU), user="cy", seconds=3 * HOUR)
    expected = 2 * predicted(rig, "in the way")
    assert rig.core.why("later") == [KeptFor("job", "large", round((began + expected) * SECOND))]
    rig.run(began + 2 * DAY)
    assert (rig.starts("later"), rig.starts("large")) == ([pytest.approx(began + expected)], [began + DAY])


def test_only_the_devices_and_nodes_that_the_waiting_job_needs_are_kept(cluster):
    rig = cluster(NODE, NODE, "8G, 8 cpus")
    rig.submit("soon", tasks(1, "1G, 1 cpu, 5 gpus"), time_limit_ms=MINUTE * SECOND, user="ann")
    rig.submit("late", tasks(1, "1G, 1 cpu, 5 gpus"), time_limit_ms=HOUR * SECOND, user="ann")
    rig.submit("waits", tasks(1, "1G, 1 cpu, 7 gpus"), user="bob")
    rig.submit("endless", tasks(9, GPU), user="cy")
    assert sorted(rig.nodes_of("endless")) == sorted(rig.nodes_of("soon") + rig.nodes_of("late") * 3)
    rig.run(2 * MINUTE)
    assert rig.starts("waits") == [MINUTE]


def test_a_gang_that_keeps_together_gathers_its_room_on_one_node():
    rig = lab(NODE, NODE)
    rig.submit("spread", tasks(2, "1G, 1 cpu, 5 gpus"), time_limit_ms=MINUTE * SECOND, user="ann")
    together = Placement(affinity=(AffinityRule("node", least=1),))
    rig.submit("gang", tasks(6, GPU, placement=together), gang=True, user="bob")
    rig.submit("endless", tasks(6, GPU), user="cy")
    rig.run(2 * MINUTE)
    assert rig.starts("gang") == [MINUTE] * 6


def test_a_booking_and_a_guarantee_rest_on_limits_alone():
    rig = lab(NODE, settings={"queues.b.guarantee": "8 gpus"})
    teach(rig, MINUTE, user="cy")
    rig.submit("in the way", tasks(1, GPU), time_limit_ms=HOUR * SECOND)
    rig.submit("owed", tasks(1, ALL_GPUS), user="bob", queue="b")
    rig.submit("short by its past", tasks(1, GPU), user="cy")
    rig.submit("short by its limit", tasks(1, GPU), user="cy", time_limit_ms=30 * MINUTE * SECOND)
    assert (rig.holding("short by its past"), rig.holding("short by its limit")) == (0, 1)

    rig = lab(NODE)
    teach(rig, MINUTE)
    rig.tell(events.AddBooking(Booking("repair", DAY * SECOND, 2 * DAY * SECOND, nodes=("n0",))))
    rig.submit("short by its past", tasks(1, GPU))
    assert not rig.holding("short by its past")


# Nobody starves.


def stream(rig, seconds, until, users=("ann",), **more):
    """Small jobs arrive three to each run, so that the cluster is never empty."""
    while now(rig) < until and not rig.starts("large"):
        number = len(rig.behaviour)
        rig.submit(f"s{number}", tasks(1, GPU), seconds=seconds, user=users[number % len(users)], **more)
        rig.run(now(rig) + seconds / 3)


@pytest.mark.parametrize("limits", [{}, {"queues.a.maximum": "8 gpus"}])
@pytest.mark.parametrize("users", [["bob"], ["ann"], list("abcdefgh")], ids=["its own", "another", "many"])
def test_a_large_gang_starts_under_an_endless_stream_of_small_jobs(cluster, users, limits):
    rig = cluster(NODE, *[NODE] * len(limits), settings=limits)
    stream(rig, 10 * MINUTE, 20 * MINUTE, users)
    rig.submit("large", tasks(8, GPU), gang=True, user="bob")
    stream(rig, 10 * MINUTE, DAY, users)
    assert rig.starts("large")[0] < 4 * HOUR


def test_no_prediction_lets_a_lower_priority_delay_a_job():
    rig = lab(NODE, settings={"queues.a.max_priority": 1})
    stream(rig, 30 * MINUTE, HOUR)
    rig.submit("large", tasks(8, GPU), gang=True, user="bob", priority=1)
    began = now(rig)
    stream(rig, 30 * MINUTE, DAY)
    assert rig.starts("large")[0] <= began + 30 * MINUTE


def test_after_a_day_only_work_that_was_already_running_can_keep_a_job_waiting():
    rig = lab(NODE)
    stream(rig, 30 * HOUR, HOUR)
    rig.submit("large", tasks(8, GPU), gang=True, user="bob")
    began = now(rig)
    stream(rig, 30 * HOUR, 30 * DAY)
    assert rig.starts("large")[0] <= began + DAY + 30 * HOUR


def test_an_overdue_job_still_yields_to_a_higher_priority():
    rig = lab(NODE, settings={"queues.a.max_priority": 1})
    rig.submit("in the way", tasks(1, GPU), seconds=3 * DAY)
    rig.submit("large", tasks(1, ALL_GPUS), user="bob", seconds=1)
    rig.submit("passes", tasks(1, GPU), user="cy", seconds=1)
    rig.run(2 * DAY)
    assert rig.facts["OvertakenFact", "large/0"].overdue
    rig.submit("urgent", tasks(1, ALL_GPUS), user="dee", priority=1, seconds=1)
    rig.submit("small", tasks(1, "64G, 1 cpu"), user="eve", seconds=1)
    rig.run(4 * DAY)
    assert sorted(["small", "large", "urgent"], key=rig.starts) == ["urgent", "large", "small"]
