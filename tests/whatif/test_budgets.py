"""Trying a budget on recorded work."""

import pytest

import treadle

JOBS = """id,account,submit,duration,gpus
first,vision,2030-01-30 00:00,10h,2
second,vision,2030-01-31 00:00,1h,2
other,speech,2030-01-31 00:00,1h,2
"""
NODES = "name,cpus,memory,gpus\nn1,8,64G,4\n"
BUDGET = "projects.vision.gpu_hours=10"
DAY_MS = 86_400_000


def scenario(write, *overrides):
    return treadle.load_scenario(write("jobs.csv", JOBS), nodes=write("nodes.csv", NODES), overrides=overrides)


def test_a_budget_renews_by_the_traces_dates(write):
    waits_ms = [row.start_ms - row.recorded.submit_ms for row in scenario(write, BUDGET).run().record.jobs]
    assert waits_ms == [0, DAY_MS, 0]


@pytest.mark.parametrize(("hours", "wait_ms"), [(20, DAY_MS), (21, 0)])
@pytest.mark.parametrize("start", ["2030-01-30 04:00", "2030-01-30 12:00"])
@pytest.mark.parametrize("column", ["account", "user"])
def test_work_that_from_skips_is_charged_once(write, column, start, hours, wait_ms):
    overrides = [f"projects.vision.gpu_hours={hours}", "projects.vision.members=vision, default"]
    jobs, nodes = write("jobs.csv", JOBS.replace("account", column)), write("nodes.csv", NODES)
    second = treadle.load_scenario(jobs, nodes=nodes, overrides=overrides, start=start).run().record.jobs[-2]
    assert (second.recorded.spec.id, second.start_ms - second.recorded.submit_ms) == ("second", wait_ms)


def test_why_names_the_budget_and_tries_a_larger_one(write):
    answer = treadle.why(scenario(write, BUDGET), "second")
    assert answer.blockers[0].text.endswith("(projects.vision.gpu_hours, --set); the budget renews in 1 d")
    assert (answer.start_ms, answer.remedies[0].text) == (2 * DAY_MS, "starts now with projects.vision.gpu_hours=25")


def test_compare_plays_each_kind_of_budget(write):
    comparison = treadle.compare(
        scenario(write), BUDGET, [BUDGET, "projects.vision.over_budget=preemptible"], workers=1
    )
    assert [side.summary.makespan_ms // DAY_MS for side in comparison.outcomes] == [1, 2, 1]


def test_a_budget_that_no_job_is_charged_to_is_refused(write):
    with pytest.raises(treadle.InputError, match=r"no job is charged to a project visoin.*vision"):
        treadle.compare(scenario(write), "projects.visoin.gpu_hours=10")
