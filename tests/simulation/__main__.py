"""python -m tests.simulation --help"""

import os
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import click

import treadle
from tests.simulation.known import KNOWN_FAULTS
from tests.simulation.people import LEFT_OUT
from tests.simulation.scenario import plan, simulate
from treadle.manager.operations import OPERATIONS

SEEDS_AT_ONCE = 4 * os.cpu_count()


def shows(outcome, pattern):
    return any(re.search(pattern, f"{invariant}: {text}") for invariant, text in outcome.violations)


def shrink(seed, steps, pattern):
    """Leaves out all the steps that the violation can do without."""
    size = len(steps) // 2
    while size:
        for start in reversed(range(0, len(steps), size)):
            if shows(simulate(seed, fewer := steps[:start] + steps[start + size :]), pattern):
                steps = fewer
        size //= 2
    return steps


def outcomes(seeds):
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        while batch := list(islice(seeds, SEEDS_AT_ONCE)):
            yield from zip(batch, pool.map(simulate, batch, map(plan, batch)), strict=True)


@click.group()
def main():
    """Seeded simulation of the manager and its agents."""


@main.command()
@click.option("--faults", default=10_000, help="Stop after this many faults.")
@click.option("--first-seed", default=0)
def sweep(faults, first_seed):
    """Run one seed after another, and print the first violation of each invariant."""
    totals, broken, asked = Counter(), Counter(), set(LEFT_OUT)
    for seed, outcome in outcomes(count(first_seed)):
        totals += outcome.counts + Counter(seeds=1)
        asked |= outcome.asked
        for invariant, text in dict(reversed(outcome.violations)).items():
            broken[invariant] += 1
            click.echo(f"seed {seed}: {invariant}: {text}")
        if totals["faults"] >= faults:
            break
    click.echo(", ".join(f"{number:,} {name}" for name, number in totals.most_common()))
    click.echo(f"Operations never asked for: {sorted({kind.action() for kind in OPERATIONS} - asked) or 'none'}")
    click.echo(f"Seeds that broke each invariant: {dict(broken) or 'none'}")
    sys.exit(bool(broken))


@main.command()
@click.argument("seed", type=int)
@click.option("--steps", help="Take only these steps, such as 3,7,20.")
@click.option("--shrink", "pattern", help="First find the fewest steps that give a violation which matches this.")
def story(seed, steps, pattern):
    """Print all that happens under one seed."""
    chosen = plan(seed, steps and [*map(int, steps.split(","))])
    if pattern:
        chosen = shrink(seed, chosen, pattern)
    outcome = simulate(seed, chosen)
    click.echo("\n".join(outcome.story))
    if pattern:
        click.echo(f"python -m tests.simulation story {seed} --steps {','.join(str(step.number) for step in chosen)}")
    sys.exit(bool(outcome.violations))


@main.command()
@click.option("--mended", is_flag=True, help="Expect no violation, where otherwise each fault is expected to show.")
def known(mended):
    """Play the scenarios that show the faults of release 0.1.0."""
    click.echo(f"Simulating {Path(treadle.__file__).parent}")
    surprises = 0
    for fault, seed, steps, pattern in KNOWN_FAULTS:
        outcome = simulate(seed, plan(seed, steps))
        found = bool(outcome.violations) if mended else shows(outcome, pattern)
        surprises += found == mended
        click.echo(f"{'found ' if found else 'absent'}  seed {seed:<4} {pattern.partition(':')[0]:<13} {fault}")
    sys.exit(bool(surprises))


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # which fixes the order of sets
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
