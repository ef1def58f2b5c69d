"""An edit that a replay would not play must not pass a goal."""

import pytest

import treadle
from treadle import InputError

GOAL = "max wait in each queue <= +10%"
JOBS = "id,user,queue,submit,duration,cpus,memory\n" + "".join(
    f"{queue}{number},{queue}-user,{queue},{number},600,2,2G\n" for queue in ("ops", "etl") for number in range(3)
)
FAIR = """<allocations><queue name="etl"><maxRunningApps>3</maxRunningApps></queue><queue name="{}"/>
<queuePlacementPolicy>{}</queuePlacementPolicy></allocations>"""
OWN = '<rule name="specified"/><rule name="default" queue="etl"/>'


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").write_text(JOBS)

    def edit(name, before, after, *changes, goal=GOAL, **options):
        for folder, text in (("old", before), ("new", after)):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        scenario = treadle.load_scenario("jobs.csv", nodes="4 x 16G, 16 cpus", conf=f"old/{name}", **options)
        return treadle.compare(scenario, [f"conf=new/{name}", *changes], goals=goal, workers=1)

    return edit


def test_changed_mappings_are_played_with_remap_and_refused_without(compare):
    files = ("fair-scheduler.xml", FAIR.format("ops", OWN), FAIR.format("ops", '<rule name="default" queue="etl"/>'))
    with pytest.raises(InputError, match="add --remap"):
        compare(*files)
    assert not compare(*files, overrides="replay.remap=true").passed


def test_a_rename_under_hadoops_files_says_that_ties_may_fall_otherwise(compare):
    assert "breaks ties" in str(compare("fair-scheduler.xml", FAIR.format("ops", OWN), FAIR.format("aaa", OWN)))
    assert "breaks ties" not in str(compare("fair-scheduler.xml", FAIR.format("ops", OWN), FAIR.format("ops", OWN)))


def test_typos_in_treadles_own_file_are_refused_or_named(compare):
    plain = "[queues.etl]\n[queues.ops]\n"
    with pytest.raises(InputError, match="--set overrides it"):
        compare("treadle.toml", plain, plain + "weight = 3\n", overrides="queues.ops.weight=2")
    with pytest.raises(InputError, match=r"there is no queue opps; did you mean '?root\.ops"):
        compare("treadle.toml", plain, plain, "move=etl:opps")
    [contrast] = compare("treadle.toml", plain, plain + '[queues.opps]\nmaximum = "1 cpu"\n').results
    assert "no job is in a queue root.opps" in contrast.warnings[0]


@pytest.mark.parametrize(("bound", "passed"), [("<= +10%", True), ("< +0%", True), ("<= -50%", False)])
def test_nothing_is_within_a_margin_of_nothing_but_no_cut_of_it(compare, bound, passed):
    plain = "[queues.etl]\n[queues.ops]\n"
    assert compare("treadle.toml", plain, plain, goal=f"preempted work {bound}").passed == passed
