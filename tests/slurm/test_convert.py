"""`treadle slurm convert`, and the way from Slurm's files to a replay."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

import treadle
from tests.live.rig import Machine
from treadle.config.load import load_settings
from treadle.model.errors import InputError
from treadle.slurm.convert.conversion import Conversion

EXAMPLE = Path(__file__).parents[2] / "examples/slurm"
NODES = "NodeName=n[1-4] CPUs=8 RealMemory=1000 Gres=gpu:2\n"
WITH_MEMORY = "SelectTypeParameters=CR_Core_Memory\n"


class Converted:
    def __init__(self, folder, text, gres=None):
        (folder / "slurm.conf").write_bytes(text.encode())
        if gres:
            (folder / "gres.conf").write_text(gres)
        self.conversion = conversion = Conversion(folder / "slurm.conf", gres and folder / "gres.conf")
        (folder / "treadle.toml").write_text(conversion.toml())
        self.settings = load_settings([folder])
        self.toml = tomllib.loads(conversion.toml())
        self.queues = {name: each.pop("queue") for name, each in self.toml.get("partitions", {}).items()}
        self.lost, self.needless = (
            {
                key: where
                for verdict, keys in conversion.verdicts.items()
                if verdict.lost == lost
                for key, where in keys.items()
            }
            for lost in (True, False)
        )


@pytest.fixture
def convert(tmp_path):
    return lambda text, gres=None: Converted(tmp_path, text, gres)


@pytest.fixture
def admin(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "etc")
    return Machine(tmp_path / "home", tmp_path)


def test_the_example_is_converted_checked_replayed_and_compared(admin):
    report = admin.treadle("slurm", "convert", "etc/slurm.conf", "--out", "new").stdout
    lost, needless = report.split("Not carried over:")[1].split("Not needed:")
    assert re.findall(r"^    (.*)", lost, re.M) == ["MaxNodes (of shared)", "PriorityWeightAge"]
    assert "gres.conf" in needless
    assert "Valid." in admin.treadle("check", "new", "--nodes", "etc/slurm.conf").stdout
    trace = ("etc/sacct.txt", "--nodes", "etc/slurm.conf", "--conf", "new")
    assert admin.json("replay", *trace)["overall"]["states"]["finished"] == 73
    variant = admin.json("compare", *trace, "--with", "queues.default.user_maximum=4 gpus")["variants"][0]
    assert variant["later"] and not variant["dropped"]


def test_features_work_on_a_live_cluster(lab, convert, tmp_path):
    converted = convert("NodeName=n[1-2]\nNodeName=n3 Features=a+b,x.y TmpDisk=2048")
    (tmp_path / "attributes.txt").write_text(converted.conversion.mappings())
    head = lab.cluster.head
    head.treadle("attributes", "add", "--file", tmp_path / "attributes.txt")
    try:
        lab.out("sbatch --wait -o where -C 'a+b&x.y' --tmp 2G --wrap hostname")
        assert (tmp_path / "where").read_text() == "n3\n"
    finally:
        head.treadle("attributes", "replace", "n3:")


def test_nothing_is_written_over_unasked_and_no_value_is_printed(admin):
    with (admin.work / "etc/slurm.conf").open("a") as file:
        file.write("AccountingStoragePass=hunter2\nNewPass=hunter2\n")
    (admin.work / "attributes.txt").write_text("mine")
    assert "--force" in admin.treadle("slurm", "convert", "etc/slurm.conf", code=2).stderr
    assert not (admin.work / "treadle.toml").exists()
    report = admin.treadle("slurm", "convert", "etc/slurm.conf", "--force").stdout
    assert "NewPass" in report
    assert "hunter2" not in report + (admin.work / "treadle.toml").read_text()


def test_the_syntax_is_slurms(convert, tmp_path):
    (tmp_path / "lab-nodes.conf").write_text("nodename=default cpus=4 feature=a\nNODENAME=n[01-02]\n  KillWait = 5\n")
    converted = convert(
        "\ufeffClusterName=Lab\r\nKillWait=99\r\nINCLUDE /etc/slurm/%c-nodes.conf\r\n"
        "NodeName=x Feature=b\\#1 # Feature=c\r\nNodeSet=old Feature=a\r\n"
        "PartitionName=DEFAULT MaxTime=90 Nodes=old\r\n"
        'PartitionName=One Default=yes Nodes="old,x" \\\r\n   DefaultTime=1-0\r\n'
        "partitionname=two maxtime=1 MAXTIME=infinite default=YES\r\n"
    )
    assert converted.toml["scheduler"] == {"grace": "5s"}
    assert converted.toml["partitions"] == {
        "One": {"nodes": "n[01-02],x", "cluster": "Lab", "default_time": "1h30m", "max_time": "1h30m"},
        "two": {"nodes": "n[01-02]", "cluster": "Lab", "default": True},
    }
    assert converted.conversion.mappings() == "n01:a\nn02:a\nx:b_1\n"


def test_every_key_is_carried_or_listed(convert):
    converted = convert(
        "SlurmdPort=1\nPrivateData=jobs\nInactiveLimit=0\nJobRequeue=0\nUnkillableStepTimeout=90\n"
        "NodeName=a Weight=3 State=DRAIN MemSpecLimit=100 RealMemory=900 Gres=gpu:1,mps:100\n"
        "PartitionName=p Nodes=ALL QOS=x OverSubscribe=NO MaxNodes=UNLIMITED\nDownNodes=a",
        "Name=gpu File=/dev/nvidia0\nName=fpga File=/dev/fpga0",
    )
    assert converted.toml["node"] == {"reserved_memory": "100M", "health": {"unkillable": "90s"}}
    lost = {"PrivateData", "JobRequeue", "Weight", "State", "Gres=mps", "Gres=fpga", "QOS", "DownNodes"}
    assert converted.lost.keys() == lost
    needless = {"SlurmdPort", "InactiveLimit", "RealMemory", "Gres", "gres.conf", "OverSubscribe", "MaxNodes"}
    assert converted.needless.keys() == needless


def test_a_partition_without_nodes_does_not_become_one_of_all(convert):
    converted = convert(f'{NODES}PartitionName=DEFAULT Nodes=ALL\nPartitionName=all\nPartitionName=none Nodes=""')
    assert converted.toml["partitions"] == {"all": {}}
    assert converted.lost == {"Nodes": ["none"]}


def test_only_a_partition_that_needs_one_has_a_queue_of_its_own(convert):
    closed = "".join(f"PartitionName={name} Nodes=ALL RootOnly=YES\n" for name in ("a", "a.b", "a_b", "root"))
    converted = convert(f"{NODES}{closed}PartitionName=x Nodes=n1\nPartitionName=y Nodes=n2")
    assert converted.queues == {"a": "a", "a.b": "a_b_", "a_b": "a_b", "root": "root_", "x": "default", "y": "default"}
    assert converted.settings.queues.keys() == {f"root.{name}" for name in converted.queues.values()}
    assert converted.settings.queues["root.default"].users is None


def test_a_partition_too_large_to_list_is_named(convert):
    converted = convert("NodeName=n[1-1500]\nPartitionName=all Nodes=ALL\nPartitionName=most Nodes=n[1-1400]")
    assert converted.lost == {"Nodes": ["most"]}


def test_a_prolog_and_an_epilog_keep_their_time_limits(convert):
    converted = convert(f"Prolog=/etc/Pre\nEpilog=/etc/post\nPrologEpilogTimeout=90\nEpilogTimeout=30\n{NODES}")
    assert converted.toml["node"] == {
        "prolog": {"command": ["/etc/Pre"], "timeout": "90s"},
        "epilog": {"command": ["/etc/post"], "timeout": "30s"},
    }
    assert converted.lost == {}
    assert convert(f"Prolog=/etc/prolog.d/*\nTaskProlog=/etc/task\n{NODES}").lost.keys() == {"Prolog", "TaskProlog"}


def test_default_sizes(convert):
    text = f"DefMemPerCPU=100\nDefMemPerGPU=2K\nDefCpuPerGPU=3\n{NODES}PartitionName=a Nodes=ALL\n"
    text += "PartitionName=b Nodes=ALL DefMemPerNode=500 DefCpuPerGPU=4"
    assert convert(WITH_MEMORY + text).toml["partitions"] == {
        "a": {"default_cpus_per_gpu": 3, "default_memory_per_cpu": "100M", "default_memory_per_gpu": "2048M"},
        "b": {"default_cpus_per_gpu": 4, "default_memory_per_node": "500M", "default_memory_per_gpu": "2048M"},
    }


def test_a_default_for_memory_that_slurm_did_not_count_does_not_become_a_limit(convert):
    converted = convert(f"SelectTypeParameters=CR_Core\nDefMemPerCPU=100\n{NODES}PartitionName=a Nodes=ALL")
    assert converted.toml["partitions"] == {"a": {}}
    assert converted.lost.keys() == {"SelectTypeParameters", "DefMemPerCPU"}


@pytest.mark.parametrize(
    ("keys", "queue"),
    [
        ("AllowGroups=ALL State=UP RootOnly=NO", {}),
        ("AllowGroups=Lab,staff", {"users": ["@Lab", "@staff"]}),
        ("RootOnly=YES", {"users": ["root"]}),
        ("State=DRAIN", {"users": []}),
        ("State=down", {"max_running_jobs": 0}),
    ],
)
def test_who_may_use_a_partition(convert, keys, queue):
    assert convert(f"{NODES}PartitionName=p Nodes=ALL {keys}").toml["queues"] == {"p" if queue else "default": queue}


@pytest.mark.parametrize(
    ("keys", "half_life"),
    [
        ("PriorityType=priority/multifactor PriorityWeightFairshare=10", "7d"),
        ("PriorityWeightFairshare=10 PriorityDecayHalfLife=1-12", "1d12h"),
        ("PriorityWeightFairshare=10 PriorityDecayHalfLife=0", None),
        ("PriorityType=priority/multifactor PriorityDecayHalfLife=1-0", None),
        ("PriorityType=priority/basic PriorityWeightFairshare=10", None),
    ],
)
def test_past_use_counts_only_where_it_did(convert, keys, half_life):
    converted = convert(f"{keys}\n{NODES}")
    assert converted.toml["scheduler"].get("half_life") == half_life
    assert bool(converted.lost) == (half_life is None)


@pytest.mark.parametrize(
    ("kind", "mode", "second_owner", "guaranteed", "preempts"),
    [
        ("partition_prio", "REQUEUE", "n3", True, True),
        ("partition_prio", "SUSPEND,GANG", "n3", True, False),
        ("qos", "REQUEUE", "n3", True, False),
        ("partition_prio", "REQUEUE", "n2", False, False),
    ],
)
def test_tiers_become_guarantees_only_on_nodes_of_their_own(convert, kind, mode, second_owner, guaranteed, preempts):
    converted = convert(
        f"PreemptType=preempt/{kind}\nPreemptMode={mode}\n{NODES}PartitionName=spare Nodes=ALL\n"
        f"PartitionName=a Nodes=n[1-2] PriorityTier=5\nPartitionName=b Nodes={second_owner} Priority=9"
    )
    assert converted.toml["queues"].get("a") == ({"guarantee": "16 cpus, 4 gpus"} if guaranteed else None)
    assert converted.settings.scheduler.preempt_for_guarantees == preempts
    assert ("PriorityTier" in converted.lost, "PreemptMode" in converted.lost) == (not guaranteed, not preempts)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "no NodeName line"),
        ("Include nodes.conf", "includes nodes.conf, which is not beside it"),
        ("Include slurm.conf", "does a file include itself"),
        (f"{NODES}KillWait 30", "line 2: 'KillWait' is not Key=value"),
        ('NodeName="a CPUs=4"', "quotes go around one value"),
        (f"{NODES}KillWait=soon", "'soon' is not a value for killwait"),
        (f"{NODES}PartitionName=p Nodes=ALL MaxTime=1h", "partition p: '1h' is not a value for maxtime"),
        ("NodeName=n[1-", "is not a list of hosts"),
    ],
)
def test_a_faulty_file_is_refused(convert, text, error):
    with pytest.raises(InputError, match=f"slurm.conf: .*{re.escape(error)}"):
        convert(text)


def test_a_replay_keeps_jobs_to_the_nodes_and_queue_of_their_partition(admin):
    rows = [
        f"{job}|u|gpu|2030-01-01T00:00:00|2030-01-01T00:00:00|2030-01-01T01:00:00|cpu=8,mem=1M|n{job}" for job in (1, 2)
    ]
    (admin.work / "sacct.txt").write_text(
        "\n".join(["JobID|User|Partition|Submit|Start|End|AllocTRES|NodeList", *rows])
    )
    (admin.work / "slurm.conf").write_text(NODES + "PartitionName=gpu Nodes=ALL\n")
    for choice in ('nodes = "n4"\n[partitions.rest]', 'where = "node.name = n4"'):
        (admin.work / "treadle.toml").write_text(f'[queues.lab]\n[partitions.gpu]\nqueue = "lab"\n{choice}\n')
        replay = treadle.replay_trace(admin.work / "sacct.txt", nodes=admin.work / "slurm.conf", conf=admin.work)
        assert [row["node"] for row in replay.containers()] == ["n4", "n4"]
        assert [row["queue"] for row in replay.jobs()] == ["root.lab", "root.lab"]


def test_a_comparison_plays_a_partitions_nodes_and_refuses_its_live_settings(tmp_path):
    (tmp_path / "treadle.toml").write_text(
        '[queues.shared]\n[queues.vision]\n[partitions.shared]\nnodes = "gpu[1-4]"\n'
    )
    scenario = treadle.load_scenario(EXAMPLE / "sacct.txt", nodes=EXAMPLE / "slurm.conf", conf=tmp_path)
    (result,) = treadle.compare(scenario, "partitions.shared.nodes=gpu[3-4]", workers=1).results
    assert ([each.key for each in result.diff.settings], result.later > 0) == (["partitions.shared.nodes"], True)
    narrowed = treadle.load_scenario(
        EXAMPLE / "sacct.txt", nodes=EXAMPLE / "slurm.conf", conf=tmp_path, overrides=["partitions.shared.nodes=gpu4"]
    )
    assert {row["node"] for row in narrowed.run().containers()} == {"gpu3", "gpu4"}
    with pytest.raises(treadle.InputError, match="only a live cluster uses it"):
        treadle.compare(scenario, "partitions.shared.max_time=1h", workers=1)
