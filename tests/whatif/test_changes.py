"""How a change is read: files laid over the baseline's, pasted lines, resources, nodes and goals."""

import re

import pytest
from msgspec.structs import replace

import treadle
from tests.whatif.test_laws import CAPACITY, Site, xml
from treadle import InputError
from treadle.model.devices import Device
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Snapshot
from treadle.whatif.queues import renames, with_current_queues
from treadle.whatif.variant import read_variant


def settings_of(scenario, *changes):
    contrast = treadle.compare(scenario, changes, workers=1).results[0]
    return list(map(str, contrast.diff.settings))


def test_the_gate_fails_a_harmful_edit(tmp_path, run):
    site = Site(tmp_path, "capacity", "yarn", 0)
    key = f"{CAPACITY}root.lab.ant.user-limit-factor"
    edited = site.save("capacity-scheduler.xml", re.sub(f".*{key}.*\n", "", site.file.read_text()))
    words = (
        "compare",
        site.jobs,
        "--nodes",
        site.nodes,
        "--conf",
        site.conf,
        "--goal",
        "mean turnaround in each queue <= +0%",
    )
    assert "No setting differs." in run(*words, "--with", f"conf={site.file}")[0]
    assert (
        f"Settings that differ:\n    {key}: {site.values[key]} → not set\n\n"
        in run(*words, "--with", f"conf={edited}", code=1)[0]
    )


def test_a_key_deleted_from_a_copy_under_another_name_goes(tmp_path):
    site = Site(tmp_path, "fair", "yarn", 0)
    key = "yarn.scheduler.minimum-allocation-mb"
    edited = site.save("proposed.xml", re.sub(f".*{key}.*\n", "", (site.conf / "yarn-site.xml").read_text()))
    assert settings_of(site.load(), f"conf={edited}") == [f"{key}: {site.values[key]} → not set"]
    fragment = site.save("fragment.xml", xml({key: 512}))
    assert settings_of(site.load(), f"conf={fragment}") == [f"{key}: {site.values[key]} → 512"]


def test_a_file_that_would_not_be_played_is_refused(tmp_path):
    scenario = Site(tmp_path, "capacity", "native", 0).load()
    (tmp_path / "other").mkdir()
    fair, own = (Site(tmp_path / "other", policy, "native", 0).file for policy in ("fair", "share"))
    with pytest.raises(InputError, match=r"would not be read, as .* names the Capacity scheduler"):
        treadle.compare(scenario, f"conf={fair}")
    own.write_text("[queues.lab.ant]\nweight = 2\n[queues.lab.bee]\n[queues.ops]")
    with pytest.raises(InputError, match="to do without them, give conf=none"):
        treadle.compare(scenario, f"conf={own}")
    alone = treadle.compare(scenario, ["conf=none", f"conf={own}"], workers=1).results[0]
    assert (
        alone.summary.queues
        == replace(scenario, configuration=type(scenario.configuration)([own])).run().summary.queues
    )


def test_of_several_own_files_the_name_tells_which_is_replaced(write, tmp_path):
    conf = [write("a.toml", "queues.x.weight = 2"), write("b.toml", "queues.y.weight = 3")]
    scenario = treadle.load_scenario(write("jobs.csv", "id,queue,duration\n1,x,1m\n2,y,1m\n"), conf=conf)
    with pytest.raises(InputError, match="it could replace"):
        treadle.compare(scenario, f"conf={write('c.toml', 'queues.y.weight = 4')}")
    (tmp_path / "new").mkdir()
    edited = write("new/b.toml", 'queues.y.weight = 4\nmanager.lease = "1m"')
    text = str(treadle.compare(scenario, f"conf={edited}", workers=1))
    assert (
        "differ:\n    queues.root.y.weight: 3 → 4\n  Left out, as this replay does not play them: manager.lease."
        in text
    )


@pytest.mark.parametrize(
    "changes",
    [
        ['queues.vision.maximum = "8 gpus"'],
        ["queues.vision.maximum = '8 gpus'  # was 12"],
        ["queues.vision.maximum = { gpus = 8 }"],
        ["[queues.vision]", "# a cap", 'maximum = "8 gpus"', "weight = 2 # as now", "nodes=+0"],
        ['[queues.vision]\r\n\r\nmaximum = "8 gpus"\r\n'],
    ],
)
def test_lines_pasted_from_the_file_are_taken(lab, changes):
    assert settings_of(lab, *changes) == ["queues.root.vision.maximum: not set → 8 GPUs"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("queues.vision.maximum=2 gups", "named gups; did you mean gpus?"),
        ("queues.vision.guarantee=2 nodes", "count GPUs, CPUs or memory"),
        ("queues.vision.user_maximum=8 A100", "'8 gpus, model=A100'"),
        ("queues.vision.maximum_by_user.ann=1 fpga", "there are cpus, gpus, memory"),
        ("nodes=+2 x 8 A100", "'8 gpus, model=A100'"),
        ("nodes=+1 x 512G, 8 gups", "did you mean gpus?"),
        ("manager.default_size=4G", "only a live cluster uses it"),
        ("node.resources=1T", "only a live cluster uses it"),
    ],
)
def test_what_can_have_no_effect_is_refused_everywhere(lab, change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.compare(lab, change)
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.sweep(lab, f"{change};")
    given = {"nodes": change.partition("+")[2]} if change.startswith("nodes=") else {"overrides": [change]}
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.load_scenario("examples/lab", conf="examples/lab", **given)


def test_a_typo_in_the_baselines_own_file_is_named(write):
    conf = write("lab.toml", '[queues.vision]\nmaximum = "2 gups"\n[queues.speech]\n[queues.class]')
    assert "did you mean gpus?" in treadle.replay_trace("examples/lab", conf=conf).summary.warnings[0]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("nodes=-1 x 4 gpus", "1 node (64 GiB, 16 CPUs)"),
        ("nodes=-model=A100", "1 node (64 GiB, 16 CPUs)"),
        ("nodes=+2 nodes", "4 nodes (1.12 TiB, 160 CPUs, 8 GPUs; 8 x NVIDIA A100-SXM4)"),
        ("nodes=+1 x 8 gpus", "3 nodes (1.06 TiB, 144 CPUs, 12 GPUs; 12 x NVIDIA A100-SXM4)"),
    ],
)
def test_nodes_as_their_agents_describe_them(lab, change, after):
    gpus = tuple(Device("nvidia.com/gpu", str(n), model="NVIDIA A100-SXM4") for n in range(4))
    nodes = [NodeSpec("gpu1", Resources(512 * 1024, 64_000), devices=gpus), NodeSpec("cpu1", Resources(65_536, 16_000))]
    live = replace(lab, workload=replace(lab.workload, nodes=nodes))
    assert str(read_variant(live, [change]).diff.cluster) == after


def test_a_faulty_gpu_is_counted_one_way_and_is_not_copied(write):
    scenario = treadle.load_scenario(write("jobs.csv", "id,duration\na,1m\n"))
    gpus = tuple(Device("nvidia.com/gpu", str(n), model="T4", healthy=n > 0) for n in range(4))
    nodes = [NodeSpec("gpu1", Resources(65_536, 16_000), devices=gpus)]
    text = str(
        treadle.compare(replace(scenario, workload=replace(scenario.workload, nodes=nodes)), "nodes=+1", workers=1)
    )
    assert "Baseline: 1 job on 1 node (64 GiB, 16 CPUs, 4 GPUs)" in text
    assert "from 1 node (64 GiB, 16 CPUs, 4 GPUs; 3 x T4, 1 x faulty T4)" in text
    assert "to 2 nodes (128 GiB, 32 CPUs, 8 GPUs; 7 x T4, 1 x faulty T4)" in text


def test_a_change_too_small_for_a_percentage_gets_none(write):
    jobs = write("jobs.csv", "id,duration\na,1s\nb,1h\n")
    text = str(treadle.compare(treadle.load_scenario(jobs, nodes="1 x 1G, 1 cpus"), "nodes=2", workers=1))
    assert re.search(r"^makespan .* -1 s$", text, re.MULTILINE)


NESTED = "id,queue,submit,duration\na,etl.daily,0,10m\nb,etl.hourly,1m,10m\nc,web,2m,10m\n"


def test_a_goal_may_name_a_parent_and_follows_moved_jobs(write):
    scenario = treadle.load_scenario(write("jobs.csv", NESTED), nodes="3 x 1G")
    missed = treadle.compare(scenario, ["nodes=1", "move=hourly:other"], goals="max wait in etl < 1m").results[0].missed
    assert [miss.partition(" is ")[0] for miss in missed] == ["max wait in root.etl"]


def test_a_goal_that_compared_nothing_fails(write):
    scenario = treadle.load_scenario(
        write("jobs.csv", "id,queue,duration,memory\na,x,1m,1G\nb,y,1m,4G\n"), nodes="1 x 2G"
    )
    comparison = treadle.compare(scenario, "nodes=1 x 8G", goals="p95 wait in y <= +10%", workers=1)
    assert comparison.results[0].missed == ["no job gives a figure for p95 wait in y <= +10%"]


def test_a_bound_of_minus_all_is_still_counted_from_the_baseline(write):
    scenario = treadle.load_scenario(write("jobs.csv", NESTED), nodes="1 x 1G")
    assert [treadle.compare(scenario, f"nodes={n}", goals="max wait <= -100%").passed for n in (2, 3)] == [False, True]


def test_groups_count_under_treadles_own_policy(write):
    conf = write("lab.toml", 'queues.x.users = ["@staff"]\ngroups.ann = ["staff"]')
    scenario = treadle.load_scenario(write("jobs.csv", "id,user,queue,duration\na,ann,x,1m\n"), conf=conf)
    assert treadle.compare(scenario, "groups.ann=guests", workers=1).results[0].dropped


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("a b", "t.a t.b", {"a": "t.a", "b": "t.b"}),
        ("x.a y.b c", "x.p y.q c", {"x.a": "x.p", "y.b": "y.q"}),
        ("a b", "x.p b", {"a": "x.p"}),
        ("a b", "p q", {}),
        ("a b", "a.x a.y b", {}),
    ],
)
def test_a_queue_is_taken_as_renamed_only_where_that_is_clear(before, after, found):
    paths = ([f"root.{name}" for name in side.split()] for side in (before, after))
    assert renames(*paths) == {f"root.{old}": f"root.{new}" for old, new in found.items()}


def test_a_historys_lost_queue_goes_where_its_users_went(write):
    jobs = write("jobs.csv", "id,user,queue,submit,duration\n1,bo,root.a,0,5\n2,al,root.old,1,5\n3,al,root.z,9,5\n")
    conf = write("now.toml", "[queues.a]\n[queues.idle]\n[queues.z]")
    scenario = treadle.load_scenario(jobs, conf=conf)
    history = with_current_queues(scenario.settings(), replace(scenario.workload, snapshot=Snapshot()))
    assert [job.spec.queue for job in history.jobs] == ["root.a", "root.z", "root.z"]
    assert history.warnings == ["there is no queue root.old now, so its 1 job went to root.z; name another with --move"]
    assert treadle.replay_trace(jobs, conf=conf, moves=["old:idle"]).summary.queues["root.idle"].jobs == 1
