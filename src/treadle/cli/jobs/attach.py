"""Joins this process's input, output and signals to a task's: for `run`, `logs` and `exec`."""

import os
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

import click

from treadle.cli.jobs.spool import without_repeats
from treadle.cli.jobs.stdin import StdinForwarder
from treadle.cli.jobs.terminal import ENDING_SIGNALS, window
from treadle.cli.output import print_notice, warn
from treadle.client import Client
from treadle.model.errors import TreadleError
from treadle.protocol.client import Enter, ListRuns, ReadSession, Submit
from treadle.protocol.views import Job, Output, Session

LONGEST_HELD_LINE_BYTES = 64 * 2**10


def follow(client: Client, request: Submit, job: Job, *, label: bool) -> int:
    """Stays with an attached job to its end, and returns the exit code. It unblocks `ENDING_SIGNALS`."""
    program, alone = request.program, request.has_one_task
    for warning in job.warnings:
        warn(warning)
    received: list[int] = []

    def kill() -> None:
        with suppress(TreadleError):
            client.kill(job, patient=True)

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            sys.exit(128 + number)
        threading.Thread(target=kill, daemon=True).start()  # which may have to wait for the manager

    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
    forwarder = StdinForwarder(client, Session(job.id, request.indexes[0] if request.indexes else 0))
    pieces = client.output(job, follow=True)
    expects_attempts = request.retries or request.requeue_on_timeout or program.warn_signal
    if not (expects_attempts or program.stdin == "terminal" or sys.stdout.isatty()):
        pieces = without_repeats(pieces)
    try:
        with forwarder.forwarding(program.stdin):
            job, whole = print_output(pieces, label=label, by_line=not alone)
    except BrokenPipeError:
        client.kill(job)
        raise
    if received:
        return 128 + received[0]
    if forwarder.failure:
        print_notice(forwarder.failure)
        return 1
    failed_alone = alone and job.state == "failed"
    explained_itself = failed_alone and not any(
        run.message for run in client.connection.call(ListRuns(job.id), patient=True)[-1:]
    )
    if job.message and job.state != "finished" and not explained_itself:
        print_notice(job.message)
    return job.exit_code or int(not whole)


def print_output(pieces: Iterable[Output], *, label: bool, by_line: bool) -> tuple[Job, bool]:
    """Prints a job's output. Returns the job, and whether all of it could be had."""
    whole = True
    unfinished: dict[tuple[int, bool, str], bytes] = {}  # lines, by task, whether of stderr, and file of its log folder
    headed: tuple[int, str] | None = None  # the task and file of the last heading, of which plain output has none

    def write(task: int, is_error: bool, name: str, data: bytes) -> None:
        nonlocal headed
        file = (sys.stderr if is_error else sys.stdout).buffer
        if data and not is_error and (name or headed) and headed != (task, name):
            file.write(b"\n" * bool(headed) + f"==> task {task}: {name or 'stdout'} <==\n".encode())
            headed = task, name
        if label and data:
            data = b"".join(b"%d: %s\n" % (task, line) for line in data.removesuffix(b"\n").split(b"\n"))
        file.write(data)
        file.flush()

    for piece in pieces:
        for is_error, data in ((False, piece.stdout), (True, piece.stderr)):
            source = piece.task, is_error, piece.file
            if data and (by_line or label):
                data = unfinished.pop(source, b"") + data
                end = max(data.rfind(b"\n"), -1 if label else data.rfind(b"\r")) + 1
                if 0 < len(data) - end < LONGEST_HELD_LINE_BYTES:
                    data, unfinished[source] = data[:end], data[end:]
            write(*source, data)
        if piece.note:
            print_notice(piece.note)
        if piece.preview:
            click.echo(piece.preview.removesuffix(b"\n"), err=True)
        whole = whole and not piece.missing
    for source, rest in sorted(unfinished.items()):
        write(*source, rest)
    assert piece.job
    return piece.job, whole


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
    session = client.connection.call(Enter(job, argv, task, window() if pty else None))
    sys.exit(relay(client, session, "terminal" if pty else "pipe"))


def relay(client: Client, session: Session, kind: str, *, preamble: bytes = b"") -> int:
    """Carries a step's input, which begins with the preamble, and its output. Returns its exit code."""
    stdout_at = stderr_at = 0
    with StdinForwarder(client, session, preamble).forwarding(kind):
        while True:
            got = client.connection.call(ReadSession(session, stdout_at, stderr_at), patient=True)
            stdout_at, stderr_at = stdout_at + len(got.stdout), stderr_at + len(got.stderr)
            click.echo(got.stdout, nl=False)
            click.echo(got.stderr, nl=False, err=True)
            if got.ended:
                return 1 if got.exit_code is None else got.exit_code
