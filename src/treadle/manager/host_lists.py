"""Keeps the nodes that the include and exclude files shut out drained, for as long as they do."""

import re
from collections.abc import Iterable

from treadle.core import events
from treadle.model.settings import Settings

SHUT_OUT = "decommissioned, as "  # begins the reason of such a drain
_EARLIER = "; it was drained before: "


def listed_as(hosts: Iterable[str], node: str, address: str) -> str | None:
    """The entry that stands for a node: its address, or its name, with or without a domain on one side."""
    name = node.lower()
    for host in hosts:
        is_address = re.fullmatch(r"[\d.]+", host)
        if host in (name, address.lower()) or (not is_address and (_short(host) == name or host == _short(name))):
            return host
    return None


def _short(name: str) -> str:
    return name.partition(".")[0]


def why_shut_out(settings: Settings, node: str, address: str) -> str:
    if listed_as(settings.hosts.excluded, node, address):
        return f"{settings.manager.exclude_file} lists it"
    if settings.hosts.included and not listed_as(settings.hosts.included, node, address):
        return f"{settings.manager.include_file} does not list it"
    return ""


def follow_lists(settings: Settings, node: str, address: str, drain: str | None) -> list[events.Event]:
    """Drains or resumes the node as the files now say. One that was drained for another reason gets that back."""
    earlier = drain
    if drain is not None and drain.startswith(SHUT_OUT):
        _, was_drained, reason = drain.partition(_EARLIER)
        earlier = reason if was_drained else None
    wanted = earlier
    if cause := why_shut_out(settings, node, address):
        wanted = SHUT_OUT + cause + ("" if earlier is None else _EARLIER + earlier)
    return [] if wanted == drain else [events.DrainNode(node, wanted)]
