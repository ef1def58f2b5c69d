"""The `treadle` command: it runs a subcommand, and turns what goes wrong into one line and an exit code."""

import os
import signal
import sys
from io import TextIOWrapper

from treadle import startup
from treadle.model.errors import TreadleError


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(1)  # with nowhere left to flush to
    except TreadleError as error:
        sys.exit(_fail(str(error), error.exit_code))
    except OSError as error:
        sys.exit(_fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), TreadleError.exit_code))


def _dispatch(words: list[str]) -> int | None:
    if words[:1] == ["run"]:  # click would take a quarter of the time until its task starts
        startup.import_client_libraries()
        from treadle.cli.jobs.run import read_plain_words, run_attached

        if plain := read_plain_words(words[1:]):
            return run_attached(*plain)
    startup.import_leanly("click")
    from treadle.cli.group import invoke

    return invoke(words)


def _fail(message: str, exit_code: int) -> int:
    from treadle.words.text import printable

    print("treadle: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return exit_code
