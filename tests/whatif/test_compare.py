import json
import re

import pytest

import treadle
from treadle import InputError

MINUTE_MS = 60_000
# One node with two CPUs. Ann's two jobs fill it, so Bob's, which comes a minute later, waits nine.
JOBS = """id,submit,user,queue,duration,cpus
a1,0,ann,big,10m,1
a2,0,ann,big,10m,1
b1,1m,bob,small,5m,2
"""
NODE = "1 x 8G, 2 cpus"


@pytest.fixture
def scenario(write):
    return treadle.load_scenario(write("jobs.csv", JOBS), nodes=NODE)


def figure(comparison, name, measure):
    (row,) = (row for row in comparison.differences() if (row["name"], row["measure"]) == (name, measure))
    return row


def waits(comparison):
    return {row["job"]: row["wait_ms"] for row in comparison.jobs() if row["variant"] != "baseline"}


def test_it_says_who_gains_and_who_loses(scenario):
    comparison = treadle.compare(scenario, "queues.big.max_running_jobs=1")
    # Bob now waits for Ann's first job and goes next, so it is her second that pays.
    assert figure(comparison, "root.big", "max_wait_ms")["after"] >= 10 * MINUTE_MS
    assert [job.job for job in comparison.results[0].most_affected if job.later_ms > 0][:1] == ["a2"]
    assert "Queue root.big loses most" in str(comparison)

    comparison = treadle.compare(scenario, "nodes=+1")
    row = figure(comparison, "bob", "p95_wait_ms")
    assert (row["before"], row["after"], row["change"]) == (9 * MINUTE_MS, 0, -9 * MINUTE_MS)
    assert figure(comparison, "", "use_of_cpu")["after"] == 0.75
    assert "Queue root.small gains most: p95 wait goes from 9 min to 0 s." in str(comparison)


def test_a_variant_is_what_a_replay_with_that_change_would_be(lab, write):
    conf = write("other.toml", "[queues.vision]\n[queues.speech]\n[queues.class]\nweight = 9")
    comparison = treadle.compare(lab, ["queues.speech.weight=8", "queues.vision.maximum=8 gpus"], f"conf={conf}")
    overrides = ["queues.speech.weight=8", "queues.vision.maximum=8 gpus"]
    alone = [
        treadle.replay_trace("examples/lab", conf="examples/lab", overrides=overrides),
        treadle.replay_trace("examples/lab", conf=conf),
    ]
    assert [each.summary for each in comparison.results] == [each.summary for each in alone]
    assert comparison.outcomes[0].summary == lab.run().summary != alone[0].summary


def test_dropped_jobs_come_first_and_fail_any_goal(scenario):
    comparison = treadle.compare(scenario, "nodes=2 x 8G, 1 cpus", goals="p95 wait < 1h")
    assert figure(comparison, "", "p95_wait_ms")["after"] == 0
    first, second = str(comparison).splitlines()[1:3]
    assert "1 job would no longer finish" in first
    assert "1 rejected, such as b1" in second
    assert not comparison.passed
    assert "gains" not in str(comparison)


def test_load_and_moves(scenario):
    assert waits(treadle.compare(scenario, "load=2"))["b1"] == 9.5 * MINUTE_MS
    assert waits(treadle.compare(scenario, "load=10%"))["b1"] == 0
    moved = treadle.compare(scenario, "move=small:big")
    assert list(moved.results[0].summary.queues) == ["root.big"]
    assert figure(moved, "root.small", "p95_wait_ms")["after"] == 9 * MINUTE_MS  # the row follows its jobs


def test_the_other_mode():
    scenario = treadle.load_scenario("examples/starved", conf="examples/starved")
    comparison = treadle.compare(scenario, "mode=native")
    assert [outcome.summary.mode for outcome in comparison.outcomes] == ["yarn", "native"]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ("nodes=2", "big1 small1"),
        ("nodes=6", "big1 big2 small1 added1 added2 added3"),
        ("nodes=-1", "big1 small1"),
        ("nodes=-big1,small1", "big2"),
        ("nodes=-1 x model=A100", "big1 small1"),
        ("nodes=-model=T4", "big1 big2"),
        ("nodes=+2 x 64G, rack=r2, label=new", "big1 big2 small1 node0 node1"),
    ],
)
def test_nodes_are_added_and_removed(lab, change, names):
    nodes = treadle.compare(lab, change, workers=1).variants[1].nodes
    assert [node.name for node in nodes] == names.split()
    if "rack" in change:
        assert (nodes[-1].rack, nodes[-1].labels, nodes[-1].resources.memory_mib) == ("/r2", ("new",), 65536)


def test_a_change_smaller_than_the_baselines_error_is_marked(write):
    recorded = "id,submit,start,duration,cpus\na,0,0,10m,2\nb,1m,14m,5m,2\n"  # b really waited 13 minutes, not 9
    scenario = treadle.load_scenario(write("jobs.csv", recorded), nodes=NODE)
    slight, large = (treadle.compare(scenario, change) for change in ("load=0.5", "nodes=2"))
    row = figure(slight, "", "p95_wait_ms")
    assert (row["change"], row["error"], row["within_error"]) == (-MINUTE_MS, 4 * MINUTE_MS, True)
    assert "~ -1 min (-11%)" in str(slight)
    assert not figure(large, "", "p95_wait_ms")["within_error"]


@pytest.mark.parametrize(
    ("goal", "met"),
    [
        ("p95 wait in small < 10m", True),
        ("P95 wait in queue root.small under 9.5 minutes", False),
        ("max wait for bob <= +30s", True),
        ("max wait for each user <= +29s", False),
        ("mean wait in each queue < +10%", True),
        ("mean wait in each queue <= +5%", False),
        ("median turnaround<-1%", False),
        ("use of cpus at least 99%", True),
        ("makespan < 15m", False),
        ("preempted work <= 0", True),
    ],
)
def test_goals(scenario, goal, met):
    assert treadle.compare(scenario, "load=2", goals=goal, workers=1).passed is met


@pytest.mark.parametrize(
    ("change", "goal", "message"),
    [
        ("weight", (), "SETTING=VALUE"),
        ("node=3", (), "did you mean nodes?"),
        ("queues.big.wieght=2", (), "did you mean weight?"),
        ("nodes=-1", (), "leaves 0 nodes"),
        ("nodes=+999999999", (), "a cluster has from 1 to"),
        ("nodes=-1 x rack=old", (), "0 such nodes"),
        ("nodes=-node1", (), "did you mean node0?"),
        ("queues.smal.weight=2", (), "did you mean root.small?"),
        ("nodes=", (), "the value is missing"),
        ("nodes=+", (), "the value is missing"),
        ("load=nan", (), "a factor"),
        ("move=smal:big", (), "did you mean root.small?"),
        ("mode=yarn", (), "with mode=yarn: --mode yarn needs Hadoop's configuration"),
        ("replay.container_size=2G", (), "that is read once"),
        ("load=2", "fast", "is not a goal"),
        ("load=2", "p95 wait < 10%", "such as +10%"),
        ("load=2", "p95 wait in smal < 1m", "did you mean root.small?"),
        ("load=2", "p95 wait for bobb < 1m", "did you mean bob?"),
        ("load=2", "use of gpu > 1%", "the cluster has no gpu"),
    ],
)
def test_mistakes_are_named(scenario, change, goal, message):
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.compare(scenario, change, goals=goal)


@pytest.mark.parametrize(
    "change", ["conf=examples/lab", "nodes=examples/lab/nodes.csv", "nodes=+examples/lab/nodes.csv"]
)
def test_files_can_be_forbidden(lab, change):
    assert treadle.compare(lab, change, workers=1).results
    with pytest.raises(InputError):
        treadle.compare(lab, change, files=False)


def test_the_command_gates_a_change(run, write):
    trace = ("compare", write("jobs.csv", JOBS), "--nodes", NODE, "--goal", "p95 wait <= +0%")
    printed = json.loads(run(*trace, "--with", "load=2", "--and", "nodes=2", "--with", "load=2", "--json", code=1)[0])
    assert [(each["variant"], each["missed"]) for each in printed["variants"]] == [
        ("load=2 and nodes=2", []),
        ("load=2", ["p95 wait is 9 min 30 s, not <= 9 min"]),
    ]
    assert "Goal met" in run(*trace, "--with", "nodes=2")[0]
    assert "--and adds to the option before it" in run(*trace, "--and", "load=2", "--with", "nodes=2", code=2)[1]


def test_names_cannot_steer_a_terminal(run, write):
    trace = write("jobs.csv", JOBS.replace("bob", "b\x1b[2Job").replace("b1", "b\x071"))
    for words in (("compare", trace, "--with", "nodes=2"), ("why", "b\x071", trace)):
        stdout, _ = run(*words, "--nodes", NODE)
        assert r"b\x1b[2Job" in stdout
        assert not {"\x1b", "\x07"} & set(stdout)


def test_rows_go_into_a_data_frame(lab):
    import pandas

    comparison = treadle.compare(lab, "nodes=+3")
    means = pandas.DataFrame(comparison.jobs()).groupby("variant")["wait_ms"].mean().round()
    differences = pandas.DataFrame(comparison.differences()).query("scope == 'cluster' and measure == 'mean_wait_ms'")
    assert differences[["before", "after"]].values.tolist() == [[means["baseline"], means["nodes=+3"]]]


def test_a_variants_file_of_nodes_draws_its_own_warnings(lab, write):
    more = write("more.csv", "name,memory,cpus,gups\nnew,64G,8,4\n")
    assert list(treadle.compare(lab, f"nodes=+{more}").results[0].warnings) == ["more.csv: columns passed over: gups"]


def test_a_trifling_change_of_waits_gives_way_to_a_large_one_of_turnaround(write):
    jobs = write("jobs.csv", "id,queue,duration,tasks\nbrief,a,200ms,1\nlong,b,10m,2\n")
    text = str(treadle.compare(treadle.load_scenario(jobs, nodes="1 x 1G"), "nodes=3"))
    assert "Queue root.b gains most: mean turnaround goes from 20 min to 10 min." in text
