"""Sees a step through: passes on its input, output and signals, and says how its tasks end."""

import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty
from threading import Condition, Thread
from typing import NamedTuple

from treadle.model.errors import Refused, TreadleError
from treadle.model.hostlist import ranges
from treadle.protocol.steps import StepEvent, StepOutput, StepPartEnded, StepPlaced, StepWaits
from treadle.slurm.stepd import frames
from treadle.slurm.stepd.frames import NodePlan
from treadle.slurm.steps.channel import StepChannel
from treadle.slurm.steps.terminal import raw_terminal

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
SECOND_INTERRUPT_S = 1
GATHER_S = 0.05  # tasks that fail alike within this time share a line
KILLED_GATHER_S = 2  # so that the news that the step was cancelled can come first
READ_BYTES = 2**16
BUSY = "Requested nodes are busy"


class Conduct(NamedTuple):
    """How srun is to behave while its step waits and runs."""

    patience_s: float = math.inf  # for room
    kill_on_bad_exit: bool = False
    wait_s: float = math.inf  # for the other tasks, once one has ended
    quiet: bool = False
    passes_interrupts: bool = False  # to its tasks
    quits_on_interrupt: bool = False  # without waiting for a second
    has_terminal: bool = False


class ReadyStep(NamedTuple):
    """What srun has made ready for a step that has been placed."""

    plans: dict[int, NodePlan]  # by the node's place in the job
    stdin: int | None
    stdout: int
    stderr: int


class _NodePart:
    """What srun knows of one node's daemon."""

    def __init__(self, plan: NodePlan) -> None:
        self.name = plan.node
        self.running = {task.rank for task in plan.tasks}
        self.takes_input = any(not task.stdin for task in plan.tasks)
        self.input_taken_bytes = 0
        self.unacknowledged_bytes = 0
        self.decoder = frames.Decoder()


class RunningStep:
    """It takes over this process's signals. `prepare` is called once the step has room."""

    def __init__(
        self, channel: StepChannel, job: str, conduct: Conduct, prepare: Callable[[StepPlaced], ReadyStep]
    ) -> None:
        self._channel = channel
        self._job = job
        self._conduct = conduct
        self._prepare = prepare
        self._name = ""  # such as '12.0', once it has been placed
        self._first_node = ""
        self._parts: dict[int, _NodePart] = {}  # that have not ended
        self._outputs: dict[int, int] = {}  # descriptors, by the kind of frame
        self._statuses: list[int] = []
        self._failures: dict[tuple[str, int], list[int]] = {}  # ranks that have yet to be told of, by node and status
        self._fences: list[bytes] = []
        self._input_room = Condition()
        self._timers: dict[Callable[[], None], float] = {}
        self._has_waited = self._is_terminating = self._is_cancelled = self._was_forced = False
        self._has_broken = False  # a daemon gave up, so the tasks' own ends say little
        self._interrupted_at = -math.inf

    def run(self) -> int:
        """Returns srun's exit code."""
        signal.signal(signal.SIGINT, self._interrupt)
        for number in ENDING_SIGNALS:
            signal.signal(number, self._force_end)
        for number in FORWARDED_SIGNALS:
            signal.signal(number, lambda number, _: self._broadcast(frames.SIGNAL, number))
        while not self._name:
            self._wait()
        with raw_terminal(partial(self._broadcast, frames.WINDOW)) if self._conduct.has_terminal else nullcontext():
            while self._parts:
                self._wait()
        self._tell_failures()
        return 1 if self._has_broken else frames.exit_code(self._statuses)

    def _wait(self) -> None:
        """Until something happens, which it then sees to."""
        due_at = min(self._timers.values(), default=None)
        with suppress(Empty):
            self._take(self._channel.events.get(timeout=due_at and max(0, due_at - time.monotonic())))
        for action in [action for action, at in self._timers.items() if at <= time.monotonic()]:
            del self._timers[action]
            action()

    def _broadcast(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self._channel.send(dict.fromkeys(self._parts, frames.encode(kind, number, data)))

    def _later(self, action: Callable[[], None], delay_s: float) -> None:
        if delay_s < math.inf:
            self._timers.setdefault(action, time.monotonic() + delay_s)

    # What the manager says.

    def _take(self, event: StepEvent | TreadleError) -> None:
        match event:
            case TreadleError():
                raise event if self._name else self._unable(str(event))
            case StepWaits() if not self._has_waited:
                self._has_waited = True
                self._later(self._give_up, self._conduct.patience_s)
                if self._conduct.patience_s:
                    self._note(f"Job {self._job} step creation temporarily disabled, retrying ({BUSY})")
            case StepPlaced():
                self._launch(event)
            case StepOutput(node, data) if data:
                self._read(node, data)
            case StepPartEnded():
                self._end_part(event)

    def _unable(self, why: str) -> Refused:
        return Refused(f"Unable to create step for job {self._job}: {why}")

    def _give_up(self) -> None:
        if not self._name:
            raise self._unable(BUSY)

    def _launch(self, placed: StepPlaced) -> None:
        if self._has_waited:
            self._note(f"Step created for job {self._job}")
        try:
            launch = self._prepare(placed)
        except TreadleError:
            self._channel.abandon()
            raise
        self._channel.send({node: frames.encode(frames.PLAN, 0, plan.encode()) for node, plan in launch.plans.items()})
        self._parts = {node: _NodePart(plan) for node, plan in launch.plans.items()}
        self._name, self._first_node = f"{self._job}.{placed.id}", self._parts[min(self._parts)].name
        self._outputs = {frames.STDOUT: launch.stdout, frames.STDERR: launch.stderr}
        if launch.stdin is not None:
            Thread(target=self._pass_input, args=[launch.stdin], daemon=True).start()

    def _end_part(self, ended: StepPartEnded) -> None:
        part = self._parts[ended.node]
        if ended.cause == "killed" and not self._is_cancelled:
            self._is_cancelled, node, now = True, self._first_node, time.strftime("%Y-%m-%dT%H:%M:%S")
            say(f"slurmstepd-{node}: error: *** STEP {self._name} ON {node} CANCELLED AT {now} ***")
        if ended.cause == "out_of_memory":
            say(f"srun: error: {part.name}: Out Of Memory")
        if part.running and ended.errors:
            say(f"srun: error: {part.name}: {ended.errors.strip()}")
        if part.running:  # the others may be waiting for these
            self._channel.kill()
        if part.running and ended.cause in (None, "exited", "not_started"):
            self._has_broken = True
            say(f"srun: error: {part.name}: {_tasks([*part.running])}: the step's daemon has failed")
        else:
            for rank in sorted(part.running):
                self._end_task(part, rank, signal.SIGKILL)
        with self._input_room:
            del self._parts[ended.node]
            self._input_room.notify()

    # What the daemons say.

    def _read(self, node: int, piece: bytes) -> None:
        part = self._parts[node]
        for kind, number, data in part.decoder.feed(piece):
            if kind in self._outputs:
                self._write(kind, data)
            elif kind == frames.EXITED:
                self._end_task(part, number, int(data))
            elif kind == frames.TAKEN:
                with self._input_room:
                    part.input_taken_bytes += number
                    self._input_room.notify()
            elif kind == frames.FENCE:
                self._fences.append(data)
                if len(self._fences) >= len(self._parts):
                    self._broadcast(frames.FENCE, 0, b"".join(self._fences))
                    self._fences = []
            elif kind == frames.ABORT:
                self._channel.kill()
        part.unacknowledged_bytes += len(piece)
        if part.unacknowledged_bytes >= frames.UNTAKEN_BYTES // 4:
            self._channel.send({node: frames.encode(frames.TAKEN, part.unacknowledged_bytes)})
            part.unacknowledged_bytes = 0

    def _write(self, kind: int, data: bytes) -> None:
        """Output that has nowhere to go ends the step."""
        while data:
            try:
                data = data[os.write(self._outputs[kind], data) :]
            except BlockingIOError:
                select.select([], [self._outputs[kind]], [])
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    say(f"srun: error: the tasks' output could not be written: {error.strerror}")
                del self._outputs[kind]
                self._channel.kill()
                return

    def _end_task(self, part: _NodePart, rank: int, status: int) -> None:
        part.running.discard(rank)
        self._statuses.append(status)
        self._later(self._stop_waiting, self._conduct.wait_s)
        if status:
            self._failures.setdefault((part.name, status), []).append(rank)
            self._later(self._tell_failures, KILLED_GATHER_S if status == signal.SIGKILL else GATHER_S)
            if self._conduct.kill_on_bad_exit and not self._is_terminating:
                self._is_terminating = True
                self._tell_failures()
                self._note(f"launch/slurm: _step_signal: Terminating StepId={self._name}")
                self._broadcast(frames.TERMINATE)

    def _stop_waiting(self) -> None:
        if not self._is_terminating:
            self._is_terminating = True
            self._note(f"First task exited {self._conduct.wait_s}s ago")
            self._broadcast(frames.SIGNAL, signal.SIGKILL)

    def _tell_failures(self) -> None:
        for (node, status), ranks in self._failures.items():
            how = f"Exited with exit code {status >> 8}"
            if os.WIFSIGNALED(status):
                how = f"{signal.strsignal(os.WTERMSIG(status))}{' (core dumped)' * os.WCOREDUMP(status)}"
            say(f"srun: error: {node}: {_tasks(ranks)}: {how}")
        self._failures = {}

    # Input and signals.

    def _pass_input(self, source: int) -> None:
        sent_bytes, data = 0, b"..."

        def takers() -> dict[int, _NodePart]:
            return {node: part for node, part in self._parts.items() if part.takes_input}

        while data:
            data = _read_input(source)
            with self._input_room:
                while any(sent_bytes - part.input_taken_bytes > frames.UNTAKEN_BYTES for part in takers().values()):
                    self._input_room.wait()
                self._channel.send(dict.fromkeys(takers(), frames.encode(frames.INPUT, 0, data)))
            sent_bytes += len(data)

    def _interrupt(self, number: int, _: object) -> None:
        self._cancel_if_pending(number)
        quits = self._conduct.quits_on_interrupt or time.monotonic() - self._interrupted_at < SECOND_INTERRUPT_S
        if quits or self._conduct.passes_interrupts or self._was_forced:
            self._note(f"sending Ctrl-C to StepId={self._name}")
            self._broadcast(frames.SIGNAL, number)
            if quits or self._was_forced:
                self._force_end(number, None)
            return
        self._interrupted_at = time.monotonic()
        self._note("interrupt (one more within 1 sec to abort)")
        if running := [rank for part in self._parts.values() for rank in part.running]:
            self._note(f"StepId={self._name} {_tasks(running)}: running")

    def _force_end(self, number: int, _: object) -> None:
        """A second Ctrl-C or Ctrl-\\ waits for nothing, such as a manager that is away. The step is then abandoned."""
        self._cancel_if_pending(number)
        if self._was_forced and number in (signal.SIGINT, signal.SIGQUIT):
            raise KeyboardInterrupt
        if not self._was_forced:
            self._was_forced = True
            self._note("forcing job termination")
            self._channel.kill()

    def _cancel_if_pending(self, number: int) -> None:
        if not self._name:
            self._note(f"Cancelled pending job step with signal {number}")
            raise self._unable("Job/step already completing or completed")

    def _note(self, text: str) -> None:
        if not self._conduct.quiet:
            say(f"srun: {text}")


def say(line: str) -> None:
    """Unlike `print`, it is safe in a signal handler."""
    with suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))


def _tasks(ranks: list[int]) -> str:
    return f"task{'s' * (len(ranks) > 1)} {ranges(map(str, sorted(ranks)))}"


def _read_input(source: int) -> bytes:
    """In a terminal's background it waits for the foreground, where reading would stop the whole of srun."""
    while True:
        select.select([source], [], [])
        with suppress(OSError):  # it is not this process's terminal
            if os.tcgetpgrp(source) != os.getpgrp():
                time.sleep(0.2)
                continue
        try:
            return os.read(source, READ_BYTES)
        except BlockingIOError:
            continue
        except OSError:
            return b""
