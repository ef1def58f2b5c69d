"""A replay can be paused, asked and rebuilt without changing what happens."""

import pytest
from msgspec.structs import replace

from treadle.model.facts import Gone
from treadle.replay.native import NativeReplay
from treadle.whatif.load import load_scenario, replay_trace
from treadle.whatif.scenario import playback


def ends(record):
    return {row.recorded.spec.id: (row.start_ms, row.finish_ms) for row in record.jobs}


@pytest.mark.parametrize("hour", [1, 9, 30, 33, 55])
def test_a_replay_rebuilt_from_facts_goes_on_as_before(hour):
    scenario = load_scenario("examples/lab", conf="examples/lab")
    whole = NativeReplay(scenario.settings(), scenario.workload, int, keep_facts=True)
    whole.run(hour * 3_600_000)
    facts = [fact for fact in whole.core.take_facts() if not isinstance(fact, Gone)]
    left = replace(scenario.workload, jobs=whole.work_left(), nodes=[])
    rest = NativeReplay(scenario.settings(), left, int, facts=facts, now_ms=hour * 3_600_000)
    whole.run()
    rest.run()
    assert ends(rest.record)
    assert ends(rest.record).items() <= ends(whole.record).items()


@pytest.mark.parametrize("fair", [False, True])
def test_asking_why_changes_nothing_in_yarn_mode(write, fair):
    allocations = (
        '<allocations><queue name="batch"/><queue name="adhoc"><maxAMShare>0.02</maxAMShare></queue></allocations>'
    )
    conf = write("fair-scheduler.xml", allocations) if fair else "examples/starved"
    replay = replay_trace("examples/starved", conf=conf)
    again, found = playback(replay.settings, replay.workload, "yarn"), 0
    for at_ms in range(0, 25 * 3_600_000, 77_777):
        again.run(at_ms)
        found += sum(len(again.why(job.spec.id)) for job in replay.workload.jobs)
    assert found
    assert [(row.node, row.allocated_ms) for row in again.record.containers] == [
        (row.node, row.allocated_ms) for row in replay.record.containers
    ]


@pytest.mark.parametrize("listed", ["", "yarn.io/gpu"])
def test_gpus_that_hadoop_would_not_count_draw_a_warning(write, listed):
    jobs, fair = write("jobs.csv", "id,duration,gpus\na,1m,1\n"), write("fair.xml", "<allocations/>")
    summary = replay_trace(jobs, nodes="1 x 8G, 2 gpus", conf=fair, overrides=[f"yarn.resource-types={listed}"]).summary
    warned = any("jobs ask for gpu" in warning for warning in summary.warnings)
    assert warned == (summary.overall.use["gpu"] == 0) == (not listed)


@pytest.mark.parametrize("enabled", [False, True])
def test_labels_that_hadoop_would_not_see_draw_a_warning(write, enabled):
    jobs, nodes = write("jobs.csv", "id,duration,tasks,memory\na,1m,2,8G\n"), "1 x 8G + 1 x 8G, label=big"
    summary = replay_trace(
        jobs, nodes=nodes, conf=write("site.xml", "<configuration/>"), overrides=[f"yarn.node-labels.enabled={enabled}"]
    ).summary
    assert any("labels are passed over" in warning for warning in summary.warnings) != enabled
    assert (summary.makespan_ms > 120_000) == enabled


def test_jobs_that_no_label_lets_in_are_explained_and_have_no_times(write):
    jobs = write("jobs.csv", "id,queue,duration,label\na,out,1m,\nb,in,1m,big\n")
    result = replay_trace(jobs, nodes="1 x 8G, label=big")
    assert "every node has an exclusive label" in result.summary.warnings[0]
    assert ["root.out", "1", "-", "-", "-", "-", "0%"] in map(str.split, str(result).splitlines())
    assert not replay_trace(jobs, nodes="1 x 8G, label=big", overrides=["replay.label=big"]).summary.warnings
