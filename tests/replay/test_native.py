"""The native replay's own rules: how it plays tasks that are stopped, and what it records."""

from tests.core.rig import SECOND, node, settings_of, tasks
from treadle.model.job import JobSpec
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import replay_native, without_default_job_cap
from treadle.traces.trace import MAX_JOBS


def job(id, submit_s, run_s, size="1G, 1 cpu", **more):
    return RecordedJob(JobSpec(id, ((tasks(1, size),),), **more), submit_s * SECOND, [run_s * SECOND])


def played(*jobs, settings=None):
    return replay_native(settings_of(settings or {}), Workload(list(jobs), [node("n0", "1G, 1 cpu")]), int)


def spans(record, id):
    rows = [row for row in record.containers if row.job.recorded.spec.id == id]
    return [(row.allocated_ms / SECOND, row.released_ms / SECOND, row.outcome) for row in rows]


def test_a_preempted_task_holds_its_room_through_its_grace_and_starts_over():
    record = played(job("idle", 0, 100, preemptible=True), job("other", 30, 10))
    assert spans(record, "idle") == [(0, 40, "preempted"), (50, 150, "done")]
    assert spans(record, "other") == [(40, 50, "done")]


def test_a_users_jobs_are_capped_only_where_the_settings_say_so():
    jobs = [job(name, 0, 10) for name in "abc"]
    record = played(*jobs, settings={"manager.max_user_jobs": 2})
    assert [row.state for row in record.jobs] == ["finished", "finished", "rejected"]
    assert without_default_job_cap(settings_of({})).manager.max_user_jobs > MAX_JOBS


def test_the_grace_is_the_jobs_own_and_ends_with_the_task():
    for grace_s, run_s, freed_s in ((0, 100, 30), (60, 100, 90), (60, 45, 45)):
        record = played(job("idle", 0, run_s, preemptible=True, grace_ms=grace_s * SECOND), job("other", 30, 10))
        assert spans(record, "other") == [(freed_s, freed_s + 10, "done")]


def test_a_task_that_takes_checkpoints_goes_on_from_where_it_was_killed():
    record = played(job("idle", 0, 100, preemptible=True, notice_ms=20 * SECOND), job("other", 30, 10))
    assert spans(record, "idle") == [(0, 60, "preempted"), (70, 110, "done")]


def test_a_task_that_finishes_under_warning_has_nothing_left_to_do():
    record = played(job("idle", 0, 40, preemptible=True, notice_ms=20 * SECOND), job("other", 30, 10))
    assert spans(record, "idle") == [(0, 40, "done"), (50, 50, "done")]


def test_a_requeued_task_gets_through_its_work_in_turns():
    record = played(job("long", 0, 250, time_limit_ms=100 * SECOND, requeue_on_timeout=True))
    assert [end for _, end, _ in spans(record, "long")] == [110, 220, 250]


def test_a_job_whose_record_holds_its_stops_runs_just_as_long_as_it_did():
    restarted = job("twice", 0, 220, time_limit_ms=100 * SECOND, requeue_on_timeout=True)
    restarted.resumes = True
    record = played(restarted, job("next", 150, 1000))
    assert [end for _, end, _ in spans(record, "twice")] == [110, 220]
    assert (record.jobs[0].state, record.jobs[0].finish_ms) == ("finished", 220 * SECOND)


def test_jobs_that_cannot_run_are_recorded_with_the_cause():
    limits = {"queues.closed.max_running_jobs": 0}
    record = played(job("large", 0, 1, "2G, 1 cpu"), job("blocked", 0, 1), settings=limits)
    assert [(row.state, row.message) for row in record.jobs] == [
        ("rejected", "a task needs 2 GiB, 1 CPU, and no node has that much; the most on one node is 1 GiB"),
        ("stuck", "queue root.closed is at the limit of 0 running jobs"),
    ]


def test_queues_that_jobs_made_are_listed():
    record = played(job("job", 0, 1, queue="lab.vision"), settings={"scheduler.create_queues": True})
    assert "root.lab.vision" in [status.queue for status in record.queues]
