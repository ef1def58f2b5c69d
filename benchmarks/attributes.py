"""How fast constraints are on 10,000 nodes of 20 attributes, in CPU time.

A match is timed against a scan that is written out by hand over values already parsed, and never from a remembered
verdict. A replay in which every job has a constraint is timed against the same jobs, on the same nodes, with none.
"""

import random
import time
from statistics import median

import click

from treadle.core.scheduler.attributes.table import AttributeTable
from treadle.core.scheduler.records import SchedulerNode
from treadle.model.expressions import Placement
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import attributes_from
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import replay_native

SYSTEMS = ("debian", "ubuntu", "rocky")
NODE_CPUS = 8
TASK_MS = 600_000


def make_hosts(count, chance):
    return {
        f"n{number}": {
            "os": chance.choice(SYSTEMS),
            "cuda": (12, chance.randrange(10)),
            "disk": chance.randrange(100, 4000),
            "spot": chance.random() < 0.2,
            "serial": f"s{number}",
            **{f"k{key}": f"v{chance.randrange(8)}" for key in range(15)},
        }
        for number in range(count)
    }


def spec_of(name, host):
    plain = {key: value for key, value in host.items() if key not in ("cuda", "disk")}
    typed = {"cuda(version)": "{}.{}".format(*host["cuda"]), "disk(size)": f"{host['disk']}G"}
    return NodeSpec(name, Resources(NODE_CPUS * 4096, NODE_CPUS * 1000), attributes=attributes_from(plain | typed))


def make_questions(count, chance):
    every = [(os, minor, disk) for os in SYSTEMS for minor in range(8) for disk in range(100, 2000, 10)]
    return chance.sample(every, count)


def expression_of(os, minor, disk):
    return parse_expression(f"os = {os} and cuda >= 12.{minor} and disk >= {disk}G and not spot")


def scan(hosts, os, minor, disk):
    cuda = (12, minor)
    return [
        name
        for name, host in hosts.items()
        if host["os"] == os and host["cuda"] >= cuda and host["disk"] >= disk and not host["spot"]
    ]


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def time_matches(hosts, specs, questions):
    table = AttributeTable()
    for rank, spec in enumerate(specs):
        table.report(spec)
        table.place(SchedulerNode(spec, rank))
    first, *expressions = [expression_of(*question) for question in questions]
    indexing_s, _ = timed(table.mask, first)
    scans = [timed(scan, hosts, *question)[0] for question in questions[1:]]
    masks = [timed(table.mask, expression)[0] for expression in expressions]
    table.place(SchedulerNode(specs[0], 0))  # any change makes the table forget its verdicts
    table.mask(first)
    listings = [timed(table.matching, expression)[0] for expression in expressions]
    assert all(table.matching(expression_of(*question)) == scan(hosts, *question) for question in questions)
    print(f"building the index, once    {indexing_s * 1e3:8.0f} ms")
    for title, times in (("plain scan", scans), ("match, as a mask", masks), ("match, with names listed", listings)):
        print(f"{title:<28}{median(times) * 1e6:8.0f} us  {median(times) / median(scans):6.3f} of a scan")


def make_jobs(count, node_count, load, placements):
    gap_ms = 4 * (14 / 3) * TASK_MS / (node_count * NODE_CPUS * load)
    chance = random.Random(2)
    jobs = []
    for number in range(count):
        cpus = chance.choice((2, 4, 8))
        tasks = Tasks(4, Resources(cpus * 4096, cpus * 1000), placement=placements[number % len(placements)])
        durations_ms = [chance.randrange(TASK_MS // 2, TASK_MS * 3 // 2) for _ in range(tasks.count)]
        jobs.append(RecordedJob(JobSpec(str(number), ((tasks,),)), int(number * gap_ms), durations_ms))
    return jobs


def waited(record):
    return sum(job.start_ms > job.recorded.submit_ms for job in record.jobs)


def time_replays(specs, questions, job_count, load, rounds):
    variants = ([None], [Placement(expression_of(*question)) for question in questions])
    workloads = [Workload(make_jobs(job_count, len(specs), load, placements), specs) for placements in variants]
    best_s, waits = [float("inf")] * 2, [0, 0]
    for _ in range(rounds):
        for index, workload in enumerate(workloads):
            seconds, record = timed(replay_native, Settings(), workload, lambda _: None)
            assert all(job.state == "finished" for job in record.jobs)
            best_s[index] = min(best_s[index], seconds)
            waits[index] = waited(record)
    print(
        f"replay at {load:.0%} load: {best_s[0]:.2f} s with no constraints ({waits[0]:,} jobs waited), "
        f"{best_s[1]:.2f} s with ({waits[1]:,} waited): {best_s[1] / best_s[0]:.2f} times"
    )


@click.command(help=__doc__)
@click.option("--nodes", default=10_000, show_default=True)
@click.option("--jobs", default=10_000, show_default=True, help="Of four tasks each.")
@click.option("--constraints", default=200, show_default=True, help="How many differ.")
@click.option("--load", "loads", default=[0.4, 0.8], multiple=True, show_default=True, help="Of the cluster's CPUs.")
@click.option("--rounds", default=3, show_default=True, help="The fastest counts.")
def main(nodes, jobs, constraints, loads, rounds):
    chance = random.Random(1)
    hosts = make_hosts(nodes, chance)
    specs = [spec_of(name, host) for name, host in hosts.items()]
    questions = make_questions(constraints, chance)
    time_matches(hosts, specs, questions)
    for load in loads:
        time_replays(specs, questions, jobs, load, rounds)


if __name__ == "__main__":
    main()
