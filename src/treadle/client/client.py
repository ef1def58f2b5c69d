"""Jobs, nodes and attributes, for programs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Self, Unpack

import msgspec

from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.client.submission import duration_ms, job_id, resubmit_request, submit_request, texts
from treadle.client.usage import Day, usage_request
from treadle.model.attributes import ADMIN_PREFIX, Attribute, AttributeKey, AttributeWrite, Hosts, Match, Operation
from treadle.model.facts import ENDED, JobState
from treadle.model.job import JobOptions, JobRef, Texts
from treadle.model.notifications import parse_events
from treadle.model.status import ProjectStatus, QueueStatus
from treadle.model.usage import Spent
from treadle.protocol import client as ask
from treadle.protocol.address import ManagerAddress
from treadle.protocol.errors import TooFast, Unavailable
from treadle.protocol.job_report import JobReport, ShowJob
from treadle.protocol.notifications import ReadSubscription, Subscribe, Subscription
from treadle.protocol.request import POLL_MS
from treadle.protocol.views import Job, Node, Output, Run
from treadle.words.answer import Answer


class Client:
    """Talks to the manager that the `treadle` command would, or to the one that a ticket names.

    Anything that goes wrong raises a TreadleError. One client may be shared between threads.
    """

    def __init__(self, ticket: str | None = None) -> None:
        address, private_home = (ManagerAddress.from_ticket(ticket), None) if ticket else find_manager()
        self.connection = ManagerConnection(address, private_home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def submit(self, command: str | Sequence[object], **options: Unpack[JobOptions]) -> Job:
        """Queues a command, and returns once the job is stored. The options are those of `treadle submit`."""
        return self.connection.submit(submit_request(command, **options))

    def resubmit(self, job: JobRef, arguments: Sequence[object] = (), **options: Unpack[JobOptions]) -> Job:
        """Submits one of your jobs again, as a new one. The options replace its own, and the arguments are added."""
        return self.connection.submit(resubmit_request(job, arguments, **options))

    def show(self, job: JobRef, *, limit: int = 100) -> JobReport:
        """What it ran, up to `limit` of its attempts and elements, what it used, and suggestions."""
        return self.connection.call(ShowJob(job_id(job), limit))

    def job(self, job: JobRef) -> Job:
        return self.connection.call(ask.Wait(job_id(job), wait_ms=0))

    def jobs(
        self, *, user: str = "", name: str = "", queue: str = "", states: Sequence[JobState] = (), limit: int = 100
    ) -> list[Job]:
        """Running jobs, then waiting ones, then ended ones, each from the newest."""
        return self.connection.call(ask.ListJobs(ask.Selection((), user, name, queue, tuple(states)), limit))

    def why(self, job: JobRef) -> Answer:
        """What keeps it waiting, when it will start, and the remedies that were tried and would start it sooner."""
        return self.connection.call(ask.Why(job_id(job)))

    def dry_run(self, command: str | Sequence[object], **options: Unpack[JobOptions]) -> Answer:
        """What `why` would say if this were submitted now. Nothing is."""
        return self.connection.call(ask.DryRun(submit_request(command, **options)))

    def runs(self, job: JobRef) -> list[Run]:
        """Every attempt at each of the job's tasks."""
        return self.connection.call(ask.ListRuns(job_id(job)))

    def wait(self, job: JobRef, timeout_s: float | None = None) -> Job:
        """Waits until the job has ended, through any outage of the manager, or raises TimeoutError."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            wait_ms = int(min(POLL_MS, max(0, deadline - time.monotonic()) * 1000))
            try:
                found = self.connection.call(ask.Wait(job_id(job), wait_ms), patient=True, until=deadline)
            except (Unavailable, TooFast) as outage:
                raise TimeoutError(f"job {job_id(job)} may not have ended: {outage}") from outage
            if found.state in ENDED:
                return found
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {found.id} is still {found.state}")

    def output(self, job: JobRef, *, task: int | None = None, follow: bool = False) -> Iterator[Output]:
        """The job's output in pieces, each byte once, even if the manager restarts. The last piece has the job."""
        seen: dict[tuple[int, int], tuple[int, int]] = {}
        seen_files: dict[tuple[int, int, str], int] = {}
        said: set[tuple[int, int, str]] = set()  # notes, which a new stream repeats
        pause = self.connection.backoff(patient=follow)
        while True:
            streams = tuple((*run, *counts) for run, counts in seen.items())
            files = tuple((*file, offset) for file, offset in seen_files.items())
            request = ask.ReadLogs(job_id(job), task, follow, streams, files)
            said_before = said.copy()
            try:
                with closing(self.connection.stream(request)) as pieces:
                    for piece in pieces:
                        if piece.offsets:
                            seen[piece.task, piece.attempt] = piece.offsets
                        if piece.file:
                            seen_files[piece.task, piece.attempt, piece.file] = piece.file_offset
                        if piece.offsets or piece.file:
                            pause = self.connection.backoff(patient=follow)
                        if piece.note:
                            said.add(note := (piece.task, piece.attempt, piece.note))
                            if note in said_before:
                                continue
                        if piece not in (Output(), Output(caught_up=True)):
                            yield piece
                        if piece.job:
                            return
            except (Unavailable, TooFast) as outage:
                pause(outage)

    def logs(self, job: JobRef, *, task: int | None = None, partial: bool = False) -> str:
        """What the job has written so far, to both outputs. If some cannot be had, `partial` gives the rest."""
        written = bytearray()
        for piece in self.output(job, task=task):
            if piece.missing and not partial:
                raise Unavailable(piece.note)
            written += f"[treadle: {piece.note}]\n".encode() * piece.missing + piece.stdout + piece.stderr
        return written.decode(errors="replace")

    def kill(self, *jobs: JobRef, patient: bool = False) -> None:
        """Returns once the order is stored. `wait` says when the processes are gone. `patient` outlasts any outage."""
        self.connection.call(ask.Kill(ask.Selection(tuple(map(job_id, jobs)))), patient=patient)

    def change(
        self,
        *jobs: JobRef,
        held: bool | None = None,
        priority: int | None = None,
        queue: str | None = None,
        account: str | None = None,
        time: float | str | None = None,
        idle_limit: float | str | None = None,
        notify: Texts | None = None,
        mail_to: str | None = None,
    ) -> None:
        which = ask.Selection(tuple(map(job_id, jobs)))
        limits_ms = duration_ms("time", time), duration_ms("idle_limit", idle_limit)
        events = None if notify is None else parse_events(notify)
        self.connection.call(ask.Change(which, held, priority, queue, *limits_ms, events, mail_to, project=account))

    def notifications(
        self, *, on: Texts | None = None, mail_to: str | None = None, chat: str | None = None, test: bool = False
    ) -> Subscription:
        """What you are told of your jobs, and where, after changing what is given. See `treadle notifications`."""
        request = Subscribe(None if on is None else parse_events(on), mail_to, chat, test)
        return self.connection.call(ReadSubscription() if request == Subscribe() else request)

    def retry(self, job: JobRef, *, failed_only: bool = False) -> Job:
        return self.connection.call(ask.Retry(job_id(job), failed_only))

    def nodes(self, *names: str) -> list[Node]:
        return self.connection.call(ask.ListNodes(names))

    def queues(self) -> list[QueueStatus]:
        return self.connection.call(ask.ListQueues())

    def usage(
        self, period: float | str | None = None, *, start: Day = None, end: Day = None, by: Texts = ()
    ) -> list[Spent]:
        """CPU-hours and device-hours: in the latest period such as '7d', or from one day or month to another.

        `by` has some of month, user, queue, project and gpu_model; by default user and queue.
        """
        return self.connection.call(usage_request(period, start, end, by))

    def projects(self) -> list[ProjectStatus]:
        return self.connection.call(ask.ListProjects())

    def history(self, period_ms: int | str | None = None) -> Iterator[bytes]:
        """The lines of a trace for replay: the manager's settings and nodes, and its jobs of the latest period."""
        period_ms = duration_ms("period", period_ms) if isinstance(period_ms, str) else period_ms
        with closing(self.connection.stream(ask.ExportHistory(period_ms))) as values:
            for value in values:
                yield msgspec.json.encode(value) + b"\n"
                if "end" in value:
                    return

    # Attributes. An empty filter means all.

    def add_attributes(self, hosts: Hosts, prefix: str = ADMIN_PREFIX) -> None:
        """Takes 'h1:os=debian,cuda(version)=12.2', or {"h1": {"os": "debian", "cuda(version)": "12.2"}}."""
        self._write("add", hosts, prefix)

    def remove_attributes(self, hosts: Hosts, prefix: str = ADMIN_PREFIX) -> None:
        """Takes 'h1:os,cuda', or {"h1": "os,cuda"}."""
        self._write("remove", hosts, prefix)

    def replace_attributes(self, hosts: Hosts, prefix: str = ADMIN_PREFIX, *, all_prefixes: bool = False) -> None:
        """Makes these the hosts' only attributes under the prefix, or under any."""
        self._write("replace", hosts, prefix, all_prefixes)

    def _write(self, operation: Operation, hosts: Hosts, prefix: str, all_prefixes: bool = False) -> None:
        from treadle.model.syntax.mappings import write_of

        self.write_attributes(write_of(operation, hosts, prefix, all_prefixes=all_prefixes))

    def write_attributes(self, write: AttributeWrite) -> None:
        """Applies all of it or none."""
        self.connection.call(ask.WriteAttributes(write))

    def attribute_keys(self, prefixes: Texts = ()) -> list[AttributeKey]:
        return self.connection.call(ask.ListAttributeKeys(texts(prefixes)))

    def attribute_values(self, keys: Texts = ()) -> dict[str, dict[str, str]]:
        """For each key, its hosts and their values."""
        return self.connection.call(ask.ListAttributeValues(texts(keys)))

    def host_attributes(self, hosts: Texts = (), prefixes: Texts = ()) -> dict[str, tuple[Attribute, ...]]:
        return self.connection.call(ask.ListHostAttributes(texts(hosts), texts(prefixes)))

    def match(self, expression: str) -> Match:
        """The nodes for which an expression of `--where` holds."""
        return self.connection.call(ask.MatchNodes(expression))
