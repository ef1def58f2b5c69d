"""A master's asks, as what its job wants of the core."""

from collections import Counter
from collections.abc import Collection
from itertools import chain, islice, repeat

from msgspec.structs import astuple, replace

from treadle.model.errors import InputError
from treadle.model.expressions import Compare, Expression, Not, Or, Placement, all_of
from treadle.model.job import Place, Tasks
from treadle.model.syntax.placement import joined
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.constraints import label_in, placement_of
from treadle.yarn.manager.hosts import Hosts
from treadle.yarn.manager.records import Ask
from treadle.yarn.manager.sizes import Sizes
from treadle.yarn.wire.containers import Heartbeat
from treadle.yarn.wire.submission import ANYWHERE, ResourceRequest, SchedulingRequest

MOST_SORTS = 10_000
MOST_PLACES = 10_000  # named by one ask, or in a blacklist


class Asks:
    """Reads one heartbeat."""

    def __init__(self, application: YarnApplication, hosts: Hosts, sizes: Sizes, most_tasks: int) -> None:
        self._application = application
        self._session = application.session
        self._hosts = hosts
        self._sizes = sizes
        self._most_tasks = most_tasks

    def wants(self, beat: Heartbeat) -> list[Tasks]:
        """A master gives the whole number that it still lacks, and only when that has changed."""
        talk = self._session.talk
        if not (beat.asks or beat.scheduling_requests or (beat.blacklist and any(astuple(beat.blacklist)))):
            return []
        before = self.waiting()
        counts = Counter[str]()
        for tasks, count in before.items():
            counts[tasks.kind] += count
        on_the_way = Counter(ask.like.kind for ask in self._application.asks_of(talk.undelivered).values())
        told = [*filter(None, map(self._plain, beat.asks)), *map(self._constrained, beat.scheduling_requests)]
        for ask, count in told:
            counts[ask.like.kind] = max(0, count - on_the_way[ask.like.kind])
        if beat.blacklist:
            talk.blacklist = talk.blacklist.union(beat.blacklist.key[:MOST_PLACES]).difference(beat.blacklist.value)
        if counts.total() > self._most_tasks:
            raise InputError(f"{counts.total():,} containers are asked for; manager.max_tasks is {self._most_tasks:,}")
        after = {self._placed(ask): ask for ask in self._session.asks if counts[ask.like.kind]}
        changes = [tasks for tasks in before if tasks not in after]
        for tasks, ask in after.items():
            if (count := counts[tasks.kind]) != before.get(tasks):
                changes.append(replace(tasks, count=count, places=self._places(ask, count)))
        return changes

    def waiting(self) -> Counter[Tasks]:
        """How many of each like the core has yet to grant."""
        waiting, started = Counter[Tasks](), self._application.job.tasks
        for tasks, indexes in self._application.groups():
            left = tasks.count - tasks.withdrawn - sum(task in started for task in indexes)
            waiting[replace(tasks, count=0, places=(), withdrawn=0)] += left
        return +waiting

    def _plain(self, request: ResourceRequest) -> tuple[Ask, int] | None:
        """One that prefers a host comes in three: for the host, for its rack, and for anywhere, with the total."""
        ask = self._sort(request.request_id, Tasks(0, self._sizes.ours(request.size), priority=request.priority.value))
        if request.place == ANYWHERE:
            ask.only_near, ask.label = not request.relaxed, self._checked(request.label.strip())
            return ask, request.count
        ask.near.pop(request.place, None)
        if request.count > 0 and request.relaxed and len(ask.near) < MOST_PLACES:
            ask.near[request.place] = request.count
        return None

    def _constrained(self, request: SchedulingRequest) -> tuple[Ask, int]:
        registration = self._session.talk.registration
        assert registration
        general = [each.constraint for each in registration.constraints if {*each.tags} == {*request.tags}]
        own = Placement(tags=tuple(sorted(request.tags)))
        placement = joined([own, *map(placement_of, [request.constraint, *general])])
        like = Tasks(0, self._sizes.ours(request.sizing.size), priority=request.priority.value, placement=placement)
        ask = self._sort(request.request_id, like)
        ask.label = self._checked(label_in(placement.where))
        return ask, request.sizing.count

    def _sort(self, request_id: int, like: Tasks) -> Ask:
        asks, attempt = self._session.asks, self._session.attempt
        for ask in reversed(asks):
            if (ask.attempt, ask.request_id) == (attempt, request_id) and ask.like == replace(like, kind=ask.like.kind):
                return ask
        if len(asks) >= MOST_SORTS:
            raise InputError(f"an application may ask for at most {MOST_SORTS:,} different sorts of container")
        asks.append(Ask(replace(like, kind=f"ask {len(asks)}"), attempt, request_id))
        return asks[-1]

    def _checked(self, label: str) -> str:
        self._hosts.check_label(label)
        return "" if label == self._application.job.fact.spec.label else label

    def _placed(self, ask: Ask) -> Tasks:
        like = replace(ask.like, task_label=ask.label)
        rules = [self._any_of(ask.near)] if ask.only_near else []
        if self._session.talk.blacklist:
            rules.append(Not(self._any_of(self._session.talk.blacklist)))
        if not rules:
            return like
        return replace(like, placement=joined([like.placement or Placement(), Placement(all_of(rules))]))

    def _any_of(self, places: Collection[str]) -> Expression:
        racks = sorted(place for place in places if place.startswith("/"))
        nodes = sorted(self._hosts.named(set(places).difference(racks))) or sorted(places) or [""]
        by_name = Compare("node.name", "in", tuple(nodes))
        return Or((by_name, Compare("node.rack", "in", tuple(racks)))) if racks else by_name

    def _places(self, ask: Ask, count: int) -> tuple[Place, ...]:
        """The hosts that are wished for most come first."""
        hosts = [
            (node, wishes) for host, wishes in Counter(ask.near).most_common() for node in self._hosts.named([host])[:1]
        ]
        wished = chain.from_iterable(repeat(Place(node), wishes) for node, wishes in hosts)
        return tuple(islice(chain(wished, repeat(Place())), count)) if hosts else ()
