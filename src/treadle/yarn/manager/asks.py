"""Turns a master's asks, with their locality and placement constraints, into tasks of its job."""

from collections import Counter
from collections.abc import Collection
from itertools import chain, islice, repeat

from msgspec import ValidationError, convert
from msgspec.structs import astuple, replace

from treadle.model.attributes import ADMIN_PREFIX
from treadle.model.errors import InputError
from treadle.model.expressions import (
    MAX_DEPTH,
    AffinityRule,
    And,
    Compare,
    Either,
    Expression,
    Not,
    Or,
    Placement,
    all_of,
)
from treadle.model.job import Place, Tasks
from treadle.model.syntax.placement import joined
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.contexts import check_execution_type
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.manager.records import AskRecord
from treadle.yarn.manager.sizes import ResourceConverter
from treadle.yarn.wire.containers import AllocateRequest
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.proto import decode
from treadle.yarn.wire.submission import (
    ANYWHERE,
    PlacementConstraint,
    PlacementConstraintTarget,
    ResourceRequest,
    SchedulingRequest,
    SimplePlacementConstraint,
)

MOST_ASKS = 10_000
MOST_PLACES = 10_000  # named by one ask, or in a blacklist
_ATTRIBUTE, _SELF = 1, 3
_AND, _DELAYED_OR = 1, 3
_EQUALS, _DIFFERS = 2, 3
_PARTITION = "yarn_node_partition/"
_LABEL = "node.label"
_UNBOUNDED = 2**31 - 1


class AskTranslator:
    """Turns the asks of one `allocate` call into changes of the job's waiting tasks."""

    def __init__(
        self, application: YarnApplication, hosts: YarnNodes, sizes: ResourceConverter, most_tasks: int
    ) -> None:
        self._application = application
        self._record = application.record
        self._hosts = hosts
        self._sizes = sizes
        self._most_tasks = most_tasks

    def wants(self, heartbeat: AllocateRequest) -> list[Tasks]:
        """The new counts. A master sends the total that it still lacks of a sort, and only when that changes."""
        master_state = self._record.master_state
        if not (
            heartbeat.asks
            or heartbeat.scheduling_requests
            or (heartbeat.blacklist and any(astuple(heartbeat.blacklist)))
        ):
            return []
        before = self.waiting()
        counts = Counter[str]()
        for tasks, count in before.items():
            counts[tasks.kind] += count
        on_the_way = Counter(ask.like.kind for ask in self._application.asks_of(master_state.undelivered).values())
        told = [*filter(None, map(self._plain, heartbeat.asks)), *map(self._constrained, heartbeat.scheduling_requests)]
        for ask, count in told:
            counts[ask.like.kind] = max(0, count - on_the_way[ask.like.kind])
        if heartbeat.blacklist:
            master_state.blacklist = master_state.blacklist.union(heartbeat.blacklist.key[:MOST_PLACES]).difference(
                heartbeat.blacklist.value
            )
        if counts.total() > self._most_tasks:
            raise InputError(f"{counts.total():,} containers are asked for; manager.max_tasks is {self._most_tasks:,}")
        after = {self._placed(ask): ask for ask in self._record.asks if counts[ask.like.kind]}
        changes = [tasks for tasks in before if tasks not in after]
        for tasks, ask in after.items():
            if (count := counts[tasks.kind]) != before.get(tasks):
                changes.append(replace(tasks, count=count, places=self._places(ask, count)))
        return changes

    def waiting(self) -> Counter[Tasks]:
        """How many tasks of each sort the core has yet to grant."""
        waiting, started = Counter[Tasks](), self._application.job.tasks
        for tasks, indexes in self._application.groups():
            left = tasks.count - tasks.withdrawn - sum(task in started for task in indexes)
            waiting[replace(tasks, count=0, places=(), withdrawn=0)] += left
        return +waiting

    def _plain(self, request: ResourceRequest) -> tuple[AskRecord, int] | None:
        """An ask for a host comes as three requests: the host, its rack, and ANYWHERE, which has the total."""
        check_execution_type(request.execution)
        ask = self._find_or_add(
            request.request_id, Tasks(0, self._sizes.from_yarn(request.size), priority=request.priority.value)
        )
        if request.place == ANYWHERE:
            ask.only_near, ask.label = not request.relaxed, self._checked(request.label.strip())
            return ask, request.count
        ask.near.pop(request.place, None)
        if request.count > 0 and request.relaxed and len(ask.near) < MOST_PLACES:
            ask.near[request.place] = request.count
        return None

    def _constrained(self, request: SchedulingRequest) -> tuple[AskRecord, int]:
        registration = self._record.master_state.registration
        assert registration
        check_execution_type(request.execution)
        general = [each.constraint for each in registration.constraints if {*each.tags} == {*request.tags}]
        own = Placement(tags=tuple(sorted(request.tags)))
        placement = joined([own, *map(placement_of, [request.constraint, *general])])
        like = Tasks(
            0, self._sizes.from_yarn(request.sizing.size), priority=request.priority.value, placement=placement
        )
        ask = self._find_or_add(request.request_id, like)
        ask.label = self._checked(label_in(placement.where))
        return ask, request.sizing.count

    def _find_or_add(self, request_id: int, like: Tasks) -> AskRecord:
        asks, attempt = self._record.asks, self._record.attempt
        for ask in reversed(asks):
            if (ask.attempt, ask.request_id) == (attempt, request_id) and ask.like == replace(like, kind=ask.like.kind):
                return ask
        if len(asks) >= MOST_ASKS:
            raise InputError(f"an application may ask for at most {MOST_ASKS:,} different sorts of container")
        asks.append(AskRecord(replace(like, kind=f"ask {len(asks)}"), attempt, request_id))
        return asks[-1]

    def _checked(self, label: str) -> str:
        self._hosts.check_label(label)
        return "" if label == self._application.job.fact.spec.label else label

    def _placed(self, ask: AskRecord) -> Tasks:
        like = replace(ask.like, task_label=ask.label)
        rules = [self._any_of(ask.near)] if ask.only_near else []
        if self._record.master_state.blacklist:
            rules.append(Not(self._any_of(self._record.master_state.blacklist)))
        if not rules:
            return like
        return replace(like, placement=joined([like.placement or Placement(), Placement(all_of(rules))]))

    def _any_of(self, places: Collection[str]) -> Expression:
        racks = sorted(place for place in places if place.startswith("/"))
        nodes = sorted(self._hosts.named(set(places).difference(racks))) or sorted(places) or [""]
        by_name = Compare("node.name", "in", tuple(nodes))
        return Or((by_name, Compare("node.rack", "in", tuple(racks)))) if racks else by_name

    def _places(self, ask: AskRecord, count: int) -> tuple[Place, ...]:
        """The hosts that are wished for most come first."""
        hosts = [
            (node, wishes) for host, wishes in Counter(ask.near).most_common() for node in self._hosts.named([host])[:1]
        ]
        wished = chain.from_iterable(repeat(Place(node), wishes) for node, wishes in hosts)
        return tuple(islice(chain(wished, repeat(Place())), count)) if hosts else ()


def placement_of(constraint: PlacementConstraint, depth: int = 1) -> Placement:
    if depth > MAX_DEPTH:
        raise InputError(f"the constraint is nested more than {MAX_DEPTH} deep")
    if simple := constraint.simple:
        return joined([_rule(simple, target) for target in simple.targets])
    if not constraint.composite:
        return Placement()
    if constraint.composite.type == _DELAYED_OR or constraint.composite.timed_parts:
        raise InputError("Treadle has no delayed 'or' of constraints; use a plain one")
    parts = tuple(placement_of(decode(PlacementConstraint, each), depth + 1) for each in constraint.composite.parts)
    if constraint.composite.type == _AND or len(parts) < 2:
        return joined(parts)
    if any(part.affinity or not part.where for part in parts):
        return Placement(affinity=(Either(parts),))
    return Placement(Or(tuple(part.where for part in parts if part.where)))


def label_in(where: Expression | None) -> str:
    """The one label that every node must have, if any."""
    if isinstance(where, And):
        return max(map(label_in, where.parts))
    if isinstance(where, Compare) and where.name == _LABEL and len(where.values) == 1:
        return where.values[0]
    return ""


def _rule(simple: SimplePlacementConstraint, target: PlacementConstraintTarget) -> Placement:
    if target.type == _SELF:
        raise InputError("a constraint's target is an allocation tag or a node attribute, and cannot be SELF")
    if not target.values:
        raise InputError(f"the constraint on {target.key or 'tags'} names no value")
    if target.type == _ATTRIBUTE:
        if target.key == _PARTITION and not any(target.values):
            return Placement()
        name = target.key if "/" in target.key else f"{ADMIN_PREFIX}/{target.key}"
        test = Compare(_LABEL if name == _PARTITION else name, "in", tuple(sorted(target.values)))
        # Hadoop's targetNotIn has no operator, and says 'at most 0'. A partition in it is still one to run in.
        shunned = simple.operator != _EQUALS and simple.most == 0 and name != _PARTITION
        return Placement(Not(test) if simple.operator == _DIFFERS or shunned else test)
    among, _, owner = (target.key or "self").partition("/")
    if among == "app-id":
        owner = str(ApplicationId.parse(owner).number)
    rule = {"scope": simple.scope.lower(), "among": among, "least": simple.least, "owner": owner}
    rule["most"] = None if simple.most >= _UNBOUNDED else simple.most
    try:
        return Placement(affinity=tuple(convert(rule | {"tag": tag}, AffinityRule) for tag in sorted(target.values)))
    except ValidationError:
        raise InputError(f"there is no scope {simple.scope!r} or no namespace {among!r}") from None
