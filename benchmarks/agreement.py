"""How often YARN mode's tables are identical with Hadoop's:  python -m benchmarks.agreement --help"""

import sys
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tests.oracle import hadoop, harness


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--seeds", default=50, show_default=True, help="Scenarios of each family.")
@click.option("--first", default=1, show_default=True, help="The first seed.")
@click.option("--scale", default=1, show_default=True, help="Multiplies a family's nodes and jobs.")
@click.option("--data", type=Path, envvar="TREADLE_TEST_DATA", help="The public data, for its scheduler files.")
@click.option("--file-seeds", default=3, show_default=True, help="Workloads for each of those files.")
@click.option("--keep", type=Path, help="Leave the scenarios, and both sides' tables, in this folder.")
@click.option("--remember", is_flag=True, help="Reuse the answers that Hadoop has given before.")
def main(patterns, seeds, first, scale, data, file_seeds, keep, remember):
    """Compares the families that match PATTERNS, such as 'fair*', or all of them.

    The public files count as the families capacity-scheduler and fair-scheduler.
    """
    files = harness.scheduler_files(data) if data else []
    names = [*harness.FAMILIES, *sorted({path.parent.name for path in files})]
    chosen = [name for name in names if any(fnmatch(name, pattern) for pattern in patterns or ["*"])]
    if not chosen:
        raise click.UsageError(f"no family matches; there are {', '.join(names)}")
    differing = 0
    for name in chosen:
        with TemporaryDirectory() as scratch:
            root = keep or Path(scratch)
            if name in harness.FAMILIES:
                folders = [harness.generate(root, name, seed, scale) for seed in range(first, first + seeds)]
            else:
                paths = [path for path in files if path.parent.name == name]
                folders = harness.borrow(root, paths, range(first, first + file_seeds), remember=remember)
            hadoop.ask(folders, remember=remember)
            differing += report(name, folders)
    sys.exit(bool(differing))


def report(name, folders):
    differences = {folder.name: text for folder in folders if (text := harness.disagreement(folder))}
    tables = [path for folder in folders for path in folder.glob("hadoop/containers.csv")]
    containers = sum(len(harness.read_table(path)) for path in tables)
    refused = sum((folder / "hadoop" / "refusal.txt").exists() for folder in folders)
    same = len(folders) - len(differences)
    click.echo(f"{name}: {same} of {len(folders)} identical ({containers:,} containers; Hadoop refuses {refused})")
    for scenario, text in differences.items():
        click.echo(f"  {scenario}: {text}")
    return len(differences)


if __name__ == "__main__":
    main()
