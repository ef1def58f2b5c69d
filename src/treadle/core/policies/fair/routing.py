"""Which leaf a new job goes to, and whether it may."""

from treadle.core.policies.fair.tree import UNDECLARED, FairQueueState, ordering_of
from treadle.core.policies.hadoop.access import allows
from treadle.core.scheduler.paths import lineage, whole_path
from treadle.model.errors import Refused
from treadle.model.settings.fair import ROOT, FairSettings, Rule, may_hold

MAX_DEPTH = 100  # of a queue that a job makes


def _as_name(text: str) -> str:
    return text.strip().replace(".", "_dot_")


class Router:
    """Applies the placement rules and access lists."""

    def __init__(self, settings: FairSettings, queues: dict[str, FairQueueState]) -> None:
        self._settings = settings
        self._queues = queues

    def place(self, named: str, user: str, groups: tuple[str, ...]) -> str:
        for rule in self._settings.rules:
            path = self._apply(rule, named or "default", user, groups)
            if path:
                break
        else:
            raise Refused(f"no rule of the queuePlacementPolicy finds {user} a queue")
        if self._settings.queues.get(path, UNDECLARED).reservable:
            path += f".{path.rpartition('.')[2]}-default"
        if obstacle := self.obstacle(path, True):
            raise Refused(obstacle)
        return path

    def check_access(self, path: str, user: str, groups: tuple[str, ...]) -> None:
        if not any(self._lets_in(above, user, groups) for above in lineage(path)):
            raise Refused(f"{user} may not submit to {path} ({path}.aclSubmitApps)")

    def obstacle(self, path: str, leaf: bool) -> str:
        """Why there is no such queue and none can be made; nothing if there is or can."""
        if path.count(".") > MAX_DEPTH:
            return f"a queue can be at most {MAX_DEPTH} deep"
        if any(not name or name != name.strip() for name in path.split(".")):
            return f"{path!r} is not a queue's name"
        for each in reversed(lineage(path)):
            queue, is_leaf = self._queues.get(each), leaf and each == path
            if queue is not None and queue.leaf != is_leaf:
                return f"{each} is a leaf, and holds no queues" if queue.leaf else f"{each} is not a leaf queue"
            parent = each.rpartition(".")[0]
            above, ordering = ordering_of(parent, self._settings), ordering_of(each, self._settings)
            if queue is None and not may_hold(above, ordering, is_leaf):
                return f"{each} cannot have the schedulingPolicy {ordering} under {parent}, which has {above}"
        return ""

    def _apply(self, rule: Rule, named: str, user: str, groups: tuple[str, ...]) -> str:
        """The queue that the rule gives, or nothing."""
        parent = ROOT
        if rule.parent is not None:
            parent = self._apply(rule.parent, named, user, groups)
            if not parent or (parent in self._queues and self._queues[parent].leaf):
                return ""
        if rule.name == "specified":
            if named != named.strip().strip("."):
                raise Refused(f"{named!r} is not a queue's name")
            paths = [] if named == "default" else [whole_path(named)]
        elif rule.name == "default":
            paths = [whole_path(rule.queue)]
        elif rule.name == "reject":
            paths = []
        elif rule.name == "primaryGroup" and not groups:
            raise Refused(f"{user} is in no group, and the primaryGroup rule needs one")
        else:
            names = (user,) if rule.name == "user" else groups[:1] if rule.name == "primaryGroup" else groups
            # The root is no prefix for a user or a group called root, who therefore get the root itself.
            paths = [f"{parent}.{_as_name(name)}" if rule.parent else whole_path(_as_name(name)) for name in names]
        creates = rule.create and rule.name != "secondaryGroupExistingQueue"
        for path in paths:
            if creates or path == ROOT or (path in self._queues and path in self._settings.queues):
                return path
        return ""

    def _lets_in(self, path: str, user: str, groups: tuple[str, ...]) -> bool:
        own = self._settings.queues.get(path, UNDECLARED)
        return any(path == ROOT if acl is None else allows(acl, user, groups) for acl in (own.submitters, own.admins))
