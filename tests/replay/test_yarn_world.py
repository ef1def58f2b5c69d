"""The world around Hadoop's placers. Their decisions are tested against Hadoop itself, in tests/oracle."""

import json

import pytest

from treadle.whatif.load import load_scenario

YEARS_MS = 2 * 365 * 86_400_000
SCHEDULERS = {
    "capacity": ["yarn.scheduler.capacity.node-locality-delay=40"],
    "capacity with preemption": [
        "yarn.scheduler.capacity.node-locality-delay=40",
        "yarn.resourcemanager.scheduler.monitor.enable=true",
    ],
    "fair": ["yarn.resourcemanager.scheduler.class=FairScheduler"],
    "fair with preemption": [
        "yarn.resourcemanager.scheduler.class=FairScheduler",
        "yarn.scheduler.fair.preemption=true",
        "defaultFairSharePreemptionTimeout=1",
    ],
}


@pytest.fixture
def replayed(tmp_path):
    def replay(jobs, overrides):
        (tmp_path / "yarn-site.xml").write_text("<configuration/>")
        (tmp_path / "jobs.json").write_text("\n".join(map(json.dumps, jobs)))
        return load_scenario(tmp_path / "jobs.json", nodes="4 x 8G, 8 cpus", conf=tmp_path, overrides=overrides).run()

    return replay


def job(submit_ms, duration_ms=5000, count=3):
    tasks = [{"count": count, "container.duration.ms": duration_ms}]
    return {"job.id": f"at {submit_ms}", "job.start.ms": submit_ms, "job.tasks": tasks}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_years_between_two_jobs_are_not_played(replayed, scheduler):
    _, first, second = replayed([job(0), job(60_000), job(YEARS_MS + 60_000)], SCHEDULERS[scheduler]).jobs()
    assert second["finish_ms"] - YEARS_MS == first["finish_ms"]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_nor_are_years_in_which_a_task_waits_for_room(replayed, scheduler):
    (only,) = replayed([job(0, YEARS_MS // 2, count=32)], SCHEDULERS[scheduler]).jobs()
    assert YEARS_MS < only["finish_ms"] < YEARS_MS + 10_000


def test_a_job_that_can_never_start_is_stuck_and_says_why(replayed):
    (only,) = replayed([job(0)], [*SCHEDULERS["fair"], "queueMaxAMShareDefault=0"]).jobs()
    assert (only["state"], only["finish_ms"]) == ("stuck", None)
    assert "masters of root.default" in only["message"]


def test_the_summary_names_the_mode_and_what_is_not_exact(replayed):
    summary = replayed([job(0)], ["yarn.scheduler.capacity.schedule-asynchronously.enable=true"]).summary
    assert summary.mode == "yarn"
    assert any("not exact: asynchronous" in warning for warning in summary.warnings)
    assert summary.notes[-1].startswith("The result is not exact")
