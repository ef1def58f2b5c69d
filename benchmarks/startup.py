"""How long `treadle --help` takes, beside `python -c pass`:  python -m benchmarks.startup --help"""

import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import click

MOST_TIMES = 6


def cost_ms(command):
    """Elapsed, and of CPU."""
    began_s, cpu_s = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began_s), 1000 * (
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    )


@click.command()
@click.option(
    "--treadle", default="treadle", show_default=True, help="An installed one; its own Python is the baseline."
)
@click.option("--runs", default=50, show_default=True, help="Of each, in turn; the median is shown.")
def main(treadle, runs):
    """Fails if the help takes more than six times as long."""
    program = Path(shutil.which(treadle) or treadle).resolve()
    commands = {"python -c pass": [program.with_name("python"), "-c", "pass"]}
    commands |= {f"treadle {words}": [program, *words.split()] for words in ("--help", "run --help", "replay --help")}
    rounds = [[cost_ms(command) for command in commands.values()] for _ in range(runs)]
    medians = [[median(part) for part in zip(*costs, strict=True)] for costs in zip(*rounds, strict=True)]
    (bare_ms, bare_cpu_ms), (help_ms, _) = medians[:2]
    for name, (ms, cpu_ms) in zip(commands, medians, strict=True):
        by_cpu = f"{cpu_ms:6.1f} ms of CPU, {cpu_ms / bare_cpu_ms:4.1f} times"
        click.echo(f"{name:<22}{ms:6.1f} ms, {ms / bare_ms:4.1f} times; {by_cpu}")
    sys.exit(help_ms > MOST_TIMES * bare_ms)


if __name__ == "__main__":
    main()
