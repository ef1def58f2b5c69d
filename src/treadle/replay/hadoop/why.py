"""Why a job waits in YARN mode. Asking changes nothing."""

from treadle.core.scheduler.amount import ResourceSum, amount_of
from treadle.core.scheduler.records import Application, ResourceAsk, SchedulerNode
from treadle.model.reasons import KeptFor, NoNodes, NoRoom, Pending, Reason, ResourceShortage, Unfit, over_nodes
from treadle.model.resources import Resources
from treadle.replay.hadoop.placer import HeartbeatPlacer


def why_waiting(placer: HeartbeatPlacer, app: Application) -> list[Reason]:
    reasons: list[Reason] = []
    for ask in app.asks:
        found = [placer.policy.limit(ask, ask.size, ask.partition), _about_room(placer, ask)]
        reasons += [reason for reason in found if reason is not None] or [Pending("heartbeat")]
    return list(dict.fromkeys(reasons))


def _about_room(placer: HeartbeatPlacer, ask: ResourceAsk) -> Reason | None:
    nodes = placer.cluster.nodes.values()
    labelled = [node for node in nodes if node.partition == ask.partition]
    able = [node for node in labelled if placer.fits(ask.size, node.total)]
    if not able:
        counts: list[tuple[Unfit, int]] = [("label", len(nodes) - len(labelled)), ("size", len(labelled))]
        short = _short(placer, ask, [node.total for node in labelled])
        return NoNodes(len(nodes), ask.partition, False, tuple([each for each in counts if each[1]]), short)
    kept: Reason | None = None
    for node in able:
        if placer.fits(ask.size, node.free):
            if node.reserved is None or node.reserved.app is ask.app:
                return None
            kept = kept or KeptFor("job", node.reserved.app.id)
    short = _short(placer, ask, [node.free for node in able])
    return kept or NoRoom(ask.size.frozen(), 1, len(able), _most_free(able, ask), short, len(nodes) - len(able))


def _short(placer: HeartbeatPlacer, ask: ResourceAsk, rooms: list[ResourceSum]) -> tuple[ResourceShortage, ...]:
    """Of the resources that this scheduler looks at."""
    found = []
    for name, needed in ask.size.frozen().amounts().items():
        alone = amount_of(Resources.of({name: needed}))
        lacking = [room for room in rooms if needed > room.get(name) and not placer.fits(alone, room)]
        found += [ResourceShortage(name, 1, needed, max(0, room.get(name))) for room in lacking]
    return over_nodes(found)


def _most_free(nodes: list[SchedulerNode], ask: ResourceAsk) -> Resources:
    names = ask.size.frozen().amounts()
    return Resources.of({name: max([0] + [node.free.get(name) for node in nodes]) for name in names})
