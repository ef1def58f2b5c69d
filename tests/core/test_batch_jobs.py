"""Batch scripts, arrays of jobs, and the dependencies that Slurm's users have."""

import random

import pytest

from tests.core.rig import SECOND, Rig, node, settings_of, tasks
from treadle.core import events
from treadle.model.job import ArrayElement, Dependency
from treadle.model.reasons import Pending

BATCH = {"batch_script": True, "gang": True, "per_node": 1, "queue": ""}


@pytest.fixture
def rig():
    return Rig(settings_of({}), node("n10", "8G, 4 cpus, 2 gpus"), node("n9", "4G, 2 cpus"))


def array(rig, count, cap=None, **more):
    for index in range(count):
        rig.submit(f"e{index}", element=ArrayElement("a", index, cap), **BATCH | more)


def running(rig):
    return sorted({job for job, _ in rig.running})


@pytest.mark.parametrize(("exit_code", "succeeded"), [(0, True), (3, False)])
def test_the_script_runs_on_the_first_node_and_its_end_is_the_jobs(rig, exit_code, succeeded):
    rig.submit("job", tasks(2), **BATCH)
    assert [rig.running["job", task].node for task in (0, 1)] == ["n9", "n10"]
    rig.end("job", 0, exit_code)
    rig.run(1)
    assert rig.succeeded == {"job": succeeded}


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_job_that_requeues_itself_runs_again_however_soon_it_exits(rig, exit_code):
    rig.submit("job", tasks(2), lingers=5, **BATCH)
    rig.tell(events.RequeueJob("job"))
    rig.end("job", 0, exit_code, undisturbed=True)
    rig.run(6)
    assert ([rig.running["job", task].attempt for task in (0, 1)], rig.succeeded) == ([1, 1], {})


def test_a_requeue_outweighs_a_time_limit_that_has_just_passed(rig):
    rig.submit("job", lingers=20, time_limit_ms=10 * SECOND, **BATCH)
    rig.run(11)
    rig.tell(events.RequeueJob("job"))
    rig.run(31)
    assert rig.running["job", 0].attempt == 1


@pytest.mark.parametrize("no_requeue", [False, True])
@pytest.mark.parametrize("fault", ["drain", "node"])
def test_a_job_may_refuse_to_run_again(rig, fault, no_requeue):
    rig.submit("job", no_requeue=no_requeue, **BATCH)
    if fault == "drain":
        rig.tell(events.DrainNode(rig.running["job", 0].node, "repairs", evict=True))
    else:
        rig.end("job", 0, None, cause="node_failure")
    rig.run(5)
    assert (running(rig), rig.succeeded) == (([], {"job": False}) if no_requeue else (["job"], {}))


def test_a_whole_node_is_whatever_that_node_has(rig):
    rig.submit("small", queue="", seconds=5)
    rig.submit("job", tasks(2, whole=("cpu", "memory", "devices")), **BATCH)
    assert running(rig) == ["small"]
    rig.run(6)
    sizes = [rig.running["job", task].size for task in (0, 1)]
    assert sizes == [node("", "4G, 2 cpus").resources, node("", "8G, 4 cpus, 2 gpus").resources]
    assert len(rig.running["job", 1].devices) == 2


def test_an_arrays_cap_passes_over_elements_that_are_held(rig):
    array(rig, 5, cap=2)
    assert (running(rig), rig.core.why("e2")) == (["e0", "e1"], [Pending("max_running")])
    rig.tell(events.ChangeJob("e2", held=True))
    rig.end("e0")
    assert running(rig) == ["e1", "e3"]
    rig.tell(events.ChangeJob("e2", held=False))
    assert running(rig) == ["e1", "e3"]
    rig.end("e3")
    assert running(rig) == ["e1", "e2"]


@pytest.mark.parametrize(
    ("on", "exit_codes", "runs"),
    [
        ("success", (0, 0), True),
        ("success", (1, 0), False),
        ("failure", (1, 0), True),
        ("failure", (0, 0), False),
        ("either", (1, 1), True),
    ],
)
def test_a_job_waits_for_a_whole_array(rig, on, exit_codes, runs):
    array(rig, 2)
    rig.submit("then", after=(Dependency("a_*", on),), **BATCH)
    for index, exit_code in enumerate(exit_codes):
        assert "then" not in running(rig)
        rig.end(f"e{index}", 0, exit_code)
    assert (running(rig), "then" in rig.succeeded) == ((["then"], False) if runs else ([], True))


def test_a_job_waits_for_the_start_of_another_and_then_a_delay(rig):
    rig.submit("first", held=True, **BATCH)
    rig.submit("then", after=(Dependency("first", "start", 60 * SECOND),), **BATCH)
    rig.run(100)
    rig.tell(events.ChangeJob("first", held=False))
    rig.run(159)
    assert running(rig) == ["first"]
    rig.run(160)
    assert running(rig) == ["first", "then"]


@pytest.mark.parametrize(("exit_codes", "runs"), [((0,), True), ((1, 0), True), ((1, 1), False)])
def test_one_of_several_alternatives_is_enough(rig, exit_codes, runs):
    array(rig, 2)
    rig.submit("then", after=(Dependency("e0", any_of=1), Dependency("e1", any_of=1)), **BATCH)
    for index, exit_code in enumerate(exit_codes):
        assert "then" not in running(rig) and "then" not in rig.succeeded
        rig.end(f"e{index}", 0, exit_code)
    assert ("then" in running(rig), "then" in rig.succeeded) == (runs, not runs)


@pytest.mark.parametrize("seed", range(20))
def test_under_any_commands_an_array_keeps_to_its_cap_and_ends(rig, seed):
    rng = random.Random(seed)
    size = tasks(rng.choice((1, 2)), whole=rng.choice(((), ("cpu",), ("memory", "devices"))))
    for index in range(8):
        rig.submit(f"e{index}", size, element=ArrayElement("a", index, 2), seconds=9, lingers=2, **BATCH)
    rig.submit("then", after=(Dependency("a_*", rng.choice(("start", "either")), 3 * SECOND),), seconds=1, **BATCH)
    for second in range(40):
        job = f"e{rng.randrange(8)}"
        hold = events.ChangeJob(job, held=rng.random() < 0.5)
        rig.tell(rng.choice((hold, hold, events.RequeueJob(job), events.RequeueJob(job), events.KillJob(job))))
        rig.run(second)
        assert len(set(running(rig)) - {"then"}) <= 2
    rig.tell(*(events.ChangeJob(f"e{index}", held=False) for index in range(8)))
    rig.run(500)
    assert len(rig.succeeded) == 9 and rig.succeeded["then"]
