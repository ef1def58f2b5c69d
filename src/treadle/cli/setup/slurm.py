"""`slurm`: writes Slurm's commands, for the scripts and tools that call them, and converts its settings."""

import os
import shlex
import shutil
import textwrap
from pathlib import Path

import click

from treadle.cli.options import PATH
from treadle.cli.output import warn
from treadle.client.homes import find_home, in_cluster
from treadle.config.load import OWN_FILE
from treadle.model.errors import InputError
from treadle.slurm.convert.conversion import Conversion
from treadle.slurm.install import COMMANDS, is_foreign, write_commands
from treadle.words.text import counted, printable

ATTRIBUTES_FILE = "attributes.txt"


@click.group()
def slurm() -> None:
    """Serve Slurm's own clients: sbatch, srun, squeue, and the tools that call them.

    \b
    Example:
      treadle slurm enable ~/slurm-bin
      PATH=~/slurm-bin:$PATH sbatch train.sh
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def enable(folder: Path) -> None:
    """Write Slurm's commands into DIR. They talk to the manager that `treadle` would.

    \b
    Example:
      sudo treadle slurm enable /usr/local/bin
    """
    folder = folder.absolute()
    for file in filter(is_foreign, (folder / name for name in COMMANDS)):
        raise InputError("Treadle did not write this file, and leaves it alone; move it, or name another folder", file)
    folder.mkdir(parents=True, exist_ok=True)
    write_commands(folder)
    click.echo(printable(f"Wrote {', '.join(COMMANDS)} into {folder}."))
    if os.geteuid() == 0 and not (in_cluster(find_home()) or os.environ.get("TREADLE_MANAGER")):
        warn(
            "this machine is in no cluster, so each user's jobs will run here, under a private manager; "
            "on a login node, run `treadle install agent --join TICKET`"
        )
    if not all((found := shutil.which(name)) and (folder / name).samefile(found) for name in COMMANDS):
        click.echo(printable(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"'))


@slurm.command()
@click.argument("slurm_conf", metavar="SLURM.CONF", type=PATH)
@click.argument("gres_conf", metavar="[GRES.CONF]", type=PATH, required=False)
@click.option("--out", default=".", type=PATH, metavar="DIR", help="Where to write; by default this folder.")
@click.option("--force", is_flag=True, help="Write over files that are there.")
def convert(slurm_conf: Path, gres_conf: Path | None, out: Path, force: bool) -> None:
    """Turn slurm.conf into treadle.toml, and list what is not carried over.

    Included files, and by default gres.conf, are read from beside it. The nodes' features go into attributes.txt.

    \b
    Example:
      treadle slurm convert /etc/slurm/slurm.conf --out new
    """
    beside = slurm_conf.parent / "gres.conf"
    conversion = Conversion(slurm_conf, gres_conf or (beside if beside.is_file() else None))
    texts = {out / OWN_FILE: conversion.toml(), out / ATTRIBUTES_FILE: conversion.mappings()}
    texts = {path: text for path, text in texts.items() if text}
    for path in () if force else filter(Path.exists, texts):
        raise InputError("this is there already; add --force to write over it", path)
    out.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    click.echo(printable(f"Wrote {out / OWN_FILE}."))
    if conversion.attributes:
        command = f"treadle attributes add --file {shlex.quote(str(out / ATTRIBUTES_FILE))}"
        nodes = counted(len(conversion.attributes), "node")
        click.echo(printable(f"Wrote the features of {nodes}. Once the manager runs: {command}"))
    for lost, title in ((True, "Not carried over:"), (False, "Not needed:")):
        if verdicts := {verdict.reason: keys for verdict, keys in conversion.verdicts.items() if verdict.lost == lost}:
            click.echo(f"\n{title}")
            for reason, keys in verdicts.items():
                _print_keys(reason, keys)
    for warning in conversion.warnings():
        warn(warning)


def _print_keys(reason: str, keys: dict[str, list[str]]) -> None:
    """Never their values, as some are passwords."""
    listed = ", ".join(f"{key} (of {', '.join(partitions)})" if partitions else key for key, partitions in keys.items())
    click.echo(f"  {reason}.")
    click.echo(textwrap.indent(textwrap.fill(printable(listed), 100, break_on_hyphens=False), "    "))
