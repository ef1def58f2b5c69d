import gzip
import re
import tracemalloc

import pytest

from tests.oracle import hadoop
from tests.traces import logs
from tests.traces.figures import shapes
from tests.traces.logs import T0_MS, application_lines, container_lines
from treadle.model.resources import Resources


@pytest.fixture
def real(data):
    return (data / "yarn-3.4.1/rm-log/resourcemanager.log").read_text()


def application(number, submit_s, finish_s, *containers, **fields):
    """Each container is its grant and end in seconds, and perhaps its size and ending."""
    id = f"{T0_MS}_{number:04}"
    lines = application_lines(id, submit_s * 1000, finish_s * 1000, **fields)
    for serial, (start_s, end_s, *more) in enumerate([(submit_s, finish_s), *containers], 1):
        options = dict(zip(("size", "ending"), more, strict=False))
        lines += container_lines(f"{id}_01_{serial:06}", start_s * 1000, end_s * 1000, **options)
    return "".join(sorted(lines))


def waves(job):
    """For each stage, the count and the delay in seconds of each group."""
    return [[(each.count, each.delay_ms // 1000) for each in stage if each.kind != "am"] for stage in job.spec.stages]


def test_a_real_log(read, real):
    workload = read(real)
    count, failed, killed, running, starved = workload.jobs
    assert (starved.spec.master, starved.recorded_start_ms) == (Resources(1024, 1000), None)
    assert running.recorded_finish_ms - starved.submit_ms == 20_990  # to the log's last line
    assert list(count.durations_ms) == [4463, 4555, 4122, 5558, 4488]
    assert shapes(count) == [[(3, 512, 1000), (2, 1024, 1000)]]
    assert (count.spec.name, count.spec.user, count.spec.queue) == ("word count", "alice", "root.prod")
    assert (count.recorded_start_ms, count.recorded_finish_ms, count.recorded_mib_ms) == (368, 18680, 42_709_000)
    assert (waves(failed), list(killed.durations_ms[1:])) == ([[]], [11254, 10245])
    assert running.spec.stages[0][1].size == Resources(2048, 1000, (("gpu", 1000),))
    assert workload.left_out == {"handed back unused": 2}
    assert [(node.name, node.resources) for node in workload.nodes] == [
        ("node1", Resources(8192, 8000, (("gpu", 2000),)))
    ]


def test_rotated_repeated_and_otherwise_laid_out_logs_give_the_same_jobs(read, real):
    lines = real.splitlines(keepends=True)
    ambari = re.sub(r" (INFO|WARN) org\S*\.(\w+\.[\w$]+): ", r" \1  \2 (File.java:handle(12)) - ", real)
    short = re.sub(r"(?m)^20(\d\d)-(\d\d)-(\d\d)", r"\1/\2/\3", real)
    rotated = ["".join(lines[150:]), gzip.compress("".join(lines[:170]).encode())]
    unaudited = "".join(line for line in lines if "RMAuditLogger" not in line) + lines[-1]
    for files in ([ambari], [short], [real.replace("\n", "\r\n")], rotated, [real, real], [unaudited]):
        assert read(*files).jobs == read(real).jobs


def test_sizes_that_the_fair_scheduler_does_not_log_come_from_the_summary(read, real):
    sparse = "".join(line for line in real.splitlines(True) if not re.search("RMAuditLogger|Assigned container", line))
    assert shapes(read(sparse).jobs[2]) == [[(1, 0, 0), (2, 1536, 1000)]]


def test_summaries_alone_give_totals(read, real):
    workload = read("".join(line for line in real.splitlines(True) if "ApplicationSummary" in line))
    assert [job.recorded_mib_ms // 1000 for job in workload.jobs] == [42709, 4548, 48675]
    assert workload.jobs[0].work()["memory"] == pytest.approx(42_709_000, rel=0.001)


def test_the_zone_is_given_or_told_by_the_summaries(read, real):
    oslo = real.replace("2026-12-25 18:", "2026-12-25 19:")
    assert read(oslo).jobs == read(oslo, time_zone="Europe/Oslo").jobs == read(real).jobs
    assert "The log's summaries show that its times are in UTC+01:00." in read(oslo).notes
    assert any("disagree" in warning for warning in read(oslo, time_zone="UTC").warnings)
    assert len(read(oslo, end="2026-12-25 19:03:05").jobs) == 2


def test_a_container_that_spans_the_end_of_summer_time(read):
    granted, _, ended = (text[23:] for text in container_lines(f"{T0_MS}_0001_01_000002", 0, 0))
    text = f"2024-10-27 02:50:00,000{granted}2024-10-27 02:10:00,000{ended}"
    assert read(text, time_zone="Europe/Oslo").jobs[0].durations_ms[1] == 20 * 60_000


def test_an_application_that_outlives_its_manager(read):
    before = application(1, 0, 100, (1, 10))
    after = "".join(container_lines(f"e02_{T0_MS}_0001_01_000002", 50_000, 70_000))
    assert list(read(after, before).jobs[0].durations_ms) == [9000, 20_000]


def test_a_bad_line_is_named_and_a_cut_one_reported(read, refusal, real):
    assert refusal(real.replace("2026-12-25 18:02:36,634", "2026-13-25 18:02:36,634")).startswith(
        "trace0: line 17: month"
    )
    assert (
        "trace0: lines passed over, as they start with no time: 1" in read(real.replace("18:02:36,634", "?")).warnings
    )
    assert "trace0: line 272 has no end, so the file may be cut off" in read(real[:-20]).warnings


def test_memory_follows_the_jobs_and_not_the_lines(read, real, save):
    chatter = logs.line(0, "ipc.Server", "x" * 200).encode() * 200_000
    path = save(gzip.compress(chatter + real.encode(), 1))
    tracemalloc.start()
    try:
        assert len(read(path).jobs) == 5
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


LARGE = "memory:4096, vCores:1"
PEAK = application(9, 900, 920, *[(901, 910, LARGE)] * 20)  # shows how much room there is


def test_tasks_that_trickle_in_were_all_wanted_and_a_new_size_after_them_is_a_stage(read):
    trickle = application(1, 0, 60, (1, 11), (10, 20), (19, 40), (42, 50, LARGE))
    assert waves(read(trickle).jobs[0]) == [[(3, 0)], [(1, 0)]]
    assert waves(read(trickle, demand="at-once").jobs[0]) == [[(3, 0), (1, 0)]]
    assert waves(read(trickle, demand="recorded").jobs[0]) == [[(1, 1), (1, 10), (1, 19), (1, 42)]]


@pytest.mark.parametrize(
    ("type", "in_calm", "in_crowd"),
    [("MAPREDUCE", [[(1, 0)], [(1, 100)]], [[(2, 0)]]), ("TEZ", [[(1, 0), (1, 100)]], [[(2, 0)]])],
)
def test_a_pause_is_the_jobs_own_only_if_there_was_room(read, type, in_calm, in_crowd):
    paused = application(1, 0, 120, (1, 11), (100, 110), type=type)
    crowd = application(2, 1, 120, *[(1, 100, LARGE)] * 20, queue="root.b")
    assert waves(read(paused + PEAK).jobs[0]) == in_calm
    assert waves(read(paused + crowd + PEAK).jobs[0]) == in_crowd


def test_a_preempted_task_is_not_demand_but_a_preempted_executor_is(read):
    containers = ((1, 20, LARGE, "KILLED"), (21, 60, LARGE), (21, 59, LARGE, "KILLED"))
    assert list(read(application(1, 0, 60, *containers)).jobs[0].durations_ms) == [39_000, 38_000]
    assert list(read(application(1, 0, 60, *containers, type="SPARK")).jobs[0].durations_ms[1:]) == [
        19_000,
        39_000,
        38_000,
    ]


def test_a_log_predicts_the_oracle_on_other_nodes(needs, tmp_path):
    needs(hadoop.available(), "Java 17 and Maven")
    trials = [logs.trial(tmp_path, family, 101, 1) for family in ("capacity", "fair")]
    hadoop.ask([folder for folders in trials for folder in folders.values()])
    for folders in trials:
        assert logs.predicted_turnarounds_ms(folders) == pytest.approx(logs.true_turnarounds_ms(folders), rel=0.1)
