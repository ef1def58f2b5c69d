"""How a replay's cost grows with its work, in CPU time. Runs the SHAPES that are named, or else all.

\b
limits       a quarter of the jobs are gangs, and each job has a time limit of its own
memory       each job has a memory size of its own
constraints  each job has a constraint of its own
bookings     300 bookings for each 10,000 jobs
wide         an SWF log on 100,000 processors, whose jobs have from 1 to 65,536
narrow       the same, with jobs of 1 to 16, thousands of which run at once
logs         the public SWF logs
busy         constraints on every job at 80% load, beside as much waiting without them

In the first four, 20 users send a job a second to 50 nodes, so nearly all the jobs wait at once.
"""

import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import attributes
from benchmarks.attributes import timed
from benchmarks.yarn_speed import measure
from treadle.core.events import AddBooking
from treadle.model.expressions import Placement
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import Booking, NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import attributes_from
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import NativeReplay
from treadle.whatif.scenario import no_collection

TREADLE = [sys.executable, "-m", "treadle"]
MINUTE_MS = 60_000
USERS = 20
NODES = [
    NodeSpec(
        f"n{number}",
        Resources.of({"memory": 512 << 10, "cpu": 64 * MILLI, "gpu": 8 * MILLI}),
        attributes=attributes_from({"disk(size)": f"{1000 * (number + 1)}G"}),
    )
    for number in range(50)
]
PROCESSORS = 100_000


def backlog(shape, count):
    """The jobs of one of the first four shapes."""
    dice, jobs = random.Random(1), []
    for number in range(count):
        run_ms, gpus = dice.randrange(5 * MINUTE_MS, 120 * MINUTE_MS), dice.choice((1, 1, 2, 4, 8))
        tasks, memory_mib, placement, options = 1, gpus * (32 << 10), None, {}
        if shape == "limits":
            tasks = dice.randint(2, 8) if number % 4 == 0 else 1
            options = {"gang": tasks > 1, "time_limit_ms": int(run_ms * dice.uniform(1.1, 4))}
        elif shape == "memory":
            memory_mib = dice.randrange(1 << 10, 256 << 10)
        elif shape == "constraints":
            placement = Placement(parse_expression(f"disk >= {dice.randrange(40_000_000)}M"))
        elif shape == "bookings":
            options = {"time_limit_ms": 120 * MINUTE_MS}
        size = Resources.of({"memory": memory_mib, "cpu": 4 * gpus * MILLI, "gpu": gpus * MILLI})
        stages = ((Tasks(tasks, size, placement=placement),),)
        spec = JobSpec(str(number), stages, f"user{dice.randrange(USERS)}", **options)
        jobs.append(RecordedJob(spec, number * 1000, [run_ms] * tasks))
    return jobs


def bookings(count):
    """Four GPUs for an hour, one after another, for about as long as there are jobs to run."""
    gpus = Resources.of({"gpu": 4 * MILLI})
    for number in range(count):
        start_ms, node = (number + 1) * 20 * MINUTE_MS, NODES[number % len(NODES)].name
        yield Booking(f"b{number}", start_ms, start_ms + 60 * MINUTE_MS, (node,), f"user{number % USERS}", gpus)


def played(workload, booked=()):
    with no_collection():
        replay = NativeReplay(Settings(), workload, int)
        for booking in booked:
            replay.tell(AddBooking(booking))
        replay.run()
    assert all(job.state == "finished" for job in replay.record.jobs)
    return replay.record


def time_backlog(shape, jobs, rounds):
    def seconds(count):
        booked = list(bookings(count * 3 // 100)) if shape == "bookings" else []
        workload = Workload(backlog(shape, count), NODES)
        return min(timed(played, workload, booked)[0] for _ in range(rounds))

    report(shape, jobs, seconds(jobs // 10), seconds(jobs))


def write_swf(path, count, most_doublings):
    """Jobs arrive at 95% of what the processors can do, and last from a minute to 17 hours."""
    dice = random.Random(1)
    jobs = [(round(2 ** dice.uniform(0, most_doublings)), round(60 * 2 ** dice.uniform(0, 10))) for _ in range(count)]
    gap_s = sum(width * run_s for width, run_s in jobs) / count / PROCESSORS / 0.95
    with path.open("w") as file:
        file.write(f"; MaxProcs: {PROCESSORS}\n")
        for number, (width, run_s) in enumerate(jobs):
            limit_s, user = round(run_s * dice.uniform(1, 4)), dice.randrange(200)
            file.write(f"{number} {number * gap_s:.3f} -1 {run_s} {width} -1 -1 {width} {limit_s} -1 1 {user}")
            file.write(" -1" * 6 + "\n")


def cost_of_log(log, rounds):
    """Of the whole process, from reading the log to writing the tables."""
    with TemporaryDirectory() as out:
        return min((measure([*TREADLE, "replay", log, "--out", out]) for _ in range(rounds)), key=lambda it: it.cpu_s)


def time_swf(shape, most_doublings, jobs, rounds):
    costs = []
    with TemporaryDirectory() as scratch:
        for count in (3 * jobs // 10, 3 * jobs):
            write_swf(Path(scratch, "log.swf"), count, most_doublings)
            costs.append(cost_of_log(Path(scratch, "log.swf"), rounds))
    report(shape, 3 * jobs, costs[0].cpu_s, costs[1].cpu_s, f"; {costs[1].peak_mib:.0f} MiB")


def time_logs(jobs, rounds):
    if "TREADLE_TEST_DATA" not in os.environ:
        raise click.ClickException("the public logs are found by TREADLE_TEST_DATA, which is not set")
    for log in sorted(Path(os.environ["TREADLE_TEST_DATA"], "traces", "swf").glob("*.swf")):
        click.echo(f"{log.name:<20}{cost_of_log(log, rounds)}")


def time_busy(jobs, rounds):
    """Without constraints nothing waits at that load, so there the jobs arrive faster, until as many of them wait."""
    dice = random.Random(1)
    nodes = [attributes.spec_of(name, host) for name, host in attributes.make_hosts(jobs, dice).items()]
    placements = [Placement(attributes.expression_of(*each)) for each in attributes.make_questions(200, dice)]

    def at(load, placements, rounds=1):
        workload = Workload(attributes.make_jobs(jobs, len(nodes), load, placements), nodes)
        runs = [timed(played, workload) for _ in range(rounds)]
        return min(seconds for seconds, _ in runs), attributes.waited(runs[0][1])

    with_s, waited = at(0.8, placements, rounds)
    low, high = 0.8, 4.0
    for _ in range(6):
        load = (low * high) ** 0.5
        low, high = (load, high) if at(load, [None])[1] < waited else (low, load)
    without_s, waited_without = at(high, [None], rounds)
    click.echo(
        f"{'busy':<12}{with_s:7.2f} s with constraints ({waited:,} jobs waited), and {without_s:.2f} s without,"
        f" at {high:.0%} load ({waited_without:,} waited): {with_s / without_s:.1f} times"
    )


def report(shape, jobs, tenth_s, whole_s, more=""):
    times = f"{tenth_s:7.2f} s for {jobs // 10:,} jobs, and {whole_s:.2f} s for {jobs:,}"
    click.echo(f"{shape:<12}{times}: {whole_s / tenth_s:.1f} times{more}")


SHAPES = {
    **{shape: partial(time_backlog, shape) for shape in ("limits", "memory", "constraints", "bookings")},
    "wide": partial(time_swf, "wide", 16),
    "narrow": partial(time_swf, "narrow", 4),
    "logs": time_logs,
    "busy": time_busy,
}


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option(
    "--jobs", default=10_000, show_default=True, help="In the larger run; an SWF log has three times as many."
)
@click.option("--rounds", default=1, show_default=True, help="The fastest counts.")
def main(shapes, jobs, rounds):
    click.echo(subprocess.check_output([*TREADLE, "--version"], text=True), nl=False)
    for shape in shapes or SHAPES:
        SHAPES[shape](jobs, rounds)


if __name__ == "__main__":
    main()
