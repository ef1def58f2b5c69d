"""`treadle replay` and `treadle convert`, from files to results."""

import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import treadle
from treadle.cli import group

LAB = Path(__file__).parents[2] / "examples/lab"
TABLES = ("jobs.csv", "containers.csv", "queues.csv")
TWO_STAGES = "id,queue,submit,stage,tasks,duration,start,finish\na,x,0,0,3,10,0,40\na,,,1,1,5,,\nb,y,22,0,1,1,26,27\n"
# Jobs, tasks, task-seconds and tasks left out. The largest traces are in benchmarks/.
PUBLIC = {
    "traces/rumen/2jobs2min-rumen-jh.json": (2, 192, 3986.286, 0),
    "traces/rumen/19-jobs.trace.json.gz": (19, 11673, 5533674.756, 156),
    "traces/rumen/counters-test-trace.json.gz": (2, 14, 1576.615, 0),
    "traces/rumen/wordcount2.json": (2, 8, 54.868, 0),
    "traces/sls/inputsls.json": (2, 5, 91.566, 0),
    "traces/sls/sls_dag.json": (2, 5, 91.566, 0),
    "traces/synth/syn_stream.json": (5, 10, 600, 0),
    "traces/jhist": (5, 18, 141.397, 2),
    "traces/spark/eventlog_4nodes_8cores_dynamic_alloc.zstd": (1, 15, 498.37, 0),
    "traces/dynoyarn": (2, 6, 117.774, 0),
    "traces/sacct/slurm2sql-test-data1.csv": (2, 2, 12822, 0),
    "traces/gpu-other/philly_103959.csv": (876, 876, 49556598, 0),
    "yarn-3.4.1/rm-log": (5, 9, 96.483, 2),
}


def run(*arguments):
    result = CliRunner().invoke(group.treadle, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def process(*arguments, **options):
    command = [sys.executable, "-m", "treadle", *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True} | options)


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def table(tmp_path):
    def save(text, name="trace.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", PUBLIC)
def test_public_traces_replay_with_no_other_input(data, name):
    summary = json.loads(run("replay", data / name, "--json").stdout)
    assert (summary["jobs"], summary["tasks"], summary["task_seconds"], summary["left_out"]) == PUBLIC[name]
    assert summary["overall"]["states"]["finished"] == summary["jobs"]


def test_the_summary_and_tables_of_a_case_small_enough_to_work_out(table, tmp_path):
    arguments = ("replay", table(TWO_STAGES), "--nodes", "1 x 2G, 2 cpus")
    summary = json.loads(run(*arguments, "--json", "--out", tmp_path / "out").stdout)
    assert (summary["makespan_ms"], summary["overall"]["use"]) == (25_000, {"memory": 0.72, "cpu": 0.72})
    assert summary["recorded"]["turnaround"]["error"] == round(26 / 45 - 1, 4)
    assert summary["recorded"]["wait"]["recorded"]["max_ms"] == 4000
    containers = rows(tmp_path / "out/containers.csv")
    assert [(row["job_id"], int(row["allocated_ms"]) // 1000) for row in containers] == [
        *[("a", second) for second in (0, 0, 10, 20)],
        ("b", 22),
    ]
    assert [row["queue"] for row in rows(tmp_path / "out/queues.csv")][:1] == ["root"]
    assert "Makespan  25 s\nUse       72% of memory, 72% of CPU" in run(*arguments).stdout


def test_the_same_input_gives_the_same_bytes(tmp_path):
    outputs = []
    for seed in "12":
        printed = process(
            "replay", LAB, "--conf", LAB, "--json", "--out", tmp_path / seed, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        outputs.append([printed.stdout, *((tmp_path / seed / name).read_bytes() for name in TABLES)])
    assert outputs[0] == outputs[1] and json.loads(outputs[0][0])["jobs"] == 42


def test_from_python():
    assert "replay_trace" in dir(treadle)
    result = treadle.replay_trace(LAB, conf=LAB, overrides=["queues.class.weight=3"])
    assert (result.summary.jobs, len(result.containers()), result.jobs()[0]["state"]) == (42, 287, "finished")
    assert str(result).startswith("Replayed 42 jobs")


def test_constraints_labels_and_devices_choose_the_nodes(table):
    gpus = [{"model": "T4", "memory": "16G"}, {"model": "A100", "memory": "80G"}]
    nodes = [
        {"node": "old", "attributes": "cuda(version)=9.2"},
        {"node": "mixed", "attributes": {"cuda(version)": "12.2"}, "devices": gpus},
        {"node": "kept", "labels": "ssd"},
    ]
    jobs = "id,submit,duration,gpus,where,label\na,0,5,1,gpu.memory >= 40G,\n"
    jobs += "b,0,5,,cuda < 10,\nc,0,5,,,ssd\nd,0,5,,cuda > 13,\n"
    result = treadle.replay_trace(table(jobs), nodes=table(json.dumps({"nodes": nodes}), "nodes.json"))
    assert {row["job_id"]: (row["node"], row["devices"]) for row in result.containers()} == {
        "a": ("mixed", "1"),
        "b": ("old", ""),
        "c": ("kept", ""),
    }
    assert result.jobs()[3]["state"] == "stuck" and "cuda > 13" in result.jobs()[3]["message"]


@pytest.mark.parametrize("mode", ["native", "yarn"])
def test_a_session_lasts_and_its_bursts_count_from_its_masters_start(table, mode):
    jobs = (
        "id,submit,master,delays_from_master,kind,memory,cpus,duration,delay\n"
        'hog,0,none,,task,4G,1,100,\nsession,5,"1G, 1 cpus",yes,am,0,0,60,\nsession,,,,task,1G,1,10,20\n'
    )
    conf = table("<allocations><queueMaxAMShareDefault>-1</queueMaxAMShareDefault></allocations>", "fair-scheduler.xml")
    result = treadle.replay_trace(table(jobs), nodes="1 x 4G, 4 cpus", conf=conf, mode=mode)
    start_ms = result.jobs()[1]["start_ms"]
    assert start_ms >= 100_000 and result.jobs()[1]["finish_ms"] == start_ms + 60_000
    assert result.containers()[-1]["allocated_ms"] - start_ms in range(20_000, 21_001)


def test_recorded_queues_are_kept_unless_mappings_are_asked_for(table):
    rules = '<queuePlacementPolicy><rule name="user"/></queuePlacementPolicy>'
    lists = '<queue name="root"><aclSubmitApps> staff</aclSubmitApps><aclAdministerApps> </aclAdministerApps></queue>'
    conf, jobs = (
        table(f"<allocations>{lists}{rules}</allocations>", "fair.xml"),
        table("id,user,queue,duration\na,ann,etl,5\n"),
    )
    kept = treadle.replay_trace(jobs, conf=conf)
    assert kept.jobs()[0]["queue"] == "root.etl" and any("groups are unknown" in text for text in kept.summary.warnings)
    assert list(json.loads(run("replay", jobs, "--conf", conf, "--remap", "--json").stdout)["queues"]) == ["root.ann"]


def test_coverage_leaves_out_what_was_not_replayed(data):
    log = data / "yarn-3.4.1/rm-log"
    whole, without_gpus = (treadle.replay_trace(log, nodes=nodes).summary for nodes in (None, "1"))
    assert 0.9 < whole.coverage < 1 and without_gpus.coverage < 0.75
    assert [trouble.state for trouble in without_gpus.troubles] == ["rejected"]


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("", (), "trace.csv: the file is empty"),
        ('{"jobID": "a", "mapTasks": [', (), "trace.csv: line 1: the file is cut off"),
        ("id,duration,memory\na,5,-1\n", (), "trace.csv: line 2, memory: '-1' is not a size"),
        (TWO_STAGES, ("--set", "replay.node_sise=1G"), "did you mean"),
        (TWO_STAGES, ("--nodes", "missing.json"), "No such file"),
        (TWO_STAGES, ("--nodes", "3 x -4G"), "--nodes: '-4G' is not an amount"),
        ("id,duration,gpus\na,5,1000000000\n", (), "a node would have 1,000,000,000 GPUs; the limit is 1,024"),
        (TWO_STAGES, ("--nodes", "9000 x 1000 gpus"), "--nodes: the nodes would have 9,000,000 GPUs"),
        (TWO_STAGES, ("--time-zone", "Mars"), "'Mars' is not a time zone"),
        (TWO_STAGES, ("--mode", "yarn"), "needs Hadoop's configuration"),
    ],
)
def test_bad_input_gets_one_line(table, text, more, message):
    ended = process("replay", table(text), *more)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (2, "", 1) and message in ended.stderr


def test_results_do_not_replace_their_trace(table, tmp_path):
    jobs = table(TWO_STAGES, "jobs.csv")
    assert "would replace it" in process("replay", jobs, "--out", tmp_path).stderr
    assert jobs.read_text() == TWO_STAGES
    treadle.replay_trace(tmp_path).write(tmp_path / "results")
    assert treadle.replay_trace(tmp_path).summary.jobs == 2


def test_a_terminal_gets_a_progress_bar_on_long_work():
    code = "import treadle.cli.output as p, treadle.cli as c; p.QUIET_S = 0; c.main()"
    reader, writer = pty.openpty()
    command = [sys.executable, "-c", code, "replay", LAB, "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=writer, env=os.environ | {"TERM": "xterm"}).stdout
    drawn = os.read(reader, 1 << 16)
    os.close(reader), os.close(writer)
    assert b"Reading" in drawn and b"Replaying" in drawn and json.loads(printed)["jobs"] == 42


def test_the_command_lines_of_sls(data, tmp_path):
    run("convert", f"--rumen-file={data}/traces/rumen/2jobs2min-rumen-jh.json", f"--output-dir={tmp_path}")
    flags = ("--tracetype=SLS", f"--tracelocation={tmp_path}/sls-jobs.json", f"--nodes={tmp_path}/sls-nodes.json")
    run("replay", *flags, f"--output-dir={tmp_path}/out", "--track-jobs=a,b", "--print-simulation")
    first, second = rows(tmp_path / "out/jobruntime.csv")
    assert (second["real_start_time"], second["real_end_time"]) == ("105204", "197256")
    samples = json.loads((tmp_path / "out/realtimetrack.json").read_text())
    assert [sample["time"] for sample in samples[:2]] == [0, 1000]
    assert [samples[1][key] for key in ("running.containers", "queue.root.sls_queue_1.allocated.memory")] == [40, 40]
    assert samples[int(first["simulate_end_time"]) // 1000 + 1]["running.applications"] == 0
    assert samples[-1]["cluster.available.memory"] == 40
    assert "add --force" in process("convert", LAB, "--out", tmp_path, "--output-prefix", "sls").stderr


@pytest.mark.parametrize("form", ["sls", "csv"])
@pytest.mark.parametrize(
    "name",
    [
        LAB,
        "traces/rumen/3m_stream_trace.json.gz",
        "traces/sls/sls_dag.json",
        "traces/synth/syn_stream.json",
        "yarn-3.4.1",
    ],
)
def test_a_converted_trace_replays_as_the_original(data, tmp_path, name, form):
    run("convert", data / name, "--as", form, "--out", tmp_path)
    original, converted = (
        treadle.replay_trace(each, overrides=["replay.baseline=0"] * (form == "csv"))
        for each in (data / name, tmp_path)
    )
    assert converted.workload.nodes == original.workload.nodes
    assert converted.containers() == original.containers()


def test_names_stay_text_or_are_removed(table, tmp_path):
    jobs = table(
        "id,name,user,queue,host,submit,duration,after\n=1+1,hush,zoë,root.hush,/hush/hush,2024-03-01,5,\nb,,zoë,,,2024-03-02,5,=1+1\n"
    )
    run("convert", jobs, "--as", "csv", "--out", tmp_path / "plain")
    assert rows(tmp_path / "plain/jobs.csv")[0]["id"] == "'=1+1"
    assert treadle.replay_trace(tmp_path / "plain").jobs() == treadle.replay_trace(jobs).jobs()
    run("convert", jobs, "--as", "csv", "--anonymise", "--out", tmp_path / "bare")
    assert not any(
        word in path.read_text() for path in (tmp_path / "bare").iterdir() for word in ("hush", "zoë", "=1", "1709")
    )
    assert [(row["id"], row["user"], row["after"]) for row in rows(tmp_path / "bare/jobs.csv")] == [
        ("job1", "user1", ""),
        ("job2", "user1", "job1"),
    ]
