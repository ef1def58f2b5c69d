"""Job scripts' #TREADLE and #SBATCH lines."""

import pytest

from tests.core import rig
from treadle import InputError
from treadle.cli.jobs.scripts import read_script
from treadle.cli.jobs.submit import parse_directive, request_for
from treadle.core.events import ChangeAttributes
from treadle.model.attributes import Attribute, AttributeWrite
from treadle.model.devices import Device
from treadle.model.syntax.placement import parse_placement

MINUTE_MS = 60_000


@pytest.fixture
def read(tmp_path):
    def request_in(content):
        (tmp_path / "job.sh").write_bytes(content.encode() if isinstance(content, str) else content)
        return request_for(("job.sh",), read_script(tmp_path / "job.sh", parse_directive))

    return request_in


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-t 90", {"time_limit_ms": 90 * MINUTE_MS}),
        ("--time=10:30", {"time_limit_ms": 630_000}),
        ("--time 1:30:00", {"time_limit_ms": 90 * MINUTE_MS}),
        ("--time=1-2", {"time_limit_ms": 26 * 60 * MINUTE_MS}),
        ("--time=UNLIMITED", {"time_limit_ms": None}),
        ("-Jx -p long  # a remark", {"name": "x", "queue": "long"}),
        ("-c 4 --mem-per-cpu=2G", {"cpu_milli": 4000, "memory_mib": 8192, "gang": False}),
        ("--gres=gpu:a100:2 --mem-per-gpu=10G", {"devices_milli": {"gpu": 2000}, "memory_mib": 20480}),
        (
            "-N2 --ntasks-per-node=4 --gres=gpu:4 --mem=64G",
            {"tasks": 8, "gang": True, "per_node": 4, "devices_milli": {"gpu": 1000}, "memory_mib": 16384},
        ),
        ("-n 3 --gpus-per-task=2", {"tasks": 3, "per_node": None, "devices_milli": {"gpu": 2000}}),
        ("--array=1,5-9:2%2", {"indexes": (1, 5, 7, 9), "max_running": 2}),
        ("--signal=B:USR1@90", {"notice_ms": 90_000}),
        ("--mem=1G\n#TREADLE --memory 2G", {"memory_mib": 2048}),
    ],
)
def test_slurms_options(read, line, expected):
    request = read(f"#!/bin/sh\n#SBATCH {line}\ntrue\n")
    assert {name: getattr(request, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "node"),
    [
        ("--gres=gpu:a100_80gb:1", "n2"),
        ("--gpus=RTX3090:1", "n3"),
        ("-w n[2-3] -x n2", "n3"),
        ("--constraint='fast&(ib|eth)'", "n2"),
    ],
)
def test_what_a_script_says_of_nodes_and_gpus_binds(read, line, node):
    models = ("NVIDIA A100-PCIE-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA GeForce RTX 3090")
    gpus = [(Device("nvidia.com/gpu", "0", model=model),) for model in models]
    cluster = rig.Rig(
        rig.settings_of({}), *[rig.node(f"n{n}", "8G, 8 cpus", devices=it) for n, it in enumerate(gpus, 1)]
    )
    features = {"n1": ("fast", "old"), "n2": ("fast", "ib"), "n3": ("eth",)}
    written = {host: tuple(Attribute(name, "true", "boolean") for name in names) for host, names in features.items()}
    cluster.tell(ChangeAttributes(AttributeWrite("add", written)))
    [group] = parse_placement(where=read(f"#SBATCH {line}\ntrue\n").placing.where)
    cluster.submit("job", rig.tasks(3, "1G, 1 cpu, 1 gpu", placement=group.placement), queue="")
    assert cluster.nodes_of("job") == [node]


def test_whatever_is_ignored_or_changed_is_named(read, capsys):
    request = read("#SBATCH --qos=high -c 2\n  srun -u python x.py\nsrun -n1 ls\n#TREADLE --hold\n")
    assert (request.cpu_milli, request.held) == (2000, False)
    assert request.program.script.splitlines()[1:3] == [b"  python x.py", b"srun -n1 ls"]
    assert sorted(line.partition("job.sh: ")[2] for line in capsys.readouterr().err.splitlines()) == [
        "line 1: ignored #SBATCH --qos=high",
        "line 2: the job's copy runs the command without srun",
        "line 3: Treadle has no srun; give the command by itself",
        "line 4: ignored, as it comes after the first command",
    ]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_script_saved_on_another_system(read, end):
    request = read(f"\ufeff#!/bin/sh{end}#TREADLE --name x{end}true{end}")
    assert (request.name, request.program.script) == ("x", b"#!/bin/sh\n#TREADLE --name x\ntrue\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the script is empty"),
        ("true\n".encode("utf-16"), "UTF-16"),
        ("\n#TREADLE --gpsu 1\n", "line 2: No such option"),
        ("#TREADLE --memory lots\n", "line 1: --memory: 'lots' is not a size"),
        ("#SBATCH -J 'open\n", "line 1: No closing quotation"),
        ("#SBATCH --time=soon\n", "line 1: --time: 'soon' is not a time"),
        ("#SBATCH --exclusive\n", "line 1: --exclusive: Treadle cannot do"),
        ("#SBATCH --begin=now+1hour\n", "line 1: --begin: Treadle cannot do"),
        ("#SBATCH --mem=0\n", "line 1: --mem: Treadle cannot do"),
        ("#SBATCH --gres=gpu:1,lscratch:10\n", "line 1: --gres: Treadle cannot do"),
        ("#SBATCH -C [a*2&b*4]\n", "line 1: -C: .* cannot be kept to"),
        ("#SBATCH -d singleton\n", "line 1: -d: 'singleton' cannot be kept to"),
    ],
)
def test_a_bad_script_is_refused_with_its_line(read, content, cause):
    with pytest.raises(InputError, match=f"job.sh: .*{cause}"):
        read(content)
