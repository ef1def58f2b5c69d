"""One of Hadoop's policies, with treadle.toml's limits and its memory of past use laid over it."""

from treadle.core.policies.share.policy import SharePolicy
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import Policy, Visitor
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.facts import MemoFact
from treadle.model.job import JobSpec
from treadle.model.reasons import Limited
from treadle.model.resources import Resources
from treadle.model.status import QueueStatus


class ByPastUse(Visitor):
    """Keeps Hadoop's order of queues, and offers each queue's asks in the `share` policy's order."""

    def __init__(self, share: SharePolicy, visitor: Visitor) -> None:
        self._share = share
        self._visitor = visitor
        self._offered: set[str] = set()

    def take(self, ask: ResourceAsk) -> bool:
        queue = ask.app.queue
        if queue in self._offered:
            return False
        self._offered.add(queue)
        return self._share.queue(queue).offer(self._visitor)


class Overlay(Policy):
    """Asks both policies, and holds a job to the limits of each."""

    def __init__(self, base: Policy, share: SharePolicy) -> None:
        super().__init__(base.cluster)
        self._base = base
        self._share = share
        share.master_share = 1.0  # Hadoop's policies have limits of their own for masters
        share.scales.by_prediction = False  # and an order of their own for each user's jobs

    def route(self, spec: JobSpec) -> str:
        return self._base.route(spec)

    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        app = self._base.enrol(spec, queue, serial, submit_ms)
        self._share.open_accounts(app)
        return app

    def dismiss(self, app: Application) -> None:
        self._base.dismiss(app)
        self._share.dismiss(app)

    def round(self, app: Application, size: Resources) -> Resources:
        return self._share.round(app, self._base.round(app, size))

    def check_partition(self, app: Application, label: str) -> None:
        self._base.check_partition(app, label)

    def node_changed(self, node: SchedulerNode) -> None:
        self._base.node_changed(node)
        self._share.node_changed(node)

    def asked(self, ask: ResourceAsk, change: int) -> None:
        self._base.asked(ask, change)
        self._share.asked(ask, change)

    def charge(self, container: NodeContainer, sign: int) -> None:
        self._base.charge(container, sign)
        self._share.charge(container, sign)

    def offer(self, visitor: Visitor) -> bool:
        self._share.refresh()
        return self._base.offer(ByPastUse(self._share, visitor) if self._share.scales.half_life_ms else visitor)

    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        return self._base.limit(ask, size, partition) or self._share.limit(ask, size, partition)

    def owed(self, ask: ResourceAsk, size: ResourceSum) -> bool:
        return self._base.owed(ask, size)

    def may_lose(self, victim: NodeContainer, others: list[NodeContainer], ask: ResourceAsk) -> bool:
        return self._base.may_lose(victim, others, ask)

    def queues(self) -> list[QueueStatus]:
        return self._base.queues()

    def preempts(self) -> bool:
        return self._base.preempts()

    def take_memos(self) -> list[MemoFact]:
        return self._base.take_memos() + self._share.take_memos()

    def recall(self, memo: MemoFact) -> None:
        self._base.recall(memo)
        self._share.recall(memo)
