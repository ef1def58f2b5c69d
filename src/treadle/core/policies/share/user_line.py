"""The order of one user's waiting jobs: short and small ones first, and each in the end by its age."""

from heapq import heapify, heappop, heappush
from math import sqrt
from typing import Final

from treadle.core.policies.share.accounts import UsageAccount
from treadle.core.policies.share.family import Family
from treadle.core.policies.share.ordering import Schedulable, earlier, place_of
from treadle.core.scheduler.policy import ClusterTotals, Visitor
from treadle.core.scheduler.records import NEVER, Application, ResourceAsk

HOUR_MS: Final = 3_600_000
YIELDING_MS: Final = 16 * HOUR_MS  # how long a job that needs the whole cluster for an hour lets later ones go first
AGED_MS: Final = 48 * HOUR_MS  # after this it yields to none, however many came soon after it
IN_VIEW: Final = 32  # so many of a user's first asks go by their predictions


class ShareMeter:
    """Measures an account's dominant share now, plus its decayed past use."""

    def __init__(self, cluster: ClusterTotals, half_life_ms: int, by_arrival: bool) -> None:
        self.cluster = cluster
        self.half_life_ms = half_life_ms
        self.by_arrival = by_arrival  # users' shares do not count, as in plain EASY
        self.by_prediction = not by_arrival
        self.unranked: dict[UserLine, None] = {}
        self.next_aged_ms = NEVER  # no job in view becomes aged before this

    def share(self, account: UsageAccount) -> float:
        share = account.used.dominant_share(self.cluster.total)
        if self.half_life_ms:
            share += account.past(self.cluster.total, self.cluster.now_ms, self.half_life_ms)
        return share

    def rank(self, lines: "dict[str, list[UserLine]]") -> None:
        """Brings the order of users' jobs up to date."""
        if self.next_aged_ms <= self.cluster.now_ms:
            self.next_aged_ms = NEVER
            for user_lines in lines.values():
                for user_line in user_lines:
                    user_line.forget_turns()
        if self.unranked:
            for user_line in self.unranked:
                user_line.rank()
            self.unranked.clear()

    def turn_ms(self, ask: ResourceAsk) -> int:
        """Its submission, put off by the root of its work. Jobs go in order of this, so that none waits for ever."""
        aged_ms = ask.app.submit_ms + AGED_MS
        if aged_ms <= self.cluster.now_ms:
            return ask.app.submit_ms
        self.next_aged_ms = min(self.next_aged_ms, aged_ms)
        cluster_hours = ask.share_of(self.cluster.total) * float(ask.expected_span_ms()) / float(HOUR_MS)
        return ask.app.submit_ms + int(float(YIELDING_MS) * sqrt(cluster_hours))


class UserLine(Schedulable):
    """A user's jobs of one priority. Priority comes first in a queue, and then whoever holds the least."""

    def __init__(self, queue: Schedulable, scales: ShareMeter, account: UsageAccount, priority: int) -> None:
        super().__init__(queue)
        self.tier = -priority
        self.account = account
        self.scales = scales
        self._classes: dict[object, Family] = {}
        self._asks: list[ResourceAsk] = []  # in order of submission
        self._ranked: list[ResourceAsk] = []  # the first of them, by turn
        self._turns_ms: dict[ResourceAsk, int] = {}  # of those in view, until their predictions change
        self._fronts: list[ResourceAsk] = []  # those of the rest that are offered
        self._fronts_version = -1  # of the layout for which they were found, or -1 if asks have come or gone since

    def assess(self) -> None:
        self.standing = self.scales.share(self.account)

    def offer(self, visitor: Visitor) -> bool:
        """Past those in view, only the front of each family is offered."""
        if not self.scales.by_prediction:
            return super().offer(visitor)
        return _offer(self._ranked, visitor) or (len(self._asks) > IN_VIEW and _offer(self._past_view(), visitor))

    def _past_view(self) -> list[ResourceAsk]:
        if self._fronts_version != self.scales.cluster.layout_version:
            self._fronts_version, self._fronts = self.scales.cluster.layout_version, []
            last = self._asks[IN_VIEW - 1]
            for members in self.line:
                assert isinstance(members, Family)
                for ask in members.front():
                    if earlier(last, ask):
                        self._fronts.append(ask)
        return self._fronts

    def enter(self, ask: ResourceAsk, class_id: object) -> None:
        members = self._classes.get(class_id)
        if members is None:
            members = self._classes[class_id] = Family(self, self.scales.cluster)
        members.enter(ask)
        index = place_of(ask, self._asks)
        self._asks.insert(index, ask)
        self._changed_at(index)

    def leave(self, ask: ResourceAsk, class_id: object) -> None:
        members = self._classes[class_id]
        members.leave(ask)
        if not members.asks:
            del self._classes[class_id]
        index = place_of(ask, self._asks)
        del self._asks[index]
        self._turns_ms.pop(ask, None)
        self._changed_at(index)

    def _changed_at(self, index: int) -> None:
        self._fronts_version = -1
        if index < IN_VIEW:
            self.unrank()

    def forget_turns(self) -> None:
        self._turns_ms.clear()
        self.unrank()

    def unrank(self) -> None:
        if self.scales.by_prediction and (self._asks or self._ranked):
            self.scales.unranked[self] = None

    def rank(self) -> None:
        """A job's asks share the turn of its first. An ask is left out if an earlier one, no longer, is its like."""
        turns: list[tuple[int, int, int]] = []
        app: Application | None = None
        turn_ms = 0
        for index in range(min(len(self._asks), IN_VIEW)):
            ask = self._asks[index]
            if ask.app is not app:
                app, turn_ms = ask.app, self._turns_ms.get(ask, NEVER)
                if turn_ms == NEVER:
                    turn_ms = self._turns_ms[ask] = self.scales.turn_ms(ask)
            turns.append((-ask.app.own_priority, turn_ms, index))
        turns.sort()
        self._ranked = []
        likes: dict[int, ResourceAsk] = {}
        for _, _, index in turns:
            ask = self._asks[index]
            like = likes.get(ask.class_id)
            if like is None or not _speaks_for(like, ask):
                likes[ask.class_id] = ask
                self._ranked.append(ask)
        self.turn_ms = turns[0][1] if turns else 0
        self.reconsider()


def _offer(asks: list[ResourceAsk], visitor: Visitor) -> bool:
    for ask in asks:  # noqa: SIM110 (a plain loop compiles to faster code)
        if visitor.take(ask):
            return True
    return False


def _speaks_for(ask: ResourceAsk, later: ResourceAsk) -> bool:
    """Whether the later ask of the same class could start only if this one could."""
    if bool(ask.app.containers) != bool(later.app.containers):  # a limit on running jobs tells them apart
        return False
    return ask.span_ms <= later.span_ms and ask.expected_span_ms() <= later.expected_span_ms()


def offer_by_arrival(lines: list[Schedulable], visitor: Visitor) -> bool:
    """Merges the users' lines of one queue, by priority and then in order of submission."""
    heads = [(line.tier, line.line[0].oldest, number, 0) for number, line in enumerate(lines)]
    heapify(heads)
    while heads:
        tier, _, number, position = heappop(heads)
        classes = lines[number].line
        if classes[position].offer(visitor):
            return True
        if position + 1 < len(classes):
            heappush(heads, (tier, classes[position + 1].oldest, number, position + 1))
    return False
