"""Runs one of Slurm's commands: `python -m treadle.slurm sbatch job.sh`. It imports only what that command needs."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module

from treadle import startup
from treadle.model.errors import TreadleError
from treadle.slurm import VERSION


def main(name: str, words: list[str]) -> int:
    if words[:1] in (["--version"], ["-V"]):
        print(VERSION)
        return 0
    startup.collect_garbage_seldom()
    startup.import_client_libraries()
    try:
        exit_code: int = import_module(f"treadle.slurm.commands.{name}").main(words)
        sys.stdout.flush()
    except TreadleError as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
        raise
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return exit_code


def run(name: str) -> None:
    """Ends without Python's tidying up, which would take a tenth of a short command's time."""
    exit_code = main(name, sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(exit_code)


if __name__ == "__main__":
    run(sys.argv.pop(1))
