"""Nodes that no job can tell apart are played as one."""

import random

import pytest

from treadle.model.errors import InputError
from treadle.replay.pooling import POOLED
from treadle.whatif.load import load_scenario, replay_trace
from treadle.whatif.why.replayed import why

APART = ["replay.pool_nodes=false"]


@pytest.fixture
def log(tmp_path):
    def write(jobs, nodes=4, processors=16):
        """Each job is its submission, run time, width, and KiB for each processor."""
        rows = [
            f"{id} {submit} 0 {run} {width} -1 -1 {width} -1 {kib} 1 1 1 -1 -1 -1 -1 -1\n"
            for id, (submit, run, width, kib) in enumerate(jobs, 1)
        ]
        path = tmp_path / "log.swf"
        path.write_text(f"; MaxNodes: {nodes}\n; MaxProcs: {processors}\n" + "".join(rows))
        return path

    return write


def test_jobs_start_when_they_would_on_separate_nodes(log):
    dice = random.Random(1)
    trace = log([(number * 20, dice.randint(1, 200), 5, -1) for number in range(60)])  # none can overtake
    together, apart = replay_trace(trace), replay_trace(trace, overrides=APART)
    assert together.jobs() == apart.jobs() and together.summary.overall.wait.mean_ms > 0
    assert (together.summary.containers, apart.summary.containers) == (60, 300)
    assert (together.summary.tasks, together.summary.nodes) == (300, 4)
    assert together.summary.overall.use == apart.summary.overall.use
    assert POOLED in together.summary.notes and POOLED not in apart.summary.notes


def test_a_job_costs_one_container_however_wide(log):
    trace = log([(0, 10, 99_999, -1)] * 1000, nodes=100, processors=100_000)
    rows = replay_trace(trace).containers()
    assert [(row["vcores"], row["allocated_ms"]) for row in rows] == [(99_999, n * 10_000) for n in range(1000)]
    with pytest.raises(InputError, match="on separate nodes, the jobs have more than the limit of 50,000,000 tasks"):
        replay_trace(trace, overrides=APART)


@pytest.mark.parametrize(
    ("nodes", "pooled", "second_start_ms"),
    [
        ("2 x 8G, 4 cpus", True, 0),
        ("3 x 3G, 4 cpus", False, 10_000),  # the sum of their memory would hold both jobs
        ("2 x 8G, 4 cpus, 1 gpu", False, 0),
        ("1 x 8G, 2 cpus + 1 x 8G, 4 cpus, label=other", False, 10_000),
    ],
)
def test_nodes_that_a_job_can_tell_apart_stay_apart(log, nodes, pooled, second_start_ms):
    replay = replay_trace(log([(0, 10, 2, 2 << 20)] * 2), nodes=nodes)
    assert (replay.record.pooled, replay.jobs()[1]["start_ms"]) == (pooled, second_start_ms)


def test_a_window_that_cuts_a_running_job_is_still_pooled(log):
    replay = replay_trace(log([(0, 100, 16, -1), (60, 10, 3, -1)]), start="50s")
    assert [(row["vcores"], row["allocated_ms"]) for row in replay.containers()] == [(16, 0), (3, 50_000)]


def test_why_tries_more_nodes_on_a_pool(log):
    answer = why(load_scenario(log([(0, 1000, 16, -1), (10, 10, 8, -1)])), 2)
    assert answer.start_ms == 1_000_000 and "one more node like pool" in str(answer)
