"""Traces of batch systems and of generators."""

import json
from statistics import mean, stdev

import pytest

from tests.traces.figures import figures, shapes
from treadle.model.resources import Resources

SACCT = """JobID|JobName|User|Partition|Submit|Eligible|Start|End|Timelimit|NNodes|NCPUS|ReqMem|AllocTRES|NodeList
7|"a|b|ann|gpu|2024-03-01T10:00:00|2024-03-01T10:05:00|2024-03-01T10:06:00|2024-03-01T10:16:00|1-00:00:00|2|8|2Gc|cpu=8,gres/gpu:a100=4,node=2|g[08-09]
7.batch|batch|||2024-03-01T10:06:00|2024-03-01T10:06:00|2024-03-01T10:06:00|2024-03-01T10:16:00||1|4|||g08
8_1|c|bo|cpu|2024-03-01T10:07:00|Unknown|2024-03-01T10:07:00|2024-03-01T10:09:00|01:00|1|2|3000Mn||g09
9|d|bo|cpu,gpu|2024-03-01T10:08:00|2024-03-01T10:08:00|None|2024-03-01T10:09:00|UNLIMITED|1|1|0?||None assigned
"""


def test_sacct(read):
    workload = read(SACCT)
    gang, single = workload.jobs
    assert (gang.spec.name, gang.spec.gang, gang.spec.per_node, gang.spec.time_limit_ms) == (
        '"a|b',
        True,
        1,
        86_400_000,
    )
    assert gang.spec.stages[0][0].size == Resources(8192, 4000, (("gpu", 2000),))
    assert (gang.recorded_start_ms, list(gang.durations_ms)) == (60_000, [600_000] * 2)
    assert (single.submit_ms, shapes(single), single.spec.time_limit_ms) == (120_000, [[(1, 3000, 2000)]], 120_001)
    assert [(node.name, node.resources.cpu_milli) for node in workload.nodes] == [("g08", 4000), ("g09", 6000)]
    assert workload.left_out == {"never started": 1}
    assert read(SACCT, SACCT.replace("\n", "|\n")).jobs == workload.jobs


@pytest.mark.parametrize(
    "text", ["JobID|JobName|AllocCPUS|State\n1|a|2|FAILED\n", "JobID    Start End\n-------- ----- ---\n"]
)
def test_sacct_says_how_to_save_what_is_missing(refusal, text):
    assert "save it with: TZ=UTC sacct -a -X -P -D" in refusal(text)


@pytest.mark.parametrize(
    ("name", "jobs", "resource", "seconds"),
    [
        ("sacct/xdmod-phillips.log", 4024, "cpu", 42_364_758),
        ("sacct/slurm2sql-test-data1.csv", 2, "cpu", 25_627),
        ("swf/hpc2n.swf", 3145, "cpu", 503_655_194),
        ("gpu-other/philly_103959.csv", 876, "gpu", 154_137_879),
    ],
)
def test_public_traces_hold_their_published_work(read, data, name, jobs, resource, seconds):
    workload = read(data / "traces" / name)
    assert (len(workload.jobs), sum(job.work()[resource] for job in workload.jobs)) == (jobs, seconds * 10**6)


def test_swf(read, refusal):
    header = "; UnixStartTime: 1000000000\n; MaxNodes: 2\n; MaxProcs: 5\n"
    line = "1 10 5 60.5 3 -1 2048 3 100 -1 1 7 1 -1 2 1 -1 -1\n"
    workload = read(header + line)
    (job,) = workload.jobs
    assert (job.spec.gang, job.spec.user, job.spec.queue, shapes(job)) == (True, "user7", "queue2", [[(3, 2, 1000)]])
    assert (workload.baseline_ms, job.recorded_start_ms, job.recorded_finish_ms) == (1_000_000_010_000, 5000, 65_500)
    assert [node.resources.cpu_milli for node in workload.nodes] == [2000, 3000]
    assert refusal(header + line + line[:20]) == "trace0: line 5: the file is cut off"
    assert refusal(header + line.replace("60.5", "-7")) == "trace0: line 4, run: '-7' is neither an amount nor -1"


def test_phillys_log(read):
    servers = [{"ip": name, "gpus": ["gpu0", "gpu1"]} for name in ("m1", "m2")]
    attempts = [
        {"start_time": f"2017-10-07 0{n}:00:00", "end_time": f"2017-10-07 0{n}:0{n}:00", "detail": servers}
        for n in (2, 3)
    ]
    job = {
        "jobid": "a",
        "vc": "ee9e8c",
        "user": "ce2f4c",
        "submitted_time": "2017-10-07 01:00:00",
        "attempts": attempts,
    }
    workload = read(json.dumps([job, job | {"jobid": "b", "attempts": []}], indent=4))
    (found,) = workload.jobs
    assert (found.spec.queue, found.spec.gang, list(found.durations_ms)) == ("ee9e8c", True, [180_000] * 2)
    assert (found.work()["gpu"], workload.left_out) == (4000 * 180_000, {"no attempt": 1})


def test_swim_is_modelled_from_its_bytes(read, data):
    workload = read("a\t5\t5\t268435457\t0\t0\nb\t9\t4\t0\t2147483648\t0\n", per_second_mib=128, task_startup_ms=1000)
    assert [(job.submit_ms, list(job.durations_ms)) for job in workload.jobs] == [
        (0, [1666] * 3),
        (4000, [17_000, 9000, 9000]),
    ]
    assert "replay.per_second" in workload.notes[0]
    for block_mib, maps in ((128, 205_713), (64, 406_005)):
        jobs = read(data / "traces/swim/FB-2009_samples_24_times_1hr_0.tsv", block_mib=block_mib).jobs
        assert (len(jobs), sum(job.spec.stages[0][0].count for job in jobs)) == (5894, maps)


def test_a_file_with_no_header_loses_no_row_to_a_title(read, refusal):
    clean = "a\t5\t5\t1073741824\t0\t0\n"
    assert (
        read("Day 1 of 2\n" + clean.replace("1073741824", "1,073,741,824"))
        == read(clean.replace("\t", ";"))
        == read(clean)
    )
    assert refusal("b\tn/a\t5\t1\t0\t0\n" + clean).startswith("trace0: line 1, submit: 'n/a' is not")


def test_dynoyarns_requests_are_stages(read, data):
    first, second = read(data / "traces/dynoyarn/workload-example.json").jobs
    assert (first.spec.master, second.submit_ms) == (Resources(4096, 2000), 80)
    assert shapes(second) == [[(2, 4096, 1000)], [(2, 8192, 2000)]]
    assert list(second.durations_ms) == [13262, 41329, 13292, 13292]


def test_both_styles_of_synth(read, data):
    for name in ("syn.json", "syn_generic.json"):
        workload = read(data / "traces/synth" / name)
        assert (len(workload.jobs), len(workload.nodes), len({node.rack for node in workload.nodes})) == (10, 20, 5)
        assert {tuple(stage[0][1:] for stage in shapes(job)) for job in workload.jobs} == {((1024, 1000), (2048, 2000))}
        assert all(1000 <= job.submit_ms < 60_000 for job in workload.jobs)
        assert read(data / "traces/synth" / name) == workload
    streams = read(data / "traces/synth/syn_stream.json")
    assert (figures(streams), {job.spec.service for job in streams.jobs}) == ((5, 10, 600_000), {True})


def synth(time):
    group = {"count": {"val": 4000}, "time": time, "max_memory": {"val": 1}, "max_vcores": {"val": 1}}
    return [
        {
            "num_jobs": 1,
            "workloads": [{"job_classes": [{"tasks": [group]}], "time_distribution": [{"time": 3, "weight": 1}]}],
        }
    ]


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ({"val": 6000, "std": 3000}, (6000, 3000)),
        ({"val": 6000, "std": 0}, (6000, 1000)),
        ({"val": 6000, "std": 500, "dist": "NORM"}, (6000, 500)),
        ({"discrete": ["1000", "6000"], "weights": [4, 1]}, (2000, 2000)),
    ],
)
def test_synths_distributions(read, time, expected):
    durations_ms = read(synth(time)).jobs[0].durations_ms
    assert (mean(durations_ms), stdev(durations_ms)) == pytest.approx(expected, rel=0.06)


def test_a_bad_distribution_is_named(refusal):
    assert refusal(synth({"std": 1})) == "trace0: line 1: give either val or discrete - at $.tasks[0].time"
