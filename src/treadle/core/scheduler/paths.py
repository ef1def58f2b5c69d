"""Queues' names, as users write them and as whole paths."""

from typing import Final

from treadle.model.errors import Refused, nearest_hint
from treadle.model.settings.scheduler import QueueSettings

ROOT: Final = "root"
DEFAULT: Final = "default"
MAX_DEPTH: Final = 32


def lineage(path: str) -> list[str]:
    """The queue and its ancestors, nearest first."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def within(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith(ancestor + ".")


def whole_path(name: str) -> str:
    return name if within(name, ROOT) else f"{ROOT}.{name}"


class Directory:
    """The queues that the settings declare."""

    def __init__(self, declared: dict[str, QueueSettings], open_ended: bool) -> None:
        self._open_ended = open_ended
        self._parents = {parent for path in declared for parent in lineage(path)[1:]} | {ROOT}
        self.leaves = [path for path in declared if path not in self._parents] or [f"{ROOT}.{DEFAULT}"]

    def leaf(self, name: str) -> str:
        """Where a job that names this queue goes. A parent stands for its `default` child, or for its only one."""
        path = whole_path(name or ROOT)
        if path in self._parents:
            below = [leaf for leaf in self.leaves if within(leaf, path)]
            if f"{path}.{DEFAULT}" in below or self._open_ended:
                return f"{path}.{DEFAULT}"
            if len(below) > 1:
                raise Refused(f"name a queue: {_listed(below)}")
            return below[0]
        if path in self.leaves:
            return path
        namesakes = [leaf for leaf in self.leaves if leaf.endswith("." + name)]
        if len(namesakes) > 1:
            raise Refused(f"the queue {name} is ambiguous; write {' or '.join(namesakes)}")
        if namesakes:
            return namesakes[0]
        if not self._open_ended:
            hint = nearest_hint(path, self.leaves) or f"; choose from {_listed(self.leaves)}"
            raise Refused(f"there is no queue {name}{hint}")
        if path.count(".") >= MAX_DEPTH:
            raise Refused(f"the queue {name[:40]}... is nested more than {MAX_DEPTH} deep")
        return path


def _listed(paths: list[str]) -> str:
    return ", ".join([path.removeprefix(ROOT + ".") for path in paths[:10]]) + (", ..." if len(paths) > 10 else "")
