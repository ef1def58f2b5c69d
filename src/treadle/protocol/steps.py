"""What `srun` asks of the manager. A parallel step is one command on each of its nodes, which starts the tasks there.

The manager finds the step room, and carries those commands' input and output without looking into them.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

from treadle.model.bounds import Amount, Name, Text
from treadle.model.facts import EndCause, JobState, StopCause
from treadle.model.steps import Claim, StepShape
from treadle.protocol.batch import BatchJob
from treadle.protocol.request import POLL_MS, Request


class HeldNode(Struct, frozen=True):
    """What a batch job holds of one node."""

    name: str
    address: str
    cpus: int
    gpus: int
    gres: dict[str, frozenset[str]] = {}  # by name, as 'gpu' or 'fpga': the words of type that all of them answer to


class Holdings(Struct, frozen=True):
    """A batch job, and its nodes. It has none unless it is running."""

    job: str
    name: str
    user: str
    state: JobState
    message: str  # why it waits, or why it ended
    batch: BatchJob
    partition: str
    array: tuple[str, int] | None = None  # its array's id, and its index
    attempt: int = 0
    nodes: tuple[HeldNode, ...] = ()
    in_image: bool = False


class FindHoldings(Request[Holdings], frozen=True):
    """Gives a batch job's nodes. If it is waiting, the answer can wait a few seconds for its start."""

    job: Name
    wait_ms: Annotated[int, Meta(ge=0, le=POLL_MS)] = 0


class StepWaits(Struct, frozen=True, tag=True):
    """Other steps have the room that it needs."""


class StepPlaced(Struct, frozen=True, tag=True):
    id: int
    claims: tuple[Claim, ...]


class StepOutput(Struct, frozen=True, tag=True):
    """What its command on one node has written. With nothing in it, this only shows that the manager is there."""

    node: int = 0
    data: bytes = b""


class StepPartEnded(Struct, frozen=True, tag=True):
    """Follows the last output from that node."""

    node: int
    cause: EndCause | StopCause | None
    errors: str  # that its command wrote, or why it could not be read


StepEvent = StepWaits | StepPlaced | StepOutput | StepPartEnded


class RunStep(Request[StepEvent], frozen=True):
    """Starts a parallel step once it has room, and streams its output. Sent again, it follows the same step.

    The step is killed if nobody has followed it for a while, unless an outage may be to blame.
    """

    job: Name
    attempt: Amount
    key: Annotated[Name, Meta(min_length=1)]
    name: Name
    command: Text  # for people
    argv: Annotated[tuple[Text, ...], Meta(min_length=1)]  # of the command on each node
    shape: StepShape
    offsets: dict[Amount, Amount] = field(default_factory=dict)  # by node: how much of its output has been received


class StepInput(Struct, frozen=True):
    node: Amount
    offset: Amount  # how much input came before
    data: bytes


class WriteStep(Request[list[bool]], frozen=True):
    """Gives input to a parallel step's commands, or kills the step. False means not taken yet, so send it again."""

    job: Name
    key: Name
    inputs: Annotated[tuple[StepInput, ...], Meta(max_length=10_000)] = ()
    kill: bool = False
