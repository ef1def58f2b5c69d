"""The demo's nodes and queues, and the habits of its users."""

import os
import pwd
import random
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from treadle.demo.agent import BEHAVIOUR, SECONDS
from treadle.model.attributes import Attribute
from treadle.model.devices import Device
from treadle.model.nodes import NodeSpec
from treadle.model.resources import GPU, MILLI, Resources
from treadle.protocol.client import Submit
from treadle.protocol.program import Program

SETTINGS = """\
[queues.default]

[queues.research]
guarantee = "60%"

[queues.research.language]
guarantee = "35%"
weight = 2

[queues.research.vision]
guarantee = "25%"
maximum = "24 gpus"

[queues.product]
guarantee = "25%"

[queues.teaching]
maximum = "6 gpus"

[projects.language-models]
gpu_hours = 1000

[projects.imaging]
gpu_hours = 600
"""
KIND = "demo.invalid/gpu"
DRAINED = {"gpu10": "driver upgrade"}
FAILURE_CHANCE = 0.08
SEED = 1


def node(name: str, gpus: int, gpu_gib: int, rack: int) -> NodeSpec:
    """Its GPUs are well linked in fours."""
    devices = tuple(
        Device(
            KIND,
            str(index),
            numa_node=index // 4,
            model=f"Fake GPU {gpu_gib}G",
            memory_mib=gpu_gib * 1024,
            links={str(peer): 100 if peer // 4 == index // 4 else 10 for peer in range(gpus) if peer != index},
        )
        for index in range(gpus)
    )
    attributes = (
        Attribute("os", "debian"),
        Attribute("driver", "570.86" if gpu_gib > 40 else "550.54", "version"),
        Attribute("infiniband", "true" if gpus > 4 else "false", "boolean"),
    )
    return NodeSpec(name, Resources(gpus * 64 * 1024, gpus * 8 * MILLI), f"/rack{rack}", devices, attributes)


def nodes() -> list[NodeSpec]:
    shapes = [(8, 80)] * 5 + [(8, 40)] * 3 + [(4, 24)] * 3
    made = [node(f"gpu{index}", *shape, rack=1 + index // 6) for index, shape in enumerate(shapes, 1)]
    made[6] = _with_last_device(made[6], healthy=False, status="ECC errors")
    made[8] = _with_last_device(made[8], outside_user="guest")
    return made


def _with_last_device(spec: NodeSpec, **changes: object) -> NodeSpec:
    return replace(spec, devices=(*spec.devices[:-1], replace(spec.devices[-1], **changes)))


class Habit(Struct, frozen=True):
    """Jobs that one user keeps submitting."""

    user: str
    queue: str
    names: tuple[str, ...]
    gpus: tuple[float, ...]  # of each task
    seconds: int  # that a task runs, about
    every_s: int  # between jobs, about
    tasks: int = 1
    gang: bool = False
    behaviour: str = ""
    project: str = ""

    def jobs(self) -> Iterator[tuple[int, Submit]]:
        """An endless series of submissions, each with its time in milliseconds. It is the same every time."""
        chance, at_ms = random.Random(f"{self.user} {self.names} {SEED}"), 0
        while True:
            yield at_ms, self._job(chance)
            at_ms += int(1000 * self.every_s * chance.uniform(0.1, 1.9))

    def _job(self, chance: random.Random) -> Submit:
        name, behaviour = chance.choice(self.names), self.behaviour or "fails" * (chance.random() < FAILURE_CHANCE)
        env = {SECONDS: f"{self.seconds * chance.uniform(0.5, 1.5):.0f}", BEHAVIOUR: behaviour}
        return Submit(
            Program(("python", f"{name}.py"), env=env),
            name=name,
            queue=self.queue,
            tasks=self.tasks,
            gang=self.gang,
            project=self.project,
            devices_milli={GPU: int(chance.choice(self.gpus) * MILLI)},
        )


def habits() -> list[Habit]:
    """Whoever runs the demo has some jobs too, so that the pages show what a researcher would see."""
    visitor = pwd.getpwuid(os.getuid()).pw_name
    language = partial(Habit, queue="research.language", project="language-models")
    vision = partial(Habit, queue="research.vision", project="imaging")
    return [
        language("ann", names=("pretrain-7b",), gpus=(8,), seconds=150, every_s=170, tasks=2, gang=True),
        language("bob", names=("finetune", "distill", "reward-model"), gpus=(2, 4), seconds=80, every_s=24),
        vision("chen", names=("segment", "diffusion", "detector"), gpus=(2, 4, 4), seconds=90, every_s=25),
        vision("dara", names=("lr-sweep",), gpus=(1,), seconds=40, every_s=45, tasks=6),
        Habit("emeka", "product", ("ranker", "embed-docs", "nightly-eval"), (1, 2, 4), seconds=70, every_s=16),
        Habit("emeka", "product", ("notebook",), (2,), seconds=9000, every_s=20_000, behaviour="idles"),
        Habit("farah", "teaching", ("homework", "lab-3"), (0.5, 1, 2), seconds=50, every_s=12),
        Habit(visitor, "default", ("baseline", "ablation"), (1, 2, 4), seconds=240, every_s=140),
    ]
