import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treadle
from treadle import InputError, TreadleError
from treadle.whatif.sweep.axes import Search, read_axis
from treadle.whatif.variant import Variant
from treadle.whatif.workers import worker_pool

TEN_AT_ONCE = "id,submit,duration,cpus\n" + "".join(f"j{number},0,10m,1\n" for number in range(10))
BUSY = "id,submit,duration,tasks\n" + "".join(f"j{number},{number},{number % 7 + 1}m,4\n" for number in range(300))
GRID = ("--nodes", "4", "--vary", "nodes=4..15")


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


@pytest.fixture
def ten(write):
    return treadle.load_scenario(write("jobs.csv", TEN_AT_ONCE), nodes="1 x 8G, 2 cpus")


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("k=1, 2,4", "1|2|4"),
        ("k=1,3..5", "1|3|4|5"),
        ("k=30..10:10%", "30%|20%|10%"),
        ("k=0.1..0.4", "0.1|0.2|0.3|0.4"),
        ("k=1..2:0.5h", "1h|1.5h|2h"),
        ("k=64G, 4 cpus; 8..9 gpus", "64G, 4 cpus|8 gpus|9 gpus"),
        ("nodes=+0..1 x 64G, 4 cpus", "+0 x 64G, 4 cpus|+1 x 64G, 4 cpus"),
        ("conf=../a,../b", "../a|../b"),
        ({"k": range(2)}, "0|1"),
    ],
)
def test_values(axis, values):
    assert [change.partition("=")[2] for (change,) in read_axis(axis)] == values.split("|")


def test_keys_move_together():
    assert read_axis(["a=30,40", "b=70,60", "c=1"]) == [("a=30", "b=70", "c=1"), ("a=40", "b=60", "c=1")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nodes"], "KEY=1,2,4"),
        (["nodes=+1..+4"], "a range is"),
        (["queues.a.max_time=1h..4h"], "a range is"),
        (["nodes=1..4:0"], "more than 0"),
        (["nodes=1..999999999999"], "limit of 100,000"),
        (["nodes=1..1000", "load=1..1000"], "1,000,000 points"),
        ([["nodes=1..3", "load=1,2"]], "nodes has 3 and load has 2"),
        (["queues.default.weight=1,0"], "with queues.default.weight=0"),
        ([], "nothing to sweep"),
    ],
)
def test_mistakes_are_named(ten, arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.sweep(ten, *arguments)


@given(st.integers(1, 5000), st.integers(0, 5000))
def test_a_search_finds_the_first_that_passes_in_few_tries(count, first):
    search, tried = Search(count), []
    while probes := search.probes():
        tried += probes
        for probe in probes:
            search.learn(probe, probe >= first)
    assert search.found == (first if first < count else None)
    assert len(tried) == len(set(tried)) <= 24


def test_the_smallest_cluster_for_each_size_of_node(ten):
    result = treadle.sweep(ten, "nodes=1 x 8G, 2 cpus; 1 x 8G, 4 cpus", find="nodes=1..200", goals="max wait < 1m")
    assert [answer.changes[1] for answer in result.answers] == ["nodes=5", "nodes=3"]
    assert treadle.sweep(ten, find="nodes=1..200", goals="max wait <= 10m").answers[0].name == "nodes=3"


def test_a_rejected_job_fails_any_goal(write):
    scenario = treadle.load_scenario(write("jobs.csv", TEN_AT_ONCE + "wide,0,1m,16\n"), nodes="1 x 64G, 16 cpus")
    result = treadle.sweep(scenario, "nodes=1 x 64G, 10..16:3 cpus", goals="median wait < 1m")
    assert [(row["median_wait_ms"], row["missed"]) for row in result.rows()] == [(0, "1 job rejected")] * 2 + [(0, "")]
    assert result.answers == result.points[-1:]


def test_a_stuck_job_fails_any_goal(lab):
    (point,) = treadle.sweep(lab, "nodes=2", goals="p95 wait < 1000d").points
    assert point.missed == ["3 jobs stuck"]


def test_the_command(run, write, tmp_path):
    trace = ("sweep", write("jobs.csv", TEN_AT_ONCE), "--nodes", "1 x 8G, 2 cpus", "--goal", "max wait < 1m")
    stdout, _ = run(*trace, "--vary", "nodes=+3..4 x 8G, 2 cpus", "--out", "sweep.csv")
    assert stdout.startswith("nodes=+4 x 8G, 2 cpus is the first to meet the goal")
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert [(row["nodes"], row["max_wait_ms"]) for row in rows] == [
        ("'+3 x 8G, 2 cpus", "600000"),
        ("'+4 x 8G, 2 cpus", "0"),
    ]
    assert run(*trace, "--find", "nodes=1..4", code=1)[0].startswith("None of the 4 tried meets the goal")


def test_the_trace_is_read_once(write):
    trace = write("jobs.csv", TEN_AT_ONCE)
    scenario = treadle.load_scenario(trace, nodes="1 x 8G, 2 cpus")
    trace.unlink()
    assert [row["max_wait_ms"] for row in treadle.sweep(scenario, "nodes=3,5", workers=2).rows()] == [600_000, 0]


# Faults.


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A trace, and what a sweep of it gives on one core."""
    trace = tmp_path_factory.mktemp("busy") / "jobs.csv"
    trace.write_text(BUSY)
    result = treadle.sweep(treadle.load_scenario(trace, nodes=GRID[1]), GRID[3], workers=1)
    return trace, [
        (point.name, point.summary.makespan_ms, point.summary.overall.wait.mean_ms) for point in result.points
    ]


def figures(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return [
        (point["changes"][0], point["summary"]["makespan_ms"], point["summary"]["overall"]["wait"]["mean_ms"])
        for point in json.loads(stdout)["points"]
    ]


def kept(tmp_path):
    return list(tmp_path.glob("cache/treadle/sweeps/*"))


def test_a_lost_worker_costs_only_time(busy, start, tmp_path):
    process = start("sweep", busy[0], *GRID, "--workers", 2, "--json")
    until(lambda: kept(tmp_path))
    psutil.Process(process.pid).children()[0].kill()
    assert figures(process) == busy[1]


def _die(_):
    os._exit(1)


def test_workers_that_always_die_are_given_up(ten):
    with worker_pool(_die, ten, 2) as run_variants, pytest.raises(TreadleError, match="workers keep dying"):
        list(run_variants([Variant(), Variant()]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_resumes_and_leaves_nothing_behind(busy, start, run, tmp_path, number):
    words = ("sweep", busy[0], *GRID, "--workers", 2, "--json")
    process = start(*words)
    until(lambda: len(kept(tmp_path)) >= 2)
    workers = psutil.Process(process.pid).children()
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]  # which returns only once the workers have let go of the pipes
    assert len(workers) == 2
    earlier = len(kept(tmp_path))

    assert "Resumed" not in run("sweep", busy[0], *GRID[:3], "nodes=4,5", "--set", "scheduler.grace=1s")[1]
    assert len(kept(tmp_path)) == earlier
    process = start(*words)
    assert figures(process) == busy[1]
    assert re.search(r"Resumed, with \d+ replay", process.communicate()[1])
    assert not kept(tmp_path)


@pytest.fixture
def dask(tmp_path):
    """The address of a real scheduler, its process, and that of one of its two workers."""
    from distributed import Client

    file, processes = tmp_path / "scheduler.json", []

    def launch(role, *words):
        command = [sys.executable, "-m", "dask", role, "--scheduler-file", file, "--host", "127.0.0.1", *words]
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        processes.append(subprocess.Popen([*command, *quiet], cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        launch("scheduler", "--port", "0")
        for _ in range(2):
            launch("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        with Client(scheduler_file=file, set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, *processes[:2]
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()


def test_dask_gives_the_same_results_though_a_worker_is_lost(busy, dask, start, tmp_path, lab):
    address, scheduler, worker = dask
    search = {"find": "nodes=1..20", "goals": "p95 wait < 1h"}
    assert treadle.sweep(lab, dask=address, **search).points == treadle.sweep(lab, **search).points
    with pytest.raises(InputError, match="with mode=yarn"):
        treadle.sweep(lab, "mode=native,yarn", dask=address)

    process = start("sweep", busy[0], *GRID, "--dask", address, "--json")
    until(lambda: kept(tmp_path))
    worker.kill()
    assert figures(process) == busy[1]

    process = start("sweep", busy[0], *GRID, "--dask", address)
    until(lambda: kept(tmp_path))
    scheduler.kill()
    assert (stderr := process.communicate()[1]).endswith("treadle: the Dask scheduler has gone\n")
    assert "Traceback" not in stderr
    assert kept(tmp_path)


@pytest.mark.parametrize("address", ["", "foo://head:1", "head"])
def test_what_is_no_address_is_refused(ten, address):
    with pytest.raises(InputError, match="is not the address"):
        treadle.sweep(ten, "nodes=1,2", dask=address)
