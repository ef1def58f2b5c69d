"""What `srun` and a step daemon say to each other. A frame is a kind, a number, and some bytes."""

import marshal

# From srun.
PLAN = 1  # comes first
INPUT = 2  # for the tasks; with no bytes, its end
SIGNAL = 3
TERMINATE = 4  # SIGTERM, and SIGKILL after `GRACE_S`
WINDOW = 5  # the terminal's rows and columns, as `rows << 16 | columns`
# From the daemon.
STDOUT = 6
STDERR = 7
EXITED = 8  # the task's rank, with its wait status in decimal
ABORT = 9  # a task of an MPI program asks for the step's end
# Either way.
TAKEN = 10  # so many more bytes of the other side's output, or of its input for the tasks, have been passed on
FENCE = 11  # the keys and values that tasks have put since PMI's last barrier: one node's, and then everyone's

UNTAKEN_BYTES = 2 * 2**20  # at which a sender pauses, so that a node's log of the step never drops what is unread
GRACE_S = 30
_HEADER_BYTES = 9
_MARSHAL_VERSION = 4


def encode(kind: int, number: int = 0, data: bytes = b"") -> bytes:
    return bytes([kind]) + number.to_bytes(4) + len(data).to_bytes(4) + data


def exit_code(statuses: list[int]) -> int:
    """A step's, from its tasks' wait statuses: that of the highest signal, or else the highest."""
    signal = max(status & 0x7F for status in statuses)
    return 128 + signal if signal else max(statuses) >> 8


class Decoder:
    """Finds the frames in a stream that arrives in pieces."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, piece: bytes) -> list[tuple[int, int, bytes]]:
        rest, frames = self._rest, []
        rest += piece
        while len(rest) >= (end := _HEADER_BYTES + int.from_bytes(rest[5:_HEADER_BYTES])):
            frames.append((rest[0], int.from_bytes(rest[1:5]), bytes(rest[_HEADER_BYTES:end])))
            del rest[:end]
        return frames


class TaskPlan:
    """One task. A stream goes to a path on its node, or with '' through srun."""

    def __init__(
        self,
        *,
        rank: int,
        argv: list[str],
        env: dict[str, str],
        stdin: str,
        stdout: str,
        stderr: str,
        label: str,
        gpus: list[int],
        cpus: list[int],
        has_terminal: bool,
    ) -> None:
        self.rank = rank
        self.argv = argv
        self.env = env  # over the node's
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.label = label  # before each line of its output
        self.gpus = gpus  # that it sees, by their places among the allocation's
        self.cpus = cpus  # to which it is bound; with none, it is not
        self.has_terminal = has_terminal


class NodePlan:
    """A step's part on one node."""

    def __init__(
        self,
        *,
        step: str,
        node: str,
        tasks: list[TaskPlan],
        env: dict[str, str],
        path: str,
        cwd: str,
        umask: int,
        limits: dict[int, int],
        threads: int,
        pinned_cpus: int,
        append: bool,
        unbuffered: bool,
        time_limit_s: int,
        window: int,
        pmi_nodes: list[int],
    ) -> None:
        self.step = step  # such as '12.0'
        self.node = node
        self.tasks = tasks
        self.env = env
        self.path = path  # in which commands are sought
        self.cwd = cwd
        self.umask = umask
        self.limits = limits  # soft ones, by resource
        self.threads = threads  # for OpenMP, unless `env` says
        # Tasks' `cpus` are places among the allocation's, which has this many. With 0, they are the machine's numbers.
        self.pinned_cpus = pinned_cpus
        self.append = append  # to files, which are otherwise emptied
        self.unbuffered = unbuffered
        self.time_limit_s = time_limit_s  # 0 is none
        self.window = window  # as in a WINDOW frame
        self.pmi_nodes = pmi_nodes  # each rank's place among the step's nodes; empty if PMI is not wanted

    def encode(self) -> bytes:
        """JSON would double the daemon's start-up. Only srun may use `marshal`, which trusts what it reads."""
        return marshal.dumps(vars(self) | {"tasks": list(map(vars, self.tasks))}, _MARSHAL_VERSION)

    @classmethod
    def decode(cls, data: bytes) -> "NodePlan":
        fields = marshal.loads(data)
        return cls(**fields | {"tasks": [TaskPlan(**task) for task in fields["tasks"]]})
