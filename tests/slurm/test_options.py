"""Slurm's options and their values, a script's directives, and a job's shape. Slurm 22.05 reads them the same way."""

from datetime import datetime

import pytest

from treadle.model.errors import InputError
from treadle.model.job import Dependency
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import Resources
from treadle.model.syntax.expression import parse_expression
from treadle.protocol.partitions import NodeCount
from treadle.slurm import values
from treadle.slurm.directives import script_options
from treadle.slurm.geometry import JobRejected, settle, sizing_of
from treadle.slurm.options import input_options, layered, parse_options, read_options
from treadle.slurm.variables import exported

NODES = [NodeCount(Resources.of({"memory": 64_000, "cpu": 16_000, "gpu": 8000, "xilinx.com/fpga": 1000}), 3)]


def options(line):
    return parse_options("sbatch", line.split())[0]


def shape(line, nodes=NODES, **defaults):
    return settle(sizing_of(options(line)), PartitionSettings(**defaults), nodes)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("0:05", 1), ("10:30", 11), ("1:30:00", 90), ("1-2", 1560), ("1-2:3", 1563), ("1-", 1440), ("0", 0)],
)
def test_time_limits(text, minutes):
    assert values.time_limit_ms(text) == (minutes * 60_000 or None)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now+1hour", "2030-12-29 23:00"),
        ("now+60", "2030-12-29 22:01"),
        ("16:00", "2030-12-30 16:00"),
        ("11:30pm", "2030-12-29 23:30"),
        ("tomorrow", "2030-12-30 00:00"),
        ("noon", "2030-12-30 12:00"),
        ("2031-01-20T12:34:00", "2031-01-20 12:34"),
        ("01/20/31-12:30", "2031-01-20 12:30"),
        ("0120", "2031-01-20 00:00"),
    ],
)
def test_moments(text, moment):
    assert values.moment_ms(text, datetime(2030, 12, 29, 22)) == datetime.fromisoformat(moment).timestamp() * 1000


def test_sizes_arrays_signals_and_resources():
    assert list(map(values.memory_mib, ("16GB", "4g", "100k", "954", "0"))) == [16384, 4096, 1, 954, 0]
    assert values.array("[21,22]") == ((21, 22), None)
    assert values.array("9,1-5:2,%2") == ((1, 3, 5, 9), 2)
    assert values.notice("B:SIGUSR2@30") == (12, 30_000, True)
    assert values.notice("10") == (10, 60_000, False)
    assert values.gres_list("gpu:2080ti:2,gres:fpga,tmp:1k") == [
        ("gpu", "2080ti", 2),
        ("fpga", "", 1),
        ("tmp", "", 1024),
    ]


def test_dependencies():
    after = (Dependency("1"), Dependency("2_3"), Dependency("4", "start", 300_000), Dependency("5", "either"))
    assert values.dependencies("afterok:1:2_3,after:4+5,5,singleton,aftercorr:6") == (after, True, ("6",))
    assert [each.any_of for each in values.dependencies("afterok:1?afternotok:2").after] == [1, 1]


@pytest.mark.parametrize(
    ("text", "expressions"),
    [
        ("a,b&c", ["a and b and c"]),
        ("a|b&c", ["(a or b) and c"]),
        ("a&(b|cpu:x)", ["a and (b or cpu_x)"]),
        ("[a|(b|c)]&d*2", ["a and d", "(b or c) and d"]),
    ],
)
def test_constraints(text, expressions):
    assert [str(parse_expression(each)) for each in values.constraint(text)] == expressions


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (values.time_limit_ms, ["1h", "1:2:3:4", "24:00:", ""]),
        (values.memory_mib, ["1.5G", "1GiB", "G", "-1"]),
        (values.moment_ms, ["x", "now+1h", "25:00", "2030-13-01", ""]),
        (values.array, ["5-1", "1-3:0", "", "0-999999999", "a"]),
        (values.notice, ["FOO", "R:B:10", "USR1@70000", "0", "65"]),
        (values.dependencies, ["foo", "afterok", "afterok:", "afterok:$id", "singleton?afterok:1"]),
        (values.constraint, ["a|", "(a", "a)", "&", "[a*1&b*2]", "[a][b]", "()"]),
    ],
)
def test_bad_values(parse, texts):
    for text in texts:
        with pytest.raises(ValueError):
            parse(text)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("#SBATCH -J a#b\n\n  # remark\n#SBATCH--hold # -n 2", {"job-name": "a", "hold": ""}),
        ('#SBATCH -J "a #\'b" --tasks-per-node 2 \\', {"job-name": "a #'b", "ntasks-per-node": "2"}),
        ("#SBATCH --part\n#SBATCH x -n1 -n2", {"partition": "x", "ntasks": "2"}),
        ("#sbatch -n2\n #SBATCH -n2\n##SBATCH -n2\ntrue\n#SBATCH -n2", {}),
        ("#SBATCH --requeue --no-requeue", {"no-requeue": ""}),
        ("#PBS -N x -l nodes=2:ppn=4 -V\n#SBATCH -J y", {"job-name": "y", "nodes": "2", "ntasks-per-node": "4"}),
        ("#BSUB -n 4 -x", {"ntasks": "4", "exclusive": ""}),
        ("#PBS -Z\n#SBATCH --ignore-pbs", {"ignore-pbs": ""}),
    ],
)
def test_directives(lines, expected):
    assert script_options(f"#!/bin/sh\n{lines}\n".encode()) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-J 'open", "line 2: Unmatched `'`"),
        ("-J a b", "Invalid directive found in batch script: b"),
        ("--gpsu 1", "unrecognized option '--gpsu'"),
        ("--time=soon", "Invalid --time specification"),
        ("-n 0", 'Invalid numeric value "0" for --ntasks'),
        ("--reboot", "--reboot cannot be honoured"),
        ("-n1\n#SBATCH hetjob", "heterogeneous"),
    ],
)
def test_bad_directives(line, cause):
    with pytest.raises(InputError, match=cause):
        script_options(f"#!/bin/sh\n#SBATCH {line}\n".encode())


def test_the_command_line_beats_variables_which_beat_directives(monkeypatch):
    for name, value in {"TIMELIMIT": "5", "PARTITION": "b", "MEM_PER_CPU": "1G", "OVERCOMMIT": "0"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    given, rest = read_options("sbatch", ["-p", "c", "job.sh", "-p", "d"])
    assert rest == ["job.sh", "-p", "d"]
    assert layered(options("-p a -t 1 --mem 2G -H"), given) == options("-p c -t 5 --mem-per-cpu 1G -H")


def test_each_command_has_its_own_variables():
    env = {"SLURM_NTASKS": "2", "SRUN_CPUS_PER_TASK": "3", "SLURM_CPUS_PER_TASK": "4", "SALLOC_GPUS": "1"}
    assert input_options("srun", env) == {"ntasks": "2", "cpus-per-task": "3"}
    assert input_options("salloc", env) == {"gpus": "1"}
    assert input_options("sbatch", env) == {}


def test_export():
    own = {"MINE": "1", "OTHER": "2"}
    assert exported("MINE,UNSET,A=b=c,B='x,y'", own) == {"MINE": "1", "A": "b=c", "B": "'x,y'"}
    assert exported("NONE", own) == {}
    assert exported("all,MINE=3", own) == {"MINE": "3", "OTHER": "2"}


@pytest.mark.parametrize(
    ("line", "tasks_per_node", "tasks", "cpus", "gpus"),
    [
        ("", (1,), None, 1, 0),
        ("-N2 -n5 -c2", (3, 2), 5, 6, 0),
        ("-n40", (14, 13, 13), 40, 14, 0),
        ("-N3 -n2", (1, 1), 2, 1, 0),
        ("-N2-3", (1, 1), None, 1, 0),
        ("-n5 --ntasks-per-node 2", (2, 2, 2), 5, 2, 0),
        ("-n3 --spread-job", (1, 1, 1), 3, 1, 0),
        ("-O -n40", (40,), 40, 1, 0),
        ("-N2 --ntasks-per-node 4 --gres gpu:2", (4, 4), 8, 4, 2),
        ("-G12", (1, 1), None, 1, 6),
        ("-G4 --gpus-per-node 2", (1, 1), None, 1, 2),
        ("-G4 --gpus-per-task 1", (4,), 4, 4, 4),
        ("-n5 --gpus-per-task 2", (3, 2), 5, 3, 6),
        ("-n4 --ntasks-per-gpu 2", (4,), 4, 4, 2),
        ("--gres gpu:2 --ntasks-per-gpu 2", (4,), 4, 4, 2),
        ("--gres gpu:2 --cpus-per-gpu 3", (1,), None, 6, 2),
        ("--gres gpu:0 --mincpus 4", (1,), None, 4, 0),
    ],
)
def test_shapes(line, tasks_per_node, tasks, cpus, gpus):
    found = shape(line)
    assert (*found[:3], found.devices.get("gpu", 0)) == (tasks_per_node, tasks, cpus, gpus)


def test_memory():
    lines = ("-n2 --mem 1G", "-n2 -c2 --mem-per-cpu 1G", "-G3 --mem-per-gpu 1G", "-c4", "-G1", "--mem 0")
    assert [shape(line).memory_mib for line in lines] == [1024, 4096, 3072, 16_000, None, None]
    assert shape("-n4 --mem-per-cpu 30G").tasks_per_node == (2, 2)
    assert [shape(line).whole for line in ("--mem 0", "--exclusive --mem 1G")] == [("memory",), ("cpu", "devices")]
    defaults = {"default_memory_per_cpu_mib": 10, "default_memory_per_gpu_mib": 100, "default_cpus_per_gpu": 4}
    assert [shape(line, **defaults)[2:4] for line in ("-c2", "-G2", "-G2 -c1")] == [(2, 20), (8, 200), (1, 200)]


def test_only_nodes_that_could_hold_it_count():
    small = NodeCount(Resources(1000, 4000), 10)
    assert shape("-n32", [NODES[0], small]).tasks_per_node == (16, 16)
    assert shape("-n49", [NODES[0], small]).tasks_per_node == (4,) * 10 + (3,) * 3
    assert shape("--gres fpga").devices == {"xilinx.com/fpga": 1}
    assert [shape(line) for line in ("-c17", "-N4", "--gres gpu:9", "--gres x", "--mem 1T")] == [None] * 5


@pytest.mark.parametrize(
    "line",
    [
        "-N0",
        "-n9 -N2 --ntasks-per-node 4",
        "-G1 -N2",
        "--mem-per-gpu 1G",
        "--gres gpu:a:1,gpu:b:1",
        "--gres gpu:1 --ntasks-per-node 2 --gpus-per-task 1",
    ],
)
def test_options_that_contradict_one_another(line):
    with pytest.raises(JobRejected):
        shape(line)
