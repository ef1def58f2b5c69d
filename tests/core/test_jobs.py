"""Stages, retries, arrays, dependencies, changes and masters, under each policy."""

from collections import Counter

import pytest

from tests.core.rig import SECOND, node, refusal, settings_of, tasks
from treadle.core import events
from treadle.core.jobs.validation import task_size
from treadle.model.facts import TaskFact
from treadle.model.job import MASTER, Dependency, Place
from treadle.model.reasons import NoNodes, Pending
from treadle.model.settings import Settings
from treadle.model.units import parse_resources
from treadle.words.reasons import explain

SMALL = parse_resources("1G, 1 cpu")
LABELS = {"yarn.node-labels.enabled": "true"} | {
    f"yarn.scheduler.capacity.{queue}.accessible-node-labels.{label}.capacity": 100
    for queue in ("root", "root.a")
    for label in ("fast", "steady")
}


def test_a_stage_waits_for_the_one_before(cluster):
    rig = cluster("8G, 2 cpus")
    rig.submit("job", tasks(3), tasks(1), seconds=10)
    rig.run(100)
    assert rig.starts("job") == [0, 0, 10, 20]
    assert (rig.fact("job").state, rig.fact("job").finish_ms) == ("finished", 30 * SECOND)


def test_a_user_may_have_only_so_many_unfinished_jobs(cluster):
    rig = cluster("8G, 1 cpu", settings={"manager.max_user_jobs": 2})
    assert not rig.submit("running") and not rig.submit("waiting")
    assert rig.submit("third") == "default has 2 jobs already, which is manager.max_user_jobs"
    assert not rig.submit("another's", user="bo")
    rig.end("running")
    assert not rig.submit("third")


@pytest.mark.parametrize(
    ("stated", "gpu_memory_mib", "size", "proportional"),
    [
        ({}, 0, "1G, 1 cpu", ()),
        ({"cpu": 4000, "fpga": 1000}, 0, "1G, 4 cpus, fpga=1", ("memory",)),
        ({"cpu": 4000, "memory": 512}, 0, "512M, 4 cpus", ()),
        ({"gpu": 1000}, 0, "1 gpu", ("memory", "cpu")),
        ({"memory": 2048}, 512, "2G", ("cpu",)),
    ],
)
def test_what_a_user_leaves_out_of_a_tasks_size(stated, gpu_memory_mib, size, proportional):
    assert task_size(stated, gpu_memory_mib, Settings()) == (parse_resources(size), proportional)


@pytest.mark.parametrize(("per_cpu", "size"), [("3G", "12G, 4 cpus"), ("0", "1G, 4 cpus")])
def test_an_admin_may_fix_the_memory_that_cpus_bring(per_cpu, size):
    settings = settings_of({"manager.default_memory_per_cpu": per_cpu})
    assert task_size({"cpu": 4000}, 0, settings) == (parse_resources(size), ())


def test_cpus_bring_their_part_of_each_nodes_memory_and_no_less_than_the_default(cluster):
    rig = cluster(node("large", "64G, 8 cpus"), node("small", "2G, 8 cpus"))
    rig.submit("job", tasks(6, "1G, 2 cpus", proportional=("memory",)))
    sizes = Counter((grant.node, grant.size.memory_mib) for grant in rig.running.values())
    assert sizes == {("large", 16 * 1024): 4, ("small", 1024): 2}


def test_why_names_the_memory_that_cpus_bring_only_where_the_cpus_are_free(cluster):
    rig = cluster(node("n0", "64G, 8 cpus"))
    rig.submit("hog", tasks(1, "40G, 1 cpu"))
    for cpus in (4, 8):
        rig.submit(f"{cpus}", tasks(1, f"1G, {cpus} cpus", proportional=("memory",)))
    by_memory, by_cpus = (explain(rig.core.why(job)[0], {}) for job in "48")
    assert by_memory.startswith("it needs 4 CPUs;")
    assert by_memory.endswith(
        "under 32 GiB free (only 24 GiB; without --memory, a task takes its CPUs' part of the node)"
    )
    assert "GiB" not in by_cpus


def test_every_resource_must_fit(cluster):
    rig = cluster("4G, 8 cpus, 2 gpus")
    for job, size in {"memory": "3G, 1 cpu, 1 gpu", "more memory": "2G, 1 cpu", "gpus": "1G, 1 cpu, 2 gpus"}.items():
        rig.submit(job, tasks(1, size))
    assert [rig.holding(job) for job in ("memory", "more memory", "gpus")] == [1, 0, 0]
    rig.end("memory")
    assert [rig.holding(job) for job in ("more memory", "gpus")] == [1, 1]


def test_tasks_go_to_their_host_or_else_its_rack(cluster):
    rig = cluster(*[node(f"n{number}", "1G, 1 cpu", rack=f"/r{number // 2}") for number in range(6)])
    rig.submit("job", tasks(3, places=(Place("n5"), Place("n5"), Place(rack="/r1"))))
    assert rig.nodes_of("job") == ["n5", "n4", "n2"]


def test_a_failed_task_is_retried_as_often_as_its_job_allows(cluster):
    rig = cluster("8G, 8 cpus")
    rig.submit("job", retries=1)
    rig.end("job", exit_code=3)
    assert rig.running["job", 0].attempt == 1
    rig.end("job", exit_code=3)
    assert (rig.fact("job").state, rig.fact("job").message) == ("failed", "it exited with code 3")


def test_a_nodes_fault_is_retried_for_free_but_only_a_few_times(cluster):
    rig = cluster("8G, 8 cpus", settings={"scheduler.free_retries": 2})
    rig.submit("job")
    while rig.holding("job"):
        rig.end("job", exit_code=None, cause="node_failure")
        rig.run(rig.now_ms / 1000 + 10)
    assert (len(rig.starts("job")), rig.fact("job").state) == (3, "failed")


def test_an_array_keeps_its_cap_spares_the_rest_and_reruns_only_failures(cluster):
    rig = cluster("8G, 8 cpus")
    rig.submit("array", tasks(5), max_running=2, seconds=10)
    assert rig.core.why("array") == [Pending("max_running")]
    rig.end("array", 1, exit_code=1)
    rig.run(100)
    assert (rig.starts("array"), rig.fact("array").state) == ([0, 0, 0, 10, 10], "failed")
    rig.tell(events.RetryJob(rig.fact("array"), [it for it in rig.facts.values() if isinstance(it, TaskFact)], True))
    assert list(rig.running) == [("array", 1)]
    rig.run(200)
    assert rig.fact("array").state == "finished"


@pytest.mark.parametrize(
    ("on", "exit_code", "runs"),
    [("success", 0, True), ("success", 1, False), ("failure", 1, True), ("failure", 0, False), ("either", 1, True)],
)
def test_a_dependant_runs_only_after_the_outcome_that_it_names(cluster, on, exit_code, runs):
    rig = cluster("8G, 8 cpus")
    rig.submit("first")
    rig.submit("second", after=(Dependency("first", on),))
    assert rig.core.why("second") == [Pending("after", ("first",))]
    rig.end("first", exit_code=exit_code)
    assert rig.fact("second").state == ("running" if runs else "killed")


def test_a_held_job_waits_and_a_raised_one_goes_first(cluster):
    rig = cluster("1G, 1 cpu")
    for job in ("running", "held", "plain", "raised"):
        rig.submit(job, seconds=10, held=job == "held")
    rig.tell(events.ChangeJob("raised", priority=5))
    rig.run(50)
    rig.tell(events.ChangeJob("held", held=False))
    assert [rig.starts(job) for job in ("raised", "plain", "held")] == [[10], [20], [50]]


def test_a_running_job_can_move_to_another_queue_and_get_more_time(cluster):
    rig = cluster("8G, 8 cpus")
    rig.submit("job", time_limit_ms=10 * SECOND)
    rig.tell(events.ChangeJob("job", queue="b", time_limit_ms=30 * SECOND))
    assert {it.queue: it.used for it in rig.core.queues() if it.used.memory_mib} == {"root": SMALL, "root.b": SMALL}
    rig.run(100)
    assert (rig.stops("job"), rig.fact("job").message) == ([(30, "timeout")], "it reached its time limit of 30 s")


def test_a_killed_job_holds_its_room_until_its_tasks_have_gone(cluster):
    rig = cluster("1G, 1 cpu")
    rig.submit("job", lingers=4)
    rig.submit("next")
    rig.tell(events.KillJob("job"))
    rig.run(10)
    assert (rig.fact("job").state, rig.starts("next")) == ("killed", [4])


def test_a_job_too_large_for_every_known_node_is_refused_with_the_figures(cluster):
    rig = cluster("8G, 8 cpus", "16G, 8 cpus")
    rig.tell(events.NodeDown("n1"))
    assert rig.submit("fits the down node", tasks(1, "16G, 1 cpu")) is None
    message = rig.submit("huge", tasks(1, "32G, 1 cpu"))
    assert "32 GiB" in message and "16 GiB" in message


def test_with_no_node_known_a_job_waits(cluster):
    rig = cluster()
    rig.submit("job", tasks(1, "64G, 1 cpu"))
    assert NoNodes(0) in rig.core.why("job")
    rig.tell(events.NodeUp(node("late", "128G, 8 cpus")))
    assert rig.nodes_of("job") == ["late"]


def test_masters_never_fill_the_cluster(cluster):
    rig = cluster("8G, 8 cpus", settings={"scheduler.master_share": 1})
    rig.tell(events.DrainNode("n0", "not yet"))
    for number in range(8):
        rig.submit(f"j{number}", tasks(1, "6G, 6 cpus"), master=SMALL, seconds=10)
    rig.tell(events.DrainNode("n0", None))
    rig.run(1000)
    assert list(rig.succeeded.values()) == [True] * 8


def test_an_open_job_gets_what_its_master_last_asked_for(cluster):
    rig = cluster("4G, 4 cpus")
    rig.submit("app", (), open=True, master=SMALL)
    rig.tell(events.RequestTasks("app", tasks(5)))
    assert (rig.holding("app"), rig.core.headroom("app").cpu_milli) == (3, 0)
    rig.tell(events.RequestTasks("app", tasks(1)))
    rig.end("app", 0, exit_code=1)
    rig.tell(events.ReleaseTask("app", 1))
    rig.run(1)
    assert (sorted(task for _, task in rig.running), rig.fact("app").state) == ([MASTER, 2, 3], "running")
    assert "16 GiB" in refusal(rig.tell(events.RequestTasks("app", tasks(1, "16G, 1 cpu"))))
    rig.end("app", MASTER)
    rig.run(2)
    assert (rig.running, rig.fact("app").state) == ({}, "finished")


def test_a_master_and_its_tasks_may_have_different_labels(cluster, policy):
    labelled = [node(label, "4G, 4 cpus", labels=(label,)) for label in ("fast", "steady")]
    rig = cluster(node("plain", "4G, 4 cpus"), *labelled, settings=LABELS if policy == "capacity" else {})
    refused = rig.submit("app", (), open=True, master=SMALL, master_label="steady")
    if policy == "fair":
        assert "no partitions" in refused
        return
    rig.tell(events.RequestTasks("app", tasks(1)), events.RequestTasks("app", tasks(1, task_label="fast")))
    assert [rig.running["app", task].node for task in (MASTER, 0, 1)] == ["steady", "plain", "fast"]


def test_a_new_master_starts_with_nothing_asked_for(cluster):
    rig = cluster("2G, 2 cpus")
    rig.submit("app", (), open=True, master=SMALL, retries=1)
    rig.tell(events.RequestTasks("app", tasks(5)))
    rig.end("app", MASTER, exit_code=1)
    rig.run(1)
    assert [(key, start.attempt) for key, start in rig.running.items()] == [(("app", MASTER), 1)]


@pytest.mark.parametrize("how", ["fails", "is evicted"])
def test_kept_tasks_outlive_their_master_and_end_with_the_last(cluster, how):
    rig = cluster(node("a", "2G, 1 cpu"))
    rig.submit("app", (), open=True, keeps_tasks=True, master=SMALL, retries=int(how == "fails"))
    rig.tell(events.NodeUp(node("b", "4G, 2 cpus")), events.RequestTasks("app", tasks(1)))
    if how == "fails":
        rig.end("app", MASTER, exit_code=1)
    else:
        rig.tell(events.DrainNode("a", "fans", evict=True))
    rig.run(1)
    assert {task: start.attempt for (_, task), start in rig.running.items()} == {0: 0, MASTER: 1}
    rig.end("app", MASTER, exit_code=1)
    rig.run(1)
    assert (rig.running, rig.fact("app").state) == ({}, "failed")


def test_a_new_master_waits_for_the_old_tasks_to_stop_and_not_for_the_cap(cluster):
    rig = cluster("4G, 4 cpus")
    rig.submit("job", tasks(2), master=SMALL, max_running=2, retries=1, lingers=5)
    rig.end("job", MASTER, exit_code=1)
    assert rig.core.why("job") == [Pending("stopping")]
