"""What a record's waits suggest, and a replay under it."""

import pytest

from treadle import InputError, compare, load_scenario, replay_trace, sweep
from treadle.model.settings.replay import Pause
from treadle.model.workload import UserCeiling

HOUR = 3_600_000
NODES = "1 x 64G, 8 cpus"
ON = ["replay.site_limits=true"]
FULL = ("big", 0, 0, 8)  # shows how large the cluster is
HELD = [("ann", 1, 1 + number // 2, 1) for number in range(8)]  # two at a time
PAUSED = [("bo", 10, 15, 1), ("cy", 11, 15, 1)]


def table(*jobs):
    """Each is a user, the hours of submission and start, and CPUs. It runs for an hour."""
    rows = (f"{user},{submit},{start},1h,{cpus},{cpus}G\n" for user, submit, start, cpus in jobs)
    return "user,submit_h,start_h,duration,cpus,memory\n" + "".join(rows)


def starts(replay):
    return [row["start_ms"] / HOUR for row in replay.jobs()]


def test_a_ceiling_and_a_pause_are_found_and_reproduce_the_record(save):
    path = save(table(FULL, *HELD, *PAUSED))
    free, limited = (replay_trace(path, nodes=NODES, overrides=overrides) for overrides in ([], ON))
    assert free.summary.site_limits.ceilings == (UserCeiling("ann", {"cpu": 2000}, 2, 6),)
    assert free.summary.site_limits.pauses == (Pause(4 * HOUR + 1, 15 * HOUR),)
    assert (free.summary.recorded.wait.error, limited.summary.recorded.wait.error) == (-1, 0)
    assert starts(limited) == [job[2] for job in (FULL, *HELD, *PAUSED)]
    assert "(not applied; add --site-limits)\n  ann was held to 2 jobs and 2 CPUs at once: 6 jobs" in str(free)
    assert "The record suggests (applied)" in str(limited)


@pytest.mark.parametrize(
    "jobs",
    [
        [("ann", 0, number // 2, 4) for number in range(8)],
        [FULL, *HELD[:4]],
        [FULL, ("bo", 10, 15, 1), ("bo", 11, 15, 1)],
        [FULL, ("bo", 14.5, 15, 1), ("cy", 14.5, 15, 1)],
    ],
    ids=["the cluster was full", "too few jobs", "one user's hold", "a short gap"],
)
def test_waits_that_suggest_nothing(save, jobs):
    summary = replay_trace(save(table(*jobs)), nodes=NODES, overrides=ON).summary
    assert summary.site_limits is None
    assert any("--site-limits changes nothing" in warning for warning in summary.warnings)


def test_both_sides_of_a_comparison_have_the_limits(save):
    scenario = load_scenario(save(table(FULL, *HELD, *PAUSED)), nodes=NODES, overrides=ON)
    before, after = (each.summary for each in compare(scenario, "nodes=+4").outcomes)
    assert before.overall.wait == after.overall.wait == before.recorded.wait.recorded


def test_a_limit_that_is_set_by_name_stands(save):
    own = ["queues.root.maximum_by_user.ann=4 cpus", "queues.root.max_running_jobs_by_user.ann=8"]
    assert starts(replay_trace(save(table(FULL, *HELD)), nodes=NODES, overrides=ON + own)) == [0] + [1] * 4 + [2] * 4


def test_pauses_can_be_given_and_stop_no_running_job(save):
    pauses = 'replay.pauses=[{start="30m", end="3h"}, {start="2h", end="4h"}]'
    replay = replay_trace(save(table(("a", 0, 0, 1), ("b", 1, 1, 1))), nodes=NODES, overrides=[pauses])
    assert [row["finish_ms"] / HOUR for row in replay.jobs()] == [1, 5]


def test_yarn_mode_refuses_them(save):
    conf = save("<allocations/>", "fair-scheduler.xml")
    with pytest.raises(InputError, match="native"):
        replay_trace(save(table(FULL, *HELD)), nodes=NODES, conf=conf, overrides=ON)


def test_a_sweep_has_the_limits_at_every_point(save):
    scenario = load_scenario(save(table(FULL, *HELD, *PAUSED)), nodes=NODES, overrides=ON)
    found = sweep(scenario, "nodes=1,3", workers=1)
    assert [point.summary.overall.wait.max_ms for point in found.points] == [5 * HOUR] * 2
