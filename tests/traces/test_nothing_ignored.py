"""Every column, key and setting changes what is read, or is refused, or is named as left out."""

import random
import string

import pytest
from msgspec.structs import fields, replace

from treadle.cli.jobs.submit import submit
from treadle.model.errors import InputError
from treadle.model.job import JobSpec, Tasks, options_of
from treadle.model.resources import Resources
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.options import FLAG_ALIASES
from treadle.traces.readers import alibaba, jobs, nodes, philly
from treadle.traces.readers.slurm import accounting
from treadle.traces.rows import name_and_unit
from treadle.traces.trace import READING_SETTINGS

DAY = "2024-03-01T"
SEEDS = range(3)
JOB = {"id": "a", "submit": "0", "duration": "60"}
# Two values of each column, which must give different workloads. A third item holds the columns that it needs.
JOB_COLUMNS = {
    **{
        name_and_unit(field.name)[0]: ("yes", "no") if isinstance(field.default, bool) else ("2", "3")
        for kind in (JobSpec, Tasks)
        for field in fields(kind)
        if field.name in options_of(kind)
    },
    **dict.fromkeys(("id", "kind", "host", "where", "prefer", "tags", "device"), ("a", "b")),
    **dict.fromkeys(("submit", "duration", "tasks", "start", "finish", "memory", "cpus"), ("2", "3")),
    **dict.fromkeys(("gpus", "task_priority", "max_per_node"), ("2", "3")),
    **dict.fromkeys(("together", "apart"), ("node", "rack")),
    **dict.fromkeys(("master", "resources"), ("fpga=1", "fpga=2")),
    **dict.fromkeys(("proportional", "whole"), ("cpu", "memory")),
    "element": ("1_2", "1_2%1"),
    "placement": ("t(1),NOTIN,NODE,a", "t(1),NOTIN,NODE,b"),
    "array": ("0-3", "0-3%2"),
    "signal": ("USR1", "USR1@5"),
    "stage": None,  # orders a job's rows, as test_jobs shows
}
SACCT = {"Submit": f"{DAY}01:00:00", "Start": f"{DAY}02:00:00", "End": f"{DAY}05:00:00", "AllocTRES": "mem=0"}
SACCT_COLUMNS = {
    **dict.fromkeys(("user", "account", "partition", "jobname", "nodelist", "constraints"), ("a", "b")),
    **dict.fromkeys(("jobid", "jobidraw", "uid", "elapsed", "elapsedraw", "suspended"), ("2", "3")),
    **dict.fromkeys(("timelimit", "timelimitraw"), ("20000", "30000")),
    **dict.fromkeys(("nnodes", "allocnodes", "reqnodes", "ncpus", "alloccpus", "reqcpus", "reqmem"), ("2", "3")),
    **dict.fromkeys(("submit", "eligible", "start", "end"), (f"{DAY}01:30:00", f"{DAY}03:00:00")),
    **dict.fromkeys(("reqtres", "alloctres"), ("cpu=2", "cpu=3")),
    **dict.fromkeys(("reqgres", "allocgres"), ("gpu:2", "gpu:3")),
    "cluster": None,  # tells apart jobs with one id
}
PHILLY = {"submit_time": f"{DAY}01:00:00", "duration": "60", "gpu_num": "1"}
PHILLY_COLUMNS = {
    **dict.fromkeys(("job_id", "user", "vc", "type"), ("a", "b")),
    **dict.fromkeys(("duration", "cpu_num", "node_num", "mem_per_pod"), ("2", "3")),
    **dict.fromkeys(("submit_time", "start_time"), (f"{DAY}01:30:00", f"{DAY}03:00:00")),
    "end_time": (f"{DAY}02:30:00", f"{DAY}03:00:00", {"start_time": f"{DAY}02:00:00"}),
    "gpus": None,  # titled gpu_num
}
POD = {"name": "p", "cpu_milli": "1000", "memory_mib": "1", "num_gpu": "1"}
NODE = {"name": "n", "cpus": "1", "gpus": "1"}
NODE_COLUMNS = {
    **dict.fromkeys(("name", "rack", "labels", "attributes", "gpu_model", "partitions"), ("a", "b")),
    **dict.fromkeys(("memory", "cpus", "gpus", "count", "gpu_memory"), ("2", "3")),
    "resources": ("fpga=1", "fpga=2"),
}
TABLES = {
    "csv": (JOB, jobs.COLUMNS, JOB_COLUMNS),
    "sacct": (SACCT, accounting.COLUMNS, SACCT_COLUMNS),
    "philly-csv": (PHILLY, philly.COLUMNS, PHILLY_COLUMNS),
    "nodes": (NODE, nodes.COLUMNS, NODE_COLUMNS),
    "alibaba": (POD, alibaba.COLUMNS, {}),
}


@pytest.fixture
def outcome(read, save):
    def of(format, cells, dice):
        items = list({title.lower(): cell for title, cell in cells.items()}.items())
        dice.shuffle(items)
        text = "".join("|".join(line) + "\n" for line in zip(*items, strict=True))
        try:
            if format == "nodes":
                return read("id,duration\na,1\n", nodes=save(text, "nodes"))
            return read(text, format=format, nodes="4 x 64G, 8 cpus" if format == "csv" else None)
        except InputError as error:
            return error

    return of


def is_named(title, found):
    said = [str(found)] if isinstance(found, InputError) else found.warnings + found.notes
    return any(title.lower() in text.lower() for text in said)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", [name for name in TABLES if TABLES[name][2]])
def test_each_known_column_has_an_effect(outcome, format, seed):
    usual, known, samples = TABLES[format]
    assert set(known) == set(samples)
    dice = random.Random(seed)
    for title, (one, other, *needed) in ((title, sample) for title, sample in samples.items() if sample):
        first, second = (outcome(format, usual | dict(*needed) | {title: cell}, dice) for cell in (one, other))
        assert not isinstance(first, InputError) or not isinstance(second, InputError), (title, first)
        assert first != second or is_named(title, first), title


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", TABLES)
def test_any_other_column_is_named(outcome, format, seed):
    dice = random.Random(seed)
    titles = ["x" + "".join(dice.choices(string.ascii_lowercase, k=7)) for _ in range(3)]
    found = outcome(format, TABLES[format][0] | dict.fromkeys(titles, "1"), dice)
    assert found.jobs and all(is_named(title, found) for title in titles)


def test_a_column_named_after_a_flag_is_honoured_or_named(outcome):
    dice = random.Random(0)
    flags = {name[2:] for option in submit.params for name in option.opts if name.startswith("--")}
    for flag in sorted(flags):
        column = FLAG_ALIASES.get(name := name_and_unit(flag)[0], name)
        if column not in JOB_COLUMNS:
            assert is_named(flag, outcome("csv", JOB | {flag: "1"}, dice))
            continue
        cell = JOB_COLUMNS[column][0]
        assert outcome("csv", JOB | {flag: cell}, dice).jobs == outcome("csv", JOB | {column: cell}, dice).jobs


def test_the_flags_that_the_manual_gives_as_columns():
    named = {"time": "time_limit", "hold": "held", "requeue": "requeue_on_timeout", "spread": "spread_devices"}
    assert FLAG_ALIASES.items() >= (named | {"tag": "tags"}).items()


def test_a_list_of_numbers_is_not_read_as_one_number(read):
    *_, job = read('id,duration,array,after\n1,60,,\n2,60,,\n3,60,"1,100,200","1,2"\n').jobs
    assert (job.spec.task_count(), [each.job for each in job.spec.after]) == (3, ["1", "2"])


def test_what_the_flags_columns_mean(read):
    (job,) = read('id,duration,time,array,signal,device\na,60,2h,"1,5,10-20:2%4",USR1@2m,nec.com/ve\n').jobs
    spec, size = job.spec, job.spec.stages[0][0].size
    assert (spec.time_limit_ms, spec.task_count(), spec.max_running, spec.notice_ms) == (7_200_000, 8, 4, 120_000)
    assert size.named_milli == (("nec.com/ve", 1000),)


def test_a_wall_time_beside_a_run_time_is_the_limit(read):
    (job,) = read("job,submit_time,run_time,wall_time\n1,0,600,3600\n").jobs
    assert (list(job.durations_ms), job.spec.time_limit_ms) == ([600_000], 3_600_000)
    assert list(read("job,submit_time,wall_time\n1,0,3600\n").jobs[0].durations_ms) == [3_600_000]


def test_acmes_duration_includes_the_wait(read):
    head = "job_id,node_num,gpu_num,cpu_num,mem_per_pod_GB,submit_time,start_time,end_time,duration\n"
    workload = read(f"{head}a,1,8,120,1000,{DAY}10:00,{DAY}11:00,{DAY}11:10,4200\nb,1,8,120,1000,{DAY}10:00,,,50\n")
    (job,) = workload.jobs
    assert (list(job.durations_ms), job.spec.stages[0][0].size.memory_mib) == ([600_000], 1_024_000)
    assert workload.left_out == {"never started": 1}


@pytest.mark.parametrize("key", ["colour", "job.colour"])
def test_a_strange_key_of_sls_is_named(read, key):
    assert is_named(key, read([{"job.id": "a", key: 1, "job.tasks": [{"duration.ms": 5}]}]))


SETTINGS = {
    "node_size": Resources(99_000, 99_000),
    "container_size": Resources(77, 3000),
    "master_size": Resources(55, 2000),
    "label": "fast",
    "sizes_from_properties": True,
    "baseline": 1,
    "time_zone": "+05:00",
    "date_order": "day-first",
    "demand": "recorded",
    "idle_ms": 1,
    "task_duration_ms": 7,
    "block_mib": 1,
    "reduce_input_mib": 1,
    "per_second_mib": 1,
    "task_startup_ms": 7,
}
TRACES = {
    "csv": "id,submit,duration\na,5,60\n",
    "dated csv": f"id,submit,duration\na,{DAY}01:00,60\n",
    "sacct": f"JobID|Submit|Start|End|NCPUS\n1|{DAY}01:00|{DAY}01:00|{DAY}02:00|1\n",
    "swf": "1 10 5 60 3 -1 -1 3 100 -1 1 7 1 -1 2 1 -1 -1\n",
    "swim": "a\t5\t5\t268435457\t268435457\t0\n",
    "sls": [{"job.id": "a", "job.start.ms": 9, "job.tasks": [{"duration.ms": 5}]}],
    "alibaba": "name,cpu_milli,memory_mib,num_gpu\np,1000,1,0\n",
}


def test_each_setting_is_for_reading_or_for_running():
    assert set(READING_SETTINGS) == {*SETTINGS, "max_expansion"}
    assert {field.name for field in fields(ReplaySettings)} - set(READING_SETTINGS) == {
        "remap",
        "site_limits",
        "pauses",
        "pool_nodes",
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("trace", TRACES)
def test_each_setting_has_an_effect_or_is_named(read, trace, seed):
    dice = random.Random(seed)
    for name, value in SETTINGS.items():
        others = {key: SETTINGS[key] for key in dice.sample(sorted(SETTINGS.keys() - {name, "baseline"}), seed)}
        before, after = read(TRACES[trace], **others), read(TRACES[trace], **others, **{name: value})
        named = f"replay.{name_and_unit(name)[0]} changes nothing in this trace" in after.warnings
        changed = replace(before, warnings=[]) != replace(after, warnings=[]) or is_named(name, after)
        assert named or changed, name
        assert not named or before.jobs == after.jobs, name
