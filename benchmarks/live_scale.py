"""One manager, with thousands of agents and a long queue:  python -m benchmarks.live_scale --help

The agents are simulated: each has its own key and TLS connection, and starts no process.
"""

import asyncio
import logging
import resource
import signal
import threading
import time
from functools import partial
from statistics import median

import click
import psutil

from tests.live.rig import Cluster
from tests.live.simulated import GPUS, SimulatedAgent
from treadle import Client
from treadle.protocol.client import Join


async def measure(cluster, agent_count, waiting, job_count):
    def manager():
        return psutil.Process(cluster.head.daemons["manager"].pid)

    async def phase(name, done, work=None):
        """Meanwhile `treadle jobs` is run again and again, and timed as a whole process."""
        began, cpu_s, answers_s = time.monotonic(), sum(manager().cpu_times()[:2]), []

        def keep_asking():  # in a thread, since the agents keep this loop too busy to ask often
            while not (answers_s and over.wait(0.5)):
                asked = time.monotonic()
                cluster.head.treadle("jobs")
                answers_s.append(time.monotonic() - asked)

        over = threading.Event()
        asking = asyncio.get_running_loop().run_in_executor(None, keep_asking)
        await asyncio.to_thread(work or int)
        while not done():
            await asyncio.sleep(0.1)
        over.set()
        spent = f"{time.monotonic() - began:6.1f} s, {sum(manager().cpu_times()[:2]) - cpu_s:5.1f} s of its CPU"
        await asking
        answers = f"`jobs` {median(answers_s):.2f} s, and at worst {max(answers_s):.2f} s of {len(answers_s)}"
        print(f"{name:52}{spent}, {manager().memory_info().rss >> 20:5} MiB; {answers}")

    def submit():
        cluster.submit("true", tasks=agent_count * GPUS, gpus=1)
        for _ in range(job_count):
            cluster.submit("true", tasks=waiting // job_count, gpus=1)

    def restart():
        cluster.head.stop("manager", signal.SIGKILL)
        cluster.start()

    joiner = Client(cluster.ticket("join")).connection
    agents = [SimulatedAgent(name, joiner.call(Join(name, True))) for name in map("n{}".format, range(agent_count))]
    links = [asyncio.create_task(each.link.stay_connected(each)) for each in agents]

    def in_epoch(epoch):
        return all(each.epoch == epoch for each in agents)

    def started(rounds):
        return sum(each.started for each in agents) == agent_count * GPUS + (rounds - 1) * min(
            waiting, agent_count * GPUS
        )

    await phase(f"{agent_count:,} agents connect", partial(in_epoch, 1))
    await phase(
        f"{agent_count * GPUS:,} tasks start; {waiting:,} wait, in {job_count:,} jobs", partial(started, 1), submit
    )
    await phase("nothing happens for 30 s", lambda: True, partial(time.sleep, 30))
    began = time.monotonic()
    await asyncio.to_thread(restart)
    print(f"the manager is killed, and answers again after {time.monotonic() - began:.1f} s")
    await phase("all reconnect at once", partial(in_epoch, 2))
    assert started(1), "a task was started twice"
    for each in agents:
        each.end_tasks()
    await phase("every task ends at once, and as many start", partial(started, 2))
    for link in links:
        link.cancel()


@click.command()
@click.option("--agents", default=2000, show_default=True, help=f"Each has {GPUS} GPUs, and every GPU gets a task.")
@click.option("--waiting", default=100_000, show_default=True, help="Further tasks.")
@click.option("--jobs", default=1000, show_default=True, help="Among which the waiting tasks are divided.")
def main(agents, waiting, jobs):
    logging.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Cluster("[manager]\nallow_root = true\nmax_tasks = 1000000\nmax_user_jobs = 1000000") as cluster:
        asyncio.run(measure(cluster.start(), agents, waiting, jobs))


if __name__ == "__main__":
    main()
