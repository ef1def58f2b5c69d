"""Devices, attributes and users as they are shown, on the web and in the terminal alike."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, groupby

from treadle.model.attributes import NODE_PREFIX, Attribute
from treadle.model.resources import CPU, GPU, MILLI

_OF_CPU = "node.cpu."
_ranks = defaultdict[str, int](count().__next__)


def number(milli: int) -> str:
    return f"{milli / MILLI:,.2f}".rstrip("0").rstrip(".")


def plural(resource: str) -> str:
    return f"{resource.upper()}s" if resource in (CPU, GPU) else resource


def device_note(state: str, note: str) -> str:
    """What there is to say of a device, besides who holds it."""
    return {
        "free": "free",
        "idle": f"idle for {note}",
        "busy": f"used outside Treadle by {note}",
        "failed": f"failed: {note}" if note else "failed",
    }.get(state, note)


def with_flags_folded(held: Sequence[Attribute]) -> list[Attribute]:
    """The CPU's dozens of flags become one entry, the last, so that they do not bury the rest."""
    flags = [each for each in held if each.name.startswith(_OF_CPU) and each == _flag(each.name, "true")]
    names = " ".join(flag.name.removeprefix(_OF_CPU) for flag in flags)
    return [each for each in held if each not in flags] + ([_flag(f"{_OF_CPU}*", names)] if flags else [])


def _flag(name: str, value: str) -> Attribute:
    return Attribute(name, value, "boolean", NODE_PREFIX)


def short_id(device_id: str) -> str:
    """Cuts a UUID down to its first part, which tells a node's devices apart."""
    return re.sub(r"(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "", device_id)


def devices(names: Sequence[str]) -> str:
    """'nvidia.com/gpu=0, 1' for two of that kind."""
    kinds = groupby((name.partition("=") for name in names), key=lambda parts: parts[0])
    return "; ".join(f"{kind}={', '.join(short_id(parts[2]) for parts in each)}" for kind, each in kinds)


def colour_number(user: str, colours: int) -> int:
    """Given in order of first appearance, so that a user keeps theirs, and a small lab shares none."""
    return _ranks[user] % colours
