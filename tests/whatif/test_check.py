import json

import pytest
from click.testing import CliRunner

from tests.oracle import harness
from tests.oracle.scenarios import CAPACITY, hadoop_xml, workload_files
from treadle.cli.group import treadle
from treadle.config.load import load_settings
from treadle.model.errors import InputError
from treadle.traces.load import read_nodes
from treadle.whatif.check import check_settings
from treadle.whatif.load import load_scenario

NODES = "10 x 10G, 6 cpus"
FAIR = "yarn.scheduler.fair."
SHORT = {"C.": CAPACITY, "F.": FAIR, "S.": "yarn.scheduler."}
CALCULATORS = "org.apache.hadoop.yarn.util.resource."
# Each of these draws no warning on NODES.
SOUND_CAPACITY = {
    "resource-calculator": f"{CALCULATORS}DominantResourceCalculator",
    "per-node-heartbeat.maximum-offswitch-assignments": 4,
    "maximum-am-resource-percent": 0.8,
    "root.queues": "default,b",
    "root.default.capacity": 50,
    "root.b.capacity": 50,
    "root.default.ordering-policy": "fair",
    "root.b.ordering-policy": "fair",
    "user-limit-factor": -1,
}
SOUND_SITE = {
    "yarn.resourcemanager.scheduler.monitor.enable": "true",
    f"{FAIR}preemption": "true",
    f"{FAIR}assignmultiple": "true",
}
SOUND_FAIR = (
    '<defaultFairSharePreemptionTimeout>9</defaultFairSharePreemptionTimeout><queue name="default"/><queue name="b"/>'
)


@pytest.fixture
def folders(tmp_path):
    site = {"yarn-site.xml": hadoop_xml(SOUND_SITE)}
    capacity = hadoop_xml({CAPACITY + key: value for key, value in SOUND_CAPACITY.items()})
    return {
        "capacity": harness.save(tmp_path / "capacity", site | {"capacity-scheduler.xml": capacity}),
        "fair": harness.save(
            tmp_path / "fair", site | {"fair-scheduler.xml": f"<allocations>{SOUND_FAIR}</allocations>"}
        ),
        "share": harness.save(tmp_path / "share", {"treadle.toml": "[queues.default]\n[queues.b]\n"}),
    }


def checked(folder, *overrides, nodes=NODES):
    settings = load_settings([folder], [SHORT.get(each[:2], each[:2]) + each[2:] for each in overrides])
    return check_settings(settings, read_nodes(nodes, settings.replay) if nodes else ())


@pytest.mark.parametrize("policy", ["capacity", "fair", "share"])
def test_a_sound_configuration_draws_no_warning(folders, policy):
    findings = checked(folders[policy])
    assert (findings.policy, findings.traps, findings.warnings) == (policy, [], ())


# By policy, a line each: the overrides, then the kind of trap and how the key of its setting ends.
TRAPS = {
    "capacity": f"""
        C.root.b.maximum-am-resource-percent=0.05 -> few-jobs root.b.maximum-am-resource-percent
        C.root.b.max-parallel-apps=2 -> few-jobs root.b.max-parallel-apps
        C.root.b.user-limit-factor=1 -> user-limit root.b.user-limit-factor
        C.root.b.user-limit-factor=0.04 -> large-master root.b.user-limit-factor
        C.root.b.capacity=5 C.root.default.capacity=95 C.root.b.maximum-capacity=5 -> large-task maximum-capacity
        C.root.b.maximum-am-resource-percent=1 C.root.b.maximum-capacity=50 -> masters-fill percent
        C.root.b.maximum-applications=3 -> few-admitted root.b.maximum-applications
        C.root.b.state=STOPPED -> rejected
        C.root.default.state=STOPPED -> no-default-queue
        C.root.b.default-node-label-expression=gpu -> no-nodes default-node-label-expression
        C.resource-calculator={CALCULATORS}DefaultResourceCalculator -> not-counted calculator
        S.minimum-allocation-mb=2048 -> rounded-up minimum-allocation-mb
        S.maximum-allocation-mb=4096 -> small-maximum maximum-allocation-mb
        S.maximum-allocation-vcores=9 S.minimum-allocation-vcores=7 -> no-usable-node vcores
        yarn.resourcemanager.scheduler.monitor.enable=false -> no-preemption monitor.enable
        C.root.b.ordering-policy=fifo -> first-come root.b.ordering-policy
        C.per-node-heartbeat.maximum-offswitch-assignments=1 -> slow-ramp offswitch-assignments
        C.root.b.default-application-priority=3 -> no-effect default-application-priority
        C.root.b.acl_submit_applications=ann -> no-effect acl_submit_applications
        C.root.b.acl_submit_applications=ann yarn.acl.enable=true -> no-effect acl_submit_applications
        queues.bb.max_running_jobs=1 -> no-effect queues.root.bb
    """,
    "fair": """
        root.b.maxAMShare=0.1 -> few-jobs root.b.maxAMShare
        userMaxAppsDefault=3 -> few-jobs userMaxAppsDefault
        root.b.maxRunningApps=0 -> never-starts root.b.maxRunningApps
        root.b.maxResources=1% -> rejected
        root.b.maxResources=512mb,1vcores root.b.minResources=256mb,1vcores -> never-starts root.b.maxResources
        root.b.maxResources=4096mb,9vcores -> large-master root.b.maxAMShare
        root.b.maxResources=40960mb,3vcores -> large-task root.b.maxResources
        root.b.maxAMShare=-1 -> masters-fill root.b.maxAMShare
        root.b.minResources=200000mb,1vcores -> over-promised
        root.b.aclSubmitApps=ann -> no-effect root.b.aclSubmitApps
        root.aclSubmitApps=ann root.aclAdministerApps=ann -> rejected
        root.b.schedulingPolicy=fifo -> first-come root.b.schedulingPolicy
        F.preemption=false -> no-preemption preemption
        F.assignmultiple=false -> slow-ramp assignmultiple
    """,
    "share": """
        queues.b.max_running_jobs=0 -> never-starts queues.root.b.max_running_jobs
        queues.b.guarantee=50% -> no-preemption scheduler.preempt_for_guarantees
        queues.b.guarantee=60% queues.default.guarantee=60% -> over-promised
        queues.b.maximum.gpus=2 -> no-effect queues.root.b.maximum
        queues.b.max_time=1h queues.b.default_time=2h -> no-effect queues.root.b.default_time
    """,
}
CASES = [(policy, line.strip()) for policy, lines in TRAPS.items() for line in lines.strip().splitlines()]


@pytest.mark.parametrize(("policy", "line"), CASES)
def test_a_trap_is_found_with_its_setting(folders, policy, line):
    overrides, _, expected = line.partition(" -> ")
    kind, _, ending = expected.partition(" ")
    (trap,) = [trap for trap in checked(folders[policy], *overrides.split()).traps if trap.kind == kind]
    assert trap.setting.endswith(ending)


def test_labelled_nodes_that_no_queue_can_use(folders, tmp_path):
    racks = [{"rack": "r", "nodes": [{"node": "x"}, {"node": "y", "labels": "big"}]}]
    nodes = str(harness.save(tmp_path, workload_files(racks, [])) / "nodes.json")
    enabled = ["yarn.node-labels.enabled=true"]
    given = [f"C.{queue}.accessible-node-labels.big.capacity=100" for queue in ("root", "root.b")]
    for overrides, expected in (([], {"no-effect"}), (enabled, {"idle-partition"}), (enabled + given, set())):
        kinds = {trap.kind for trap in checked(folders["capacity"], *overrides, nodes=nodes).traps}
        assert kinds & {"no-effect", "idle-partition"} == expected


def test_nobody_gets_anything_in_a_stopped_queue(folders):
    rooms = {room.queue: room for room in checked(folders["capacity"], "C.root.b.state=STOPPED").queues}
    assert (rooms["root.b"].one_user, rooms["root.b"].jobs_at_once) == ({"memory": 0, "cpu": 0}, 0)
    assert rooms["root.default"].jobs_at_once == 20


def test_queues_that_are_made_on_demand_are_tried_too(folders):
    findings = checked(folders["fair"], "root.maxChildResources=10%")
    (room,) = [room for room in findings.queues if room.on_demand]
    assert (room.queue, room.one_user) == ("root.someone", {"memory": 10_240, "cpu": 6000})


def test_an_assumed_cluster_holds_the_guarantees(folders):
    findings = checked(folders["share"], "queues.b.guarantee=256G, 8 gpus", nodes=None)
    assert (findings.nodes, findings.total["gpu"]) == (30, 120_000)
    assert [trap.kind for trap in findings.traps] == ["no-preemption"]


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("family", ["capacity", "fair"])
def test_one_user_gets_in_a_replay_what_the_check_says(tmp_path, family, seed):
    folder = harness.generate(tmp_path, family, seed)
    nodes = "4 x 16G, 64 cpus"
    for room in [room for room in checked(folder, nodes=nodes).queues if room.one_user and not room.on_demand]:
        job = {
            "job.start.ms": 0,
            "job.queue.name": room.queue,
            "job.tasks": [{"count": 70, "container.duration.ms": 10**6}],
        }
        (folder / "jobs.json").write_text(json.dumps(job))
        containers = load_scenario(folder / "jobs.json", nodes=nodes, conf=folder).run().containers()
        assert sum(row["memory_mib"] for row in containers if row["allocated_ms"] < 10**6) == room.one_user["memory"]


def test_the_tree_and_a_warning_with_its_line(tmp_path):
    path = tmp_path / "treadle.toml"
    path.write_text(
        '[queues.lab.default]\nuser_maximum = "8G"\n[queues.lab.x]\nmax_running_jobs = 0\n[queues.default]\n'
    )
    result = CliRunner().invoke(treadle, ["check", str(path), "--nodes", "2 x 16G, 4 cpus"])
    assert result.exit_code == 0
    assert result.stdout.splitlines()[2:] == [
        "QUEUE          GUARANTEE       MAXIMUM         ONE USER        JOBS AT ONCE",
        "root           32 GiB, 8 CPUs  32 GiB, 8 CPUs",
        "├─ default     nothing         32 GiB, 8 CPUs  32 GiB, 8 CPUs           20+",
        "└─ lab         nothing         32 GiB, 8 CPUs",
        "   ├─ default  nothing         32 GiB, 8 CPUs  8 GiB, 8 CPUs              8",
        "   └─ x        nothing         32 GiB, 8 CPUs  nothing                    0",
    ]
    assert f"{path}: line 4: queues.root.lab.x.max_running_jobs: no job can start in root.lab.x" in result.stderr


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("treadle.toml", "[queues.a]\nwieght = 2\n", r"line 2: .*wieght.*did you mean weight"),
        ("fair.xml", '<allocations>\n<queue name="a">\n<weight>x</weight></queue></allocations>', r"line 3: <weight>"),
        ("site.xml", hadoop_xml({f"{CAPACITY}root.queues": "a", f"{CAPACITY}root.a.capacity": 90}), r"line \d: .*100"),
    ],
)
def test_a_refusal_gives_file_line_key_and_fix(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: {expected}"):
        CliRunner().invoke(treadle, ["check", str(tmp_path / name)], catch_exceptions=False)
