"""Odd and broken allocation files: Treadle refuses those that Hadoop refuses, and finds the same queues in the rest."""

import pytest

from tests.oracle import harness, scenarios

pytestmark = pytest.mark.timeout(1800)

AMOUNTS = [
    *("1024 MB,2 VCores", "2vcores 1024.7mb", "1024 mb", "1 gb, 2 vcores", "-1 mb, 2 vcores", "1,024 mb, 2 vcores"),
    *("3000000000 mb, 1 vcores", "150%", "50 % memory,25% cpu", "50% memory", "50%, 50%", ".5%", "50% cpu, 9 mb"),
    *("vcores = 2 , memory-mb = 9,", "memory=1024, vcores=2", "memory-mb=1G", "memory-mb=5%, vcores=2", "vcores=-1"),
]
IN_QUEUE = [
    *(f"<maxResources>{amount}</maxResources>" for amount in AMOUNTS),
    "<minResources>10%</minResources>",
    "<minResources>900000 mb, 900 vcores</minResources><maxResources>10%</maxResources>",
    *(f"<weight>{weight}</weight>" for weight in ("", " ", "-1", "1e2", "2f", "1,5", "0.0001")),
    *(f"<maxRunningApps>{count}</maxRunningApps>" for count in ("1.0", "-1", "+2", "3000000000")),
    "<schedulingPolicy>lifo</schedulingPolicy>",
    '<schedulingMode>DRF</schedulingMode><queue name="b"/>',
    '<schedulingPolicy>fifo</schedulingPolicy><queue name="b"/>',
    '<maxAMShare>0.2</maxAMShare><queue name="b"/>',
    '<reservation/><queue name="b"/>',
    "<reservation/>",
    "<aclSubmitApps></aclSubmitApps>",
    "<minSharePreemptionTimeout>5s</minSharePreemptionTimeout>",
    "<wieght>3</wieght>",
]
RULES = [
    "",
    " ",
    '<rule name="specified"/>',
    '<rule name="user"/><rule name="default"/>',
    '<rule name="default" create="no"/>',
    '<rule name="nestedUserQueue"/>',
    '<rule name="nestedUserQueue"><rule name="user"/></rule>',
    '<rule name="primaryGroup"><rule name="user"/></rule>',
    '<rule name="user"><rule name="reject"/></rule>',
    '<rule name="default"><rule name="user"/></rule>',
    '<rule name="Default"/>',
]
FILES = [
    *(f'<queue name="a">{inside}</queue><pool name="z"/>' for inside in IN_QUEUE),
    *(f"<queuePlacementPolicy>{rules}</queuePlacementPolicy>" for rules in RULES),
    *(f'<queue name="{name}"/>' for name in ("a.b", " ", " a ", "root")),
    '<queue name="Root"><queue name="a"/></queue>',
    '<queue name="root"/><queue name="a"/>',
    '<queue name="a"><weight>2</weight></queue><queue name="a"/><queue name="b"/>',
    '<queue name="root"><schedulingPolicy>fifo</schedulingPolicy><queue name="a"/></queue>',
    "<defaultQueueSchedulingPolicy>fifo</defaultQueueSchedulingPolicy>",
    '<queueMaxResourcesDefault>2048 mb, 1 vcores</queueMaxResourcesDefault><queue name="a"/>',
    "<userMaxAppsDefault>many</userMaxAppsDefault>",
    '<user name="ann"><maxRunningApps/></user>',
]


def test_odd_files(oracle, tmp_path):
    site = scenarios.hadoop_xml({"yarn.resourcemanager.scheduler.class": scenarios.SCHEDULERS + "fair.FairScheduler"})
    job = {"job.id": "one", "job.start.ms": 0, "job.queue.name": "a", "job.tasks": [{"container.duration.ms": 5}]}
    rest = {"yarn-site.xml": site} | scenarios.workload_files([{"rack": "r", "nodes": [{"node": "n"}]}], [job])
    folders = {
        text: harness.save(tmp_path / str(number), rest | {"fair-scheduler.xml": f"<allocations>{text}</allocations>"})
        for number, text in enumerate(FILES)
    }
    oracle.ask(folders.values())
    assert {(folder / "hadoop" / "refusal.txt").exists() for folder in folders.values()} == {True, False}
    assert {text: found for text, folder in folders.items() if (found := harness.disagreement(folder))} == {}
