"""`treadle fill`."""

from pathlib import Path

import click

from treadle.cli.options import PATH
from treadle.cli.output import json_option, print_json, warn
from treadle.model.settings.replay import ReplaySettings
from treadle.replay.tables import write_table
from treadle.traces.load import read_tasks
from treadle.whatif.fill import PLACEMENT_COLUMNS, Fill, Packing
from treadle.words.text import as_cell, counted


@click.command()
@click.argument("tasks", type=PATH)
@click.option("--nodes", required=True, metavar="NODES", help="A file of nodes, or '20 x 64G, 16 cpus, 4 gpus'.")
@click.option("--out", type=PATH, metavar="DIR", help="Write placements.csv there.")
@json_option
def fill(tasks: Path, nodes: str, out: Path | None, as_json: bool) -> None:
    """Offer TASKS to native placement in file order, once each, and say how much of the GPUs gets allocated.

    No task leaves, and one that fits nowhere is passed over. TASKS is any trace, such as Alibaba's pod list.

    \b
    Example:
      treadle fill openb_pod_list_default.csv --nodes openb_node_list_all_node.csv --out packed
    """
    workload = read_tasks([tasks], nodes, ReplaySettings())
    for warning in workload.warnings:
        warn(warning)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    filled = Fill(workload)
    if out:
        placed = (offer for offer in filled.offers if offer.node)
        rows = ([as_cell(each.task), as_cell(each.node), "+".join(map(str, each.devices))] for each in placed)
        write_table(out / "placements.csv", PLACEMENT_COLUMNS, rows)
    print_json(filled.packing()) if as_json else click.echo(_described(filled.packing()))


def _described(packing: Packing) -> str:
    lines = [f"Placed {packing.placed:,} of {counted(packing.tasks, 'task')} on {counted(packing.nodes, 'node')}."]
    if packing.gpus:
        lines.append(
            f"Allocated {packing.gpu_allocation_percent:.2f}% of {counted(packing.gpus, 'GPU')},"
            f" of which the tasks asked for {packing.gpu_demand_percent:.2f}%."
        )
    if packing.gpu_allocation_at_full_demand_percent is not None:
        lines.append(f"When they had asked for 100%, it was {packing.gpu_allocation_at_full_demand_percent:.2f}%.")
    return "\n".join(lines)
