import gzip
import json
import tracemalloc

import pytest

from tests.traces.figures import figures, shapes
from treadle.model.job import Place
from treadle.model.resources import Resources

T0 = 1_700_000_000_000


def task(*attempts, id="t"):
    rows = [{"startTime": T0 + start, "finishTime": T0 + end, "hostName": host} for start, end, host in attempts]
    return {"taskID": id, "attempts": rows}


def job(id="j", submit=0, **keys):
    return {"jobID": id, "submitTime": T0 + submit, "mapTasks": [task((10, 110, "/r/a"))], **keys}


@pytest.mark.parametrize(
    ("name", "expected", "hosts"),
    [
        ("2jobs2min-rumen-jh.json", (2, 192, 3986286), 4),
        ("19-jobs.trace.json.gz", (19, 11673, 5533674756), 1536),
        ("folder-input-trace.json.gz", (59, 1108, 96797462), 784),
        ("counters-test-trace.json.gz", (2, 14, 1576615), 10),
        ("wordcount.json.gz", (1, 4, 27434), 1),
        ("wordcount2.json", (2, 8, 54868), 1),
        ("trace_12m.json.gz", (46, 447, 1697144), 7),
        ("trace_5m.json.gz", (16, 780, 2979363), 8),
        ("3m_stream_trace.json.gz", (9, 187, 1010601), 7),
        ("distcache_case5_trace.json.gz", (3, 512, 5910808), 7),
    ],
)
def test_public_traces_give_their_published_figures(read, data, name, expected, hosts):
    workload = read(data / "traces/rumen" / name)
    assert figures(workload) == expected
    assert [node.resources for node in workload.nodes] == [Resources(10240, 10000)] * hosts


def test_an_old_traces_hosts_are_those_of_its_topology(read, data):
    folder = data / "traces/rumen"
    workload = read(folder / "19-jobs.trace.json.gz", nodes=folder / "19-jobs.topology.json.gz")
    racks = {node.name: node.rack for node in workload.nodes}
    assert (len(racks), len(set(racks.values()))) == (1545, 41)
    places = {place for each in workload.jobs for _, tasks, _ in each.groups() for place in tasks.places}
    assert all(place.rack in ("", racks[place.host]) for place in places)
    assert workload.left_out == {"no attempt": 155, "no usable times": 1}


def test_a_task_is_its_last_attempt_and_reduces_follow_maps(read):
    maps = [task((0, 900, "/r/a"), (1000, 1300, "b\\.x")), task((5, 55, None))]
    keys = {"user": "ann", "queue": "etl", "jobtype": "PIG", "finishTime": T0 + 4000}
    (found,) = read([job(mapTasks=maps, reduceTasks=[task((2000, 2700, "/r/a"))], **keys)]).jobs
    (maps,), (reduces,) = found.spec.stages
    assert list(found.durations_ms) == [300, 50, 700]
    assert (maps.priority, maps.places) == (20, (Place("b.x"), Place()))
    assert (reduces.priority, reduces.places) == (10, (Place("a", "/r"),))
    assert (found.spec.user, found.spec.queue, found.spec.type, found.recorded_finish_ms) == ("ann", "etl", "PIG", 4000)


def test_gaps_are_kept_when_jobs_are_out_of_order_and_ids_repeat(read):
    jobs = [job("a", 5000), job("a", 1000), job("a#2", 3000)]
    assert [(each.spec.id, each.submit_ms) for each in read(jobs).jobs] == [("a", 0), ("a#2", 2000), ("a#3", 4000)]
    assert [each.submit_ms for each in read(jobs, baseline=T0).jobs] == [1000, 3000, 5000]
    late = read(jobs, baseline=T0 + 2000)
    assert [each.submit_ms for each in late.jobs] == [0, 1000, 3000]
    assert late.warnings == ["jobs submitted before the baseline, which start at 0 instead: 1"]


def test_sizes_are_settings_unless_the_jobs_own_are_asked_for(read):
    properties = {
        "mapreduce.map.memory.mb": "3000",
        "mapreduce.map.resource.yarn.io/gpu": "1",
        "yarn.app.mapreduce.am.resource.mb": "1536",
    }
    trace = [job(jobProperties=properties)]
    (usual,) = read(
        trace, container_size=Resources(512, 2000), master_size=Resources(256, 1000), label="ssd", nodes="2"
    ).jobs
    assert (shapes(usual), usual.spec.master, usual.spec.label) == ([[(1, 512, 2000)]], Resources(256, 1000), "ssd")
    (own,) = read(trace, sizes_from_properties=True).jobs
    assert own.spec.stages[0][0].size == Resources(3000, 1000, (("gpu", 1000),))
    assert own.spec.master == Resources(1536, 1000)


def test_unusable_tasks_are_counted_or_refused(read, refusal):
    trace = [job(mapTasks=[task(id="m0"), task((-T0, 5, "a")), task((9, 9, "a")), task((0, 5, "a"))])]
    assert read(trace).left_out == {"no attempt": 1, "no usable times": 2}
    assert refusal(trace, strict=True) == "trace0: line 1, job j, task m0: no attempt"


def test_memory_follows_the_tasks_and_not_the_file(read, save):
    padded = json.dumps(job(jobProperties={"padding": "x" * 500_000})).encode()
    path = save(gzip.compress(padded * 80, 1))
    tracemalloc.start()
    try:
        assert figures(read(path)) == (80, 80, 8000)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()
