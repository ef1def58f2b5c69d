"""How soon each web page shows, on a large cluster:  python -m benchmarks.web --help

A real manager, `treadle web` and Chromium, with the demo's pretend agents. A time runs from typing the address until
the page has been painted. The overview paints its first 360 nodes, and then fetches the rest.
"""

import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack, aclosing, closing, suppress
from statistics import median

import click
import psutil
from playwright.sync_api import sync_playwright

from tests.live.rig import Cluster, until
from tests.web.rig import launch_browser, opened, pretend_agents
from treadle.config.load import load_settings
from treadle.demo import lab
from treadle.demo.agent import SECONDS
from treadle.demo.past import invent_past
from treadle.manager.leader import Site
from treadle.manager.store import Store, database_at
from treadle.protocol.client import Submit
from treadle.protocol.program import Program

QUEUES = [f"team{index}" for index in range(20)]
GPUS = (1, 1, 1, 2, 2, 4, 8)
JOB_S = 60
PAINTED = """() => new Promise(function look(done) {
    requestAnimationFrame(() => (document.querySelector("main h1") ? setTimeout(done) : look(done)));
})"""


async def fill_store(home, nodes, ended, live):
    """Short jobs come at a pace that the cluster keeps up with; then the long ones come at once."""
    chance = random.Random(0)
    busy_ms = int(ended * 1000 * JOB_S * sum(GPUS) / len(GPUS) / (8 * len(nodes) * 0.7))
    span_ms = (busy_ms // 60_000 + 3) * 60_000

    def arrival(at_ms, seconds):
        user = chance.randrange(200)
        job = Submit(
            Program(("train",), env={SECONDS: str(seconds)}),
            name=f"{chance.choice(('train', 'eval', 'sweep'))}-{chance.randrange(10_000)}",
            queue=QUEUES[user % len(QUEUES)],
            devices_milli={"gpu": 1000 * chance.choice(GPUS)},
        )
        return at_ms, f"user{user}", job

    arrivals = [arrival(chance.randrange(busy_ms), JOB_S) for _ in range(ended)]
    arrivals += [arrival(span_ms, 86_400) for _ in range(live)]
    settings = load_settings([home / "treadle.toml"])
    async with aclosing(database_at("", home)) as database:
        await (store := Store(database)).prepare()
        await invent_past(Site(settings, lambda: settings, store, private=False), span_ms, nodes, {}, arrivals)


def cpu_by_process():
    spent_s = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            spent_s[process.pid] = sum(process.cpu_times()[:2])
    return spent_s


@click.command()
@click.option("--nodes", "node_count", default=2000, show_default=True, help="Each has 8 GPUs.")
@click.option("--jobs", default=100_000, show_default=True)
@click.option("--live", default=20_000, show_default=True, help="How many of the jobs run or wait.")
@click.option("--runs", default=5, show_default=True, help="Of each page.")
@click.option("--pictures", type=click.Path(file_okay=False), help="A folder for a screenshot of each page.")
def main(node_count, jobs, live, runs, pictures):
    nodes = [lab.node(f"gpu{index}", 8, 80 if index % 2 else 40, index // 40) for index in range(node_count)]
    addresses = [
        *("/", "/jobs", "/jobs?state=waiting", "/jobs?q=sweep-77", "/jobs?q=nothing", f"/jobs?page={jobs // 100}"),
        *("/jobs/1", f"/jobs/{jobs}", "/queues", "/usage", "/nodes", "/nodes?where=gpu.memory>40G", "/nodes/gpu7"),
    ]
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster("".join(f"[queues.{queue}]\n" for queue in QUEUES)))
        asyncio.run(fill_store(cluster.head.home, nodes, jobs - live, live))
        client = cluster.start().client
        stack.enter_context(pretend_agents(cluster.head.home, nodes, report_s=30))
        until(lambda: time.sleep(2) or all(node.state == "up" for node in client.nodes()), "the nodes")
        root = client.queues()[0]
        click.echo(f"{node_count:,} nodes, {jobs:,} jobs: {root.running_jobs:,} run and {root.waiting_jobs:,} wait")

        link = stack.enter_context(opened(cluster.head, "web"))
        browser = stack.enter_context(closing(launch_browser(stack.enter_context(sync_playwright()))))
        page = browser.new_page(base_url=link.partition("#")[0], viewport={"width": 1600, "height": 1000})
        page.goto(link)
        click.echo(f"{'page':<30}{'median':>9}{'slowest':>9}   CPU, median: the manager's, and all processes'")
        for number, address in enumerate(addresses):
            shown_ms, cpu_ms, all_cpu_ms = [], [], []
            for _ in range(runs):
                page.goto("about:blank")
                time.sleep(1)
                before_s, began_s = cpu_by_process(), time.perf_counter()
                page.goto(address, wait_until="commit")
                page.evaluate(PAINTED)
                shown_ms.append(1000 * (time.perf_counter() - began_s))
                spent_s = cpu_by_process() - before_s
                cpu_ms.append(1000 * spent_s[cluster.head.daemons["manager"].pid])
                all_cpu_ms.append(1000 * spent_s.total())
            if page.title().startswith("Nothing to show"):
                raise click.ClickException(f"{address}: {page.inner_text('main')}")
            figures = (median(shown_ms), max(shown_ms), median(cpu_ms), median(all_cpu_ms))
            click.echo(f"{address:<30}" + "".join(f"{ms:6.0f} ms" for ms in figures))
            if pictures:
                page.screenshot(path=f"{pictures}/{number}.png")


if __name__ == "__main__":
    main()
