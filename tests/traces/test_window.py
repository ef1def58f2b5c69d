from tests.traces.figures import figures

TABLE = """id,submit,start,finish,stage,tasks,duration
over,2024-03-01 09:00,2024-03-01 09:00,2024-03-01 09:30,0,1,30m
running,2024-03-01 09:10,2024-03-01 09:20,2024-03-01 10:50,0,3,20m
running,,,,1,2,1h
running,,,,2,1,10m
waiting,2024-03-01 09:50,2024-03-01 10:05,2024-03-01 10:10,0,1,5m
inside,2024-03-01 10:30,2024-03-01 10:30,2024-03-01 12:30,0,1,2h
late,2024-03-01 11:00,2024-03-01 11:00,2024-03-01 11:01,0,1,1m
"""


def test_a_window_starts_with_what_was_then_running_or_waiting(read):
    workload = read(TABLE, start="2024-03-01 10:00", end="2024-03-01 11:00")
    minutes = {
        job.spec.id: (job.submit_ms // 60_000, [ms // 60_000 for ms in job.durations_ms]) for job in workload.jobs
    }
    assert minutes == {"running": (0, [40, 40, 10]), "waiting": (0, [5]), "inside": (30, [120])}
    assert read(TABLE, start="1h", end="2h") == workload
    assert read(TABLE, start="2024-03-01T09:00Z", end="2h", time_zone="+01:00").jobs == workload.jobs


def test_a_window_in_a_session_keeps_its_later_bursts_where_they_were(read, data):
    path = data / "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.gz"
    whole, rest = (read(path, start=start).jobs[0] for start in (None, "100s"))
    assert rest.durations_ms[0] == whole.durations_ms[0] - 100_000
    assert rest.spec.stages[0][-1].delay_ms == whole.spec.stages[0][-1].delay_ms - 100_000


def test_bad_windows(read, refusal):
    assert figures(read(TABLE, end="5m"))[0] == 1
    assert refusal(TABLE, start="2h", end="1h") == "--to 1h is not after --from 2h"
    assert refusal(TABLE, start="9h").endswith("--to; its jobs arrive from 2024-03-01 09:00:00 to 2024-03-01 11:00:00")
    assert refusal("id,submit,duration\na,0,1\n", start="2024-03-01").startswith("--from: the trace has no dates")
