"""The `fair` policy under Treadle's own placer."""

import pytest

from tests.oracle import harness
from treadle.config.load import load_settings
from treadle.core.decisions import Grant, Refusal, StopTask
from treadle.core.engine import Core
from treadle.core.events import Ended, NodeUp, SubmitJob
from treadle.model.facts import Gone
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.reasons import Limited
from treadle.model.resources import Resources
from treadle.replay.native import NativeReplay
from treadle.whatif.load import load_scenario

ONE = Resources(1024, 1000)


@pytest.fixture
def settings(tmp_path):
    def read(allocations, *overrides):
        path = tmp_path / "fair-scheduler.xml"
        path.write_text(f"<allocations>{allocations}</allocations>")
        return load_settings([path], overrides)

    return read


def cluster(settings):
    """With room for twelve tasks."""
    core = Core(settings, checked=True)
    core.handle(0, [NodeUp(NodeSpec(name, Resources(4096, 4000))) for name in "xyz"])
    return core


def job(name, queue, tasks=100, user="ann", size=ONE):
    return SubmitJob(JobSpec(name, ((Tasks(tasks, size),),), user, queue), {})


def held(core):
    return {status.queue: status.used.memory_mib // 1024 for status in core.queues() if status.queue != "root"}


@pytest.mark.parametrize(
    ("inside_a", "expected"),
    [
        ("", 6),
        ("<weight>3</weight>", 9),
        ("<minResources>10240 mb, 1 vcores</minResources>", 10),
        ("<maxResources>25%</maxResources>", 3),
    ],
)
def test_two_busy_queues_divide_the_cluster(settings, inside_a, expected):
    core = cluster(settings(f'<queue name="a">{inside_a}</queue><queue name="b"/>'))
    core.handle(0, [job("1", "a"), job("2", "b")])
    assert held(core) == {"root.a": expected, "root.b": 12 - expected}


def test_a_job_over_the_running_limit_is_told_why_and_starts_next(settings):
    core = cluster(settings('<queue name="a"><maxRunningApps>1</maxRunningApps></queue>'))
    core.handle(0, [job("1", "a", 1), job("2", "a", 1)])
    assert core.why("2") == [Limited("queue", "root.a", "root.a.maxRunningApps", "jobs", 1, 1, 1)]
    assert [each.job for each in core.handle(5, [Ended("1", 0, 0)]) if isinstance(each, Grant)] == ["2"]


def test_a_container_above_the_queues_largest_is_refused(settings):
    core = cluster(
        settings('<queue name="a"><maxContainerAllocation>2048 mb, 1 vcores</maxContainerAllocation></queue>')
    )
    (refusal,) = core.handle(0, [job("1", "a", size=Resources(3072, 1000))])
    assert isinstance(refusal, Refusal)
    assert "root.a.maxContainerAllocation allows 2048" in str(refusal.error)


@pytest.mark.parametrize(("inside_b", "stopped"), [("", 4), ("<allowPreemptionFrom>false</allowPreemptionFrom>", 0)])
def test_a_minimum_is_taken_back(settings, inside_b, stopped):
    owed = "<minResources>4096 mb, 4 vcores</minResources><minSharePreemptionTimeout>1</minSharePreemptionTimeout>"
    queues = f'<queue name="a">{owed}</queue><queue name="b">{inside_b}</queue>'
    core = cluster(settings(queues, "yarn.scheduler.fair.preemption=true"))
    core.handle(0, [job("1", "b")])
    decisions = core.handle(1, [job("2", "a")]) + core.handle(60_000, [])
    assert len([each for each in decisions if isinstance(each, StopTask)]) == stopped


def test_a_queue_made_on_demand_goes_with_its_last_job(settings):
    core = cluster(settings('<queue name="a"/>'))
    core.handle(0, [job("1", "", 1), job("2", "new.deep", 1)])
    assert held(core) == {"root.a": 0, "root.ann": 1, "root.new": 1, "root.new.deep": 1}
    core.handle(1, [Ended("1", 0, 0), Ended("2", 0, 0)])
    assert held(core) == {"root.a": 0}


@pytest.mark.parametrize("after", ["", '<queue name="a"/>', '<queue name="a"><queue name="b" type="parent"/></queue>'])
def test_a_job_outlives_a_change_to_its_queue(settings, after):
    core = cluster(settings('<queue name="a"><queue name="b"/></queue>'))
    core.handle(0, [job("1", "a.b", 13)])
    core = Core(settings(after), core.take_facts(), checked=True)
    assert [each.task for each in core.handle(1, [Ended("1", 0, 0)]) if isinstance(each, Grant)] == [12]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("family", [name for name in harness.FAMILIES if name.startswith("fair")])
def test_a_core_rebuilt_from_facts_decides_the_same(tmp_path, family, seed):
    folder = harness.generate(tmp_path, family, seed)
    scenario = load_scenario(folder / "jobs.json", nodes=folder / "nodes.json", conf=folder)
    settings = scenario.settings()
    steady, rebuilt = (NativeReplay(settings, scenario.workload, int, keep_facts=True) for _ in range(2))
    facts = {}
    for until_ms in range(0, 400_000, 20_000):
        for fact in rebuilt.core.take_facts():
            if isinstance(fact, Gone):
                facts.pop((fact.of, fact.key), None)
            else:
                facts[type(fact).__name__, fact.key] = fact
        rebuilt.core = Core(settings, facts.values(), rebuilt.now_ms, checked=True)
        assert rebuilt.core.queues() == steady.core.queues()
        steady.run(until_ms)
        rebuilt.run(until_ms)
    assert grants(rebuilt) == grants(steady)


def grants(replay):
    return [(row.job.recorded.spec.id, row.task, row.node, row.allocated_ms) for row in replay.record.containers]
