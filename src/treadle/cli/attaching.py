"""Joins this process's input, output and signals to a task's: for `run`, `logs` and `exec`."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import click
from msgspec.structs import replace

from treadle.cli.output import warn
from treadle.client import Client
from treadle.model.errors import TreadleError
from treadle.protocol.client import Enter, ReadSession, Submit, WriteSession
from treadle.protocol.program import Window
from treadle.protocol.views import Job, Output, Session
from treadle.words.text import printable

STDIN = 0
INPUT_BYTES = 64 * 2**10
LONGEST_HELD_LINE_BYTES = 64 * 2**10


def run_attached(client: Client, request: Submit, *, pty: bool, label: bool) -> int:
    """Runs the job to its end, and returns the exit code. The job does not outlive this process."""
    alone = (
        max(request.tasks or 1, len(request.indexes), len(request.arguments)) == 1 and not request.placing.hadoop_spec
    )
    program = request.program
    if pty:
        program = replace(program, stdin="terminal", window=_window())
    elif alone and _has_input():
        program = replace(program, stdin="pipe")
    job = client.connection.call(replace(request, program=program, attached=True))
    for warning in job.warnings:
        warn(warning)
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            sys.exit(128 + number)
        client.kill(job)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    session = Session(job.id, request.indexes[0] if request.indexes else 0)
    try:
        with _giving_input(client, session, program.stdin):
            job, whole = show(client.output(job, follow=True), label=label, by_line=not alone)
    except BrokenPipeError:
        client.kill(job)
        raise
    if received:
        return 128 + received[0]
    spoke_for_itself = alone and job.state == "failed" and not any(run.message for run in client.runs(job)[-1:])
    if job.message and job.state != "finished" and not spoke_for_itself:
        say(job.message)
    return job.exit_code or int(not whole)


def show(pieces: Iterable[Output], *, label: bool, by_line: bool) -> tuple[Job, bool]:
    """Prints a job's output. Returns the job, and whether all of it could be had."""
    whole = True
    unfinished: dict[tuple[int, bool], bytes] = {}  # lines, by task and whether of stderr

    def write(task: int, is_error: bool, data: bytes) -> None:
        file = (sys.stderr if is_error else sys.stdout).buffer
        if label and data:
            data = b"".join(b"%d: %s\n" % (task, line) for line in data.removesuffix(b"\n").split(b"\n"))
        file.write(data)
        file.flush()

    for piece in pieces:
        for is_error, data in ((False, piece.stdout), (True, piece.stderr)):
            if data and (by_line or label):
                data = unfinished.pop((piece.task, is_error), b"") + data
                end = max(data.rfind(b"\n"), -1 if label else data.rfind(b"\r")) + 1
                if 0 < len(data) - end < LONGEST_HELD_LINE_BYTES:
                    data, unfinished[piece.task, is_error] = data[:end], data[end:]
            write(piece.task, is_error, data)
        if piece.note:
            say(piece.note)
        whole = whole and not piece.missing
    for (task, is_error), rest in sorted(unfinished.items()):
        write(task, is_error, rest)
    assert piece.job
    return piece.job, whole


def say(text: str) -> None:
    click.echo(f"treadle: {printable(text)}", err=True)


@click.command("exec")
@click.option("--task", type=click.IntRange(min=-1), metavar="INDEX", help="The task to enter; by default the first.")
@click.option("--pty", is_flag=True, help="Give the command a terminal; with no command, run your shell.")
@click.argument("job")
@click.argument("command", nargs=-1)
def exec(job: str, command: tuple[str, ...], task: int | None, pty: bool) -> None:
    """Run a command inside a running task, with its devices, folder, variables and limits.

    \b
    Example:
      treadle exec 12 -- nvidia-smi
    """
    if not command and not pty:
        raise click.UsageError("say what to run, as in: treadle exec 12 -- nvidia-smi")
    client = Client()
    argv = command or (os.environ.get("SHELL") or "sh",)
    session = client.connection.call(Enter(job, argv, task, _window() if pty else None))
    stdout_at = stderr_at = 0
    with _giving_input(client, session, "terminal" if pty else "pipe"):
        while True:
            got = client.connection.call(ReadSession(session, stdout_at, stderr_at))
            stdout_at, stderr_at = stdout_at + len(got.stdout), stderr_at + len(got.stderr)
            click.echo(got.stdout, nl=False)
            click.echo(got.stderr, nl=False, err=True)
            if got.ended:
                sys.exit(1 if got.exit_code is None else got.exit_code)


def _has_input() -> bool:
    return sys.stdin is not None and not os.path.samestat(os.fstat(STDIN), os.stat(os.devnull))  # noqa: PTH116


def _window() -> Window:
    with suppress(termios.error):
        return Window(*termios.tcgetwinsize(STDIN))
    return Window()


@contextmanager
def _giving_input(client: Client, session: Session, kind: str) -> Iterator[None]:
    """Passes input on from a thread. A terminal goes raw only once the task runs, so that Ctrl-C ends a wait."""
    is_terminal = kind == "terminal" and os.isatty(STDIN)
    saved = termios.tcgetattr(STDIN) if is_terminal else None
    over = threading.Lock()

    def send(request: WriteSession) -> None:
        while not client.connection.call(request, patient=True):
            pass

    def resize() -> None:
        with suppress(TreadleError):
            send(WriteSession(session, window=_window()))

    def forward() -> None:
        if is_terminal:
            resize()
            with over:
                tty.setraw(STDIN, termios.TCSANOW)
        offset = 0
        with suppress(TreadleError):  # the process has gone, or takes no more; its exit code tells the rest
            while data := _read_input():
                send(WriteSession(session, offset, data))
                offset += len(data)
            # To a terminal, Ctrl-D: a hang-up would lose what has not been read yet.
            send(
                WriteSession(session, offset, b"\x04")
                if kind == "terminal"
                else WriteSession(session, offset, close=True)
            )

    if kind != "none":
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, a read fails rather than stops us
        threading.Thread(target=forward, daemon=True).start()
    if is_terminal:
        signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=resize, daemon=True).start())
    try:
        yield
    finally:
        over.acquire()
        if saved:
            termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)


def _read_input() -> bytes:
    try:
        return os.read(STDIN, INPUT_BYTES) if sys.stdin else b""
    except OSError:
        return b""
