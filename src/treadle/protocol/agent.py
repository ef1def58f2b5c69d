"""What an agent and the manager say to each other.

The agent opens a WebSocket at `LINK_PATH`. Each binary frame is a MessagePack list of messages, so that a burst costs
one write. The agent begins with `Hello`, and the manager answers `Welcome` or `Rejected`. Whatever was in flight when
a link broke is made good by the next `Hello`, and any message may be repeated without harm.
"""

from msgspec import Struct, field, msgpack
from msgspec.structs import force_setattr

from treadle.model.facts import EndCause
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.runtime import VolumeMount
from treadle.protocol.program import Program, SignalTarget, Usage, Window

LINK_PATH = "/v1/link"
REVISION = 1  # grows when an agent learns something that the manager must not ask of an earlier one
LARGEST_FRAME_BYTES = 64 * 2**20
LARGEST_READ_BYTES = 256 * 2**10
LOG_FOLDER = "logs"  # in the work folder of a task that has one
TAIL_BYTES = 8 * 2**10
PARALLEL_LOG_MIB = 8  # that a node keeps of a parallel step's latest output, whatever node.logs.limit is


class Attempt(Struct, frozen=True, array_like=True, order=True, gc=False):
    """One attempt at one task. It names an allocation, and the container that its node makes for it."""

    job: str
    task: int
    number: int


class Exit(Struct, frozen=True, omit_defaults=True):
    """How a step ended."""

    code: int | None  # as in a shell: 128 + a signal, 127 for no such command; None where nobody saw it end
    message: str = ""  # what the code does not say, to follow 'it' or 'task 3': 'ran out of memory'
    cause: EndCause = "exited"
    ago_ms: int = 0  # how long before this report it ended
    undisturbed: bool = False  # it ended before any `Warn` or `Stop` had reached it
    mishap: bool = False  # how container records of version 1, and their agents, spell the cause "node_failure"

    def __post_init__(self) -> None:
        if self.mishap:
            force_setattr(self, "cause", "node_failure")
            force_setattr(self, "mishap", False)


class LogFile(Struct, frozen=True):
    """One of a task's two streams, or a file in its log folder."""

    name: str
    in_folder: bool
    size: int
    modified_ms: int
    dropped: tuple[int, int] = (0, 0)  # the offsets between which node.logs.limit has taken it


class FilePiece(Struct, frozen=True):
    """Part of a file in a task's log folder."""

    name: str
    data: bytes
    next_offset: int


class Tail(Struct, frozen=True, omit_defaults=True):
    """The end of one of a task's output streams."""

    data: bytes = b""  # at most `TAIL_BYTES`
    offset: int = 0  # as in `Read`


Tails = tuple[Tail, Tail]  # of stdout and stderr


class Message(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class ExtensionMessage(Message, frozen=True, tag="Aside"):
    """Passes either way between the two sides of an extension, such as YARN's."""

    body: bytes
    extension: str = "yarn"  # an agent of release 0.1.0 has no other, and does not name it


# From the agent.


class Report(Message, frozen=True):
    """The state of one container.

    Sent when it has been given a port, when its processes are gone, and with a `Ping` if its usage or output
    has changed.
    """

    attempt: Attempt
    exit: Exit | None = None  # None while it runs
    port: int | None = None
    usage: Usage = field(default_factory=Usage)
    ran_ms: int | None = None  # so far, by its node's clock, without the time that it was frozen
    tails: Tails | None = None  # with its end, unless that was a plain success; and now and then while it runs


class StepEnded(Message, frozen=True):
    """A step that `StartStep` began is over. The end of a container's main step is in its `Report`."""

    attempt: Attempt
    step: int
    exit: Exit
    usage: Usage = field(default_factory=Usage)


class Hello(Message, frozen=True):
    node: NodeSpec
    containers: tuple[Report, ...]  # all that are starting or running, and all that ended and are not yet `Noted`
    isolation: str  # what this node really gives, in a few words: 'cgroup v2', 'advisory'
    address: str  # at which other nodes reach this one; empty is wherever the link comes from
    only_user: str | None = None  # an agent without root runs this user's jobs alone, unless it shares its account
    cluster: str = ""  # from the last `Welcome` that it ever had
    epoch: int = 0
    problems: tuple[str, ...] = ()  # of its device plugins
    installation: str = ""  # the same after a reboot, and different for a copy of the agent's home
    boot: str = ""  # the same for all that share a kernel, and so a clock
    wall_ms: int = 0  # the time by that clock
    ended_steps: tuple[StepEnded, ...] = ()  # in those containers
    revision: int = 0


class NodeChanged(Message, frozen=True):
    node: NodeSpec
    problems: tuple[str, ...] = ()


class Unfit(Message, frozen=True):
    """Asks to be drained: the health script failed, launches keep failing, or a process will not die."""

    reason: str


class Health(Message, frozen=True):
    """What the scripts of `node.health.scripts` last found. The node is drained for as long as they complain."""

    complaint: str


class Leaving(Message, frozen=True):
    """Its machine is shutting down, and takes no more work until its next `Hello`."""


class Ping(Message, frozen=True):
    number: int


class OutputChunk(Message, frozen=True, tag="Output"):
    """Answers `Read`."""

    call: int
    stdout: bytes = b""
    stderr: bytes = b""
    ended: bool = False  # the process is gone, and nothing follows these bytes
    exit_code: int | None = None  # once ended
    # Add these to the next offsets, besides the lengths. They are 0 unless part of a log was dropped or overwritten.
    stdout_shift: int = 0
    stderr_shift: int = 0
    pieces: tuple[FilePiece, ...] = ()
    file_starts: tuple[int | None, int | None] = (None, None)  # where each stream begins, in a file of the user's


class LogListing(Message, frozen=True):
    """Answers `ListLogs`."""

    call: int
    files: list[LogFile]


class Done(Message, frozen=True):
    """Answers `Rescan`, `Write` and `StartStep`, and any call that fails."""

    call: int
    error: str = ""


# From the manager.


class Welcome(Message, frozen=True):
    """Renews the lease, counted from when `Hello` was sent."""

    cluster: str
    epoch: int  # grows with each manager that becomes the leader; an agent leaves one whose epoch it has seen passed
    lease_ms: int
    ping_ms: int  # ping this often, and dial again (the next address first) when a `Pong` is this late
    drained: bool = False
    abandoned: tuple[Attempt, ...] = ()  # of those in `Hello`: they may run elsewhere by now, so kill them first
    managers: int = 0  # how many could become the leader
    now_ms: int | None = None  # a time that has surely come, whatever the node's own clock says


class Rejected(Message, frozen=True):
    """The manager hangs up. The agent says why, and tries again later."""

    reason: str


class Pong(Message, frozen=True):
    """Renews the lease, counted from when that `Ping` was sent."""

    number: int


class ImageSetup(Struct, frozen=True):
    """What an extension's task needs in order to run in an image."""

    host_script: bytes  # runs first, outside the image, and ends by running its arguments
    own_mounts: tuple[VolumeMount, ...]  # the extension's
    asked_mounts: tuple[VolumeMount, ...]  # the job's, which the node's settings must allow


class Launch(Message, frozen=True, tag="Launch"):
    """Makes a container, unless the agent has it, and starts its main step. A failure is reported as its end."""

    attempt: Attempt
    epoch: int
    user: str
    program: Program
    size: Resources
    devices: tuple[tuple[str, str], ...] = ()  # kind and id; with under a whole GPU in `size`, others share it
    gang_devices: tuple[tuple[str, str], ...] = ()  # of all its gang's tasks on this node, by rank; it may open them
    arguments: tuple[str, ...] = ()  # this task's own, after the program's
    env: dict[str, str] = {}  # over the program's
    port_variables: tuple[str, ...] = ()  # if any: find one free port, set each of these to it, and report it
    stdin: str = ""  # a file of the user's to read
    stdout: str = ""  # a file of the user's to append to; empty is the container's own log
    stderr: str = ""  # may be the same file
    shared_files: tuple[str, ...] = ()  # those of the two that other tasks append to as well
    truncate: bool = False  # empties those of the two that are its own, before it starts
    extension: str = ""  # that is to complete it on the node
    extension_data: bytes = field(default=b"", name="aside")
    image_setup: ImageSetup | None = None  # added by that extension
    has_log_folder: bool = False  # the files in its `LOG_FOLDER` count as its output


class Warn(Message, frozen=True):
    """Sends the program's `warn_signal`, once for each number."""

    attempt: Attempt
    number: int = 0


class Signal(Message, frozen=True):
    """Sends a signal that a user asked for. Only SIGKILL is ever repeated."""

    attempt: Attempt
    number: int
    target: SignalTarget
    step: int | None = None  # the only parallel step that is to get it


class Stop(Message, frozen=True):
    """Asks the processes to end, and kills them after the grace. An unknown container is reported as ended."""

    attempt: Attempt
    grace_ms: int
    last_line: str = ""  # for the submitter's file of errors, once the task has ended


class Noted(Message, frozen=True):
    """The container's end is stored, and need not be reported again. Its logs stay until their retention is over."""

    attempt: Attempt


class Drained(Message, frozen=True):
    """While it is drained and empty, a node lets go of its drivers."""

    drained: bool


class Rescan(Message, frozen=True, tag="Look"):
    """Has the node look at its devices now, even if it has let go of its drivers. Any `NodeChanged` precedes `Done`."""

    call: int


class Call(Message, frozen=True):
    """Is answered once, by a message with the same `call`. Each may wait, and holds up no other message."""

    call: int
    attempt: Attempt
    step: int = field(name="session")  # 0 is the main step; any other was begun by `StartStep`


class Read(Call, frozen=True):
    """Asks for output. The reader sets the pace, so a flood or a stalled reader costs nobody else anything.

    Where the user's own files hold the output, offsets count from where this attempt began to append.
    """

    stdout_offset: int = 0
    stderr_offset: int = 0
    wait_ms: int = 0  # for a first byte or the end
    most_bytes: int = LARGEST_READ_BYTES  # of each stream, and of its log folder's files together
    file_offsets: dict[str, int] | None = None  # of those files, by name; None leaves them out


class ListLogs(Call, frozen=True):
    """Asks what logs a container has."""


class ReadLogFile(Call, frozen=True):
    """Asks for bytes of one of them, as they lie. They come in an `OutputChunk`'s `stdout`."""

    file: LogFile
    offset: int
    most_bytes: int


class Write(Call, frozen=True):
    """Gives input, and is answered once it has been taken."""

    data: bytes = b""
    close: bool = False  # the end of input; to a terminal, a hang-up
    window: Window | None = None
    offset: int | None = None  # of `data` in the input: if the agent has been given it before, it is not written again


class StartStep(Call, frozen=True, tag="Enter"):
    """Starts a further step in a running container, with its user, folder, environment, devices and limits.

    Its input is a pipe, or a terminal if there is a window. It is killed when it has had no `Read` for a minute,
    unless it is part of a `parallel` step: then the command starts that step's tasks, and waits for its reader.
    """

    argv: tuple[str, ...]
    window: Window | None = None
    parallel: bool = False
    ssh: bool = False  # the node's SSH server for tasks takes the place of the command


Answer = OutputChunk | LogListing | Done
FromAgent = Hello | Report | StepEnded | NodeChanged | Unfit | Health | Leaving | Ping | Answer | ExtensionMessage
FromManager = (
    Welcome
    | Rejected
    | Pong
    | Launch
    | Warn
    | Signal
    | Stop
    | Noted
    | Drained
    | Rescan
    | Read
    | ListLogs
    | ReadLogFile
    | Write
    | StartStep
    | ExtensionMessage
)

encode = msgpack.Encoder().encode
decode_from_agent = msgpack.Decoder(list[FromAgent]).decode
decode_from_manager = msgpack.Decoder(list[FromManager]).decode
