"""Slurm's accounting and nodes, read and replayed."""

import json
import random
import re
from contextlib import suppress

import pytest

from tests.traces.test_damage import ROUNDS, VALUES
from treadle import InputError, compare, load_scenario, replay_trace, why
from treadle.traces import writers
from treadle.traces.partitions import partitions_of

HOUR = 3_600_000
USUAL = {"User": "ann", "Partition": "gpu", "Submit": "00:00", "Start": "00:00", "End": "01:00", "NCPUS": 4}


def sacct(*jobs, usual=USUAL):
    """A column that is None is not there. Times are of 1 October, unless they have a day."""
    rows = [{"JobID": number, **usual, **job} for number, job in enumerate(jobs, 1)]
    titles = [title for title, cell in rows[0].items() if cell is not None]

    def text(title, cell):
        if title in ("Submit", "Eligible", "Start", "End") and ":" in cell:
            return f"2024-10-{cell if 'T' in cell else '01T' + cell}:00"
        return str(cell)

    lines = [titles, *([text(title, row[title]) for title in titles] for row in rows)]
    return "".join("|".join(line) + "\n" for line in lines)


@pytest.fixture
def waits(save):
    def replayed(text, nodes=None):
        listed = nodes and "\n" in nodes
        rows = replay_trace(save(text), nodes=save(nodes, "nodes") if listed else nodes).jobs()
        assert {row["state"] for row in rows} == {"finished"}
        return [(row["start_ms"] - row["submit_ms"]) / HOUR for row in rows]

    return replayed


def gpu_hours(workload):
    return sum(job.work().get("gpu", 0) for job in workload.jobs) / HOUR / 1000


def typed(model, **more):
    return {"AllocTRES": f"cpu=4,gres/gpu:{model}=1,gres/gpu=1,mem=8G,node=1"} | more


TWO_MODELS = "name,cpus,memory,gpus,gpu_model\nbig,32,256G,1,{}\nsmall,32,256G,1,t4\n"
LATER = {"Start": "01:00", "End": "02:00"}


@pytest.mark.parametrize("spelling", ["a100", "NVIDIA A100-SXM4-80GB"])
def test_a_job_waits_for_its_type_of_gpu(waits, spelling):
    assert waits(sacct(typed("a100"), typed("a100", **LATER)), TWO_MODELS.format(spelling)) == [0, 1]


def test_types_are_learnt_from_where_jobs_ran(waits):
    jobs = typed("a100", NodeList="big"), typed("a100", NodeList="big", **LATER)
    assert waits(sacct(*jobs, typed("t4", NodeList="small", Submit="05:00", Start="05:00", End="06:00"))) == [0, 1, 0]


def test_a_job_that_asked_for_no_type_takes_any(waits):
    job = typed("a100", ReqTRES="cpu=4,gres/gpu=1")
    assert waits(sacct(job, job | LATER), TWO_MODELS.format("a100")) == [0, 0]


def test_a_type_that_no_node_has_is_named(read):
    workload = read(sacct(typed("h100")), nodes="2 x 64G, 8 cpus, 1 gpus, model=t4")
    assert workload.warnings == ["no node is known to have GPUs of the type h100, so its jobs may take any"]


@pytest.mark.parametrize(
    "nodes",
    [
        None,
        "name,cpus,memory\na,4,8G\nb,4,8G\n",
        "name,cpus,memory,partitions\nx,4,8G,gpu all\ny,4,8G,cpu all\n",
        "1 x 8G, 4 cpus, partition=gpu + 1 x 8G, 4 cpus, partition=cpu",
        "NodeName=a,b CPUs=4\nPartitionName=gpu Nodes=a\nPartitionName=cpu Nodes=b\n",
    ],
)
def test_a_job_keeps_to_its_partition(waits, nodes):
    other = {"Partition": "cpu", "NodeList": "b", "Submit": "05:00", "Start": "05:00", "End": "06:00"}
    assert waits(sacct({"NodeList": "a"}, {"NodeList": "a"} | LATER, other), nodes) == [0, 1, 0]


def test_a_node_that_a_variant_adds_serves_any_partition(save):
    other = typed("t4", Partition="cpu", NodeList="b", Submit="05:00", Start="05:00", End="06:00")
    scenario = load_scenario(save(sacct(typed("a100", NodeList="a"), typed("a100", NodeList="a", **LATER), other)))
    comparison = compare(scenario, "nodes=+1 x 8G, 4 cpus, 1 gpus")
    assert [each.summary.overall.wait.max_ms for each in comparison.outcomes] == [HOUR, 0]


def test_a_running_job_lasts_until_the_file_was_made(read):
    running = {"End": "Unknown", "AllocTRES": "gres/gpu=4"}
    last = {"Submit": "03T00:00", "Start": "03T00:00", "End": "03T01:00", "AllocTRES": "gres/gpu=1"}
    assert gpu_hours(read(sacct(running, last))) == 197
    assert gpu_hours(read(sacct(running | {"Elapsed": "2-02:00:00"}, last | {"Elapsed": "01:00:00"}))) == 201
    assert gpu_hours(read(sacct(running | {"Timelimit": "10:00:00"}, last | {"Timelimit": "UNLIMITED"}))) == 41


def test_dumps_that_overlap_count_each_run_once(read):
    early = sacct({"End": "Unknown"}, {"Submit": "00:30", "Start": "Unknown", "End": "Unknown"})
    late = sacct({}, {"Submit": "00:30", **LATER}, {"JobID": 1, "Start": "03:00", "End": "05:00"})
    for workload in (read(early, late), read(late, early)):
        runs = [(job.spec.id, job.submit_ms / HOUR, job.durations_ms[0] / HOUR) for job in workload.jobs]
        assert (runs, workload.left_out) == ([("1", 0, 1), ("2", 0.5, 1), ("1#2", 1, 2)], {})


def test_raw_columns(read):
    raw = {"NCPUS": None, "AllocNodes": 4, "AllocCPUS": 256, "TimelimitRaw": 720, "ElapsedRaw": 600}
    (job,) = read(sacct(raw)).jobs
    assert (job.spec.time_limit_ms, list(job.durations_ms)) == (12 * HOUR, [600_000] * 4)
    assert job.spec.stages[0][0].size.cpu_milli == 64_000


@pytest.mark.parametrize("column", [{"ElapsedRaw": (3600, 14400)}, {"Suspended": ("04:00:00", "00:00:00")}])
def test_a_suspended_job_neither_runs_longer_nor_doubles_its_node(read, column):
    ((title, cells),) = column.items()
    times = {"End": "05:00"}, {"Submit": "00:30", "Start": "00:30", "End": "04:30"}
    workload = read(sacct(*(each | {title: cell, "NodeList": "n1"} for each, cell in zip(times, cells, strict=True))))
    assert [job.durations_ms[0] / HOUR for job in workload.jobs] == [1, 4]
    assert [node.resources.cpu_milli for node in workload.nodes] == [4000]


def test_with_no_cpus_a_job_takes_whole_nodes(read, waits):
    text, nodes = sacct({"NCPUS": None, "NNodes": 2}, {"NNodes": 2, **LATER}), "2 x 256G, 128 cpus, 3 gpus"
    assert waits(text, nodes) == [0, 1]
    assert "Jobs with no number of CPUs, which take whole nodes: 2." in read(text, nodes=nodes).notes


@pytest.mark.parametrize("nodes", [None, "1 x 64G, 64 cpus, 4 gpus + 1 x 64G, 32 cpus, 1 gpus"])
@pytest.mark.parametrize("gpus", [5, 4, 0])
def test_an_uneven_job_fits_where_it_ran(read, waits, nodes, gpus):
    text = sacct({"NCPUS": 96, "AllocTRES": f"gres/gpu={gpus},mem=8G,node=2", "NodeList": "n[1-2]"})
    assert (waits(text, nodes), gpu_hours(read(text, nodes=nodes))) == ([0], gpus)


def test_the_hour_that_comes_twice(read):
    text = sacct(
        {"Submit": "27T02:40", "Start": "27T02:50", "End": "27T02:10"},
        {"Submit": "27T02:55", "Start": "27T02:10", "End": "27T02:40"},
    )
    table = text.replace("|", ",").replace("NCPUS", "cpus")
    for first, second in (read(each, time_zone="Europe/Berlin").jobs for each in (text, table)):
        assert (first.durations_ms[0], second.recorded_start_ms - second.submit_ms) == (1_200_000, 900_000)
    assert "give --time-zone" in read(text).warnings[0]


def test_a_bar_goes_to_the_constraint_unless_other_rows_tell_better(read):
    usual = {"Constraints": "a100", **USUAL, "JobName": "x"}
    (job,) = read(sacct({"Constraints": "a100|h100"}, usual={"Constraints": "", "JobName": ""} | usual)).jobs
    assert (job.spec.user, job.spec.queue) == ("ann", "gpu")
    usual = {"Constraints": "a100", "User": "ann", "Partition": "gpu", "JobName": "x"} | USUAL
    jobs = read(sacct({"JobName": "a|b"}, {}, usual=usual)).jobs
    assert {(job.spec.user, job.spec.name) for job in jobs} == {("ann", "x"), ("ann", "a|b")}


@pytest.mark.parametrize("seed", range(40))
def test_free_text_shifts_no_column(read, seed):
    dice = random.Random(seed)
    titles = [*USUAL, "JobName", "WorkDir", "SubmitLine"]
    dice.shuffle(titles)
    usual = dict.fromkeys(titles, "plain") | USUAL
    texts = ["a|b", "two\nlines", "x | y\n\nz|", "echo 1|wc\n2 more", '"quoted', ""]
    jobs = [{}, *({dice.choice(["JobName", "WorkDir", "SubmitLine"]): dice.choice(texts)} for _ in range(4))]
    text = sacct(*jobs, usual=usual)
    found = sorted((job.spec.id, job.spec.user, job.spec.queue, *job.durations_ms) for job in read(text).jobs)
    assert found == [(str(number), "ann", "gpu", HOUR) for number in range(1, 6)]


def test_aligned_columns(read, refusal):
    text = """2 jobs
JobID          User              Submit               Start                 End TimelimitR      NCPUS 
------------ ------ ------------------- ------------------- ------------------- ---------- ---------- 
1               ann 2024-10-01T00:00:00 2024-10-01T00:00:00 2024-10-01T01:00:00        120          4 
1.bat+              2024-10-01T00:00:00 2024-10-01T00:00:00 2024-10-01T01:00:00                     4 
"""  # noqa: W291
    assert read(text).jobs == read(sacct({"Partition": None, "TimelimitRaw": 120})).jobs
    assert refusal(text.replace("   ann", "annab+")).startswith("trace0: line 4, User: aligned columns cut 'annab+'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1|1|ann|lab|DONE|2024-10-01T00:00:00|2024-10-01T01:00:00" + "|" * 25 + "x\n", "line 1: no header names its"),
        ("1|ann|2024-10-01T00:00:00|2024-10-01T01:00:00|4\n", "line 1: no header names its columns"),
        (sacct({}, {})[:-9], "line 3: the file is cut off"),
        (sacct({"NCPUS": "4|4"}), "line 2: 8 cells under 7 columns"),
        (sacct({"NodeList": "n[1-999999]"}), "line 2, nodelist: more than the limit of 200,000 nodes"),
        ('{"jobs": [{"job_id": 1, "submit_time": 5}]}', "jobs, item 1: this looks like squeue's list"),
        ('{"jobs": [{"job_id": 1, "time": {"submission": 17', "jobs, item 1: the file is cut off"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused(refusal, text, message):
    assert refusal(text).startswith(f"trace0: {message}")


def plain(number):
    return number


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


@pytest.mark.parametrize(
    ("number", "memory"),
    [
        (plain, {"memory": 4096}),
        (plain, {"memory": (1 << 63) + 1024}),
        (wrapped, {"memory_per_cpu": wrapped(1024), "memory_per_node": wrapped(None)}),
    ],
)
def test_each_version_of_the_json_is_the_same_as_the_table(read, number, memory):
    start_s = 1727740800
    times = {"submission": start_s, "eligible": 0, "start": start_s, "end": 0, "elapsed": 3600, "limit": number(120)}
    given = [{"type": "cpu", "name": None, "count": 8}, {"type": "gres", "name": "gpu:a100", "count": 2}]
    job = {
        "job_id": 9,
        "user": "ann",
        "partition": "gpu",
        "nodes": "n[1-2]",
        "allocation_nodes": 2,
        "time": times,
        "array": {"job_id": 7, "task_id": number(0)},
        "required": memory,
        "tres": {"allocated": [*given, {"type": "energy", "count": (1 << 64) - 2}], "requested": []},
        "steps": [{"time": {"elapsed": 5}}],
    }
    row = {"JobID": "7_0", "NCPUS": 8, "Timelimit": "02:00:00", "NodeList": "n[1-2]"}
    expected = read(sacct(row | {"AllocTRES": "mem=8G,gres/gpu:a100=2"}))
    found = read(json.dumps({"jobs": [job], "meta": {}}, indent=2))
    assert (found.jobs, found.nodes) == (expected.jobs, expected.nodes)


CONF = """ClusterName=lab
# NodeName=old CPUs=1
NodeName=DEFAULT RealMemory=257000 MemSpecLimit=1000
nodename=g[1-2] Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 \\
   Gres=gpu:a100:3,gpu:t4:1,mps:400 Feature=fast # the new ones
Include /etc/slurm/more.conf
NodeName=spare CPUs=8 State=FUTURE
NodeName=login CPUs=8
NodeSet=quick Feature=fast
PartitionName=DEFAULT Nodes=g[1-2],c1 MaxTime=1-00:00:00
PartitionName=gpu Nodes=quick Default=YES
PartitionName=all
"""
GRES = "gpu:a100:3(S:0,1),gpu:t4:1(S:1)"
LISTED = [("g1", 64, GRES, "gpu,all"), ("g2", 64, GRES, "gpu,all"), ("c1", 16, "(null)", "all")]
SCONTROL = "".join(
    f"NodeName={name} Arch=x86_64 CoresPerSocket=4\n   CPUAlloc=0 CPUEfctv={cpus} CPUTot={cpus + 2}\n   Gres={gres}\n"
    f"   OS=Linux 5.14 #1 SMP\n   RealMemory=256000 AllocMem=0\n   State=DOWN+DRAIN\n   Partitions={partitions}\n"
    "   CfgTRES=cpu=1,mem=1M\n   Reason=fan, State=FUTURE maybe [root@2024-01-01]\n\n"
    for name, cpus, gres, partitions in LISTED
)
SINFO = (
    f"Tue Oct 01 10:00:00 2024\nPARTITION NODELIST CPUS MEMORY GRES\ngpu* g[1-2] 64 256000 {GRES}\n"
    f"all g[1-2] 64 256000 {GRES}\nall c1 16 256000 (null)\n"
)
AS_JSON = [
    {"name": name, "cpus": cpus, "real_memory": 256000, "gres": gres, "partitions": partitions.split(",")}
    for name, cpus, gres, partitions in LISTED
]


@pytest.mark.parametrize(
    "text",
    [CONF, SCONTROL, SCONTROL.replace("\n   ", " "), SINFO, SINFO.replace(" ", "|"), json.dumps({"nodes": AS_JSON})],
    ids=["conf", "scontrol", "oneliner", "sinfo", "bars", "json"],
)
def test_each_list_of_nodes(read, save, text):
    save("NodeName=c1 CPUs=18 CpuSpecList=0-1\n", "more.conf")
    found = [
        (node.name, *node.resources.amounts().values(), [each.model for each in node.devices], partitions_of(node))
        for node in read(sacct({}), nodes=save(text, "slurm.conf")).nodes
    ]
    big = 256000, 64_000, 4000, ["a100"] * 3 + ["t4"], ("all", "gpu")
    assert found == [("g1", *big), ("g2", *big), ("c1", 256000, 16_000, [], ("all",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PARTITION AVAIL NODES STATE NODELIST\ngpu* up 2 idle g[1-2]\n", "line 1: this lacks the nodes' CPUs"),
        ("NODELIST CPUS MEMORY\ng[1-2] 32+ 1000\n", "line 2: this line stands for nodes of several sizes"),
        ("NODELIST CPUS MEMORY GRES\ng1 32 1000 gpu:a10\n", "line 2, GRES: 'gpu:a10' is cut short"),
        ("ClusterName=a\nNodeName=n1 CPUs=many\n\n", "line 2, cpus: 'many' is not a whole number"),
        ("ClusterName=a\nInclude list\n", "line 2: more than the limit of 100 includes"),
    ],
    ids=range(5),
)
def test_bad_lists_of_nodes(refusal, save, text, message):
    assert refusal(sacct({}), nodes=save(text, "list")).startswith(f"list: {message}")


def test_the_same_nodes_again_keep_the_partitions_that_were_learnt(save):
    other = {"Partition": "cpu", "NodeList": "b", "Submit": "05:00", "Start": "05:00", "End": "06:00"}
    nodes = save("name,cpus,memory\na,4,8G\nb,4,8G\n", "nodes.csv")
    scenario = load_scenario(save(sacct({"NodeList": "a"}, {"NodeList": "a"} | LATER, other)), nodes=nodes)
    assert [each.summary.overall.wait.max_ms for each in compare(scenario, f"nodes={nodes}").outcomes] == [HOUR] * 2


@pytest.mark.parametrize("form", ["csv", "sls"])
def test_a_converted_record_binds_as_before(read, tmp_path, form):
    other = typed("t4", Partition="cpu", NodeList="b")
    workload = read(sacct(typed("a100", NodeList="a"), other, other | {"Partition": "all"}))
    getattr(writers, f"write_{form}")(workload, tmp_path / "jobs")
    writers.write_nodes(workload, tmp_path / "nodes")
    again = read(tmp_path / "jobs", nodes=tmp_path / "nodes")
    assert ([job.spec.stages for job in again.jobs], again.nodes) == (
        [job.spec.stages for job in workload.jobs],
        workload.nodes,
    )


WHOLE = {
    "NodeList": "g[1-2]",
    "NNodes": 2,
    "Elapsed": "01:00:00",
    "ReqMem": "2Gc",
    "AllocGRES": "gpu:2",
    "JobName": "a",
}
AMOUNTS = [{"type": "gres", "name": "gpu:a100", "count": 3}, {"type": "cpu", "count": 4}]
TIMES = {"submission": 1727740800, "start": 1727740900, "end": 1727750000, "limit": wrapped(500)}
JSON_JOB = {"job_id": 1, "nodes": "g[1-2]", "time": TIMES, "tres": {"allocated": AMOUNTS}}


@pytest.mark.parametrize(
    "text",
    [sacct(typed("a100", **WHOLE), typed("t4", **WHOLE)), json.dumps({"jobs": [JSON_JOB]}), CONF, SCONTROL, SINFO],
    ids=["sacct", "json", "conf", "scontrol", "sinfo"],
)
def test_damage_never_gives_a_traceback(save, text):
    dice, words = random.Random(text), list(re.finditer(r"\d+|\w+|\W", text))
    for _ in range(ROUNDS):
        word = dice.choice(words)
        damaged = save(text[: word.start()] + dice.choice(VALUES).decode("latin-1") + text[word.end() :], "damaged")
        is_nodes = text in (CONF, SCONTROL, SINFO)
        nodes = damaged if is_nodes else dice.choice([None, save(SINFO, "sinfo")])
        with suppress(InputError):
            assert replay_trace(save(sacct(WHOLE)) if is_nodes else damaged, nodes=nodes).summary.jobs


TWO_PARTITIONS = """
NodeName = a1 CPUs= 4 RealMemory = 16000
NodeName=b[1-2] CfgTRES=cpu=4,mem=16G
PartitionName=a Nodes=a1
PartitionName=b Nodes=b[1-2]
"""


def test_a_job_that_is_moved_to_another_partition_runs_on_its_nodes(save):
    jobs = save(sacct({"Partition": "a"}, {"Partition": "a", "Start": "01:00", "End": "02:00"}))
    scenario = load_scenario(jobs, nodes=save(TWO_PARTITIONS, "slurm.conf"))
    assert [node.resources.memory_mib for node in scenario.workload.nodes] == [16000, 16384, 16384]
    assert compare(scenario, "move=a:b", workers=1).results[0].sooner == 1
    texts = [remedy.text for remedy in why(scenario, "2").remedies if not remedy.admin]
    assert any("the partition b" in text for text in texts) and not any("--where" in text for text in texts)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-25], "cut off"),
        (lambda text: text.replace("|4|second", ""), "there should be"),
        (lambda text: text + "JobID|User\n4|bob\n", "another dump"),
    ],
)
def test_a_short_row_is_not_taken_for_the_end_of_a_name(refusal, damage, cause):
    assert cause in refusal(damage(sacct(*({"JobName": name} for name in ("first", "second", "third")))))


def test_a_job_that_slurm_lost_track_of_ends_at_its_limit(read):
    lost = {"End": "Unknown", "State": "RUNNING", "Elapsed": "970-00:00:00", "Timelimit": "02:00:00"}
    workload = read(sacct(lost))
    assert list(workload.jobs[0].durations_ms) == [2 * HOUR] and "lost track" in "".join(workload.warnings)
