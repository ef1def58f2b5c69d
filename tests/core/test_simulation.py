"""Random jobs and faults. The checker runs after every event, and a core rebuilt at any moment decides the same."""

import os
from random import Random

import pytest
from msgspec.structs import replace

from tests.core.rig import SECOND, Rig, node, settings_under, tasks
from treadle.core import events
from treadle.model.attributes import Attribute, AttributeWrite
from treadle.model.devices import Device
from treadle.model.expressions import AffinityRule, Has, Placement
from treadle.model.facts import ENDED, TaskFact
from treadle.model.job import Dependency, Place
from treadle.model.nodes import Booking
from treadle.model.units import parse_resources

FIRST_SEED, SEEDS = map(int, os.environ.get("TREADLE_TEST_SEEDS", "0,12").split(","))
STEPS = 120
SETTINGS = {
    "scheduler.preempt_for_guarantees": "true",
    "scheduler.preempt_for_priority": "true",
    "scheduler.half_life": "5m",
    "queues.a.user_maximum": "4 gpus",
    "queues.a.user_max_running_jobs": "3",
    "queues.b.maximum": "32G, 12 cpus",
    "queues.b.default_time": "3m",
    "queues.root.default_idle": "10s",
    "scheduler.idle_notice": "8s",
}
BUDGETS = {"projects.ann.gpu_hours": 0.02, "projects.bob.gpu_hours": 0.01, "projects.bob.over_budget": "preemptible"}
SIZES = (
    "1G, 1 cpu",
    "2G, 1 cpu",
    "4G, 4 cpus",
    "14G, 7 cpus",
    "2G, 1 cpu, 1 gpu",
    "4G, 2 cpus, 4 gpus",
    "1G, 1 cpu, 0.25 gpus",
)
PLACEMENTS = (
    Placement(Has("fast")),
    Placement(prefer=Has("fast")),
    Placement(affinity=(AffinityRule("node", most=1),)),
)
FAST = (Attribute("fast", "true", "boolean"),)


class Simulation:
    def __init__(self, seed, policy, folder):
        self.random = Random(seed)
        self.nodes = {f"n{number}": self.any_node(number) for number in range(self.random.choice([2, 4, 12]))}
        settings = self.some(SETTINGS, 0.4) | (BUDGETS if seed % 3 == 0 else {})
        self.rig = Rig(settings_under(policy, folder, settings), *self.nodes.values())
        self.rig.tell(events.ChangeAttributes(AttributeWrite("add", {"n0": FAST})))
        self.jobs = []

    def some(self, options, chance):
        return {key: value for key, value in options.items() if self.random.random() < chance}

    def any_node(self, number):
        count = self.random.choice([0, 4]) if number else 4
        gpus = tuple(Device("nvidia.com/gpu", str(id), model="A100", memory_mib=40960) for id in range(count))
        return node(f"n{number}", "16G, 8 cpus", rack=f"/r{number % 2}", devices=gpus)

    def any_tasks(self):
        random = self.random
        count = random.choice([1, 1, 2, 4, 9])
        options = {
            "placement": random.choice(PLACEMENTS),
            "places": tuple(Place(random.choice(list(self.nodes))) for _ in range(count)),
            "delay_ms": 20 * SECOND,
            "proportional": ("memory", "cpu") if count % 2 else ("memory",),
        }
        return tasks(count, random.choice(SIZES), **self.some(options, 0.12))

    def submit(self):
        random = self.random
        options = {
            "priority": random.randrange(3),
            "retries": 5,
            "priority_granted": True,
            "time_limit_ms": random.choice([30, 200]) * SECOND,
            "lifetime_ms": 400 * SECOND,
            "gang": True,
            "max_running": 4,
            "preemptible": True,
            "notice_ms": 15 * SECOND,
            "idle_limit_ms": 3 * SECOND,
            "master": parse_resources("1G, 1 cpu"),
            "after": tuple(Dependency(job, "either") for job in self.jobs[-1:]),
        }
        chosen = self.some(options, 0.22)
        stages = [self.any_tasks() for _ in range(random.choice([1, 1, 2]))]
        if random.random() < 0.08:
            stages, chosen = [()], {"open": True, "master": options["master"], "retries": 1, "lifetime_ms": 10**6}
            chosen["keeps_tasks"] = len(self.jobs) % 2 == 0
        chosen |= {"queue": random.choice("ab"), "user": random.choice(["ann", "bob", "cy"])}
        chosen["project"] = chosen["user"]
        id = f"j{len(self.rig.behaviour)}"
        if not self.rig.submit(id, *stages, seconds=random.choice([0, 5, 25, 90]), lingers=3, **chosen):
            self.jobs.append(id)

    def fail_task(self):
        if self.rig.running:
            job, task = self.random.choice(list(self.rig.running))
            how = self.some({"undisturbed": True, "ago_ms": 3000}, 0.3)
            how["cause"] = self.random.choice(["exited", "exited", "out_of_memory", "not_started", "node_failure"])
            self.rig.end(job, task, self.random.choice([0, 1, 1, None]), **how)

    def pause_task(self):
        if self.rig.running:
            start = self.random.choice(list(self.rig.running.values()))
            self.rig.tell(events.Ran(start.job, start.task, start.attempt, self.random.choice([0, 20]) * SECOND))

    def idle_job(self):
        holders = [start for start in self.rig.running.values() if start.devices]
        job = self.random.choice(holders).job if holders else ""
        since_ms = self.random.choice([None, self.rig.now_ms, self.rig.now_ms - 20 * SECOND])
        self.rig.tell(*[events.Idle(job, each.task, each.attempt, since_ms) for each in holders if each.job == job])

    def steer(self):
        if not self.jobs:
            return
        random, job = self.random, self.random.choice(self.jobs[-12:])
        done = [fact for fact in self.rig.facts.values() if isinstance(fact, TaskFact) and fact.job == job]
        changes = {"held": random.random() < 0.5, "priority": 2, "queue": "b", "time_limit_ms": 60 * SECOND}
        changes["project"] = random.choice(["ann", "bob"])
        choices = [events.KillJob(job), events.ChangeJob(job, **self.some(changes, 0.4))]
        if self.rig.fact(job).spec.open:
            choices += [events.RequestTasks(job, replace(self.any_tasks(), delay_ms=0)), events.ReleaseTask(job, 0)] * 3
        self.rig.tell(
            events.RetryJob(self.rig.fact(job), done, True, self.rig.succeeded)
            if job in self.rig.succeeded
            else random.choice(choices)
        )
        if self.rig.fact(job).state not in ENDED:
            self.rig.succeeded.pop(job, None)

    def trouble_node(self):
        random, now_ms = self.random, self.rig.now_ms
        spec = random.choice(list(self.nodes.values()))
        period = (now_ms + 40 * SECOND, now_ms + 100 * SECOND)
        choices = [
            *[events.NodeUp(spec), events.DrainNode(spec.name, None)] * 3,
            events.NodeUp(replace(spec, devices=spec.devices[1:])),
            events.NodeUp(replace(spec, devices=tuple(replace(it, healthy=it.id != "1") for it in spec.devices))),
            events.NodeDown(spec.name),
            events.RemoveNode(spec.name),
            events.DrainNode(spec.name, "repair", random.random() < 0.5),
            events.ChangeAttributes(AttributeWrite("add", {spec.name: FAST})),
            events.AddBooking(Booking(f"b{now_ms}", *period, nodes=(spec.name,))),
            events.AddBooking(Booking(f"b{now_ms}", *period, user="ann", devices=parse_resources("2 gpus"))),
        ]
        self.rig.tell(random.choice(choices))

    def wait(self):
        self.rig.run(self.rig.now_ms / SECOND + self.random.choice([1, 4, 15]))

    def play(self):
        moves = {
            self.submit: 6,
            self.wait: 6,
            self.fail_task: 3,
            self.pause_task: 1,
            self.idle_job: 3,
            self.steer: 3,
            self.trouble_node: 2,
        }
        for move in self.random.choices(list(moves), list(moves.values()), k=STEPS):
            move()

    def mend_and_finish(self):
        for spec in self.nodes.values():
            self.rig.tell(events.NodeUp(spec), events.DrainNode(spec.name, None))
        self.rig.tell(*[events.ChangeJob(job, held=False) for job in self.jobs])
        self.rig.run(self.rig.now_ms / SECOND + 10**10, rebuild=False)  # months may pass before a budget suffices

    def may_be_stuck(self, job):
        """A gang's rules may allow it no place at all, which admission cannot always tell. Others may wait for it."""
        fact = self.rig.fact(job)
        ruled = any(each.placement or each.proportional for stage in fact.spec.stages for each in stage)
        over_a_limit = any(type(reason).__name__ == "Limited" for reason in self.rig.core.why(job))
        return bool(fact.waiting_for) or (fact.spec.gang and (ruled or over_a_limit))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_sums_hold_rebuilds_agree_and_every_job_ends(seed, policy, tmp_path):
    simulation = Simulation(seed, policy, tmp_path)
    simulation.play()
    simulation.mend_and_finish()
    rig = simulation.rig
    left = [job for job in simulation.jobs if job not in rig.succeeded and not simulation.may_be_stuck(job)]
    assert {job: rig.core.why(job) for job in left} == {}
    assert sum(rig.succeeded.values()) >= 3
