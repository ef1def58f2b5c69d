"""Memory and speed on large traces, as whole processes:  python -m benchmarks.traces --help"""

import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.native_speed import write_large
from benchmarks.yarn_speed import measure
from tests.traces import logs
from treadle import load_scenario

MIB = 1 << 20


def rumen(treadle, data, scratch, scale):
    """Two real jobs, over and over."""
    text, path = (data / "traces/rumen/2jobs2min-rumen-jh.json").read_text(), scratch / "rumen.json"
    copies = int(1030 * MIB * scale) // len(text)
    with path.open("w") as file:
        for copy in range(copies):
            file.write(
                text.replace(" : 1371", f" : {1371 + copy % 7000}").replace("job_1369942127770_", f"job_{copy}_")
            )
    click.echo(
        f"Rumen, {path.stat().st_size // MIB:,} MiB, {copies * 192:,} tasks\n  {measure([treadle, 'replay', path])}"
    )


def log(treadle, data, scratch, scale):
    """The same applications twice, the second time among ten times as many bytes of other lines."""
    applications, chatter = int(5000 * scale), logs.line(0, "ipc.Server", "Auth successful for an attempt " * 4)
    for padding in (0, 1200):
        with (path := scratch / "resourcemanager.log").open("w") as file:
            for number in range(applications):
                id, at_ms = f"{logs.T0_MS}_{number:04}", number * 10_000
                file.writelines(logs.application_lines(id, at_ms, at_ms + 90_000))
                for serial in range(1, 51):
                    times_ms = (at_ms, at_ms + 90_000) if serial == 1 else (at_ms + serial * 100, at_ms + 80_000)
                    file.writelines(logs.container_lines(f"{id}_01_{serial:06}", *times_ms))
                file.write(chatter * padding)
        cost = measure([treadle, "replay", path, "--nodes", "60"])
        click.echo(f"A manager's log, {path.stat().st_size // MIB:,} MiB, {applications * 50:,} containers\n  {cost}")


def swim(treadle, data, scratch, scale):
    """Facebook's day of 2010, beside the million containers of benchmarks.native_speed."""
    lines = (data / "traces/swim/FB-2010_samples_24_times_1hr_0.tsv").read_text().splitlines(keepends=True)
    (path := scratch / "day.tsv").write_text("".join(lines[: int(len(lines) * scale)]))
    with ProcessPoolExecutor(1) as apart:  # so that its memory is not counted as the replay's
        containers = apart.submit(count_containers, path).result()
        others = apart.submit(write_large, scratch, int(10_000 * scale), int(1_000_000 * scale)).result()
    day = measure([treadle, "replay", path, "--nodes", "3000"])
    other = measure([treadle, "replay", scratch / "jobs.json", "--nodes", scratch / "nodes.json"])
    rate, other_rate = containers / day.wall_s, others / other.wall_s
    click.echo(f"SWIM, {containers:,} containers on 3,000 nodes\n  {day}")
    click.echo(
        f"  {rate:,.0f} a second, {rate / other_rate:.2f} times the {other_rate:,.0f} on {10_000 * scale:,.0f} nodes"
    )
    click.echo(f"  by CPU time, {containers / day.cpu_s / (others / other.cpu_s):.2f} times")


def count_containers(path):
    return sum(len(job.durations_ms) + 1 for job in load_scenario(path, nodes="1").workload.jobs)


CASES = {case.__name__: case for case in (rumen, log, swim)}


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--treadle", default="treadle", show_default=True, help="The program to time; use a compiled one.")
@click.option("--data", envvar="TREADLE_TEST_DATA", required=True, type=Path, help="The folder of public data.")
@click.option("--scale", default=1.0, show_default=True, help="The part of each case to run.")
def main(cases, treadle, data, scale):
    """Replays 1 GiB of Rumen, a ResourceManager's log, and 8 million tasks from SWIM."""
    click.echo(subprocess.check_output([treadle, "--version"], text=True), nl=False)
    for name in cases or CASES:
        with TemporaryDirectory() as scratch:
            CASES[name](treadle, data, Path(scratch), scale)


if __name__ == "__main__":
    main()
