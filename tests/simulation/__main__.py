"""Runs seeds until so many faults have been injected, or tells the story of one: python -m tests.simulation --help"""

import os
import re
import sys
from collections import Counter
from itertools import count

import click

from tests.simulation.scenario import plan, simulate


def shrink(seed, steps, pattern):
    """Leaves out all the steps that the violation can do without."""
    size = len(steps) // 2
    while size:
        for start in reversed(range(0, len(steps), size)):
            fewer = steps[:start] + steps[start + size :]
            if any(re.search(pattern, f"{name}: {text}") for name, text in simulate(seed, fewer).violations):
                steps = fewer
        size //= 2
    return steps


@click.group()
def main():
    """Seeded simulation of the manager and its agents."""


@main.command()
@click.option("--faults", default=10_000, help="Stop after this many faults.")
@click.option("--first-seed", default=0)
def sweep(faults, first_seed):
    """Run one seed after another, and print each violation."""
    totals, broken = Counter(), Counter()
    for seed in count(first_seed):
        outcome = simulate(seed, plan(seed))
        totals += outcome.counts + Counter(seeds=1)
        for invariant, text in dict(reversed(outcome.violations)).items():
            broken[invariant] += 1
            click.echo(f"seed {seed}: {invariant}: {text}")
        if totals["faults"] >= faults:
            break
    click.echo(", ".join(f"{number:,} {name}" for name, number in totals.most_common()))
    click.echo(f"Seeds that broke each invariant: {dict(broken)}" if broken else "No invariant was broken.")
    sys.exit(bool(broken))


@main.command()
@click.argument("seed", type=int)
@click.option("--steps", help="Take only these steps, such as 3,7,20.")
@click.option("--shrink", "pattern", help="First find the fewest steps that give a violation which matches this.")
def story(seed, steps, pattern):
    """Print all that happens under one seed."""
    chosen = [step for step in plan(seed) if not steps or str(step.number) in steps.split(",")]
    if pattern:
        chosen = shrink(seed, chosen, pattern)
    outcome = simulate(seed, chosen)
    click.echo("\n".join(outcome.story))
    click.echo(f"python -m tests.simulation story {seed} --steps {','.join(str(step.number) for step in chosen)}")
    sys.exit(bool(outcome.violations))


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # which fixes the order of sets
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    main()
