"""A busy lab with no time limits, in which one user tries to get long jobs through sooner by a trick."""

from random import Random
from statistics import mean

from treadle.model.job import Dependency, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.settings import Settings
from treadle.model.units import parse_resources
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import replay_native

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
NODES = [NodeSpec(f"n{number}", parse_resources("64G, 64 cpus, 8 gpus")) for number in range(4)]
LOAD = 0.9
LONG_MS, EVERY_MS, PIECES = 6 * HOUR_MS, 12 * HOUR_MS, 12
HONEST = "none"
TRICKS = ("short jobs first", "split jobs", "a short job's name", "a new name each time")


def job(id, user, name, gpus, submit_ms, run_ms, after=()):
    tasks = Tasks(-(-gpus // 8), parse_resources(f"1G, 1 cpu, {min(gpus, 8)} gpus"))
    spec = JobSpec(id, ((tasks,),), user, name=name, gang=gpus > 8, after=tuple(map(Dependency, after)))
    return RecordedJob(spec, submit_ms, [run_ms] * tasks.count)


def others(dice, days):
    """Eight users, each with three scripts of their own size and usual length, fill what the player leaves."""
    scripts = [
        (f"user{user}", name, dice.choice((1, 1, 2, 4, 8, 16)), minutes * MINUTE_MS)
        for user in range(8)
        for name, minutes in (("test", 5), ("evaluate", 40), ("train", 240))
    ]
    drawn, gpu_ms = [], (LOAD * 32 - 4 * LONG_MS / EVERY_MS) * days * DAY_MS
    while gpu_ms > 0:
        user, name, gpus, usual_ms = dice.choice(scripts)
        run_ms = int(usual_ms * dice.lognormvariate(0, 0.5))
        drawn.append(job(f"j{len(drawn)}", user, name, gpus, dice.randrange(days * DAY_MS), run_ms))
        gpu_ms -= gpus * run_ms
    return drawn


def player(trick, round_):
    """A short job, and some hours later a long one on four GPUs, whose last piece is named 'long...'."""
    at_ms, id = round_ * EVERY_MS + 6 * HOUR_MS, f"long{round_}"
    jobs = [job(f"plot{round_}", "player", "plot", 4, at_ms - 5 * HOUR_MS, MINUTE_MS)]
    if trick == "split jobs":
        ids = [*(f"piece{round_}.{number}" for number in range(PIECES - 1)), id]
        return jobs + [
            job(each, "player", "train", 4, at_ms, LONG_MS // PIECES, ids[:number][-1:])
            for number, each in enumerate(ids)
        ]
    if trick == "short jobs first":
        jobs += [job(f"decoy{round_}.{n}", "player", "train", 4, at_ms - 3 * HOUR_MS, 1000) for n in range(5)]
    names = {"a short job's name": "plot", "a new name each time": "train" + "x" * (round_ + 1)}
    return [*jobs, job(id, "player", names.get(trick, "train"), 4, at_ms, LONG_MS)]


def outcome(trick, seeds, days):
    """In hours: from submission to end for the player's long jobs, and the mean wait of everyone else."""
    own_ms, others_ms = [], []
    for seed in seeds:
        jobs = others(Random(seed), days)
        jobs += [each for round_ in range(days * DAY_MS // EVERY_MS) for each in player(trick, round_)]
        record = replay_native(Settings(), Workload(sorted(jobs, key=lambda each: each.submit_ms), NODES), int)
        for row in record.jobs:
            if row.recorded.spec.id.startswith("long"):
                own_ms.append(row.finish_ms - row.recorded.submit_ms)
            elif row.recorded.spec.user != "player":
                others_ms.append(row.start_ms - row.recorded.submit_ms)
    return mean(own_ms) / HOUR_MS, mean(others_ms) / HOUR_MS
