"""Treadle, with the nodes and interface of `real.py`. `python -m tests.slurm.rig [COMMAND...]` runs a command there."""

import asyncio
from contextlib import aclosing

from msgspec.structs import replace

from tests.live.rig import Cluster
from tests.slurm.lab import CPUS, DEFAULT_MIB_PER_CPU, GPUS, MEMORY_MIB, NODES, Lab, main, on_host, outside_any_job
from treadle.manager.records import Counters
from treadle.manager.store import Store, database_at
from treadle.manager.store.batch import Batch
from treadle.slurm.install import write_commands

MANAGER = f"""\
[manager]
allow_root = true
[scheduler]
grace = "2s"
[partitions.main]
default = true
default_memory_per_cpu = {DEFAULT_MIB_PER_CPU}
[partitions.short]
nodes = "n[2-3]"
max_time = "10m"
default_memory_per_cpu = {DEFAULT_MIB_PER_CPU}
"""
NODE = """\
address = "{address}"
[node.attributes]
values = "{attributes}"
[[node.devices.listed]]
kind = "gpu"
count = {gpus}
model = "{gpu_type}"
variable = "CUDA_VISIBLE_DEVICES"
"""


class TreadleSlurm(Lab):
    """Slurm's commands are first on the PATH. `cluster` is the live rig's, with its client, manager and agents."""

    def __init__(self, settings="", *, first_id=1):
        """`settings` are more sections of the manager's treadle.toml."""
        super().__init__()
        self._settings, self._first_id = settings, first_id

    def start(self):
        self.cluster = cluster = self.enter_context(Cluster(MANAGER + self._settings))
        self.work = cluster.work
        inside = (*self.prefix, f"--wd={self.work}")
        cluster.head.prefix = inside
        cluster.start()
        if self._first_id > 1:
            cluster.head.stop("manager")
            asyncio.run(_skip_ids(cluster.head.home, self._first_id - 1))
            cluster.start()
        for node in NODES:
            attributes = ",".join(f"{feature}=true" for feature in node.features)
            settings = NODE.format(address=node.address, attributes=attributes, gpus=GPUS, gpu_type=node.gpu_type)
            resources = f"{MEMORY_MIB}M, {CPUS} cpus"
            cluster.add_node(node.name, settings, resources=resources, wait=False, prefix=inside + on_host(node.name))
        for node in NODES:
            cluster.await_node(node.name)
        commands = self.folder / "bin"
        commands.mkdir()
        write_commands(commands)
        self.env = outside_any_job(cluster.head.env) | {"PATH": f"{commands}:{cluster.head.env['PATH']}"}


async def _skip_ids(home, last_id):
    async with aclosing(database_at("", home)) as database:
        counters = next(record for record in await Store(database).records() if isinstance(record, Counters))
        batch = Batch()
        batch.put_record(replace(counters, last_id=last_id))
        await database.write(batch.statements())


if __name__ == "__main__":
    main(TreadleSlurm())
