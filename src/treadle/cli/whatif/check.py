"""treadle check"""

from collections.abc import Iterator
from pathlib import Path

import click

from treadle.cli.options import override_options
from treadle.cli.output import json_option, print_json, print_table, warn
from treadle.config.files import refusal, unsafe_key
from treadle.config.load import load_settings
from treadle.model.resources import Resources
from treadle.model.settings import Origin
from treadle.model.settings.capacity import PREFIX
from treadle.model.settings.yarn import YarnKey
from treadle.traces.load import read_nodes
from treadle.whatif.check import check_settings
from treadle.whatif.check.findings import Amounts, Findings, QueueRoom, Trap
from treadle.whatif.check.simulation import MAX_JOBS
from treadle.words.amounts import resources
from treadle.words.text import counted


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--nodes", metavar="FILE", help="A node file, or a cluster like '20 x 64G, 16 cpus, 4 gpus'.")
@override_options
@json_option
def check(
    paths: tuple[Path, ...], nodes: str | None, overrides: tuple[str, ...], groups: Path | None, as_json: bool
) -> None:
    """Validate treadle.toml or Hadoop's files, and show what each queue, and one user in it, can really get.

    It says of each of YARN's keys whether Treadle honours it, has a setting in its place, or does not support it.
    Exits with 2 if the configuration is refused, and with 0 if it only draws warnings.

    \b
    Example:
      treadle check /etc/hadoop/conf --nodes '20 x 64G, 16 cpus'
    """
    settings = load_settings(paths, overrides, groups)
    findings = check_settings(settings, read_nodes(nodes, settings.replay, warn) if nodes else ())
    if as_json:
        print_json(findings)
    else:
        _print(findings)


def _print(findings: Findings) -> None:
    cluster = f"{counted(findings.nodes, 'node')} with {_size(findings.total)} in all"
    note = " (assumed; give yours with --nodes)" if findings.nodes_assumed else ""
    verdict = "Valid for replay only" if any(key.unsafe for key in findings.keys) else "Valid"
    click.echo(f"{verdict}. The {findings.policy} policy, on {cluster}{note}.")
    if sizes := findings.containers:
        smallest, step, largest = map(_size, (sizes.smallest, sizes.step, sizes.largest))
        click.echo(f"Containers: at least {smallest}; at most {largest}; rounded up in steps of {step}.")
    click.echo()
    rows = (_row(branch, room) for branch, room in zip(_branches(findings.queues), findings.queues, strict=True))
    print_table(("QUEUE", "GUARANTEE", "MAXIMUM", "ONE USER", "JOBS AT ONCE"), rows, right=["JOBS AT ONCE"])
    if findings.keys:
        click.echo()
        print_table(("YARN KEY", "VERDICT", "NOTE"), _key_rows(findings.keys))
    warnings = [*(str(unsafe_key(each)) for each in findings.keys if each.unsafe), *findings.warnings]
    warnings += [*findings.approximations, *map(_warning, findings.traps)]
    if warnings:
        click.echo(err=True)
    for warning in warnings:
        warn(warning)


def _key_rows(keys: tuple[YarnKey, ...]) -> Iterator[tuple[str, str, str]]:
    """The keys of queues can be hundreds, so those that are honoured share a row."""
    of_queues = {each for each in keys if each.verdict == "honoured" and each.key.startswith(f"{PREFIX}root.")}
    if of_queues:
        yield f"{PREFIX}root.*", "honoured", f"{counted(len(of_queues), 'key')}, which --json lists"
    for each in sorted(set(keys) - of_queues, key=lambda each: (each.verdict, each.unsafe, each.key)):
        note = f"by {each.note}" if each.verdict == "replaced" else each.note
        yield each.key, each.verdict + " (unsafe)" * each.unsafe, note


def _branches(rooms: list[QueueRoom]) -> Iterator[str]:
    """Each queue's own name, behind the lines that join it to its parent."""
    youngest = {room.queue.rpartition(".")[0]: room.queue for room in rooms}
    indents: dict[str, str] = {}
    for room in rooms:
        parent, _, name = room.queue.rpartition(".")
        fork, below = ("", "") if not parent else ("└─ ", "   ") if youngest[parent] == room.queue else ("├─ ", "│  ")
        indents[room.queue] = indents.get(parent, "") + below
        yield indents.get(parent, "") + fork + name + " (on demand)" * room.on_demand


def _row(branch: str, room: QueueRoom) -> tuple[str, ...]:
    if room.one_user is None:
        return branch, _size(room.guarantee), _size(room.maximum), "", ""
    one_user = _size(room.one_user) + (f" on {room.partition}" if room.partition else "")
    jobs = f"{room.jobs_at_once}{'+' if room.jobs_at_once == MAX_JOBS else ''}"
    return branch, _size(room.guarantee), _size(room.maximum), one_user, jobs


def _size(amounts: Amounts) -> str:
    return resources(Resources.of(amounts))


def _warning(trap: Trap) -> str:
    others = trap.queues[1:]
    more = f" (also in {', '.join(others) if len(others) <= 3 else f'{len(others)} other queues'})" if others else ""
    return str(refusal(Origin(trap.file, trap.line), trap.setting, trap.message + more))
