"""The queues, the users in them, and how each stands against its siblings."""

from treadle.core.policies.share.accounts import UsageAccount
from treadle.core.policies.share.ordering import Schedulable
from treadle.core.policies.share.user_line import ShareMeter, UserLine, offer_by_arrival
from treadle.core.scheduler.amount import ResourceSum
from treadle.core.scheduler.policy import Visitor
from treadle.model.settings.scheduler import QueueSettings


class Queue(Schedulable):
    """One queue of the tree, with its account, its guarantee and its users."""

    def __init__(self, path: str, above: "Queue | None", settings: QueueSettings, scales: ShareMeter) -> None:
        super().__init__(above)
        self.path = path
        self.settings = settings
        self.scales = scales
        self.weight = float(settings.weight)
        self.lineage: list[Queue] = [self, *(above.lineage if above else [])]
        self.account = UsageAccount(path, None, settings.maximum, settings.max_running_jobs)
        self.guarantee: dict[str, int] = {}
        self.members: dict[str, Member] = {}
        self.waiting = ResourceSum()
        self.jobs = 0

    def offer(self, visitor: Visitor) -> bool:
        if self.scales.by_arrival and self.line and isinstance(self.line[0], UserLine):
            return offer_by_arrival(self.line, visitor)
        return super().offer(visitor)

    def assess(self) -> None:
        """A queue below its guarantee goes first, the furthest below first of all."""
        filled = self.filled(self.account.used) if self.guarantee else 1.0
        self.tier = 0 if filled < 1.0 else 1
        self.standing = filled if filled < 1.0 else self.scales.share(self.account) / self.weight

    def limits_user(self, user: str) -> bool:
        settings = self.settings
        named = user in settings.maximum_by_user or user in settings.max_running_jobs_by_user
        return named or settings.user_maximum is not None or settings.user_max_running_jobs is not None

    def filled(self, amount: ResourceSum) -> float:
        """The largest part that this is of anything in its guarantee."""
        return max([float(amount.get(resource)) / float(due) for resource, due in self.guarantee.items()])


class Member:
    """One user in one queue."""

    def __init__(self, queue: Queue, user: str) -> None:
        settings = queue.settings
        maximum = settings.maximum_by_user.get(user, settings.user_maximum)
        max_jobs = settings.max_running_jobs_by_user.get(user, settings.user_max_running_jobs)
        self.account = UsageAccount(queue.path, user, maximum, max_jobs)
        if user in settings.maximum_by_user:
            self.account.set_by_name.append("maximum")
        if user in settings.max_running_jobs_by_user:
            self.account.set_by_name.append("max_running_jobs")
        self.lines: dict[int, UserLine] = {}  # by priority
