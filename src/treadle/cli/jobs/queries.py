"""`jobs`, `tasks`, `logs` and `wait`."""

import sys
import time
from codecs import IncrementalDecoder, getincrementaldecoder
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, get_args

import click
from msgspec.json import encode

from treadle.cli.jobs.attach import print_output
from treadle.cli.output import json_option, print_json, print_notice, print_table
from treadle.client import Client
from treadle.client.submission import duration_ms
from treadle.model.facts import JobState
from treadle.model.idleness import IDLE_MS
from treadle.model.resources import MILLI, Resources
from treadle.protocol.client import ListJobs, Selection, Wait
from treadle.protocol.views import Job, Output, Run
from treadle.words.amounts import duration, memory, resources
from treadle.words.cluster import devices
from treadle.words.reasons import expected

PAGE = 2000  # jobs in one request
_STATE = click.Choice(get_args(JobState), case_sensitive=False)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `which`, from job ids and the options that choose jobs."""

    @click.argument("ids", metavar="[JOB]...", nargs=-1)
    @click.option("--user", default="", help="Choose this user's jobs.")
    @click.option("--name", default="", help="Choose jobs of this name.")
    @click.option("--in", "in_queue", default="", metavar="QUEUE", help="Choose jobs in this queue.")
    @click.option("--state", "states", multiple=True, type=_STATE, help="Choose jobs in this state.")
    @wraps(command)
    def chooser(ids: tuple[str, ...], user: str, name: str, in_queue: str, states: Any, **options: Any) -> None:
        command(which=Selection(ids, user, name, in_queue, states), **options)

    return chooser


@click.command()
@selection_options
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True, help="List at most this many.")
@click.option("-a", "--all", "everything", is_flag=True, help="List them all.")
@json_option
def jobs(which: Selection, limit: int, everything: bool, as_json: bool) -> None:
    """List jobs. If there are too many, running ones are chosen first, then waiting, then ended, from the newest.

    \b
    Example:
      treadle jobs --user ann --state waiting
    """
    call, found = Client().connection.call, list[Job]()
    most = sys.maxsize if everything else limit
    while len(found) <= most:
        wanted = min(PAGE, most + 1 - len(found))
        found += (page := call(ListJobs(which, wanted, len(found), expected=True)))
        if len(page) < wanted:
            break
    listed = sorted({job.id: job for job in found[:most]}.values(), key=lambda job: int(job.id))
    print_json(listed) if as_json else _print_jobs(listed)
    if len(found) > most:
        print_notice("there are more; --all lists them")


@click.command()
@click.argument("job")
@json_option
def tasks(job: str, as_json: bool) -> None:
    """List each attempt at a job's tasks: where it ran, how it ended, and what it really used.

    \b
    Example:
      treadle tasks 12
    """
    client = Client()
    runs = client.runs(job)
    header = ("TASK", "ATTEMPT", "NODE", "DEVICES", "TIME", "EXIT", "PEAK MEMORY", "GPU USE", "NOTE")
    print_json(runs) if as_json else print_table(header, map(_run_row, runs), right=(*header[:2], *header[4:8]))
    if client.job(job).element.startswith(f"{job}_"):
        print_notice(f"this is only the array's last element; name another as {job}_INDEX, or see `treadle jobs {job}`")


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--task", type=click.IntRange(min=-1), metavar="INDEX", help="Only this task's.")
@click.option("--label", is_flag=True, help="Begin each line with its task's index.")
@json_option
def logs(job: str, follow: bool, task: int | None, label: bool, as_json: bool) -> None:
    """Print a job's output and errors, task by task and attempt by attempt.

    \b
    Example:
      treadle logs -f 12
    """
    client = Client()
    side_by_side = (
        follow and task is None and sum(client.connection.call(Wait(job, 0), patient=True).tasks.values()) > 1
    )
    pieces = client.output(job, task=task, follow=follow)
    _, whole = print_output(_printed_as_json(pieces) if as_json else pieces, label=label, by_line=side_by_side)
    sys.exit(not whole)


def _printed_as_json(pieces: Iterable[Output]) -> Iterator[Output]:
    """Prints the output as JSON lines, and passes on the pieces without it. A character may span two pieces."""
    decoders = defaultdict[object, IncrementalDecoder](partial(getincrementaldecoder("utf-8"), "replace"))
    for piece in pieces:
        for stream, data in ((piece.file or "stdout", piece.stdout), ("stderr", piece.stderr)):
            if text := decoders[piece.task, piece.attempt, stream].decode(data):
                click.echo(encode({"task": piece.task, "attempt": piece.attempt, "stream": stream, "text": text}))
        yield Output(note=piece.note, missing=piece.missing, preview=piece.preview, job=piece.job)


@click.command()
@click.argument("ids", metavar="JOB...", nargs=-1, required=True)
@click.option("--timeout", metavar="DURATION", help="Give up after this long, with exit code 124.")
@json_option
def wait(ids: tuple[str, ...], timeout: str | None, as_json: bool) -> None:
    """Wait for jobs to end. The exit code is that of the first that did not succeed.

    \b
    Example:
      treadle wait 12 13 && echo done
    """
    client, timeout_ms = Client(), duration_ms("--timeout", timeout)
    deadline = timeout_ms and time.monotonic() + timeout_ms / 1000
    try:
        for job in ids[1:]:  # so that a wrong id is refused at once
            with suppress(TimeoutError):
                client.wait(job, 0)
        ended = [client.wait(job, deadline and deadline - time.monotonic()) for job in ids]
    except TimeoutError as error:
        print_notice(str(error))
        sys.exit(124)
    print_json(ended) if as_json else _print_jobs(ended)
    sys.exit(next((job.exit_code for job in ended if job.exit_code), 0))


def _print_jobs(listed: list[Job]) -> None:
    header = ("JOB", "NAME", "USER", "QUEUE", "STATE", "TASKS", "EACH", "TIME", "EXPECTED", "EXIT", "NOTE")
    print_table(header, map(_job_row, listed), right=("JOB", "TIME", "EXIT"))


def _job_row(job: Job) -> tuple[object, ...]:
    counts = ", ".join(f"{count:,} {state}" for state, count in job.tasks.items())
    return (
        job.element or job.id,
        job.name,
        job.user,
        job.queue.removeprefix("root."),
        job.shown_state(),
        counts if len(job.tasks) > 1 else f"{sum(job.tasks.values()):,}",
        size_words(job.size),
        lasted(job.start_ms, job.finish_ms),
        expected(job.expected_start_ms, job.expected_finish_ms, time.time_ns() // 10**6, job.expected_is_guess),
        _or_blank(job.exit_code),
        "; ".join(filter(None, (job.message, *job.warnings))),
    )


def _run_row(run: Run) -> tuple[object, ...]:
    usage, running = run.usage, run.finish_ms is None
    notes = (
        run.message,
        running and run.endpoint and f"at {run.endpoint}",
        running and usage.gpu_idle_ms >= IDLE_MS and f"its GPUs have been idle for {duration(usage.gpu_idle_ms)}",
        _is_share(run.size) and "its share of the device is accounted, not enforced",
    )
    return (
        run.task,
        run.attempt,
        run.node,
        devices(run.devices),
        lasted(run.start_ms, run.finish_ms),
        _or_blank(run.exit_code),
        "" if usage.peak_memory_mib is None else f"{memory(usage.peak_memory_mib)} of {memory(run.size.memory_mib)}",
        "" if usage.gpu_percent is None else f"{usage.gpu_percent:.0f}%",
        "; ".join(note for note in notes if isinstance(note, str) and note),
    )


def _is_share(size: Resources) -> bool:
    return any(milli % MILLI for _, milli in size.named_milli)


def size_words(size: Resources) -> str:
    if size == Resources():  # asked for by --gpu-memory alone
        return "part of a GPU (not enforced)"
    return resources(size) + (" (not enforced)" if _is_share(size) else "")


def lasted(start_ms: int | None, finish_ms: int | None) -> str:
    return "" if start_ms is None else duration(max(0, (finish_ms or time.time() * 1000) - start_ms))


def _or_blank(number: int | None) -> object:
    return "" if number is None else number
