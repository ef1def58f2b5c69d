"""Projects and their budgets, under each policy. Time 0 is the start of January 1970."""

import pytest

from tests.core.rig import Rig, node, refusal, settings_of, tasks
from treadle.core import events
from treadle.core.jobs.projects import with_project
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.reasons import OverBudget

HOUR = 3600
DAY = 24 * HOUR
NODE = "64G, 16 cpus, 4 gpus"


def gpus(count):
    return tasks(1, f"1G, 1 cpu, {count} gpus")


def budget(hours, **more):
    return {f"projects.p.{key}": value for key, value in {"gpu_hours": hours, **more}.items()}


def spent(rig):
    return rig.core.projects(rig.now_ms)[0].spent_gpu_hours


def test_past_its_budget_a_project_starts_no_gpu_task_until_the_next_month(cluster):
    rig = cluster(NODE, settings=budget(4))
    rig.submit("first", gpus(2), seconds=3 * HOUR, project="p")
    rig.run(2 * HOUR - 1)
    rig.submit("within", gpus(0.5), seconds=2, project="p")
    rig.run(2 * HOUR)
    rig.submit("late", gpus(1), seconds=1, project="p")
    rig.submit("no gpus", seconds=1, project="p")
    rig.submit("other", gpus(1), seconds=1, project="q")
    assert rig.core.why("late") == [OverBudget("p", pytest.approx(4, abs=0.001), 4, False, 31 * DAY * 1000)]
    rig.run(40 * DAY)
    starts = [rig.starts(job) for job in ("within", "no gpus", "other", "late")]
    assert starts == [[2 * HOUR - 1], [2 * HOUR], [2 * HOUR], [31 * DAY]]
    assert not rig.stops("first")


def test_a_job_loses_the_room_kept_for_it_when_the_budget_runs_out(cluster):
    rig = cluster(NODE, settings=budget(2))
    rig.submit("holder", gpus(2), seconds=5 * HOUR, project="p")
    rig.submit("large", gpus(4), project="p")
    rig.submit("small", gpus(1), time_limit_ms=DAY * 1000)  # too long to backfill
    rig.run(6 * HOUR)
    assert (rig.starts("small"), rig.starts("large")) == ([HOUR], [])


def test_past_its_budget_a_project_may_run_as_preemptible_until_the_next_month(cluster):
    rig = cluster(NODE, settings=budget(4, over_budget="preemptible"))
    rig.submit("spender", gpus(4), seconds=100 * DAY, project="p")
    rig.run(HOUR / 2)
    rig.submit("other", gpus(1), seconds=HOUR, user="another")
    rig.run(1.5 * HOUR)
    assert rig.core.why("spender")[0].preemptible
    rig.run(31 * DAY)
    rig.submit("next month's", gpus(1), user="another")
    rig.run(31 * DAY + HOUR / 2)
    assert (rig.starts("spender"), rig.stops("spender")) == ([0, 2 * HOUR], [(HOUR, "preempted")])
    assert (rig.starts("other"), rig.starts("next month's")) == ([HOUR], [])


@pytest.mark.parametrize(("period", "hours"), [("month", 24), ("quarter", 24), ("year", 91 * 24), ("ever", 91 * 24)])
def test_a_run_is_charged_to_each_period_for_its_time_there(cluster, period, hours):
    rig = cluster(NODE, settings=budget(10**6, period=period))
    rig.submit("job", gpus(1), seconds=91 * DAY, project="p")
    rig.run(91 * DAY - HOUR)
    assert spent(rig) == hours - 1
    rig.run(92 * DAY)
    assert spent(rig) == hours


def test_an_end_that_is_reported_late_gives_hours_back(cluster):
    rig = cluster(NODE, settings=budget(2))
    rig.submit("job", gpus(1), project="p")
    rig.run(3 * HOUR)
    rig.submit("next", gpus(1), project="p")
    rig.tell(events.ChangeJob("job", queue="b"))
    assert (spent(rig), rig.starts("next")) == (3, [])
    rig.end("job", ago_ms=2 * HOUR * 1000)
    assert (spent(rig), rig.starts("next")) == (1, [3 * HOUR])


@pytest.mark.parametrize("over_budget", ["wait", "preemptible"])
def test_a_waiting_job_can_move_to_another_project_and_a_running_one_cannot(cluster, over_budget):
    rig = cluster(NODE, settings=budget(0, over_budget=over_budget))
    rig.submit("holder", gpus(4), seconds=HOUR, project="q")
    rig.submit("leaves", gpus(4), seconds=HOUR, project="p")
    rig.submit("joins", gpus(4), seconds=HOUR, project="q")
    assert "only a waiting job" in refusal(rig.tell(events.ChangeJob("holder", project="p")))
    rig.tell(events.ChangeJob("leaves", project="q"), events.ChangeJob("joins", project="P"))
    rig.run(4 * HOUR)
    assert rig.starts("leaves") == [HOUR]
    assert (rig.starts("joins"), spent(rig)) == (([], 0) if over_budget == "wait" else ([2 * HOUR], 4))


def test_a_new_budget_counts_what_was_spent_before_it():
    rig = Rig(settings_of({}), node("n0", NODE))
    rig.submit("job", gpus(1), seconds=HOUR, project="p", queue="")
    rig.run(2 * HOUR)
    rig.settings = settings_of(budget(1))
    rig.core = rig.rebuilt()
    rig.submit("next", gpus(1), project="p", queue="")
    assert not rig.starts("next")


def test_a_budget_of_nothing_never_renews(cluster):
    rig = cluster(NODE, settings=budget(0))
    rig.submit("job", gpus(1), project="p")
    assert (rig.starts("job"), rig.core.wake_ms()) == ([], None)


PROJECTS = {"projects.Vision.members": "ann, @lab", "projects.speech.members": "ann", "projects.open.period": "year"}


@pytest.mark.parametrize(
    ("user", "groups", "named", "default", "charged"),
    [
        ("ann", (), "", "", "Vision"),
        ("ann", (), "speech", "", "speech"),
        ("ann", (), "open", "", "open"),
        ("bob", ("lab",), "vision", "", "Vision"),
        ("cy", (), "", "", ""),
        ("cy", (), "", "open", "open"),
        ("cy", (), "a label", "", "a label"),
        ("cy", None, "vision", "", "Vision"),  # from a trace without groups
    ],
)
def test_the_project_that_a_job_is_charged_to(user, groups, named, default, charged):
    settings = settings_of(PROJECTS | {"scheduler.default_project": default})
    assert with_project(JobSpec("1", (), user, groups=groups, project=named), settings).project == charged


@pytest.mark.parametrize(
    ("user", "named", "cause"),
    [("cy", "speech", "cy is not a member of the project speech"), ("ann", "speach", "no project speach.*speech")],
)
def test_a_project_that_is_not_the_users_is_refused(user, named, cause):
    with pytest.raises(Refused, match=cause):
        with_project(JobSpec("1", (), user, groups=(), project=named), settings_of(PROJECTS))
