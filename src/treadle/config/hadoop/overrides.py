"""Overrides for the Fair scheduler's allocation file, which has elements where other files have keys."""

import re

from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE, refusal
from treadle.config.hadoop.xml import QUEUE_TAGS, Element
from treadle.model.errors import nearest_hint

ALLOCATION_KEY = re.compile(r"(?:allocations\.)?(?:(root(?:\.[^.]+)*)\.|user\.(.+)\.|(?=[a-z]+[A-Z]))(\w+)")


def override_element(allocations: Element, key: str, value: str) -> Element:
    """A copy in which root.a.weight, user.ann.maxRunningApps or queueMaxAppsDefault has this value."""
    match = ALLOCATION_KEY.fullmatch(key)
    assert match
    queue, user, tag = match.groups()
    setting = Element(tag, COMMAND_LINE, value)
    if user:
        return _with_child(allocations, Element("user", COMMAND_LINE, attributes={"name": user}, children=[setting]))
    if not queue:
        return _with_child(allocations, setting)
    if "root" not in _queues(allocations):  # it may be left implied
        root = Element("queue", allocations.origin, "", {"name": "root"}, allocations.tagged(*QUEUE_TAGS))
        others = (child for child in allocations.children if child.tag not in QUEUE_TAGS)
        allocations = replace(allocations, children=[*others, root])
    return _within(allocations, queue.split("."), setting, key)


def _within(parent: Element, names: list[str], setting: Element, key: str) -> Element:
    if not names:
        return _with_child(parent, setting)
    queues = _queues(parent)
    if names[0] not in queues:
        raise refusal(COMMAND_LINE, key, f"the allocation file has no queue {names[0]}{nearest_hint(names[0], queues)}")
    old = queues[names[0]]
    new = _within(old, names[1:], setting, key)
    return replace(parent, children=[new if child is old else child for child in parent.children])


def _with_child(parent: Element, setting: Element) -> Element:
    others = [
        e for e in parent.children if (e.tag, e.attributes.get("name")) != (setting.tag, setting.attributes.get("name"))
    ]
    return replace(parent, children=[*others, setting])


def _queues(parent: Element) -> dict[str, Element]:
    return {child.attributes.get("name", "").strip(): child for child in parent.tagged(*QUEUE_TAGS)}
