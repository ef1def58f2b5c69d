"""Choosing a job's queue by the operator's rules."""

from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.tree import Tree
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.settings.capacity import QueueMapping


def _undotted(name: str) -> str:
    return name.replace(".", "_dot_")


class Mapper:
    """The rules, as they apply to one job."""

    def __init__(self, tree: Tree, spec: JobSpec, groups: tuple[str, ...]) -> None:
        self.tree = tree
        self.user = spec.user
        self.groups = groups
        self.variables = {  # longest first
            "%primary_group": _undotted(groups[0]) if groups else "",
            "%application": spec.name or spec.id,
            "%specified": "" if spec.queue == "default" else spec.queue,
            "%default": "root.default",
            "%user": _undotted(spec.user),
        }

    def choose(self, rules: tuple[QueueMapping, ...]) -> str:
        """The whole path of a leaf that there is or could be, or nothing if no rule decides."""
        for number, rule in enumerate(rules, 1):
            if not self._matches(rule):
                continue
            if rule.action == "set default":
                self.variables["%default"] = self._filled(rule.queue)
                continue
            if rule.action == "reject":
                raise Refused(f"queue mapping {number} rejects this job")
            target = self._target(rule.queue)
            path = self._leaf(target, rule.create)
            if not path and rule.otherwise == "placeDefault":
                path = self._leaf(self.variables["%default"], False)
            if path:
                return path
            if rule.otherwise != "skip":
                raise Refused(f"queue mapping {number} sends this job to {target!r}, and there is no such leaf queue")
        return ""

    def _matches(self, rule: QueueMapping) -> bool:
        match = self._filled(rule.match)
        if rule.by == "user":
            return rule.match == "%user" or match == self.user
        return match in self.groups if rule.by == "group" else match == self.variables["%application"]

    def _filled(self, text: str) -> str:
        for name, value in self.variables.items():
            text = text.replace(name, value)
        return text

    def _target(self, pattern: str) -> str:
        steps: list[str] = []
        for step in pattern.rstrip(".").split("."):
            steps.append(self._secondary_group(steps) if step == "%secondary_group" else self.variables.get(step, step))
        return ".".join(steps)

    def _secondary_group(self, above: list[str]) -> str:
        """The first that has a queue there."""
        for group in self.groups[1:]:
            if self.tree.find(".".join([*above, _undotted(group)])) is not None:
                return _undotted(group)
        return ""

    def _leaf(self, name: str, create: bool) -> str:
        path = self.tree.whole_path(name)
        queue = self.tree.by_path.get(path)
        if not path or queue is not None:
            return path if isinstance(queue, LeafQueue) else ""
        parent = self.tree.nearest(path)
        creation = parent.settings.creation
        missing = path.count(".") - parent.path.count(".")
        return path if create and creation is not None and missing <= (1 if creation.legacy else 2) else ""
