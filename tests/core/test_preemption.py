"""Preemption, notice before a stop, drains and bookings."""

import pytest

from tests.core.rig import SECOND, refusal, tasks
from treadle.core import events
from treadle.model.nodes import Booking
from treadle.model.reasons import KeptFor
from treadle.model.units import parse_resources

BY_PRIORITY = {"scheduler.preempt_for_priority": True}
NODE = "16G, 16 cpus, 4 gpus"
GPU = "1G, 1 cpu, 1 gpu"


@pytest.mark.parametrize(("preempts", "shares"), [(True, [4, 4]), (False, [8, 0])])
def test_a_queue_takes_back_its_guarantee_and_no_more(cluster, preempts, shares):
    rig = cluster("8G, 8 cpus", settings={"scheduler.preempt_for_guarantees": preempts})
    rig.submit("borrower", tasks(8), queue="a", lingers=2)
    rig.submit("owner", tasks(8), queue="b")
    rig.run(60)
    assert ([rig.holding("borrower"), rig.holding("owner")], len(rig.stops("borrower"))) == (shares, shares[1])


def test_priority_takes_the_fewest_victims(cluster):
    rig = cluster("8G, 8 cpus", settings=BY_PRIORITY)
    rig.submit("one large", tasks(1, "4G, 4 cpus"))
    rig.submit("four small", tasks(4))
    rig.submit("urgent", tasks(1, "3G, 3 cpus"), priority=1)
    rig.run(1)
    assert (rig.stops("one large"), rig.stops("four small"), rig.holding("urgent")) == ([(0, "preempted")], [], 1)


def test_nobody_is_stopped_where_that_would_not_make_room(cluster):
    rig = cluster("4G, 4 cpus", settings=BY_PRIORITY)
    rig.submit("equal", tasks(2), priority=1)
    rig.submit("lesser", tasks(2))
    rig.submit("urgent", tasks(1, "3G, 3 cpus"), priority=1)
    assert rig.stops("lesser") == []


def test_nobody_is_stopped_for_an_allowance_that_has_no_room(cluster):
    rig = cluster("8G, 8 cpus", settings={"queues.a.maximum": "4 cpus"})
    rig.submit("elsewhere", tasks(5), queue="b")
    rig.submit("idle", preemptible=True)
    rig.submit("large", tasks(1, "4G, 4 cpus"))
    assert rig.stops("idle") == []


def test_the_preemptible_tier_uses_idle_devices_and_gives_them_up(cluster):
    rig = cluster(NODE)
    rig.submit("idle", tasks(4, GPU), preemptible=True)
    rig.submit("ordinary", tasks(3, GPU), queue="b", seconds=10)
    rig.run(1)
    assert (rig.holding("idle"), rig.holding("ordinary")) == (1, 3)
    rig.run(11)
    assert rig.holding("idle") == 4


def test_a_warned_job_is_requeued_in_its_place_even_if_it_exits_0(cluster):
    rig = cluster("1G, 1 cpu", settings=BY_PRIORITY)
    rig.submit("training", notice_ms=120 * SECOND)
    rig.submit("later")
    rig.submit("urgent", priority=1, seconds=10)
    rig.run(30)
    assert (rig.warnings("training"), rig.stops("training")) == ([0], [])
    rig.end("training")
    rig.run(50)
    assert (rig.starts("urgent"), rig.starts("training"), rig.running["training", 0].attempt) == ([30], [0, 40], 1)


def test_a_job_that_ignores_its_warning_is_stopped_when_the_notice_ends(cluster):
    rig = cluster("1G, 1 cpu")
    rig.submit("idle", preemptible=True, notice_ms=120 * SECOND, grace_ms=5 * SECOND, lingers=99)
    rig.submit("ordinary")
    rig.run(200)
    assert (rig.stops("idle"), rig.starts("ordinary")) == ([(120, "preempted")], [125])


@pytest.mark.parametrize(("requeue", "state"), [(True, "running"), (False, "finished")])
def test_a_time_limit_warns_first_and_requeues_only_a_job_that_asked(cluster, requeue, state):
    rig = cluster("1G, 1 cpu")
    rig.submit("job", time_limit_ms=100 * SECOND, notice_ms=30 * SECOND, requeue_on_timeout=requeue)
    rig.run(80)
    rig.end("job")
    assert (rig.warnings("job"), rig.fact("job").state) == ([70], state)


def test_a_drain_that_evicts_warns_and_moves_the_task(cluster):
    rig = cluster("1G, 1 cpu", "1G, 1 cpu")
    rig.submit("job", notice_ms=20 * SECOND)
    rig.tell(events.DrainNode("n0", "new driver", evict=True))
    rig.run(30)
    assert (rig.warnings("job"), rig.stops("job"), rig.nodes_of("job")) == ([0], [(20, "drained")], ["n0", "n1"])


def test_maintenance_lets_in_only_what_ends_before_it(cluster):
    rig = cluster(NODE)
    rig.submit("there before", seconds=500)
    rig.tell(events.AddBooking(Booking("repair", 100 * SECOND, 200 * SECOND, nodes=("n0",))))
    rig.submit("short", time_limit_ms=60 * SECOND)
    rig.submit("long", time_limit_ms=95 * SECOND)
    assert rig.core.why("long") == [KeptFor("booking", "repair", 200 * SECOND, 100 * SECOND)]
    rig.run(300)
    assert (rig.starts("short"), rig.starts("long"), rig.starts("there before")) == ([0], [200], [0, 200])
    assert rig.stops("there before") == [(90, "drained")]


def test_booked_devices_are_their_users_alone(cluster):
    rig = cluster(NODE)
    rig.tell(events.AddBooking(Booking("deadline", 0, 100 * SECOND, user="ann", devices=parse_resources("3 gpus"))))
    rig.submit("bob", tasks(4, GPU), user="bob")
    rig.submit("ann", tasks(3, GPU), user="ann", seconds=10)
    rig.run(50)
    assert (rig.holding("bob"), rig.starts("ann")) == (1, [0, 0, 0])
    too_many = Booking("rival", 60 * SECOND, 90 * SECOND, user="cy", devices=parse_resources("2 gpus"))
    assert "only 1 can be had" in refusal(rig.tell(events.AddBooking(too_many)))
    rig.run(100)
    assert rig.holding("bob") == 4


def test_nobody_is_stopped_for_a_task_whose_part_of_the_node_would_pass_a_limit(cluster):
    rig = cluster("8G, 8 cpus, 2 gpus", settings={"queues.a.user_maximum": "2 cpus"})
    rig.submit("idle", tasks(1, "1G, 1 cpu, 2 gpus"), queue="b", preemptible=True)
    rig.submit("limited", tasks(1, "1G, 1 gpu", proportional=("cpu",)))
    assert rig.stops("idle") == []
    assert (rig.core.why("limited")[0].resource, rig.core.why("limited")[0].asked) == ("cpu", 4000)
