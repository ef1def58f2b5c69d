"""Retries, nodes that fail good work, and time limits while a node is out of reach."""

import pytest

from tests.core.rig import SECOND, refusal, tasks
from treadle.core import events
from treadle.model.facts import TaskFact
from treadle.model.job import Dependency

NODE = "4G, 4 cpus"


def fail_all_on(rig, node, **how):
    while found := [key for key, start in rig.running.items() if start.node == node]:
        rig.end(*found[0], 1, **how)


def play_with_a_bad_node(rig, node, until_s, **how):
    for second in range(until_s):
        fail_all_on(rig, node, **how)
        rig.run(second + 1, rebuild=False)


def drains(rig):
    return {status.spec.name: status.drain for status in rig.core.nodes() if status.drain}


def names(rig):
    return [status.spec.name for status in rig.core.nodes()]


def retry(rig, job):
    done = [fact for fact in rig.facts.values() if isinstance(fact, TaskFact) and fact.job == job]
    rig.succeeded.pop(job)
    return refusal(rig.tell(events.RetryJob(rig.fact(job), done, False, rig.succeeded)))


@pytest.mark.parametrize(("how", "retries"), [({}, 1), ({"cause": "not_started"}, 0)])
def test_a_bad_node_loses_no_task_and_is_taken_out_until_the_next_job(cluster, how, retries):
    rig = cluster(NODE, NODE)
    bad = names(rig)[1]
    rig.submit("array", tasks(30), seconds=5, retries=retries)
    play_with_a_bad_node(rig, bad, 45, **how)
    assert rig.succeeded == {"array": True}
    assert list(drains(rig)) == [bad]
    rig.submit("next", user="bob")
    assert not drains(rig)


def test_without_retries_a_bad_node_takes_few_tasks_and_a_second_user_puts_it_out_for_good(cluster):
    rig = cluster(NODE, NODE)
    bad = names(rig)[1]
    for user in ("ann", "bob"):
        rig.submit(user, tasks(40), seconds=5, user=user)
        for _ in range(60):
            fail_all_on(rig, bad)
            rig.run(rig.now_ms / SECOND + 1, rebuild=False)
        assert 5 <= rig.nodes_of(user).count(bad) <= 8 and list(drains(rig)) == [bad]
    rig.submit("next", user="cy")
    assert list(drains(rig)) == [bad]


def test_a_retry_waits_only_so_long_beside_the_idle_node_where_it_failed(cluster):
    rig = cluster(NODE, NODE)
    rig.submit("other", tasks(1, NODE))
    rig.submit("job", tasks(1, NODE), retries=1, queue="b")
    rig.end("job", exit_code=1)
    rig.run(3600)
    assert rig.starts("job") == [0, 1800]


def test_a_job_that_has_not_started_waits_again_for_one_that_is_retried(cluster):
    rig = cluster(NODE)
    for job in "ac":
        rig.submit(job)
    rig.submit("b", after=(Dependency("a"), Dependency("c")))
    rig.end("a")
    retry(rig, "a")
    rig.end("c")
    rig.end("a", exit_code=1)
    assert (rig.starts("b"), rig.fact("b").state) == ([], "killed")


def test_a_node_that_fails_two_users_stays_out(cluster):
    rig = cluster(NODE, NODE)
    bad = names(rig)[1]
    for user in ("ann", "bob"):
        rig.submit(user, tasks(20), seconds=5, retries=1, user=user)
    play_with_a_bad_node(rig, bad, 60)
    rig.submit("next", user="cy")
    assert list(drains(rig)) == [bad]


def test_one_users_failures_cost_another_no_node(cluster):
    rig = cluster(NODE, NODE)
    rig.submit("other", user="bob", held=True)
    rig.submit("array", tasks(30), seconds=5, user="ann")
    play_with_a_bad_node(rig, names(rig)[1], 45, cause="not_started")
    assert rig.succeeded["array"] and not drains(rig)


def test_what_can_start_nowhere_fails_after_one_try_on_each_node(cluster):
    rig = cluster(NODE, NODE, NODE)
    rig.submit("typo")
    while "typo" not in rig.succeeded:
        rig.end("typo", exit_code=127, cause="not_started")
        rig.run(rig.now_ms / SECOND + 5)
    assert sorted(rig.nodes_of("typo")) == names(rig)


def test_a_retry_prefers_a_node_where_it_failed_to_one_where_it_could_not_start(cluster):
    rig = cluster(NODE, NODE)
    rig.submit("job", retries=2)
    rig.end("job", exit_code=1, cause="not_started")
    for second in (10, 20):
        rig.end("job", exit_code=1)
        rig.run(second)
    first, *rest = rig.nodes_of("job")
    assert len(rest) == 3 and first not in rest


def test_a_retry_returns_to_its_node_once_no_other_takes_work(cluster):
    rig = cluster(NODE, NODE)
    rig.submit("other", tasks(1, NODE))
    rig.submit("job", tasks(1, NODE), retries=1, queue="b")
    rig.end("job", exit_code=1)
    assert not rig.holding("job")
    rig.tell(events.DrainNode(rig.nodes_of("other")[0], "repair"))
    assert rig.holding("job")


def test_a_gang_is_tried_again_without_the_node_that_failed_it(cluster):
    rig = cluster(NODE, NODE, NODE, NODE, NODE)
    rig.submit("gang", tasks(2, NODE), gang=True, retries=1)
    bad = rig.nodes_of("gang")[0]
    rig.end("gang", 0, 1)
    rig.run(20)
    assert rig.holding("gang") == 2 and bad not in rig.nodes_of("gang")[2:]


def test_quick_failures_back_off_and_slow_ones_do_not(cluster):
    rig = cluster(NODE)
    rig.submit("job", retries=100)
    for _ in range(5):
        rig.end("job", exit_code=1)
        while not rig.holding("job"):
            assert [reason.cause for reason in rig.core.why("job")] == ["backoff"]
            rig.step(rig.next_ms())
    rig.run(1000)
    rig.end("job", exit_code=1)
    assert rig.starts("job") == [0, 0, 1, 3, 7, 15, 1000]


def test_a_retried_job_still_waits_for_the_job_before_it(cluster):
    rig = cluster(NODE)
    rig.submit("a")
    rig.submit("b", after=(Dependency("a"),))
    rig.end("a", exit_code=1)
    assert "retry a first" in retry(rig, "b")
    rig.succeeded["b"] = False
    assert (retry(rig, "a"), retry(rig, "b")) == (None, None)
    assert not rig.holding("b")
    rig.end("a")
    assert rig.holding("b")


@pytest.mark.parametrize("limit", ["time_limit_ms", "lifetime_ms"])
def test_a_success_that_is_heard_late_is_a_success_at_its_own_time(cluster, limit):
    rig = cluster(NODE)
    [status] = rig.core.nodes()
    rig.submit("job", **{limit: 8 * SECOND})
    rig.submit("next", after=(Dependency("job"),))
    rig.tell(events.NodeDown(status.spec.name), at_ms=10 * SECOND)
    rig.tell(rig.ending("job", 0, 0, ago_ms=7 * SECOND, undisturbed=True), events.NodeUp(status.spec))
    assert (rig.fact("job").state, rig.fact("job").finish_ms, rig.starts("next")) == ("finished", 3 * SECOND, [10])


@pytest.mark.parametrize(("undisturbed", "state"), [(True, "finished"), (False, "failed")])
def test_a_stop_counts_only_if_it_reached_the_task(cluster, undisturbed, state):
    rig = cluster(NODE)
    rig.submit("job", time_limit_ms=8 * SECOND, lingers=5)
    rig.run(9)
    rig.end("job", undisturbed=undisturbed)
    assert rig.fact("job").state == state


@pytest.mark.parametrize(("ran_s", "warned_s"), [(20, 1070), (1000, 1000)])
def test_a_limit_counts_only_time_that_ran_and_always_gives_its_notice(cluster, ran_s, warned_s):
    rig = cluster(NODE)
    [status] = rig.core.nodes()
    rig.submit("job", time_limit_ms=100 * SECOND, notice_ms=10 * SECOND)
    rig.tell(events.NodeDown(status.spec.name))
    rig.run(1000)
    rig.tell(events.Ran("job", 0, 0, ran_s * SECOND), events.NodeUp(status.spec))
    rig.run(2000)
    assert (rig.warnings("job"), rig.stops("job")) == ([warned_s], [(warned_s + 10, "timeout")])
