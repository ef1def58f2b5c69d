"""Starts one task, and carries its input and output."""

import os

from treadle.slurm.stepd.frames import STDERR, STDOUT, NodePlan, TaskPlan

READ_BYTES = 2**16
LONGEST_LINE_BYTES = 2**16  # that is held back until it is whole
_EVERY_SIGNAL = [*range(1, 32), *range(34, 65)]


class Outlet:
    """One of a task's output streams, which the daemon reads. It goes on in frames of its `kind`, or else to a file."""

    def __init__(self, source: int, kind: int, file: int | None, label: str, *, whole_lines: bool) -> None:
        os.set_blocking(source, False)
        self.source = source
        self.kind = kind
        self.file = file
        self.is_open = True
        self.last_bytes = 0  # read since its task ended, whose children may write on for ever
        self._label = label.encode()
        self._whole_lines = whole_lines
        self._held = b""

    def read(self) -> bytes | None:
        """What is ready to be passed on, or None if there was nothing to read."""
        try:
            fresh = os.read(self.source, READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # which is how a terminal ends
            fresh = b""
        self.is_open = bool(fresh)
        data = self._held + fresh
        cut = len(data)
        if fresh and self._whole_lines and cut < LONGEST_LINE_BYTES + len(fresh):
            cut = 1 + max(data.rfind(b"\n"), -1 if self._label else data.rfind(b"\r"))  # a progress bar goes at once
        self._held = data[cut:]
        return self._labelled(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._labelled(held)

    def _labelled(self, data: bytes) -> bytes:
        if not (data and self._label):
            return data
        return self._label + data.removesuffix(b"\n").replace(b"\n", b"\n" + self._label) + b"\n"


class Task:
    """Once it has been made, call `start`."""

    def __init__(self, plan: TaskPlan, node: NodePlan, files: dict[str, int]) -> None:
        """Opens its streams, or raises OSError. `files` has the output files that are open already, by path."""
        self.plan = plan
        self.pid = 0
        self.status: int | None = None  # as `wait` gives it
        self.inlet: int | None = None  # to which srun's input is written
        self.input_bytes = 0  # that it has been given
        self.outlets: list[Outlet] = []
        self.terminal: int | None = None
        self._streams: dict[int, int] = {}  # the task's own ends, by the numbers that it knows them by
        self._node = node
        if plan.has_terminal:
            self._open_terminal()
            return
        if plan.stdin:
            self._streams[0] = os.open(plan.stdin, os.O_RDONLY)
        else:
            self._streams[0], self.inlet = os.pipe()
            os.set_blocking(self.inlet, False)
        for number, kind, path in ((1, STDOUT, plan.stdout), (2, STDERR, plan.stderr)):
            if path and path not in files:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if node.append else os.O_TRUNC)
                files[path] = os.open(path, flags, 0o666)
            if path and not plan.label:
                self._streams[number] = os.dup(files[path])
                continue
            source, self._streams[number] = _raw_terminal() if node.unbuffered and number == 1 else os.pipe()
            self.outlets.append(Outlet(source, kind, files.get(path), plan.label, whole_lines=not node.unbuffered))

    def _open_terminal(self) -> None:
        self.terminal, self._streams[0] = os.openpty()
        self.inlet = os.dup(self.terminal)
        self.outlets.append(Outlet(os.dup(self.terminal), STDOUT, None, "", whole_lines=False))
        self.resize(self._node.window)

    def resize(self, window: int) -> None:
        if self.terminal is not None:
            import termios

            termios.tcsetwinsize(self.terminal, divmod(window, 2**16))

    def give(self, number: int, descriptor: int) -> None:
        """Lets it inherit a further descriptor, which is closed here once it has started."""
        self._streams[number] = descriptor

    def start(self, env: dict[str, str]) -> None:
        """If its command cannot be run, it says so in its errors and ends with the error's number, as in Slurm."""
        argv, streams = self.plan.argv, self._streams
        actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, own, number) for number, own in streams.items()]
        if self.terminal is not None:  # opening it makes it the new session's own
            actions += [(os.POSIX_SPAWN_OPEN, number, os.ttyname(streams[0]), os.O_RDWR, 0) for number in range(3)]
        try:
            program = _find(argv[0], self._node.path)
            if self.terminal is None:
                self.pid = os.posix_spawn(
                    program, argv, env, file_actions=actions, setsigdef=_EVERY_SIGNAL, setpgroup=0
                )
            else:
                self.pid = os.posix_spawn(
                    program, argv, env, file_actions=actions, setsigdef=_EVERY_SIGNAL, setsid=True
                )
        except OSError as error:
            fault = f"slurmstepd-{self._node.node}: error: execve(): {argv[0]}: {error.strerror}\n"
            os.write(streams.get(2, streams[0]), os.fsencode(fault)[-4000:])
            self.status = (error.errno or 1) << 8
        for descriptor in streams.values():
            os.close(descriptor)

    def signal(self, number: int) -> None:
        """Its children get it too."""
        if self.pid and self.status is None:
            try:
                os.killpg(self.pid, number)
            except OSError:  # it has left its process group, or changed its user
                return


def _find(command: str, path: str) -> str:
    """As in Slurm, the working folder is searched last."""
    if "/" in command:
        return command
    candidates = (f"{folder or '.'}/{command}" for folder in (*path.split(":"), "."))
    return next((each for each in candidates if os.access(each, os.X_OK) and os.path.isfile(each)), command)  # noqa: PTH113


def _raw_terminal() -> tuple[int, int]:
    """In place of a pipe, so that the C library writes each line at once."""
    import termios

    source, own = os.openpty()
    modes = termios.tcgetattr(own)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(own, termios.TCSANOW, modes)
    return source, own
