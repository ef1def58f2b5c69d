"""What the writer of an unknown key probably meant."""

import re
from collections import defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

from treadle.model.errors import nearest_hint

CAPACITY = "yarn.scheduler.capacity."
LIKENESS = 0.8

_OF_RESOURCE = re.compile(r"yarn\.(?:nodemanager\.resource-type\.(.+)|resource-types\.(.+)\.[^.]+)")
_MISTAKEN = {  # endings that go about in old guides
    "acl_submit_jobs": "acl_submit_applications",
    "acl_administer_jobs": "acl_administer_queue",
    "nodemanager.resource.vcores": "nodemanager.resource.cpu-vcores",
}
# After a queue's path these begin a longer key; any other word there is the name of a child.
_KEY_GROUP = re.compile(r"accessible-node-labels|user-settings|ordering-policy|.*template|auto-.+|intra-queue-.+")


class KnownKeys:
    """The keys that readers asked for, those of the Capacity scheduler's queues without the queue."""

    def __init__(self, asked: set[str]) -> None:
        self.queues = {key.removesuffix(".queues") for key in asked if key.endswith(".queues")}
        self.children: dict[str, list[str]] = defaultdict(list)
        for parent, _, name in (queue.rpartition(".") for queue in sorted(self.queues)):
            self.children[parent].append(name)
        parts = [self._split(key) for key in asked]
        self.of_queues = sorted({rest for queue, rest in parts if queue})
        self.general = sorted(rest for queue, rest in parts if not queue)

    def slip(self, key: str) -> str:
        """What is wrong with the key, or nothing where that cannot be told."""
        queue, rest = self._split(key)
        if meant := self._meant(key):
            return f"is not a setting; did you mean {meant}?"
        if resource := _OF_RESOURCE.fullmatch(key):
            return f"has no effect, because yarn.resource-types does not list {resource[1] or resource[2]}"
        path, listed = queue.removeprefix(CAPACITY), self.children[queue]
        if listed and rest in self.of_queues:
            return f"has no effect, because {path} has children; set it on them"
        child, dot, _ = rest.partition(".")
        if queue and dot and not _KEY_GROUP.fullmatch(child):
            return f"{path}.queues does not list {child}, so its keys have no effect{nearest_hint(child, listed)}"
        return ""

    def _meant(self, key: str) -> str:
        for mistaken, real in _MISTAKEN.items():
            if key.endswith(f".{mistaken}"):
                return key.removesuffix(mistaken) + real
        queue, rest = self._split(key)
        if queue:
            meant = _nearest(rest, (name for name in self.of_queues if name.count(".") <= rest.count(".")))
            return f"{queue}.{meant}" if meant and meant != rest else ""
        tail = key.removeprefix(CAPACITY)
        for whole in (f"{CAPACITY}{tail}", f"{CAPACITY}root.{tail}"):  # a beginning was left out
            queue, rest = self._split(whole)
            if rest in (self.of_queues if queue else self.general):
                return whole
        return _nearest(key, self.general)

    def _split(self, key: str) -> tuple[str, str]:
        queue = key[:1000] if key.startswith(f"{CAPACITY}root.") else ""
        while queue and queue not in self.queues:
            queue = queue.rpartition(".")[0]
        return queue, key[len(queue) + 1 :] if queue else key


def _nearest(key: str, known: Iterable[str]) -> str:
    """Keys share whole parts, which must not count towards their likeness."""
    for match in get_close_matches(key.lower(), list(known), cutoff=LIKENESS):
        written, real = key.split("."), match.split(".")
        ours = ".".join(part for part in written if part not in real).lower()
        theirs = ".".join(part for part in real if part not in written).lower()
        if SequenceMatcher(None, ours, theirs).ratio() >= LIKENESS:
            return match
    return ""
