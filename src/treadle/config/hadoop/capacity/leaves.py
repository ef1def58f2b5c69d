"""The keys that only a leaf has."""

import re
from typing import Literal

from treadle.config.hadoop.capacity.claims import f32
from treadle.config.hadoop.capacity.keys import USERS, QueueKeys
from treadle.config.hadoop.properties import Properties
from treadle.model.settings.capacity import ANY, Leaf, PriorityGrant
from treadle.model.settings.yarn import YarnSettings

_CLASSES = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy."
_FAIR = ("fair", f"{_CLASSES}FairOrderingPolicy")
_FIFO = (
    *(f"fifo{variant}" for variant in ("", "-with-partitions", "-for-pending-apps")),
    *(f"{_CLASSES}FifoOrderingPolicy{variant}" for variant in ("", "WithExclusivePartitions", "ForPendingApps")),
)


def read_leaf(keys: QueueKeys, yarn: YarnSettings, user_weights: dict[str, float], made: bool) -> Leaf:
    properties = keys.properties
    percent = properties.real(keys("minimum-user-limit-percent", general=True), 100.0)
    heaviest = f32(100 / min(percent, 100)) if percent else float("inf")
    for user, weight in user_weights.items():
        if not 0 <= weight <= heaviest:
            cause = (
                f"is {weight:g}; in {keys.path} it must be from 0 to 100 / minimum-user-limit-percent = {heaviest:g}"
            )
            properties.refuse(keys(f"{USERS}.{user}.weight"), cause)
    listed = keys.prefixes == [keys.own]  # Hadoop overlooks the grants of a queue that is made on demand
    grants = _priority_grants(properties, keys("acl_application_max_priority"), yarn.max_priority) if listed else ()
    return Leaf(
        ordering=_ordering(keys),
        user_percent=percent,
        user_factor=properties.real(keys("user-limit-factor", general=not made), -1.0 if made else 1.0),
        max_jobs=properties.integer(keys("maximum-applications"), -1),
        default_priority=properties.integer(keys("default-application-priority"), 0),
        priority_grants=grants,
    )


def _ordering(keys: QueueKeys) -> Literal["fifo", "fair", "fair by size"]:
    key = keys("ordering-policy")
    policy = keys.properties.trimmed(key, "fifo")
    by_size = keys.properties.text(keys("ordering-policy.fair.enable-size-based-weight"), "").lower() == "true"
    if policy in _FAIR:
        return "fair by size" if by_size else "fair"
    if policy not in _FIFO:
        keys.properties.refuse(key, f"is {policy!r}; a leaf takes fifo or fair")
    return "fifo"


def _priority_grants(properties: Properties, key: str, ceiling: int) -> tuple[PriorityGrant, ...]:
    grants = []
    for entry in filter(str.strip, re.findall(r"\[([^\]]+)", properties.text(key, ANY))):
        pairs = [word.split("=") for word in entry.split()]
        fields = {pair[0].lower(): pair[1] for pair in pairs if len(pair) > 1 and pair[1]}
        numbers = {name: value for name, value in fields.items() if name in ("max_priority", "default_priority")}
        names = [value for name, value in fields.items() if name in ("user", "group")]  # Hadoop goes by their order
        understood = names and "max_priority" in numbers and len(names) + len(numbers) == len(fields)
        if not understood or not all(re.fullmatch(r"[+-]?\d{1,9}", value) for value in numbers.values()):
            example = "[user=ann,bob group=staff max_priority=5 default_priority=2]"
            properties.refuse(key, f"cannot read [{entry}]; write it like {example}")
        default = max(int(numbers["default_priority"]), 0) if "default_priority" in numbers else None
        grants.append(PriorityGrant(" ".join(names), min(int(numbers["max_priority"]), ceiling), default))
    return tuple(sorted(grants, key=lambda grant: -grant.highest))
