"""Why a job waits in YARN mode. Asking changes nothing."""

from treadle.core.scheduler.beats.placer import BeatPlacer
from treadle.core.scheduler.records import Applicant, Ask, Node
from treadle.model.reasons import KeptFor, NoNodes, NoRoom, Pending, Reason
from treadle.model.resources import Resources


def why_waiting(placer: BeatPlacer, applicant: Applicant) -> list[Reason]:
    reasons: list[Reason] = []
    for ask in applicant.asks:
        found = [placer.policy.limit(ask, ask.size, ask.partition), _about_room(placer, ask)]
        reasons += [reason for reason in found if reason is not None] or [Pending("beat")]
    return list(dict.fromkeys(reasons))


def _about_room(placer: BeatPlacer, ask: Ask) -> Reason | None:
    nodes = placer.cluster.nodes.values()
    able = [node for node in nodes if node.partition == ask.partition and placer.fits(ask.size, node.total)]
    if not able:
        return NoNodes(len(nodes), ask.partition)
    kept: Reason | None = None
    for node in able:
        if placer.fits(ask.size, node.free):
            if node.reserved is None or node.reserved.applicant is ask.applicant:
                return None
            kept = kept or KeptFor("job", node.reserved.applicant.id)
    return kept or NoRoom(ask.size.frozen(), 1, len(able), _most_free(able, ask))


def _most_free(nodes: list[Node], ask: Ask) -> Resources:
    names = ask.size.frozen().amounts()
    return Resources.of({name: max([0] + [node.free.get(name) for node in nodes]) for name in names})
