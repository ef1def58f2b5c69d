"""The `share` policy."""

from treadle.core.policies.share.accounts import UsageAccount
from treadle.core.policies.share.tree import Member, Queue
from treadle.core.policies.share.user_line import ShareMeter, UserLine
from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.paths import ROOT, Directory, lineage
from treadle.core.scheduler.policy import ClusterTotals, Policy, Visitor
from treadle.core.scheduler.records import Application, NodeContainer, ResourceAsk, SchedulerNode
from treadle.model.errors import Refused
from treadle.model.facts import MemoFact
from treadle.model.job import JobSpec
from treadle.model.reasons import Limited
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.settings.scheduler import QueueSettings
from treadle.model.status import QueueStatus
from treadle.words.amounts import amount


class JobAccounts:
    """Where one job is charged."""

    def __init__(self, queue: Queue, member: Member, user_line: UserLine, accounts: list[UsageAccount]) -> None:
        self.queue = queue
        self.member = member
        self.user_line = user_line
        self.accounts = accounts
        self.limited = [account for account in accounts if account.quota or account.max_jobs is not None]
        self.running = False

    def class_id(self, ask: ResourceAsk) -> object:
        # A limit on running jobs turns away only those that do not run yet.
        exempt = self.running and bool(self.limited)
        # Without predictions, each time limit is offered, as a shorter one may backfill.
        return (ask.family(), exempt) if self.queue.scales.by_prediction else (ask.class_id, ask.span_ms, exempt)


class SharePolicy(Policy):
    """Fair share: queues below their guarantee go first, and then whoever holds least for their weight."""

    def __init__(self, settings: Settings, cluster: ClusterTotals) -> None:
        super().__init__(cluster)
        self.master_share = float(settings.scheduler.master_share)
        self.scales = ShareMeter(cluster, settings.scheduler.half_life_ms, settings.scheduler.backfill == "easy")
        self._declared = settings.queues
        self._directory = Directory(settings.queues, settings.scheduler.create_queues)
        self._queues: dict[str, Queue] = {}
        self._job_accounts: dict[Application, JobAccounts] = {}
        self._user_lines: dict[str, list[UserLine]] = {}
        self._changed: dict[UsageAccount, None] = {}
        self._total = Resources()
        self._any_limited = False  # whether any job has ever been under a limit
        self._resized = True
        self._ordered_ms = 0
        self._root = self.queue(ROOT)
        for path in self._directory.leaves:
            self.queue(path)

    def queue(self, path: str) -> Queue:
        queue = self._queues.get(path)
        if queue is None:
            above = self.queue(path.rpartition(".")[0]) if path != ROOT else None
            queue = self._queues[path] = Queue(path, above, self._declared.get(path) or QueueSettings(), self.scales)
            self._resize(queue)
        return queue

    def route(self, spec: JobSpec) -> str:
        leaf = self._directory.leaf(spec.queue)
        names = [spec.user, *[f"@{group}" for group in spec.groups or ()]]
        for path in lineage(leaf):
            users = self._declared[path].users if path in self._declared else None
            if users is None or any(name in users for name in names):
                continue
            if spec.groups is not None or not any(name.startswith("@") for name in users):
                raise Refused(f"{spec.user} may not submit to {leaf} (queues.{path}.users)")
        return leaf

    def enrol(self, spec: JobSpec, queue: str, serial: int, submit_ms: int) -> Application:
        app = Application(spec, queue, serial, submit_ms)
        if app.priority > 0 and not spec.priority_granted:
            app.priority = min(app.priority, self._granted_priority(spec.user, queue))
            app.own_priority = (spec.priority or 0) - app.priority
        self.open_accounts(app)
        return app

    def _granted_priority(self, user: str, queue: str) -> int:
        """The most that counts against other users. A maximum is the admin's grant, and there is none by default."""
        rules = [self._declared[path] for path in lineage(queue) if path in self._declared]
        maximums = [each.user_max_priority.get(user, each.max_priority) for each in rules]
        return min([most for most in maximums if most is not None] or [0])

    def open_accounts(self, app: Application) -> None:
        queue = self.queue(app.queue)
        member = self._member(queue, app.user)
        user_line = member.lines.get(app.priority)
        if user_line is None:
            user_line = member.lines[app.priority] = UserLine(queue, self.scales, member.account, app.priority)
            self._user_lines.setdefault(app.user, []).append(user_line)
        accounts = []
        for each in queue.lineage:
            each.jobs += 1
            if each is queue or each.limits_user(app.user):
                accounts.append(self._member(each, app.user).account)
            accounts.append(each.account)
        charged = self._job_accounts[app] = JobAccounts(queue, member, user_line, accounts)
        self._any_limited = self._any_limited or bool(charged.limited)

    def dismiss(self, app: Application) -> None:
        for queue in self._job_accounts.pop(app).queue.lineage:
            queue.jobs -= 1

    def round(self, app: Application, size: Resources) -> Resources:
        """Refuses what a maximum could never allow. One in percent may, once the cluster has grown."""
        asked = amount_of(size)
        for account in self._job_accounts[app].limited:
            for resource, most in account.quota.amounts.items() if account.quota else ():
                if asked.get(resource) > most:
                    needed, allowed = amount(resource, asked.get(resource)), amount(resource, most)
                    raise Refused(f"a task needs {needed}, and {account.setting('maximum')} allows {allowed}")
        return size

    def node_changed(self, node: SchedulerNode) -> None:
        self._resized = True

    def asked(self, ask: ResourceAsk, change: int) -> None:
        charged = self._job_accounts[ask.app]
        charged.queue.waiting.add(ask.size, change)
        if not ask.pending:
            charged.user_line.leave(ask, charged.class_id(ask))
        elif ask.pending == change:
            charged.user_line.enter(ask, charged.class_id(ask))

    def charge(self, container: NodeContainer, sign: int) -> None:
        app = container.app
        charged = self._job_accounts[app]
        for account in charged.accounts:
            if self.scales.half_life_ms:
                account.past_share = account.past(self.cluster.total, self.cluster.now_ms, self.scales.half_life_ms)
                account.past_ms = self.cluster.now_ms
                self._changed[account] = None
            account.used.add(container.size, sign)
            if container.ask.for_master:
                account.masters.add(container.size, sign)
                if sign > 0:
                    account.led[app] = None
                else:
                    del account.led[app]
        if charged.running != (len(app.containers) > 0):
            self._toggle_running(app, charged)
        for user_line in charged.member.lines.values():
            user_line.reconsider()
        for queue in charged.queue.lineage:
            queue.reconsider()

    def _toggle_running(self, app: Application, charged: JobAccounts) -> None:
        moving = app.asks if charged.limited else []
        for ask in moving:
            charged.user_line.leave(ask, charged.class_id(ask))
        charged.running = not charged.running
        for ask in moving:
            charged.user_line.enter(ask, charged.class_id(ask))
        if app.asks:
            charged.user_line.unrank()
        for account in charged.accounts:
            account.running_jobs += 1 if charged.running else -1

    def predictions_changed(self, user: str) -> None:
        for user_line in self._user_lines[user]:
            user_line.forget_turns()

    def offer(self, visitor: Visitor) -> bool:
        self.refresh()
        self.scales.rank(self._user_lines)
        return self._root.offer(visitor)

    def may_limit(self, ask: ResourceAsk) -> bool:
        return ask.for_master or (self._any_limited and bool(self._job_accounts[ask.app].limited))

    def limit(self, ask: ResourceAsk, size: ResourceSum, partition: str) -> Limited | None:
        if not self.may_limit(ask):
            return None
        charged = self._job_accounts[ask.app]
        self.refresh()
        for account in charged.limited:
            limited = account.limit(size, not charged.running)
            if limited is None and ask.for_master:
                limited = account.master_limit(ask.app, size, account.maximum, self.master_share)
            if limited is not None:
                return limited
        if not ask.for_master:
            return None
        return self._root.account.master_limit(ask.app, size, self._total.amounts(), self.master_share)

    def limit_on_new(self, spec: JobSpec, size: ResourceSum) -> Limited | None:
        self.refresh()
        for queue in [self._queues[path] for path in lineage(self.route(spec)) if path in self._queues]:
            own = (queue.members.get(spec.user) or Member(queue, spec.user)).account
            own.resize(self._total)
            if limited := own.limit(size, True) or queue.account.limit(size, True):
                return limited
        return None

    def owed(self, ask: ResourceAsk, size: ResourceSum) -> bool:
        return self._creditor(ask, size) is not None

    def may_lose(self, victim: NodeContainer, others: list[NodeContainer], ask: ResourceAsk) -> bool:
        creditor = self._creditor(ask, ask.size)
        losers = self._job_accounts[victim.app].queue.lineage
        if creditor is None or creditor in losers:
            return False
        for queue in losers:
            if queue.guarantee and queue not in creditor.lineage:
                left = queue.account.used.copy()
                for other in others:
                    if queue in self._job_accounts[other.app].queue.lineage:
                        left.add(other.size, -1)
                if queue.filled(left) <= 1.0 and queue.filled(victim.size):
                    return False
        return True

    def _creditor(self, ask: ResourceAsk, size: ResourceSum) -> Queue | None:
        """The nearest queue whose guarantee covers this much more."""
        self.refresh()
        for queue in self._job_accounts[ask.app].queue.lineage:
            if queue.guarantee and queue.filled(size):
                after = queue.account.used.copy()
                after.add(size)
                if queue.filled(after) <= 1.0:
                    return queue
        return None

    def guarantees(self) -> bool:
        return any(settings.guarantee for settings in self._declared.values())

    def queues(self) -> list[QueueStatus]:
        self.refresh()
        waiting = {queue: ResourceSum() for queue in self._queues.values()}
        for queue in self._queues.values():
            for each in queue.lineage:
                waiting[each].add(queue.waiting)
        return [self._status(each, waiting[each]) for each in sorted(waiting, key=lambda each: each.path.split("."))]

    def _status(self, queue: Queue, waiting: ResourceSum) -> QueueStatus:
        maximum = self._total.amounts()
        for each in queue.lineage:
            for resource, most in each.account.maximum.items():
                maximum[resource] = min(most, maximum.get(resource, 0))
        account = queue.account
        return QueueStatus(
            queue.path,
            self._total if queue is self._root else Resources.of(queue.guarantee),
            Resources.of(maximum),
            account.used.frozen(),
            waiting.frozen(),
            account.running_jobs,
            queue.jobs - account.running_jobs,
        )

    def take_memos(self) -> list[MemoFact]:
        memos = [MemoFact(account.memo_key(), (account.past_share, account.past_ms)) for account in self._changed]
        self._changed.clear()
        return memos

    def recall(self, memo: MemoFact) -> None:
        topic, *names = memo.key.split("\n", 2)
        if topic == "use":
            queue = self.queue(names[0])
            account = self._member(queue, names[1]).account if names[1:] else queue.account
            account.past_share, account.past_ms = float(memo.figures[0]), int(memo.figures[1])
            self._resized = True

    def refresh(self) -> None:
        """Catches up with a cluster of another size, and with the fading of past use."""
        if self._resized:
            self._total = self.cluster.total.frozen()
            for queue in self._queues.values():
                self._resize(queue)
            for user in self._user_lines:
                self.predictions_changed(user)  # a job's turn depends on its share of the cluster
        elif not self.scales.half_life_ms or self._ordered_ms == self.cluster.now_ms:
            return
        self._resized = False
        self._ordered_ms = self.cluster.now_ms
        self._root.reorder()

    def _resize(self, queue: Queue) -> None:
        guarantee = queue.settings.guarantee.of(self._total) if queue.settings.guarantee else {}
        queue.guarantee = {resource: due for resource, due in guarantee.items() if due}
        for account in [queue.account, *[member.account for member in queue.members.values()]]:
            account.resize(self._total)

    def _member(self, queue: Queue, user: str) -> Member:
        member = queue.members.get(user)
        if member is None:
            member = queue.members[user] = Member(queue, user)
            member.account.resize(self._total)
        return member
