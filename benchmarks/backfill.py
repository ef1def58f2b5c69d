"""How long jobs wait, and how well that is predicted. Runs the PARTS that are named, or else all.

\b
waits      the public SWF logs, with their time limits and without, under the default and under plain EASY
run-times  the predictor's error on the same logs, beside that of the limit and of the user's last two jobs
starts     the error of expected starts, for jobs that do not start at once
gaming     what one user gains by each of four tricks
"""

import os
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import click
from msgspec.structs import replace

from tests.replay import gaming
from treadle.config.load import load_settings
from treadle.core.prediction import Predictor
from treadle.model.facts import ENDED, Gone, JobFact
from treadle.replay.native import NativeReplay
from treadle.whatif.forecast import forecast
from treadle.whatif.load import load_scenario
from treadle.whatif.scenario import no_collection

SHORTEST_MS = 10_000  # a shorter run counts as this long
SAMPLES = 1000  # submissions, at which the start is forecast
MINUTE_MS, HOUR_MS = 60_000, 3_600_000


def workloads(names):
    if "TREADLE_TEST_DATA" not in os.environ:
        raise click.ClickException("the public logs are found by TREADLE_TEST_DATA, which is not set")
    for name in names:
        workload = load_scenario(Path(os.environ["TREADLE_TEST_DATA"], "traces", "swf", f"{name}.swf")).workload
        yield f"{name}, limits", workload
        jobs = [replace(job, spec=replace(job.spec, time_limit_ms=None)) for job in workload.jobs]
        yield f"{name}, no limits", replace(workload, jobs=jobs)


def replay_of(workload, backfill="predicted", keep_facts=False):
    settings = load_settings([], [f"scheduler.backfill={backfill}", "scheduler.create_queues=true"])
    return NativeReplay(settings, workload, int, keep_facts), settings


def figures(workload, backfill):
    """Mean wait in minutes, mean bounded slowdown, and the longest wait in hours."""
    replay, _ = replay_of(workload, backfill)
    replay.run()
    spans = [(row.start_ms - row.recorded.submit_ms, row.finish_ms - row.start_ms) for row in replay.record.jobs]
    waits_ms = [wait_ms for wait_ms, _ in spans]
    slowdown = mean(max(1, (wait_ms + run_ms) / max(run_ms, SHORTEST_MS)) for wait_ms, run_ms in spans)
    return f"{mean(waits_ms) / MINUTE_MS:.1f} / {slowdown:.1f} / {max(waits_ms) / HOUR_MS:.0f}"


def waits(names, easy):
    for title, workload in workloads(names):
        plain = "EASY " + figures(workload, "easy") if easy else ""
        click.echo(f"{title:<28}{figures(workload, 'predicted'):<22}{plain}")


def errors(pairs):
    """The median factor between the two, and how often it is at most 2."""
    factors = [max(*pair, SHORTEST_MS) / max(min(pair), SHORTEST_MS) for pair in pairs]
    return f"{median(factors):.2f} ({mean(factor <= 2 for factor in factors):.0%})" if factors else "-"


def run_times(names):
    """Each job is predicted at its submission, from the jobs that had ended by then in the replay."""
    for title, workload in workloads(names):
        replay, _ = replay_of(workload)
        replay.run()
        rows = list(zip(workload.jobs, replay.record.jobs, strict=True))
        moments = [(job.submit_ms, 1, index) for index, (job, _) in enumerate(rows)]
        moments += [(row.finish_ms, 0, index) for index, (_, row) in enumerate(rows)]
        predictor, past_ms, pairs = Predictor(), defaultdict(list), defaultdict(list)
        for _, submitted, index in sorted(moments):
            spec, run_ms = rows[index][0].spec, rows[index][0].longest_ms()
            prediction = predictor.predict(spec, spec.stages[0][0], 0)
            if not submitted:
                predictor.learn(prediction, run_ms)
                past_ms[spec.user].append(run_ms)
                continue
            pairs["predicted"].append((prediction.run_ms(), run_ms))
            if spec.time_limit_ms:
                pairs["limit"].append((spec.time_limit_ms, run_ms))
            if last_ms := past_ms[spec.user][-2:]:
                pairs["last two"].append((min(mean(last_ms), spec.time_limit_ms or max(last_ms)), run_ms))
        click.echo(f"{title:<28}" + "  ".join(f"{by} {errors(pairs[by])}" for by in ("predicted", "last two", "limit")))


def starts(names):
    for title, workload in workloads(names):
        replay, settings = replay_of(workload, keep_facts=True)
        facts, asked = {}, []
        for row in replay.record.jobs[:: len(workload.jobs) // SAMPLES]:
            now_ms = row.recorded.submit_ms
            replay.run(now_ms)
            keep(facts, replay.core.take_facts())
            if row.start_ms is None:
                asked.append((row, forecast(settings, facts.values(), now_ms, 60).starts_ms.get(row.recorded.spec.id)))
        replay.run()
        pairs = [
            (at_ms - row.recorded.submit_ms, row.start_ms - row.recorded.submit_ms) for row, at_ms in asked if at_ms
        ]
        off_ms, waited_ms = median(abs(said - real) for said, real in pairs), median(real for _, real in pairs)
        click.echo(
            f"{title:<28}{len(pairs)} of {len(asked)} foreseen; {errors(pairs)};"
            f" median error {off_ms / MINUTE_MS:.0f} min, median wait {waited_ms / MINUTE_MS:.0f} min"
        )


def keep(facts, changed):
    """Holds what a manager would: no fact of a job that has ended."""
    for fact in changed:
        if isinstance(fact, Gone):
            facts.pop((fact.of, fact.key), None)
        else:
            facts[fact.tag(), fact.key] = fact
    for fact in changed:
        if isinstance(fact, JobFact) and fact.state in ENDED:
            del facts["JobFact", fact.key]
            facts.pop(("TaskFact", f"{fact.key}/0"), None)


def tricks():
    for trick in (gaming.HONEST, *gaming.TRICKS):
        own_h, others_h = gaming.outcome(trick, range(5), 14)
        click.echo(f"{trick:<28}the player's long jobs take {own_h:.2f} h; others wait {others_h:.2f} h")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["waits", "run-times", "starts", "gaming"]))
@click.option("--log", "logs", multiple=True, default=["kth-sp2", "lonestar6-a100", "hpc2n"], show_default=True)
@click.option("--easy/--no-easy", default=True, help="Whether to play plain EASY too.")
def main(parts, logs, easy):
    steps = {
        "waits": lambda: waits(logs, easy),
        "run-times": lambda: run_times(logs),
        "starts": lambda: starts(logs),
        "gaming": tricks,
    }
    for part in parts or steps:
        with no_collection():
            steps[part]()


if __name__ == "__main__":
    main()
