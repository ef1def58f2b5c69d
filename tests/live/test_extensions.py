"""Extensions on a real manager and store. The test stands in for the agents."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from treadle.manager.api import Caller, Extension, ExtensionPoint, MainStep, ManagerApi
from treadle.manager.leader import Manager
from treadle.manager.state_machine import Site
from treadle.manager.store import Store, database_at
from treadle.model.errors import Refused
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.protocol import agent
from treadle.protocol.client import Submit
from treadle.protocol.program import Program

SIZE = Resources(1024, 1000)


class Listener(Extension):
    def __init__(self, api):
        self.api, self.grants, self.messages = api, [], []

    def granted(self, allocation):
        self.grants.append(allocation)

    def receive(self, node, body):
        self.messages.append((node, body))

    def submit(self, tasks):
        spec = JobSpec(self.api.new_job_id(), ((Tasks(tasks, SIZE),),), gang=True)
        return self.api.submit(Caller("ada", "local"), spec, Submit(Program(("later",))))


POINTS = {name: ExtensionPoint(name, Listener) for name in ("one", "two")}


@asynccontextmanager
async def leading(home):
    """A leader with two nodes that have room for a task each, and what it has sent to them."""
    async with aclosing(database_at("", home)) as database:
        store = Store(database)
        await store.prepare()
        manager = Manager(Site(Settings(), Settings, store, False), await store.records(), await store.live_jobs())
        for point in POINTS.values():
            point.resume(manager)
        await manager.begin()
        journal, sent = asyncio.create_task(manager.journal.run()), []
        for name in "ab":
            manager.greet(agent.Hello(NodeSpec(name, SIZE), (), "none", name), "").send = sent.append
        await manager.journal.settled()
        yield manager, sent
        await manager.journal.settled()
        manager.end(Refused("the test is over"))
        journal.cancel()


def start(manager, name):
    return POINTS[name].start(ManagerApi(manager, name))


def launched(sent):
    return [(each.attempt.task, each.program.argv) for each in sent if isinstance(each, agent.Launch)]


def test_a_gang_is_granted_whole_and_launched_later_even_by_the_next_leader(tmp_path):
    async def story():
        async with leading(tmp_path) as (manager, sent):
            one, two = start(manager, "one"), start(manager, "two")
            job, behind = one.submit(2), two.submit(1)
            await one.api.stored()
            assert ([each.node for each in one.grants], two.grants, launched(sent)) == (["a", "b"], [], [])
            one.api.launch(one.grants[1], MainStep(Program(("serve",)), {"SECRET": "1"}))
            await one.api.stored()
            assert launched(sent) == [(1, ("serve",))]

        async with leading(tmp_path) as (manager, sent):
            assert launched(sent) == [(1, ("serve",))]
            start(manager, "one").api.finish(manager.jobs[job.id], "killed")
            for allocation in manager.jobs[job.id].running():
                report = agent.Report(allocation.attempt, agent.Exit(143))
                manager.agents.receive(manager.agents.links[allocation.node], [report])
            assert [each.attempt.job for each in start(manager, "two").grants] == [behind.id]
            await manager.journal.settled()
            stored = await manager.site.store.whole_job(job.id)
            step = stored.main_step(stored.latest[1])
            assert (step.command, step.exit_code, step.cause, step.main) == ("serve", 143, "killed", None)

    asyncio.run(story())


@pytest.mark.parametrize("name", POINTS)
def test_a_message_reaches_only_its_own_extension(tmp_path, name):
    async def story():
        async with leading(tmp_path) as (manager, _):
            started = {each: start(manager, each) for each in POINTS}
            manager.agents.receive(manager.agents.links["a"], [agent.ExtensionMessage(b"hello", name)])
            return {each: extension.messages for each, extension in started.items() if extension.messages}

    assert asyncio.run(story()) == {name: [("a", b"hello")]}
