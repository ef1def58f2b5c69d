"""Writes Slurm's commands into a folder."""

import shlex
import sys
from pathlib import Path

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
MARK = "Written by treadle slurm enable, which may write it again."


def write_commands(folder: Path) -> None:
    """Each is replaced in one step, as jobs may be running it. `-I` keeps a job's own Python variables from it."""
    for name in COMMANDS:
        draft = folder / f".{name}.new"
        draft.write_text(f'#!/bin/sh\n# {MARK}\nexec {shlex.quote(sys.executable)} -I -m treadle.slurm {name} "$@"\n')
        draft.chmod(0o755)
        draft.replace(folder / name)
