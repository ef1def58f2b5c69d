"""Usage, projects and budgets, on a real manager whose clock the test moves."""

import asyncio
import csv
import json
from datetime import date

import msgspec
import pytest

import treadle
from tests.why.rig import ADMIN, Cluster, caller
from tests.why.worlds import machine
from treadle.manager.operations.history import export_history, forget_the_old
from treadle.model.months import DAY_MS, HOUR_MS, day_start_ms, parse_days
from treadle.protocol.client import ExportHistory, Why

NEW_YEAR_MS = day_start_ms(date(2100, 1, 1))
SETTINGS = """
[queues.default]
[queues.other]
[projects.vision]
members = ["ann", "bob"]
gpu_hours = 10
[projects.speech]
members = ["ann"]
"""


@pytest.fixture
def lab(tmp_path):
    """Across a new year, ann has used 4 + 12 hours of A100s for vision, and cy an hour of a T4."""
    (tmp_path / "treadle.toml").write_text(SETTINGS)
    with Cluster([tmp_path / "treadle.toml"], (), {"long": 8 * HOUR_MS, "short": HOUR_MS}) as lab:
        lab.join(machine("big", 64, 16, ["A100"] * 2))
        lab.join(machine("small", 64, 16, ["T4"]))
        lab.run(NEW_YEAR_MS - 2 * HOUR_MS)
        long = lab.submit("ann", {"--name": "long", "--gpus": 2, "--cpus": 1})
        lab.submit("cy", {"--name": "short", "--gpus": 1, "--cpus": 3, "--account": "=1+1"})
        lab.run(NEW_YEAR_MS + HOUR_MS)
        lab.type("ann", f"treadle change {long} --queue other")
        lab.run(NEW_YEAR_MS + DAY_MS)
        yield lab


def rows(lab, options):
    return list(csv.reader(lab.type("bob", f"treadle usage --csv {options}").splitlines()))


def test_usage_by_every_key_and_between_days(lab):
    assert rows(lab, "--by month,account --by GPU-model,queue") == [
        ["month", "project", "gpu_model", "queue", "gpu_hours", "cpu_hours"],
        ["2099-12", "'=1+1", "T4", "root.default", "1.0000", "3.0000"],
        ["2099-12", "vision", "A100", "root.default", "4.0000", "2.0000"],
        ["2100-01", "vision", "A100", "root.default", "2.0000", "1.0000"],
        ["2100-01", "vision", "A100", "root.other", "10.0000", "5.0000"],
    ]
    assert rows(lab, "--by user --to 2099-12-31")[1:] == [["ann", "4.0000", "2.0000"], ["cy", "1.0000", "3.0000"]]
    assert rows(lab, "--by month --to 9999") == rows(lab, "--by month")
    assert rows(lab, "--by user --from 2100-01 --to 2100-01")[1:] == [["ann", "12.0000", "6.0000"]]
    assert rows(lab, "--by month --from 2100-01-02") == rows(lab, "--by month --to 1960") == [["month", "cpu_hours"]]
    with lab.connected("bob"):
        (spent,) = treadle.Client("x@h:1").usage(start=date(2100, 1, 1), by="project")
    assert (spent.project, spent.user, spent.device_hours) == ("vision", "", {"gpu": 12})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--from 31/01/2030", "--from: '31/01/2030' is not a date"),
        ("--to 2030-02-30", "--to: '2030-02-30' is not a date"),
        ("--from 2030-02 --to 2030-01", "the last day, 2030-01-31, is before the first"),
        ("--from 2030 --last 1d", "not both"),
        ("--by week", "'week' is not one of"),
    ],
)
def test_a_period_or_key_that_makes_no_sense_is_refused(lab, options, cause):
    with pytest.raises(treadle.InputError, match=cause):
        rows(lab, options)


def test_days_as_people_write_them():
    assert parse_days(" 2028/2 ") == (date(2028, 2, 1), date(2028, 2, 29))
    assert parse_days("2030") == (date(2030, 1, 1), date(2030, 12, 31))
    assert parse_days("9999-12-31") == (date.max, date.max)


def test_usage_outlives_its_jobs(lab, monkeypatch):
    questions = ("--by month,user,queue,project,gpu-model", "--to 2099-12-31", "--from 2100-01-01")
    before = [rows(lab, options) for options in questions]
    monkeypatch.setattr(lab.manager.clock, "sure_ms", lambda: lab.now_ms + 200 * DAY_MS)

    async def forget():
        forgetting = asyncio.create_task(forget_the_old(lab.manager))
        while await lab.manager.site.store.ended_before(lab.now_ms):
            await asyncio.sleep(0.01)
        forgetting.cancel()

    lab.do(forget)
    assert json.loads(lab.type(ADMIN, "treadle jobs --all --json")) == []
    assert [rows(lab, options) for options in questions] == before


def test_projects_show_their_budgets_and_only_admins_see_other_members(lab):
    listed = {user: json.loads(lab.type(user, "treadle projects --json")) for user in (ADMIN, "bob")}
    assert [[each["members"] for each in found] for found in listed.values()] == [
        [["ann", "bob"], ["ann"]],
        [["bob"], []],
    ]
    vision = lab.type("bob", "treadle projects").splitlines()[1]
    assert vision.split()[:4] == ["vision*", "12.00", "10.00", "month"] and vision.endswith("its GPU jobs wait")


@pytest.mark.parametrize("remedy", ["after `treadle change 3 --account speech`", "with projects.vision.gpu_hours=15"])
def test_why_names_the_budget_and_its_remedies_work(lab, remedy):
    flags = {"--gpus": 1}
    job = lab.submit("ann", flags)
    answer = lab.ask("ann", Why(job))
    (blocker,) = answer.blockers
    assert blocker.text.startswith("project vision has used 12 of its 10 GPU-hours (projects.vision.gpu_hours, ")
    assert (blocker.line, answer.start_ms) == (6, day_start_ms(date(2100, 2, 1)))
    assert f"starts now {remedy}" in [each.text for each in answer.remedies]
    assert lab.manager.jobs[lab.carry_out(f"starts now {remedy}", job, "ann", flags)].fact.state == "running"


def test_show_names_the_project_that_is_charged_now(lab):
    job = lab.submit("ann", {"--gpus": 1, "--hold": True, "--account": "vision"})
    lab.type("ann", f"treadle change {job} -A speech")
    assert ["Project", "speech"] in map(str.split, lab.type("ann", f"treadle show {job}").splitlines())


def test_a_history_knows_the_calendar_and_what_was_spent_before_it(lab, tmp_path):
    lab.submit("bob", {"--name": "short", "--gpus": 1})
    lab.run(NEW_YEAR_MS + 40 * DAY_MS)

    async def lines():
        values = export_history(lab.manager, caller(ADMIN), ExportHistory(39 * DAY_MS + HOUR_MS))
        return msgspec.json.Encoder().encode_lines([value async for value in values])

    (tmp_path / "history.json").write_bytes(lab.do(lines))
    waits_ms = []
    for overrides in ([], ["projects.vision.gpu_hours=13"]):
        (row,) = treadle.load_scenario(tmp_path / "history.json", overrides=overrides).run().record.jobs
        waits_ms.append(row.start_ms - row.recorded.submit_ms)
    assert waits_ms == [30 * DAY_MS, 0]
