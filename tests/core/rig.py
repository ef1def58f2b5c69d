"""A core on a virtual clock. Each call also goes to a twin just rebuilt from the facts, which must decide the same."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from treadle.config.load import load_settings
from treadle.core import decisions, events
from treadle.core.engine import Core
from treadle.model.facts import Fact, Gone
from treadle.model.job import MASTER, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.units import parse_resources

POLICIES = ("share", "capacity", "fair")
SECOND = 1000
FOREVER = 10**6

# Under each policy: the queues a and b, with half of the cluster each, and free to borrow the rest.
SHARE = {"queues.a.guarantee": "50%", "queues.b.guarantee": "50%"}
CAPACITY = {
    "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
    "maximum-am-resource-percent": 0.5,
    "root.queues": "a,b",
    **{f"root.{queue}.capacity": 50 for queue in "ab"},
    **{f"root.{queue}.user-limit-factor": 10 for queue in "ab"},
}
FAIR = """<allocations><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
<defaultFairSharePreemptionThreshold>1</defaultFairSharePreemptionThreshold>
<defaultFairSharePreemptionTimeout>0</defaultFairSharePreemptionTimeout>
<queue name="a"/><queue name="b"/></allocations>"""
YARN = {
    "yarn.resource-types": "yarn.io/gpu",
    "yarn.scheduler.maximum-allocation-mb": 1024 * 1024,
    "yarn.scheduler.maximum-allocation-vcores": 1024,
    "yarn.cluster.max-application-priority": 100,
}


def settings_under(policy, folder: Path, overrides=None):
    overrides = overrides or {}
    if policy == "share":
        return settings_of(SHARE | overrides)
    if policy == "capacity":
        return settings_of(YARN | {f"yarn.scheduler.capacity.{key}": it for key, it in CAPACITY.items()} | overrides)
    (folder / "fair-scheduler.xml").write_text(FAIR)
    return settings_of(YARN | overrides, [folder / "fair-scheduler.xml"])


def settings_of(overrides, paths=()):
    return load_settings(paths, [f"{key}={value}" for key, value in overrides.items()])


def tasks(count=1, size="1G, 1 cpu", **more):
    return Tasks(count, parse_resources(size), **more)


def node(name, size, **more):
    return NodeSpec(name, parse_resources(size), **more)


class Heard(NamedTuple):
    second: float
    decision: decisions.Decision


def plain(decision):
    """A decision as a value that can be compared, whether or not its class is compiled."""
    if isinstance(decision, decisions.Refusal):
        return str(decision.error)
    fields = ("job", "task", "attempt", "node", "size", "cause", "state", "message", "queue", "grace_ms")
    values = [getattr(decision, field) for field in fields if hasattr(decision, field)]
    return type(decision).__name__, *values, *[device.id for device in getattr(decision, "devices", ())]


class Rig:
    """Tasks run for their job's `seconds`, and when told to stop take their job's `lingers` to go."""

    def __init__(self, settings, *nodes):
        self.settings = settings
        self.core = Core(settings, checked=True)
        self.now_ms = 0
        self.facts = {}
        self.heard = []
        self.running = {}  # Start decisions, by job and task
        self.endings = {}  # a moment and an exit code, by job and task
        self.behaviour = {}
        self.succeeded = {}
        self.tell(*map(events.NodeUp, nodes))

    def rebuilt(self):
        stored = msgspec.json.encode(list(self.facts.values()))
        return Core(self.settings, msgspec.json.decode(stored, type=list[Fact]), self.now_ms, checked=True)

    def tell(self, *happened, at_ms=0, rebuild=True):
        twin = self.rebuilt() if rebuild else None
        self.now_ms = max(self.now_ms, at_ms)
        decided = self.core.handle(self.now_ms, happened)
        if twin:
            theirs = [*map(plain, twin.handle(self.now_ms, happened)), twin.wake_ms()]
            ours = [*map(plain, decided), self.core.wake_ms()]
            assert ours == theirs, f"at {self.now_ms} ms the core decided {ours}, and its twin {theirs}"
        for fact in self.core.take_facts():
            if isinstance(fact, Gone):
                self.facts.pop((fact.of, fact.key), None)
            else:
                self.facts[type(fact).__name__, fact.key] = fact
        for decision in decided:
            self._hear(decision)
        return decided

    def _hear(self, decision):
        self.heard.append(Heard(self.now_ms / SECOND, decision))
        if isinstance(decision, decisions.Grant):
            key = decision.job, decision.task
            assert key not in self.running, "a task runs twice at once"
            self.running[key] = decision
            if decision.task != MASTER:
                self.endings[key] = (self.now_ms + round(self.behaviour[decision.job][0] * SECOND), 0)
        elif isinstance(decision, decisions.StopTask):
            key = decision.job, decision.task
            gone_ms = self.now_ms + min(self.behaviour[decision.job][1] * SECOND, decision.grace_ms)
            self.endings[key] = min((gone_ms, 143), self.endings.get(key, (gone_ms, 143)))
        elif isinstance(decision, decisions.JobEnded):
            self.succeeded[decision.job] = decision.state == "finished"

    def submit(self, id, *stages, seconds=FOREVER, lingers=0, queue="a", rebuild=True, **more):
        """Each stage is a Tasks, or a tuple of them. Returns the refusal's words, if there is one."""
        stages = tuple(stage if isinstance(stage, tuple) else (stage,) for stage in stages or [tasks()])
        self.behaviour[id] = (seconds, lingers)
        return refusal(
            self.tell(events.SubmitJob(JobSpec(id, stages, queue=queue, **more), self.succeeded), rebuild=rebuild)
        )

    def end(self, job, task=0, exit_code=0, **more):
        self.tell(self.ending(job, task, exit_code, **more))

    def ending(self, job, task, exit_code, **more):
        self.endings.pop((job, task), None)
        return events.Ended(job, task, self.running.pop((job, task)).attempt, exit_code, **more)

    def next_ms(self):
        moments = [at_ms for at_ms, _ in self.endings.values()]
        return min([*moments, *filter(None, [self.core.wake_ms()])], default=None)

    def step(self, at_ms, rebuild=True):
        due = [(*key, code) for key, (end_ms, code) in self.endings.items() if end_ms <= at_ms]
        self.tell(*[self.ending(*each) for each in due], at_ms=at_ms, rebuild=rebuild)

    def run(self, until_s, rebuild=True):
        while (next_ms := self.next_ms()) is not None and next_ms <= until_s * SECOND:
            self.step(next_ms, rebuild)
        self.step(round(until_s * SECOND), rebuild)

    def all(self, kind, job):
        return [heard for heard in self.heard if isinstance(heard.decision, kind) and heard.decision.job == job]

    def starts(self, job):
        """The seconds at which its tasks started."""
        return [second for second, start in self.all(decisions.Grant, job) if start.task != MASTER]

    def stops(self, job):
        return [(second, stop.cause) for second, stop in self.all(decisions.StopTask, job)]

    def warnings(self, job):
        return [second for second, _ in self.all(decisions.WarnTask, job)]

    def nodes_of(self, job):
        return [start.node for _, start in self.all(decisions.Grant, job) if start.task != MASTER]

    def holding(self, job):
        """The number of its tasks that run now."""
        return sum(name == job and task != MASTER for name, task in self.running)

    def fact(self, job):
        return self.facts["JobFact", job]


def refusal(decided):
    return next((str(each.error) for each in decided if isinstance(each, decisions.Refusal)), None)
