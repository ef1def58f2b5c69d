"""Faults in managers, agents, links and PostgreSQL, under load:  python -m benchmarks.chaos --help"""

import sys

import click

from tests.live import chaos


@click.command()
@click.option("--faults", default=200, show_default=True, help="Each takes about two seconds.")
@click.option("--seed", default=1, show_default=True)
def main(faults, seed):
    """Needs root, for network namespaces."""
    figures, wrongs = chaos.run(seed, faults, print)
    print(f"{faults} faults,", ", ".join(f"{count:,} {name}" for name, count in figures.items()))
    print(*wrongs or ["Each task finished, none overlapped itself, and no device was shared."], sep="\n")
    sys.exit(bool(wrongs))


if __name__ == "__main__":
    main()
