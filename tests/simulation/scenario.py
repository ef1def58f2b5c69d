"""One seed: a cluster, steps at random moments, a calm in which all must end, and the judgement."""

import asyncio
import gc
import logging
import multiprocessing
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.simulation import judge, seams
from tests.simulation.clock import Livelock, timeline
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Faults
from tests.simulation.history import History
from tests.simulation.machines import Daemon
from tests.simulation.people import NoManager, People
from treadle.model.errors import TreadleError
from treadle.model.syntax.expression import parse_expression
from treadle.protocol import overview

STEPS = 60
MEAN_GAP_S = 5
LONGEST_CALM_S = 4000  # in which every task could run in turn, with its retries
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None  # where a commit costs nothing


class Step(NamedTuple):
    number: int
    at_s: float
    kind: str


class Outcome(NamedTuple):
    violations: list  # (invariant, text)
    story: list
    counts: Counter  # of steps by kind, of "tasks" and of "seconds"
    asked: set  # the names of operations


def plan(seed, numbers=None):
    """Each seed has only some kinds of step, so that they meet often, and one fault cannot excuse what another did."""
    rng = Random(seed)
    faults = rng.sample(Faults.OUTAGES if seed % 4 == 0 else Faults.STEPS, rng.choice((1, 2, 3, 5)))
    deeds = rng.sample(People.STEPS, rng.choice((2, 4, 8, len(People.STEPS))))
    deeds += ["back_up"] * ("restore" in deeds) + ["resume"] * ("drain" in deeds)
    at_s, steps = 10, []
    for number in range(STEPS):
        # Half follow their forerunner by a few milliseconds, and so fall amid its commits and messages.
        at_s += rng.uniform(0, 0.015) if rng.random() < 0.5 else rng.expovariate(1 / (2 * MEAN_GAP_S))
        kinds = rng.choices((["submit"], deeds, faults), (3, 4, 3))[0]
        steps.append(Step(number, at_s, rng.choice(kinds)))
    return [step for step in steps if not numbers or step.number in numbers]


def simulate(seed, steps):
    """Runs in a child process, since the seams replace this one's clock."""
    parse_expression("once")  # or each child would build the parser
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix="treadle-simulation-") as folder:
        child = context.Process(target=lambda: sender.send(Scenario(seed, Path(folder)).run(steps)))
        child.start()
        sender.close()
        try:
            return receiver.recv()
        finally:
            child.kill()
            child.join()


class Scenario:
    def __init__(self, seed, folder):
        self._seed = seed
        self._history = History()
        self._cluster = Cluster(folder, Random(f"{seed} cluster"))
        self._people = People(self._cluster, self._history)
        self._faults = Faults(self._cluster, self._history)

    def run(self, steps):
        cluster, history = self._cluster, self._history
        timeline.process = desk = Daemon(cluster.desk, "scenario", cluster.internal_error)
        gc.disable()  # or it would choose when finalizers run
        sys.set_asyncgen_hooks(finalizer=lambda generator: asyncio.ensure_future(generator.aclose()))
        logging.root.handlers, logging.root.level = [cluster], logging.INFO
        seams.install(cluster, self._seed)
        try:
            timeline.run_until(desk.loop.create_task(self._play(steps)))
        except NoManager:
            history.violation("restarts", "the manager does not come back")
        except Livelock as error:
            history.violation("progress", str(error))
        tasks = cluster.tasks()
        for job in history.jobs.values():
            judge.Trial(history, job, tasks)()
        for error in cluster.internal_errors:
            history.violation("errors", error)
        counts = Counter(step.kind for step in steps) + Counter(
            faults=len(history.faults), tasks=len(tasks), seconds=round(timeline.now)
        )
        story = [line.replace(str(cluster.folder), "") for line in timeline.story]
        return Outcome(history.violations, story, counts, cluster.asked)

    async def _play(self, steps):
        cluster = self._cluster
        for machine in cluster.machines.values():
            machine.boot()
        await asyncio.sleep(0.1)
        for agent in cluster.agents:
            await self._people.join(agent)
        await asyncio.gather(*map(self._take, steps))
        timeline.note("the faults have ceased")
        await asyncio.sleep(30)
        await self._calm()

    async def _take(self, step):
        await asyncio.sleep(step.at_s - timeline.now)
        rng = Random(f"{self._seed} {step.number}")  # its own, so that other steps can be left out
        if step.kind in Faults.STEPS:
            await getattr(self._faults, step.kind)(rng)
        else:
            async with self._people.turn:
                with suppress(TreadleError):  # a question went unanswered
                    await getattr(self._people, step.kind)(rng)

    async def _calm(self):
        cluster, history = self._cluster, self._history
        deadline = timeline.now + LONGEST_CALM_S
        while left := await self._people.put_right() or [task for task in cluster.tasks() if task.alive]:
            if timeline.now > deadline:
                stuck = left[0]
                what = (
                    f"job {stuck.id} is {stuck.state}: {stuck.message}" if hasattr(stuck, "id") else f"{stuck} is left"
                )
                history.violation("progress", what)
                break
            await asyncio.sleep(30)
        await self._people.try_tokens()
        judge.true_time(history, (await self._people.ask(overview.ListLoad(1)))[-1].at_ms)
