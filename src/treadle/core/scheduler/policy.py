"""What a policy must answer. It keeps the accounts of queues and users, and never picks a node."""

from abc import ABC, abstractmethod

from treadle.core.scheduler.amount import NOTHING, ResourceSum
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.facts import MemoFact
from treadle.model.job import JobSpec
from treadle.model.reasons import Limited
from treadle.model.resources import Resources
from treadle.model.status import QueueStatus


class ClusterTotals:
    """The nodes and their sums, which the ledger keeps and policies read."""

    def __init__(self, now_ms: int = 0) -> None:
        self.now_ms = now_ms
        self.nodes: dict[str, SchedulerNode] = {}  # up or not, in order of joining
        self.total = ResourceSum()  # of the nodes that are up
        self.used = ResourceSum()
        self.layout_version = 0  # changes whenever the `reach` of an ask may have
        self.partitions: dict[str, ResourceSum] = {}  # `total` by partition; the default one is ""

    def total_of(self, partition: str) -> ResourceSum:
        return self.partitions.get(partition, NOTHING)


class Visitor(ABC):
    """Is shown the waiting asks in a policy's order."""

    @abstractmethod
    def take(self, ask: ResourceAsk) -> bool:
        """Tries to serve the ask. True ends the offer; until then, no account has changed."""


class Policy(ABC):
    """The order of asks, and the limits on them. The native placer serves any policy."""

    def __init__(self, cluster: ClusterTotals) -> None:
        self.cluster = cluster

    # Jobs coming and going.

    @abstractmethod
    def route(self, spec: JobSpec) -> str:
        """The path of the leaf queue that a new job goes to. Raises Refused if it may not come in."""

    @abstractmethod
    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        """Opens the account of a job that `route` let in, now or before a rebuild. Makes the queue if it must."""

    @abstractmethod
    def dismiss(self, app: Application) -> None:
        """Closes the account of a job that holds nothing and asks for nothing."""

    @abstractmethod
    def round(self, app: Application, size: Resources) -> Resources:
        """The size that is really granted. Raises Refused if the job may never have it."""

    def check_partition(self, app: Application, label: str) -> None:
        """Raises Refused if no container of the job may ask for this label."""
        return

    # Told by the ledger, after it has changed its own sums.

    @abstractmethod
    def node_changed(self, node: SchedulerNode) -> None:
        """A node came up, went down, or changed its size or partition."""

    @abstractmethod
    def asked(self, ask: ResourceAsk, change: int) -> None:
        """`ask.pending` moved by `change`."""

    @abstractmethod
    def charge(self, container: NodeContainer, sign: int) -> None:
        """A grant or a reservation began (+1) or ended (-1)."""

    def predictions_changed(self, user: str) -> None:
        """The user's asks may now be expected to run longer, or shorter."""
        return

    # Asked by the native placer. None of these changes an account.

    @abstractmethod
    def offer(self, visitor: Visitor) -> bool:
        """Offers every pending ask, best first, until one is taken.

        Once one of a user's asks in a queue is turned down, their later asks of the same class there may be skipped.
        """

    @abstractmethod
    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        """What keeps the job from holding this much more in the partition, not counting its own reservations."""

    @abstractmethod
    def owed(self, ask: ResourceAsk, size: ResourceSum) -> bool:
        """Whether the job's queue would still be within its guarantee with this much more."""

    @abstractmethod
    def may_lose(self, victim: NodeContainer, others: list[NodeContainer], ask: ResourceAsk) -> bool:
        """Whether the victim, on top of these others, may be preempted to give the ask's queue its guarantee."""

    @abstractmethod
    def queues(self) -> list[QueueStatus]:
        """Every queue, parents before their children."""

    def may_limit(self, ask: ResourceAsk) -> bool:
        """Is false only if `limit` would find nothing, whatever the size."""
        return True

    def limit_on_new(self, spec: JobSpec, size: ResourceSum) -> Limited | None:
        """What would stop a job that is not yet submitted, if that is known without entering it. May raise Refused."""
        return None

    def preempts(self) -> bool:
        """Whether the policy's own settings switch on preemption for guarantees."""
        return False

    def guarantees(self) -> bool:
        """Whether `owed` can ever be true."""
        return True

    def take_memos(self) -> list[MemoFact]:
        """What has changed, of the figures that do not follow from the jobs and nodes."""
        return []

    def recall(self, memo: MemoFact) -> None:
        """Takes back a memo, once the jobs are rebuilt. It may be someone else's."""
        return
