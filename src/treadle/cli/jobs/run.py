"""What `run` does. It imports only what the submission needs, and loads the rest while the task starts."""

import os
import signal
from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from treadle.cli.jobs.options import given_options, request_for
from treadle.cli.jobs.terminal import ENDING_SIGNALS, has_input, window
from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.model.job import OPTIONS, Option
from treadle.protocol.submit import Submit
from treadle.startup import import_leanly

RUN_OPTIONS = OPTIONS | {
    "pty": Option("--pty", "Give the command a terminal; with no command, run your shell."),
    "label": Option("--label", "Begin each line of output with its task's index."),
}


def read_plain_words(words: Sequence[str]) -> tuple[tuple[str, ...], dict[str, Any]] | None:
    """The command and the options, as click would read them. Help, mistakes and rare spellings are left to click."""
    keywords = {flag: keyword for keyword, option in RUN_OPTIONS.items() for flag in option.flags}
    options: dict[str, Any] = {}
    rest = deque(words)
    while rest and rest[0].startswith("-") and (flag := rest.popleft()) != "--":
        if flag not in keywords or not rest:
            return None
        option = RUN_OPTIONS[keyword := keywords[flag]]
        value: Any = rest.popleft() if option.metavar else True
        if option.within and not (value.isdecimal() and len(value) < 10 and (value := int(value)) in option.within):
            return None
        options[keyword] = (*options.get(keyword, ()), value) if option.repeats else value
    return (tuple(rest), options) if rest else None


def run_attached(command: tuple[str, ...], options: dict[str, Any]) -> int:
    """Submits the job, stays with it to its end, and returns its exit code."""
    given = given_options(options)
    pty, label = given.pop("pty", False), given.pop("label", False)
    request = _attached(request_for(command, given), pty=pty)
    connection = ManagerConnection(*find_manager())
    job = connection.submit(request)
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # until `follow` is there to kill the job
    connection.close()

    import_leanly("click")
    from treadle.cli.jobs.attach import follow
    from treadle.client import Client

    return follow(Client(), request, job, label=label)


def _attached(request: Submit, *, pty: bool) -> Submit:
    """The request for a job that takes this process's input, and does not outlive it."""
    program = request.program
    if pty:
        program = replace(program, stdin="terminal", window=window())
    elif request.has_one_task and has_input():
        program = replace(program, stdin="pipe")
    return replace(request, program=program, attached=True, keyboard=os.isatty(0))
