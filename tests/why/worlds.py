"""Random clusters, settings and jobs, each made from a seed."""

import os
from contextlib import contextmanager, suppress
from random import Random

from msgspec.structs import replace

from tests.core import rig
from tests.why.rig import ADMIN, START_MS, Cluster
from treadle import TreadleError
from treadle.model.devices import Device
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.protocol.agent import Exit
from treadle.whatif.forecast import Outlook

FIRST_SEED, COUNT = map(int, os.environ.get("TREADLE_TEST_SEEDS", "0,5").split(","))
SEEDS = range(FIRST_SEED, FIRST_SEED + COUNT)
USERS = ("ann", "bob", "c.y")
GPU_GIB = {"T4": 24, "L4": 24, "A100": 80}
MACHINES = ((64, 16, ["A100"] * 4), (128, 32, ["A100"] * 8), (32, 8, ["T4", "T4", "L4", "L4"]), (32, 16, []))
LIMITS = {
    "scheduler.preempt_for_guarantees": "true",
    "scheduler.preempt_for_priority": "true",
    "queues.a.user_maximum": "4 gpus",
    "queues.a.user_max_running_jobs": "2",
    'queues.a.maximum_by_user."c.y"': "3 gpus",
    "queues.b.y.user_maximum": "60%",
    "queues.a.max_priority": "0",
    "queues.b.x.maximum": "64G, 16 cpus",
    "queues.b.x.max_running_jobs": "2",
    "queues.b.y.max_time": "30m",
}
QUEUES = ("root.a", "root.b.x", "root.b.y")
SHARE = {"queues.a.guarantee": "50%", "queues.b.x.weight": 1, "queues.b.y.users": '["ann", "bob"]'}
CAPACITY = {
    **{key: value for key, value in rig.CAPACITY.items() if key != "root.b.user-limit-factor"},
    "root.b.queues": "x,y",
    "root.b.x.capacity": 50,
    "root.b.y.capacity": 50,
    "root.b.x.user-limit-factor": 3,
    "root.b.y.maximum-capacity": 60,
}
FAIR = rig.FAIR.replace(
    '<queue name="b"/>',
    '<queue name="b"><queue name="x"><maxRunningApps>2</maxRunningApps></queue>'
    '<queue name="y"><maxResources>50%</maxResources></queue></queue>',
)
SIZES = (
    {"--cpus": 2, "--memory": "4G"},
    {"--cpus": 12, "--memory": "8G"},
    {"--cpus": 6, "--memory": "2G"},
    {"--cpus": 1, "--memory": "28G"},
    {"--gpus": 1},
    {"--gpus": 2},
    {"--gpus": 4},
    {"--gpus": 3, "--cpus": 2, "--memory": "2G"},
    {"--gpus": 0.6, "--cpus": 1, "--memory": "1G"},
    {"--gpu-memory": "20G"},
    {"--gpu-memory": "50G", "--cpus": 1},
)


def configuration(policy, folder):
    """Files and overrides that give the queues a, b.x and b.y."""
    (folder / "fair-scheduler.xml").write_text(FAIR)
    capacity = {f"yarn.scheduler.capacity.{key}": value for key, value in CAPACITY.items()}
    files, keys = {
        "share": ([], SHARE),
        "capacity": ([], rig.YARN | capacity),
        "fair": ([folder / "fair-scheduler.xml"], rig.YARN),
    }[policy]
    return files, [f"{key}={value}" for key, value in keys.items()]


def machine(name, gib, cpus, models):
    gpus = (
        Device("nvidia.com/gpu", str(id), model=model, memory_mib=GPU_GIB[model] * 1024)
        for id, model in enumerate(models)
    )
    return NodeSpec(name, Resources(gib * 1024, cpus * 1000), devices=tuple(gpus))


class World:
    """`troubled` adds what a trace cannot hold: drains, bookings, failed devices, and jobs that never end."""

    def __init__(self, seed, policy, folder, troubled):
        self.random = random = Random(seed)
        self.files, self.overrides = configuration(policy, folder)
        self.overrides += [f"{key}={value}" for key, value in self._some(LIMITS, 0.25).items()]
        kinds = [random.choice(MACHINES[:3]), *random.choices(MACHINES, k=random.randrange(3))]
        self.nodes = [machine(f"n{number}", *kind) for number, kind in enumerate(kinds)]
        self.troubles = self._some(
            dict.fromkeys(("drain", "down", "device", "book", "gpus", "failing")), 0.25 * troubled
        )
        self.spare = machine("spare", *random.choice(MACHINES))
        self.jobs, self.durations_ms, at_ms = [], {}, START_MS
        for number in range(12):
            at_ms += random.randrange(1000, 90_000)
            self.jobs.append((at_ms, random.choice(USERS), self._flags(f"job{number}", troubled)))
        self.asked_ms = self.jobs[-1 if troubled else -3][0] + 500

    def _some(self, options, chance):
        return {key: value for key, value in options.items() if self.random.random() < chance}

    def _flags(self, name, troubled):
        random = self.random
        minutes = random.choice([4, 12, 25, 90])
        flags = {"--name": name, "--queue": random.choice(QUEUES), "--time": f"{minutes}m", **random.choice(SIZES)}
        several = [{"-n": 3}, {"-n": 2, "--gang": True}, {"-n": 4, "--gang": True, "--per-node": 2}]
        several += [{"-n": 2, "--apart": "node"}, {"-n": 3, "--max-running": 1}]
        flags |= random.choice(several + [{}] * 8) | self._some({"--priority": 1, "--preemptible": True}, 0.08)
        if "--gpus" in flags:
            flags |= self._some({"--where": "gpu.model = T4"}, 0.15)
        if not troubled:
            self.durations_ms[name] = random.randrange(30_000, minutes * 60_000)
        elif random.random() < 0.15:
            del flags["--time"]
        flags |= {"--retries": 30} if "failing" in self.troubles else {}
        return flags | self._some({"--hold": True, "--after": "3:either"}, 0.06 * troubled)

    @contextmanager
    def played(self):
        """A cluster at the moment of asking, with the owner and flags of each job by id in `submitted`."""
        with Cluster(self.files, self.overrides, self.durations_ms) as cluster:
            cluster.submitted, cluster.to_come = {}, list(self.jobs)
            for node in self.nodes:
                cluster.join(node)
            self._trouble(cluster)
            self.play(cluster, self.asked_ms)
            cluster.exits.clear()  # no estimate can foresee a failure
            if not self.durations_ms:
                cluster.outlook = Outlook(cluster.manager.facts(), cluster.now_ms)
            yield cluster

    def play(self, cluster, until_ms, done=lambda: False):
        while cluster.to_come and cluster.to_come[0][0] <= until_ms and not done():
            at_ms, user, flags = cluster.to_come.pop(0)
            cluster.run(at_ms, done)
            with suppress(TreadleError):
                cluster.submitted[cluster.submit(user, flags)] = user, flags
        cluster.run(until_ms, done)

    def _trouble(self, cluster):
        if self.troubles.keys() & {"drain", "down"}:
            cluster.join(self.spare)
        if "drain" in self.troubles and self.spare.devices and "device" in self.troubles:
            cluster.describe(replace(self.spare, devices=self.spare.devices[1:]))  # which drains it
        elif "drain" in self.troubles:
            cluster.type(ADMIN, "treadle drain spare --reason fans")
        if "down" in self.troubles:
            cluster.lose("spare")
        if "device" in self.troubles:
            first, second, *rest = self.nodes[0].devices
            out = replace(first, healthy=False, draining=True), replace(second, outside_user="eve")
            cluster.describe(replace(self.nodes[0], devices=(*out, *rest)))
        if "failing" in self.troubles:
            cluster.exits |= {(f"job{number}", self.nodes[-1].name): Exit(3) for number in range(0, 12, 2)}
        begins = "--from 2096-10-02T07:30:00+00:00"  # some 23 minutes after the start
        if "book" in self.troubles:
            cluster.type(ADMIN, f"treadle book {self.nodes[-1].name} {begins} --for 1h")
        if "gpus" in self.troubles:
            with suppress(TreadleError):
                cluster.type(ADMIN, f"treadle book --user ann --gpus 2 {begins} --for 2h")
