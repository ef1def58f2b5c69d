"""One job, as the manager holds it."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import cached_property, lru_cache

import msgspec

from treadle.manager.records import Allocation, Step, Tally
from treadle.model.facts import ENDED, JobFact, TaskFact
from treadle.model.job import MASTER
from treadle.protocol.agent import Attempt
from treadle.protocol.client import Submit
from treadle.protocol.errors import NotFound

_decode_submission = msgspec.json.Decoder(Submit).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # leaves each value as JSON
_COMMON_FIELDS = ("script", "env")  # of a program: most of a submission's bytes, and the same in many jobs


@lru_cache(maxsize=64)
def _shared(text: bytes) -> bytes:
    """One copy of a text that was seen lately."""
    return text


def _split(encoded_submission: str) -> tuple[str, tuple[bytes, ...]]:
    """A waiting job keeps its submission as JSON: its own part, and the common fields, which it shares."""
    if not encoded_submission:
        return "", ()
    fields = _decode_fields(encoded_submission)
    program = _decode_fields(fields["program"])
    common = tuple(_shared(bytes(program.pop(name, b""))) for name in _COMMON_FIELDS)
    return msgspec.json.encode(fields | {"program": program}).decode(), common


def _join(own: str, common: tuple[bytes, ...]) -> str:
    fields = _decode_fields(own)
    program = _decode_fields(fields["program"])
    program |= {name: msgspec.Raw(text) for name, text in zip(_COMMON_FIELDS, common, strict=True) if text}
    return msgspec.json.encode(fields | {"program": program}).decode()


class ManagedJob:
    """A job's facts, submission, allocations and steps, and the clients that wait on it."""

    def __init__(self, fact: JobFact, tally: Tally, encoded_submission: str = "", extension: str = "") -> None:
        self.id = fact.key
        self.fact = fact
        self.tally = tally
        self._submission_parts = _split(encoded_submission)
        self.extension = extension  # that launches its tasks; with none, each is launched when it is granted
        self.submission_bytes = len(encoded_submission.encode())
        self.tasks: dict[int, TaskFact] = {}
        self.allocations: list[Allocation] = []  # in order of their grants
        self.latest: dict[int, Allocation] = {}  # by task
        self.steps: dict[Attempt, dict[int, Step]] = {}  # by allocation and number
        self.parallel_steps: dict[str, list[Step]] = {}  # their parts, by key
        self.running_parts: dict[tuple[Attempt, int], Step] = {}  # of those, by allocation and number
        self.step_followers: Counter[str] = Counter()  # by key
        self.step_abandonments: dict[str, asyncio.Task[None]] = {}
        self.attached = False  # to a client, without which it is killed
        self.followers = 0
        self.abandonment: asyncio.Task[None] | None = None
        self._change: asyncio.Event | None = None

    @property
    def encoded_submission(self) -> str:
        return _join(*self._submission_parts)

    @cached_property
    def submission(self) -> Submit:
        return _decode_submission(self.encoded_submission)

    def outline(self) -> Submit:
        """Its submission without the script and the variables, which is quick to read, and is not kept."""
        return _decode_submission(self._submission_parts[0])

    def amend(self, **options: object) -> None:
        """Changes fields of its submission that neither the scheduler nor its program depends on."""
        amended = msgspec.structs.replace(self.outline(), **options)
        self._submission_parts = msgspec.json.encode(amended).decode(), self._submission_parts[1]
        vars(self).pop("submission", None)

    @property
    def partition(self) -> str:
        """As its script and steps are told it: the one that it was submitted to, or else its queue."""
        batch = self.submission.batch
        return (batch.partition if batch else "") or self.fact.queue.removeprefix("root.")

    @property
    def ended(self) -> bool:
        return self.fact.state in ENDED

    def index_of(self, task: int) -> int:
        """What the user calls a task: an array need not count from 0."""
        return self.submission.indexes[task] if self.submission.indexes else task

    def task_at(self, index: int) -> int:
        if index == MASTER and self.fact.spec.master:
            return MASTER
        indexes = self.submission.indexes or range(self.fact.spec.task_count())
        if index not in indexes:
            raise NotFound(f"job {self.id} has no task {index}")
        return indexes.index(index)

    def add_allocation(self, allocation: Allocation) -> None:
        self.allocations.append(allocation)
        self.latest[allocation.attempt.task] = allocation

    def running(self) -> list[Allocation]:
        return [allocation for allocation in self.latest.values() if allocation.finish_ms is None]

    def add_step(self, step: Step) -> None:
        self.steps.setdefault(step.attempt, {})[step.number] = step
        if step.part:
            self.parallel_steps.setdefault(step.part.key, []).append(step)
            if step.finish_ms is None:
                self.running_parts[step.attempt, step.number] = step

    def main_step(self, allocation: Allocation) -> Step | None:
        """The one that its extension has started there."""
        return self.steps.get(allocation.attempt, {}).get(0)

    def set_task(self, task: int, fact: TaskFact | None) -> None:
        before = self.tasks.pop(task, None)
        if fact:
            self.tasks[task] = fact
        counts = self.tally.tasks
        counts[before.state if before else "waiting"] -= 1
        state = fact.state if fact else "waiting"
        counts[state] = counts.get(state, 0) + 1

    def set_fact(self, fact: JobFact) -> None:
        self.fact = fact
        if fact.spec.open:  # its master changes the number of its tasks
            wanted = sum(tasks.count - tasks.withdrawn for tasks in fact.spec.stages[0]) + bool(fact.spec.master)
            self.tally.tasks["waiting"] += wanted - sum(self.tally.tasks.values())
        self.tally.exit_code = self._exit_code() if self.ended else None

    def _exit_code(self) -> int:
        if self.fact.state == "finished":
            return 0
        if self.fact.spec.batch_script:
            return (0 in self.tasks and self.tasks[0].exit_code) or 1
        wrong = [task for task in self.tasks.values() if task.exit_code]
        # A task that failed by itself says more than those that were stopped because of it.
        first = min(wrong, key=lambda task: (task.stop_cause is not None, task.task), default=None)
        return (first and first.exit_code) or 1

    async def change(self, timeout_s: float | None = None) -> None:
        """Waits until some change to the job has been stored."""
        self._change = self._change or asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._change.wait()

    def announce(self) -> None:
        if self._change:
            self._change.set()
            self._change = None
