"""History files, REST replies and Spark's logs, and how the sources of one application are joined."""

import gzip
import json
import shutil

import pytest

from tests.traces.figures import figures, shapes
from treadle.model.resources import Resources

APP = "application_1798221740913_"


@pytest.fixture
def run(data):
    """One run of a real cluster."""
    return data / "yarn-3.4.1"


@pytest.mark.parametrize(
    ("pattern", "queue", "expected", "turnaround_ms"),
    [
        ("job_1329348432655*", "default", (1, 12, 100291), 25374),
        ("job_1416424547277*", "default", (1, 2, 5956), 10152),
        ("job_2.4.0-FAILED*", "unfunded", (1, 1, 3202), 27010),
        ("job_1393307629410*", "default", (1, 1, 27640), 36359),
        ("job_1526555215992*", "default", (1, 2, 4308), 15622),
    ],
)
def test_public_history_files(read, data, pattern, queue, expected, turnaround_ms):
    workload = read(*(data / "traces/jhist").glob(pattern))
    assert figures(workload) == expected
    assert (workload.jobs[0].spec.queue, workload.jobs[0].recorded_finish_ms) == (queue, turnaround_ms)
    assert any("no _conf.xml" in note for note in workload.notes)


def test_a_binary_history_file_takes_its_sizes_from_its_configuration(read, run):
    (job,) = read(run / "jhist").jobs
    assert list(job.durations_ms) == [3692, 4074, 3690, 3375, 3370]
    assert shapes(job) == [[(3, 400, 1000)], [(2, 1024, 1000)]]
    assert (job.spec.user, job.spec.queue, job.recorded_finish_ms) == ("alice", "root.prod", 18502)


@pytest.mark.parametrize("kept", [0.001, 0.1, 0.5, 0.99])
def test_a_history_file_that_is_cut_off(refusal, run, data, kept):
    for path in (*run.glob("jhist/*.jhist"), *data.glob("traces/jhist/*TeraGen*")):
        content = path.read_bytes()
        assert "the file is cut off" in refusal(content[: int(len(content) * kept)])


def test_an_uber_job_is_only_its_master(read, data):
    text = next(data.glob("traces/jhist/*TeraGen*")).read_text().replace('"uberized":false', '"uberized":true')
    (job,) = read(text).jobs
    assert shapes(job) == [[(1, 0, 0)]]
    assert job.durations_ms[0] == job.recorded_finish_ms - job.recorded_start_ms


@pytest.mark.parametrize("name", ["apps.json", "apps.xml"])
def test_an_application_holds_its_recorded_totals(read, run, name):
    workload = read(run / "rest" / name, master_size=Resources(512, 1000))
    jobs = {job.spec.id.removeprefix(APP): job for job in workload.jobs}
    assert [(id, job.spec.user, job.spec.queue) for id, job in jobs.items()] == [
        ("0001", "alice", "root.prod"),
        ("0002", "alice", "root.prod"),
        ("0003", "bob", "root.dev"),
        ("0004", "bob", "root.dev"),
        ("0005", "bob", "root.dev"),
    ]
    assert (jobs["0005"].spec.master, jobs["0005"].recorded_start_ms) == (Resources(1024, 1000), None)
    assert jobs["0001"].work()["memory"] == pytest.approx(42_709_000, rel=0.001)
    assert max(jobs["0001"].durations_ms) == 17695
    assert jobs["0004"].work()["gpu"] > 10_000 * 1000


def test_saved_nodes(read, run, data):
    (node,) = read(run / "rest/apps.json", run / "rest/nodes.json").nodes
    assert (node.name, node.resources) == ("node1", Resources(8192, 8000, (("gpu", 2000),)))
    assert {each.key: each.value for each in node.attributes} == {
        "rm.yarn.io/os": "linux",
        "rm.yarn.io/gpu-model": "A100",
    }
    labels = '{"nodeLabelInfo":{"name":"fpga","exclusivity":"false"}}'
    nodes = read(run / "rest/apps.json", data / "traces/rm-rest/cdp-nodes.json", labels).nodes
    assert [(each.labels, each.exclusive) for each in nodes] == [(("gpu",), True), (("gpu",), True), (("fpga",), False)]


def test_each_application_counts_once_and_its_richest_source_wins(read, run):
    sources = [run / "rest/apps.json", run / "rm-log", run / "jhist"]
    workload = read(*sources)
    assert [job.spec.id for job in workload.jobs] == ["job_1798221740913_0001", *(f"{APP}000{n}" for n in range(2, 6))]
    assert shapes(workload.jobs[0]) == shapes(read(run / "jhist").jobs[0])
    assert shapes(workload.jobs[2]) == [[(1, 0, 0), (2, 1536, 1000)]]
    assert workload.jobs[0].recorded_mib_ms == 42_709_000
    assert read(*reversed(sources)).jobs == workload.jobs == read(run).jobs


@pytest.mark.parametrize(
    ("name", "executors", "size", "span_ms"),
    [
        ("eventlog_4nodes_8cores_dynamic_alloc.zstd", 15, Resources(28672, 4000, (("gpu", 1000),)), 205291),
        ("nds_q66_gpu.zstd", 8, Resources(32768, 16000, (("gpu", 1000),)), 109540),
    ],
)
def test_a_spark_container_is_an_executor(read, data, name, executors, size, span_ms):
    (job,) = read(data / "traces/spark" / name).jobs
    ((session, *bursts),) = job.spec.stages
    assert (sum(burst.count for burst in bursts), {burst.size for burst in bursts}) == (executors, {size})
    assert (session.kind, job.durations_ms[0], job.recorded_finish_ms) == ("am", span_ms, span_ms)
    assert (len(bursts) > 1) == ("dynamic" in name)


def test_a_rolled_spark_log_is_one_application(read, refusal, save, data):
    whole = data / "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.gz"
    lines = gzip.decompress(whole.read_bytes()).splitlines(keepends=True)
    later = save(b"".join(lines[300:]), "rolled/events_10_application_1_2")
    assert "no ApplicationStart event" in refusal(later)
    save(b"".join(lines[:300]), "rolled/events_9_application_1_2")
    assert read(later.parent).jobs == read(whole).jobs


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_spark_log_that_is_still_being_written_counts_as_far_as_it_goes(read, refusal, save, data, pack):
    whole = gzip.decompress((data / "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.gz").read_bytes())
    cut = pack(whole[: len(whole) // 2])[:-10]
    assert "cut off" in refusal(save(cut, "application_1_2"))
    save(whole[: whole.index(b"\n") + 9], "logs/application_1_3.inprogress")
    workload = read(save(cut, "logs/application_1_2.inprogress").parent)
    assert [job.spec.id for job in workload.jobs] == ["application_1707709865217_0493"]
    assert "had not ended" in workload.notes[0]
    assert workload.warnings == ["Spark logs passed over, as their application has yet to start: 1"]
    save("", "rolled/appstatus_application_1_2.inprogress")
    assert read(save(cut, "rolled/events_1_application_1_2").parent).jobs == workload.jobs


def test_the_manager_knows_when_a_spark_job_was_submitted(read, data, tmp_path):
    started_ms = 1727965992605
    times = {"startedTime": started_ms - 60_000, "launchTime": started_ms - 5000, "finishedTime": started_ms + 206_000}
    reply = json.dumps({"app": {"id": "application_1707709865217_0493", "memorySeconds": 10**7, **times}})
    (job,) = read(shutil.copy(next(data.glob("traces/spark/*.gz")), tmp_path / "log"), reply).jobs
    assert (job.submit_ms, job.recorded_start_ms, job.recorded_finish_ms) == (0, 55_000, 265_291)
    assert len(job.durations_ms) == 16


def test_xml_expands_no_entity(read, save):
    secret = save("hush", "secret")
    app = "<id>a</id><name>&x;</name><startedTime>1</startedTime>"
    app += "<elapsedTime>9</elapsedTime><memorySeconds>1</memorySeconds>"
    text = f'<!DOCTYPE apps [<!ENTITY x SYSTEM "{secret.as_uri()}">]><apps><app>{app}</app></apps>'
    assert read(text, format="rest").jobs[0].spec.name == ""
