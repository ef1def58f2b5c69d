"""The rules that choose a job's queue, in either of Hadoop's two notations."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from treadle.config.files import read_bytes
from treadle.config.hadoop.properties import Properties
from treadle.model.errors import InputError, nearest_hint
from treadle.model.settings.capacity import ANY, PREFIX, CapacityQueue, QueueMapping

FORMAT = f"{PREFIX}mapping-rule-format"
BY_USER = f"{PREFIX}queue-mappings"
BY_NAME = "yarn.scheduler.queue-placement-rules.app-name"
JSON = f"{PREFIX}mapping-rule-json"
JSON_FILE = f"{PREFIX}mapping-rule-json-file"

_VARIABLES = ("%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default")
_UNDER_PARENT = {
    "user": "%user",
    "applicationName": "%application",
    "primaryGroup": "%primary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroup": "%secondary_group",
    "secondaryGroupUser": "%secondary_group.%user",
}


class _JsonRule(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    type: Literal["user", "group", "application"]
    matches: Annotated[str, msgspec.Meta(min_length=1)]
    policy: str
    parent_queue: str | None = None
    create: bool | None = None
    fallback_result: Literal["skip", "placeDefault", "reject"] | None = None
    value: str | None = None
    custom_placement: str | None = None


class _JsonRules(msgspec.Struct, forbid_unknown_fields=True):
    rules: list[_JsonRule] = []


def read_mappings(properties: Properties, root: CapacityQueue) -> tuple[QueueMapping, ...]:
    notation = properties.text(FORMAT, "legacy")
    if notation not in ("legacy", "json"):
        properties.refuse(FORMAT, f"is {notation!r}; write legacy or json")
    for key in (JSON, JSON_FILE) if notation == "legacy" else (BY_USER, BY_NAME):
        if properties.trimmed(key, ""):
            properties.warn(key, f"has no effect while {FORMAT} is {notation}")
    if set(properties.names("yarn.scheduler.queue-placement-rules")) - {"user-group", "app-name"}:
        properties.ignore("yarn.scheduler.queue-placement-rules", "only user-group and app-name are modelled")
    rules = _from_lists(properties) if notation == "legacy" else _from_json(properties)
    tree = _TargetChecker(root)
    for key, rule in rules:
        if rule.action == "place" and (fault := tree.fault(rule.queue)):
            properties.refuse(key, f"sends jobs to {rule.queue!r}, but {fault}")
    return tuple(rule for _, rule in rules)


def _from_lists(properties: Properties) -> list[tuple[str, QueueMapping]]:
    rules = []
    for key in (BY_USER, BY_NAME):
        for entry in filter(str.strip, re.split("[,\n]", properties.text(key, ""))):
            parts = [part.strip() for part in entry.split(":") if part.strip()]
            if key == BY_NAME and len(parts) == 2:
                rule = QueueMapping("application", parts[0], "place", parts[1], otherwise="placeDefault")
            elif key == BY_USER and len(parts) == 3 and parts[0] in ("u", "g"):
                kind: Literal["user", "group"] = "user" if parts[0] == "u" else "group"
                rule = QueueMapping(kind, parts[1], "place", parts[2], True, "placeDefault")
            else:
                form = "NAME:QUEUE" if key == BY_NAME else "u:USER:QUEUE or g:GROUP:QUEUE"
                properties.refuse(key, f"{entry.strip()!r} is not a mapping; write it like {form}")
            rules.append((key, rule))
    return rules


def _from_json(properties: Properties) -> list[tuple[str, QueueMapping]]:
    text, file = properties.text(JSON, ""), properties.trimmed(JSON_FILE, "")
    key = JSON if text else JSON_FILE
    try:
        content = text or (read_bytes(Path(file)) if file else "{}")
        return [(key, _mapping(rule)) for rule in msgspec.json.decode(content, type=_JsonRules, strict=False).rules]
    except (InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
        properties.refuse(key, str(error))


def _mapping(rule: _JsonRule) -> QueueMapping:
    if rule.type == "group" and rule.matches == ANY:
        raise InputError("a rule of type group cannot match *; name a group, or use the type user")
    match = "%user" if rule.type == "user" and rule.matches == ANY else rule.matches
    under = "" if rule.parent_queue is None else f"{rule.parent_queue}."
    targets = {policy: under + target for policy, target in _UNDER_PARENT.items()} | {
        "specified": "%specified",
        "defaultQueue": "%default",
        "custom": rule.custom_placement,
        "setDefaultQueue": rule.value,
        "reject": "",
    }
    if rule.policy not in targets:
        raise InputError(f"{rule.policy!r} is not a policy; write one of {', '.join(targets)}")
    target = targets[rule.policy]
    if target is None:
        needed = "customPlacement" if rule.policy == "custom" else "value"
        raise InputError(f"the policy {rule.policy} needs a {needed}")
    if rule.policy in ("reject", "setDefaultQueue"):
        return QueueMapping(rule.type, match, "reject" if rule.policy == "reject" else "set default", target)
    create = rule.create is not False and rule.policy != "defaultQueue"
    return QueueMapping(rule.type, match, "place", target, create, rule.fallback_result or "skip")


class _TargetChecker:
    """Says what Hadoop would find wrong with a rule's target before any job has come."""

    def __init__(self, root: CapacityQueue) -> None:
        self.queues: dict[str, CapacityQueue] = {}
        self.paths: dict[str, set[str]] = defaultdict(set)  # by short name
        self._add("root", root)
        self.paths["root"] = {"root"}

    def _add(self, path: str, queue: CapacityQueue) -> None:
        self.queues[path] = queue
        self.paths[queue.name].add(path)
        for child in queue.children:
            self._add(f"{path}.{child.name}", child)

    def fault(self, target: str) -> str:
        steps = target.rstrip(".").split(".")
        fixed = steps[: next((index for index, step in enumerate(steps) if step in _VARIABLES), len(steps))]
        if not fixed:
            return ""
        if "" in fixed:
            return "a part of that path is empty; take out the extra dot"
        starts = self.paths.get(fixed[0], set())
        if len(starts) > 1:
            return f"several queues are named {fixed[0]}; write the whole path"
        if not starts:
            return f"there is no queue {fixed[0]}{nearest_hint(fixed[0], self.paths) or '; add it, or name another'}"
        path, whole = ".".join([*starts, *fixed[1:]]), fixed == steps
        if queue := self.queues.get(path):
            if bool(queue.leaf) == whole:
                return ""
            return f"{path} is a parent; name a leaf" if whole else f"{path} is a leaf; name a parent"
        parent_path = path.rpartition(".")[0]
        maker = self.queues.get(parent_path) or (self.queues.get(parent_path.rpartition(".")[0]) if whole else None)
        if maker and maker.creation and (parent_path in self.queues or not maker.creation.legacy):
            return ""
        return f"there is no queue {path}{nearest_hint(path, self.queues) or '; add it, or let its parent make it'}"
