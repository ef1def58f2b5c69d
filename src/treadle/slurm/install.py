"""Writes Slurm's commands into a folder."""

import os
import shlex
import sys
from pathlib import Path

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
MARK = "Written by treadle slurm enable, which may write it again."


def is_foreign(file: Path) -> bool:
    """Whether something is there that `write_commands` did not write."""
    if file.is_symlink() or not file.is_file():
        return os.path.lexists(file)
    with file.open("rb") as content:
        return MARK.encode() not in content.read(200)


def write_commands(folder: Path) -> None:
    """Each is replaced in one step, as jobs may be running it. `-I` keeps a job's own Python variables from it."""
    for name in COMMANDS:
        draft = folder / f".{name}.new"
        draft.write_text(f'#!/bin/sh\n# {MARK}\nexec {shlex.quote(sys.executable)} -I -m treadle.slurm {name} "$@"\n')
        draft.chmod(0o755)
        draft.replace(folder / name)
