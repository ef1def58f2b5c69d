"""No user gets ahead of another merely by asking."""

import pytest

from tests.core.rig import SECOND, Rig, node, refusal, settings_of, tasks
from treadle.core import events
from treadle.core.prediction import MOST_RUNS

WHOLE = "4G, 4 cpus"


def order_of_starts(settings, *changes):
    rig = Rig(settings_of(settings), node("n", WHOLE))
    for user in ("ann", "bob"):  # so that their jobs are predicted alike
        for _ in range(MOST_RUNS):
            rig.submit(f"past{len(rig.behaviour)}", tasks(1, WHOLE), user=user, seconds=10, queue="")
    rig.run(200)
    rig.behaviour.clear()
    for name, priority in [("cy0", 0), ("bob1", 0), ("ann2", 0), ("ann3", 2_000_000_000)]:
        rig.submit(name, tasks(1, WHOLE), user=name[:-1], priority=priority, seconds=10, queue="")
    rig.tell(*changes)
    rig.run(300)
    return sorted(rig.behaviour, key=rig.starts)[1:]


@pytest.mark.parametrize(
    ("settings", "changes", "order"),
    [
        ({}, [], "bob1 ann3 ann2"),
        ({}, [events.ChangeJob("ann2", priority=2_000_000_001)], "bob1 ann2 ann3"),
        ({}, [events.ChangeJob("ann2", priority=1, by_admin=True)], "ann2 bob1 ann3"),
        ({}, [events.ChangeJob("bob1", priority=-1)], "ann3 ann2 bob1"),
        ({"queues.default.user_max_priority.ann": 2_000_000_000}, [], "ann3 bob1 ann2"),
    ],
)
def test_a_priority_passes_other_users_only_where_an_admin_grants_it(settings, changes, order):
    assert order_of_starts(settings, *changes) == order.split()


def test_a_priority_preempts_only_its_own_users_jobs():
    rig = Rig(settings_of({"scheduler.preempt_for_priority": "true"}), node("n", WHOLE))
    rig.submit("ann", tasks(1, WHOLE), user="ann", queue="")
    rig.submit("bob", tasks(1, WHOLE), user="bob", queue="", priority=9)
    assert not rig.stops("ann")
    rig.submit("urgent", tasks(1, WHOLE), user="ann", queue="", priority=1)
    assert rig.stops("ann") == [(0, "preempted")]


@pytest.mark.parametrize(("nodes", "settings"), [(WHOLE, {}), ("64G, 64 cpus", {"queues.a.maximum": "4 cpus"})])
def test_a_backfilled_job_cannot_outstay_the_job_that_it_passed(nodes, settings):
    rig = Rig(settings_of({"queues.a.weight": 1} | settings), node("n", nodes))
    rig.submit("first", tasks(1, "2G, 2 cpus"), user="cy", time_limit_ms=100 * SECOND)
    rig.submit("large", tasks(1, WHOLE), user="ann")
    rig.submit("small", user="bob", time_limit_ms=10 * SECOND)
    assert rig.holding("small")

    def extend(job, seconds, **more):
        return refusal(rig.tell(events.ChangeJob(job, time_limit_ms=seconds * SECOND, **more)))

    assert "started while job large waited" in extend("small", 604_800)
    assert extend("small", 100) is None
    assert "at most 1 min 40 s" in extend("small", 101)
    assert extend("small", 150, by_admin=True) is None
    assert extend("first", 604_800) is None
