"""The daemon's loop. It ignores the signals that stop a job, since its tasks get those themselves."""

import os
import resource
import select
import time

from treadle.slurm.stepd import frames
from treadle.slurm.stepd.frames import NodePlan
from treadle.slurm.stepd.tasks import READ_BYTES, Outlet, Task
from treadle.slurm.stepd.variables import task_env

TYPE_CHECKING = False  # without the cost of importing `typing`
if TYPE_CHECKING:
    from collections.abc import Callable

    from treadle.slurm.stepd.pmi import PmiServer

SIGKILL, SIGTERM = 9, 15
PMI_FD = 3
LAST_BYTES = 2**20  # that an ended task's pipe can hold
FULL_DISK_PAUSE_S = 1


class StepDaemon:
    """Runs until all its tasks have ended. The agent then kills whatever they have left."""

    def __init__(self, plan: NodePlan, decoder: frames.Decoder) -> None:
        self._plan = plan
        self._decoder = decoder
        self._tasks: list[Task] = []
        self._unreported: list[Task] = []
        self._exits: dict[int, Task] = {}  # by a descriptor that becomes readable at its end
        self._pmi: PmiServer | None = None
        self._outgoing = bytearray()
        self._untaken_bytes = 0
        self._input = bytearray()  # that some task has yet to be given
        self._input_offset = 0  # of its first byte
        self._input_ended = False
        self._stop_at = time.monotonic() + plan.time_limit_s if plan.time_limit_s else None
        self._kill_at: float | None = None

    def run(self, early: list[tuple[int, int, bytes]]) -> int:
        """`early` are the frames that came with the plan. Returns the worst of the tasks' exit codes."""
        try:
            self._start()
        except OSError as error:
            self._complain(f"the tasks could not be started: {error.filename or 'binding'}: {error.strerror}")
            for task in self._tasks:
                task.signal(SIGKILL)
            self._flush()
            return 1
        self._obey(early)
        while self._report_ends():
            self._wait()
        return frames.exit_code([task.status or 0 for task in self._tasks])

    # Starting.

    def _start(self) -> None:
        plan, own_env, files = self._plan, dict(os.environ), dict[str, int]()
        os.umask(plan.umask)
        try:
            os.chdir(plan.cwd)
        except OSError as error:
            self._complain(f"couldn't chdir to `{plan.cwd}': {error.strerror}: going to /tmp instead")
            os.chdir("/tmp")
        _set_limit(resource.RLIMIT_NOFILE, resource.RLIM_INFINITY)
        self._tasks = [Task(task, plan, files) for task in plan.tasks]
        if plan.pmi_nodes:
            from treadle.slurm.stepd.pmi import PmiServer

            self._pmi = PmiServer(plan, lambda values: self._send(frames.FENCE, 0, values), self._abort)
            for task in self._tasks:
                task.give(PMI_FD, self._pmi.connect(task.plan.rank))
        for limit, soft in plan.limits.items():
            _set_limit(limit, soft)
        if plan.limits.get(resource.RLIMIT_NOFILE, 0) < 16 * len(self._tasks):  # which the daemon's own would pass
            _set_limit(resource.RLIMIT_NOFILE, max(16 * len(self._tasks), 1024))
        allowed = sorted(os.sched_getaffinity(0))
        for task in self._tasks:
            if cpus := _binding(task.plan.cpus, plan.pinned_cpus, allowed):
                os.sched_setaffinity(0, cpus)
            task.start(task_env(plan, task.plan, own_env) | ({"PMI_FD": str(PMI_FD)} if self._pmi else {}))
            if task.pid:
                self._exits[os.pidfd_open(task.pid)] = task
        os.sched_setaffinity(0, allowed)
        self._unreported = list(self._tasks)

    # The loop.

    def _wait(self) -> None:
        """Until something happens, which it then sees to."""
        self._pass_input()
        self._flush()
        readers: dict[int, Callable[[int], object]] = {0: self._read_frames} | dict.fromkeys(self._exits, self._reap)
        outlets = {each.source: each for task in self._tasks for each in task.outlets if each.is_open}
        if self._untaken_bytes < frames.UNTAKEN_BYTES:
            readers |= dict.fromkeys(outlets, lambda source: self._relay(outlets[source]))
        if self._pmi:
            readers |= dict.fromkeys(self._pmi.clients, self._pmi.serve)
        poll = select.poll()
        for descriptor in readers:
            poll.register(descriptor, select.POLLIN)
        for task in self._tasks:
            if task.inlet is not None and task.input_bytes < self._input_offset + len(self._input):
                poll.register(task.inlet, select.POLLOUT)
        due_at = self._kill_at or self._stop_at
        for descriptor, _ in poll.poll(due_at and 1000 * min(3600, max(0, due_at - time.monotonic()))):
            if descriptor in readers:
                readers[descriptor](descriptor)
        if due_at and time.monotonic() >= due_at:
            self._time_is_up()

    def _time_is_up(self) -> None:
        if self._kill_at:
            self._kill_at = self._stop_at = None
            self._signal(SIGKILL)
        else:
            now = time.strftime("%Y-%m-%dT%H:%M:%S")
            self._complain(f"*** STEP {self._plan.step} ON {self._plan.node} CANCELLED AT {now} DUE TO TIME LIMIT ***")
            self._terminate()

    def _read_frames(self, source: int) -> None:
        self._obey(self._decoder.feed(_read_input(source)))

    def _obey(self, received: list[tuple[int, int, bytes]]) -> None:
        for kind, number, data in received:
            if kind == frames.INPUT:
                self._input += data
                self._input_ended = not data
            elif kind == frames.TAKEN:
                self._untaken_bytes -= number
            elif kind == frames.SIGNAL:
                self._signal(number)
            elif kind == frames.TERMINATE:
                self._terminate()
            elif kind == frames.WINDOW:
                self._tasks[0].resize(number)
            elif kind == frames.FENCE and self._pmi:
                self._pmi.release(data)

    def _signal(self, number: int) -> None:
        for task in self._tasks:
            task.signal(number)

    def _abort(self) -> None:
        """MPICH's MPI_Abort returns unless its rank is killed at once."""
        self._signal(SIGKILL)
        self._send(frames.ABORT)

    def _terminate(self) -> None:
        if not self._kill_at:
            self._kill_at = time.monotonic() + frames.GRACE_S
            self._signal(SIGTERM)

    # Input.

    def _pass_input(self) -> None:
        """Each task gets all of it, so the slowest sets the pace."""
        end = self._input_offset + len(self._input)
        for task in self._tasks:
            if task.inlet is None:
                continue
            try:
                if task.input_bytes < end:
                    start = task.input_bytes - self._input_offset
                    task.input_bytes += os.write(task.inlet, self._input[start : start + READ_BYTES])
                is_over = task.status is not None or (self._input_ended and task.input_bytes == end)
            except BlockingIOError:
                is_over = task.status is not None
            except OSError:
                is_over = True
            if is_over:
                os.close(task.inlet)
                task.inlet = None
        slowest = min((task.input_bytes for task in self._tasks if task.inlet is not None), default=end)
        if taken := slowest - self._input_offset:
            del self._input[:taken]
            self._input_offset = slowest
            self._send(frames.TAKEN, taken)

    # Output.

    def _relay(self, outlet: Outlet) -> int:
        """Returns how much it read, roughly, unless too much is untaken."""
        data = outlet.read() if outlet.is_open and self._untaken_bytes < frames.UNTAKEN_BYTES else None
        self._deliver(outlet, data or b"")
        return 0 if data is None else max(1, len(data))

    def _deliver(self, outlet: Outlet, data: bytes) -> None:
        if data and outlet.file is None:
            self._send(outlet.kind, 0, data)
        while data and outlet.file is not None:
            try:
                data = data[os.write(outlet.file, data) :]
            except OSError as error:
                self._complain(f"a task's output could not be written, and follows here: {error.strerror}")
                outlet.file = None
                self._deliver(outlet, data)

    def _reap(self, descriptor: int) -> None:
        task = self._exits.pop(descriptor)
        os.close(descriptor)
        task.status = os.waitpid(task.pid, 0)[1]

    def _report_ends(self) -> bool:
        """A task's end follows all that it wrote. Returns whether any has yet to be reported."""
        for task in [task for task in self._unreported if task.status is not None]:
            for outlet in task.outlets:
                while outlet.last_bytes < LAST_BYTES and (count := self._relay(outlet)):
                    outlet.last_bytes += count
            if self._untaken_bytes >= frames.UNTAKEN_BYTES:
                break
            for outlet in task.outlets:
                self._deliver(outlet, outlet.flush())
            self._send(frames.EXITED, task.plan.rank, b"%d" % (task.status or 0))
            self._unreported.remove(task)
        self._flush()
        return bool(self._unreported)

    def _complain(self, text: str) -> None:
        self._send(frames.STDERR, 0, os.fsencode(f"slurmstepd-{self._plan.node}: error: {text}\n"))

    def _send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self._outgoing += (frame := frames.encode(kind, number, data))
        self._untaken_bytes += len(frame)

    def _flush(self) -> None:
        while self._outgoing:
            try:
                del self._outgoing[: os.write(1, self._outgoing)]
            except OSError:  # the node's disk is full, for now
                time.sleep(FULL_DISK_PAUSE_S)


def _set_limit(limit: int, soft: int) -> None:
    """As near as the node's own hard limit allows."""
    hard = resource.getrlimit(limit)[1]
    is_beyond = hard != resource.RLIM_INFINITY and (soft == resource.RLIM_INFINITY or soft > hard)
    resource.setrlimit(limit, (hard if is_beyond else soft, hard))


def _binding(cpus: list[int], pinned_cpus: int, allowed: list[int]) -> list[int]:
    """An allocation that shares its CPUs with others has none to bind a task to."""
    if not pinned_cpus:
        return cpus
    return [allowed[place] for place in cpus] if len(allowed) == pinned_cpus else []


def _read_input(source: int) -> bytes:
    if not (data := os.read(source, 4 * READ_BYTES)):
        os._exit(1)  # only the agent closes it, when it ends the step
    return data


def main() -> None:
    decoder = frames.Decoder()
    while not (received := decoder.feed(_read_input(0))):
        pass
    os._exit(StepDaemon(NodePlan.decode(received[0][2]), decoder).run(received[1:]))
