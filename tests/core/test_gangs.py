from collections import Counter

from tests.core.rig import tasks
from treadle.core import decisions

NODE = "16G, 16 cpus, 4 gpus"
GPU = "1G, 1 cpu, 1 gpu"


def test_a_gang_starts_all_or_none(cluster):
    rig = cluster(NODE, NODE)
    rig.submit("other", tasks(3, GPU), seconds=10)
    rig.submit("gang", tasks(6, GPU), gang=True)
    rig.run(20)
    assert rig.starts("gang") == [10] * 6


def test_a_gang_takes_few_nodes_unless_told_how_many_on_each(cluster):
    rig = cluster(NODE, NODE, NODE)
    rig.submit("tight", tasks(4, GPU), gang=True)
    rig.submit("even", tasks(4, GPU), gang=True, per_node=2)
    assert [list(Counter(rig.nodes_of(job)).values()) for job in ("tight", "even")] == [[4], [2, 2]]


def test_two_gangs_never_deadlock(cluster):
    rig = cluster(NODE, NODE, settings={"scheduler.backfill": "easy"})
    for second in range(20):
        rig.submit(f"small{second}", tasks(1, GPU), seconds=4)
        if second == 5:
            rig.submit("first", tasks(8, GPU), gang=True, seconds=2)
            rig.submit("second", tasks(8, GPU), gang=True, seconds=2)
        rig.run(second + 1)
    assert (rig.starts("first"), rig.starts("second")) == ([9] * 8, [11] * 8)


def test_a_gang_fails_and_retries_as_one(cluster):
    rig = cluster(NODE)
    rig.submit("gang", tasks(3, GPU), gang=True, retries=1, lingers=2)
    rig.end("gang", 0)
    rig.end("gang", 1, exit_code=1)
    rig.run(5)
    assert (rig.stops("gang"), rig.starts("gang")) == ([(0, "gang")], [0, 0, 0, 2, 2, 2])
    rig.end("gang", 2, exit_code=7)
    rig.run(10)
    assert (rig.fact("gang").state, rig.fact("gang").message) == ("failed", "task 2 exited with code 7")


def test_a_gang_that_the_cluster_could_never_hold_is_refused(cluster):
    assert "the whole cluster holds 8" in cluster(NODE, NODE).submit("gang", tasks(9, GPU), gang=True)


def test_a_task_that_ends_together_with_a_failed_one_is_not_told_to_stop(cluster):
    rig = cluster("4G, 4 cpus")
    rig.submit("job", tasks(3), gang=True)
    rig.tell(rig.ending("job", 0, 1), rig.ending("job", 1, 1))
    assert [heard.decision.task for heard in rig.all(decisions.StopTask, "job")] == [2]
