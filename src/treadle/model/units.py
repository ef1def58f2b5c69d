"""Human units, parsed at the edge into the integers used inside. Each raises InputError with the cause."""

import re
from decimal import Decimal
from math import ceil

from treadle.model.errors import InputError
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources, resource_name

LARGEST = 10**15  # leaves sums over a whole cluster inside 64 bits
_NUMBER = r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})"
_MIB = {unit: Decimal(1024) ** power for power, unit in enumerate("kmgtp", -1)}
_MS = {
    name: ms
    for ms, names in (
        (1, "ms"),
        (1000, "s sec secs second seconds"),
        (60_000, "m min mins minute minutes"),
        (3_600_000, "h hr hrs hour hours"),
        (86_400_000, "d day days"),
        (604_800_000, "w week weeks"),
    )
    for name in names.split()
}
_ALIASES = {"mem": MEMORY, "memory-mb": MEMORY, "cpus": CPU, "cores": CPU, "vcores": CPU, "gpus": GPU}


def _whole(value: Decimal, text: str) -> int:
    if value > LARGEST:
        raise InputError(f"{text!r} is too large")
    return ceil(value)


def parse_memory_mib(text: str) -> int:
    """'2G', '512 MiB', '1.5gb'. Units are powers of 1024, and a bare number is MiB."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgtp])i?b?)?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a size; write it like 512M or 2G")
    return _whole(Decimal(match[1]) * _MIB[match[2] or "m"], text)


def parse_milli(text: str) -> int:
    """A count that may be fractional, such as '2' or '0.25', in thousandths."""
    if not re.fullmatch(_NUMBER, text.strip()):
        raise InputError(f"{text!r} is not a count; write it like 2 or 0.5")
    return _whole(Decimal(text.strip()) * MILLI, text)


def parse_duration_ms(text: str) -> int:
    """'10m', '1h30m', '2 days', '1:30:00' or '2-12:00:00'. A bare number is seconds."""
    clean = text.strip().lower()
    if clock := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)", clean):
        clean = "{}d{}h{}m{}s".format(*clock.groups("0"))
    elif re.fullmatch(_NUMBER, clean):
        clean += "s"
    term = rf"{_NUMBER}\s*([a-z]+)\s*"
    parts = re.findall(term, clean)
    if not parts or re.sub(term, "", clean) or any(unit not in _MS for _, unit in parts):
        raise InputError(f"{text!r} is not a duration; write it like 90s, 10m, 1h30m or 1:30:00")
    return _whole(sum((Decimal(number) * _MS[unit] for number, unit in parts), Decimal()), text)


def parse_amount(name: str, text: str) -> tuple[str, int]:
    """A resource's own name and its amount in the inner unit: ('GPUs', '2') gives ('gpu', 2000)."""
    lowered = name.strip().lower()
    resource = _ALIASES.get(lowered, lowered if lowered in (MEMORY, CPU, GPU) else resource_name(name.strip()))
    if not re.fullmatch(r"[A-Za-z][\w./-]{0,254}", resource):
        raise InputError(f"{name!r} is not the name of a resource")
    return resource, parse_memory_mib(text) if resource == MEMORY else parse_milli(text)


def parse_amounts(text: str) -> dict[str, int]:
    """'memory=64G, cpus=16, gpus=4', or the same as '64G, 16 cpus, 4 gpus'."""
    amounts: dict[str, int] = {}
    for part in text.split(","):
        name, equals, value = part.partition("=")
        if not equals:
            match = re.fullmatch(rf"{_NUMBER}\s*([A-Za-z]\S*)", part.strip())
            if not match:
                raise InputError(f"{part.strip()!r} is not an amount; write it like 64G, 16 cpus or gpus=4")
            name, value = (MEMORY, part) if re.fullmatch("[kmgtp]i?b?", match[2].lower()) else (match[2], match[1])
        resource, amount = parse_amount(name, value)
        if resource in amounts:
            raise InputError(f"{text!r} gives {resource} twice")
        amounts[resource] = amount
    return amounts


def parse_resources(text: str) -> Resources:
    return Resources.of(parse_amounts(text))
