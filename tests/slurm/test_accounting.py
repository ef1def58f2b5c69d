"""The manager's records of jobs: states follow from typed causes."""

import msgspec
import pytest

from treadle.manager.accounting import records_of
from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation, Tally
from treadle.model.facts import JobFact, Room, TaskFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.resources import Resources
from treadle.protocol.agent import Attempt
from treadle.protocol.client import Submit
from treadle.protocol.program import Program

SIZE = Resources(1024, 1000)


def records(state, task_state, allocations, *, gang=True, **more):
    """Of a job with two tasks. Each allocation is given as its task, attempt, start, end and cause."""
    spec = JobSpec("1", ((Tasks(2, SIZE),),), gang=gang)
    fact = JobFact("1", spec, "root.default", 0, 1, state, message="it ran out of memory at its time limit", **more)
    job = ManagedJob(fact, Tally({}), msgspec.json.encode(Submit(program=Program(("true",)))).decode())
    for task, attempt, start_ms, finish_ms, cause in allocations:
        allocation = Allocation(Attempt("1", task, attempt), f"n{task}", SIZE, (), start_ms, finish_ms, cause=cause)
        allocation.kill_ms = 99 if cause and not finish_ms else None
        job.add_allocation(allocation)
        job.tasks[task] = TaskFact(f"1/{task}", "1", task, task_state, attempt, Room("", SIZE), 0, start_ms)
    return list(records_of(job, 50, private=False, earlier_runs=True, steps=False))


@pytest.mark.parametrize(
    ("cause", "expected"),
    {
        "exited": "FAILED",
        "not_started": "FAILED",
        "timeout": "TIMEOUT",
        "out_of_memory": "OUT_OF_MEMORY",
        "preempted": "PREEMPTED",
        "node_failure": "NODE_FAIL",
        "device": "NODE_FAIL",
    }.items(),
)
def test_a_failure_is_named_by_its_cause_on_any_node(cause, expected):
    (record,) = records("failed", "failed", [(0, 0, 10, 20, "gang"), (1, 0, 10, 19, cause)])
    assert (record.state, record.elapsed_ms, record.nodes, record.details) == (expected, 10, ("n0", "n1"), None)


@pytest.mark.parametrize(
    ("state", "end_ms", "expected"),
    [
        ("running", None, ["COMPLETING"]),
        ("waiting", 20, ["PREEMPTED", "PENDING"]),
        ("killed", 20, ["PREEMPTED", "CANCELLED"]),
    ],
)
def test_only_an_earlier_run_shows_a_preemption_that_was_survived(state, end_ms, expected):
    found = records(state, "waiting", [(0, 0, 10, 20, "preempted"), (1, 0, 10, end_ms, "preempted")])
    assert [record.state for record in found] == expected


def test_tasks_that_ran_one_by_one_are_one_record_of_the_most_that_they_held():
    (record,) = records("finished", "done", [(0, 0, 10, 20, "exited"), (1, 0, 20, 35, "exited")], gang=False)
    assert (record.state, record.elapsed_ms, record.granted) == ("COMPLETED", 25, SIZE)
