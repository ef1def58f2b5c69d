"""`slurm`: writes Slurm's commands, for the scripts and tools that call them."""

import shlex
import shutil
from pathlib import Path

import click

from treadle.model.errors import InputError
from treadle.slurm.install import COMMANDS, is_foreign, write_commands
from treadle.words.text import printable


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
    if not all((found := shutil.which(name)) and (folder / name).samefile(found) for name in COMMANDS):
        click.echo(printable(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"'))
