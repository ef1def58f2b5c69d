"""Writes Slurm's commands into a folder."""

import os
import shlex
import sys
from pathlib import Path

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "sshare")
STEP_DAEMON = "treadle-stepd"  # beside them on each node
AFTER_LOGIN = "after-login.sh"  # likewise
LONGEST_INTERPRETER_BYTES = 120  # in a #! line
MARK = "Written by treadle slurm enable, which may write it again."


def is_foreign(file: Path) -> bool:
    """Whether something is there that `write_commands` did not write."""
    if file.is_symlink() or not file.is_file():
        return os.path.lexists(file)
    with file.open("rb") as content:
        return MARK.encode() not in content.read(200)


def write_commands(folder: Path) -> None:
    """`-I` keeps a job's own Python variables from them.

    No shell comes first unless the kernel needs one, since dash would drop the functions that bash has exported.
    """
    head = f"#!{sys.executable} -I\n# {MARK}\n"
    if len(os.fsencode(sys.executable)) > LONGEST_INTERPRETER_BYTES or len(sys.executable.split()) > 1:
        head = f"#!/bin/sh\n# {MARK}\n'''exec' {shlex.quote(sys.executable)} -I \"$0\" \"$@\"\n'''\n"
    for name in COMMANDS:
        _write(folder / name, f"{head}from treadle.slurm.__main__ import run\nrun({name!r})\n")


def write_step_daemon(folder: Path) -> None:
    """It skips Python's `site`, to start sooner, and ignores the signals that are meant for its tasks."""
    start = "import sys; sys.path.append(sys.argv[1]); from treadle.slurm.stepd.daemon import main; main()"
    words = (sys.executable, "-ISXutf8", "-c", start, str(Path(__file__).parents[2]))
    _write(folder / STEP_DAEMON, f"#!/bin/sh\ntrap '' HUP INT QUIT TERM USR1 USR2 ALRM\nexec {shlex.join(words)}\n")


def write_after_login(folder: Path) -> None:
    """A BASH_ENV for `#!/bin/bash -l`, as /etc/profile may set PATH anew. It then gives way to the job's own."""
    lines = (
        f'PATH={shlex.quote(str(folder))}:"$PATH"',
        "BASH_ENV=$TREADLE_BASH_ENV",
        "unset TREADLE_BASH_ENV",
        'if [ -z "$BASH_ENV" ]; then unset BASH_ENV; elif [ -r "$BASH_ENV" ]; then . "$BASH_ENV"; fi',
    )
    _write(folder / AFTER_LOGIN, "".join(f"{line}\n" for line in lines))


def _write(file: Path, text: str) -> None:
    """It is replaced in one step, as jobs may be running it."""
    draft = file.with_name(f".{file.name}.new")
    draft.write_text(text)
    draft.chmod(0o755)
    draft.replace(file)
