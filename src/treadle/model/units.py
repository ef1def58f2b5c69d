"""Human units, parsed at the edge into the integers used inside. Each raises InputError with the cause."""

import re
from collections.abc import Callable
from decimal import Decimal
from math import ceil
from signal import Signals

from treadle.model.errors import InputError, nearest_hint
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources, resource_name

LARGEST = 10**15  # leaves sums over a whole cluster inside 64 bits
DEFAULT_NOTICE_MS = 60_000  # of a signal that names none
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


# The parser for a field, by the unit that ends its name.
UNITS: dict[str, Callable[[str], int]] = {"ms": parse_duration_ms, "mib": parse_memory_mib, "milli": parse_milli}


def nonzero(parse: Callable[[str], int]) -> Callable[[str], int]:
    """The same parser, but refusing 0."""

    def parse_nonzero(text: str) -> int:
        if not (amount := parse(text)):
            raise InputError("it must be more than 0")
        return amount

    return parse_nonzero


def parse_array(text: str) -> tuple[list[range], int | None]:
    """'0-99', '1,5,10-20:2' or '0-99%4', as spans of indexes and the cap on how many run."""
    spans, percent, cap = text.replace(" ", "").partition("%")
    matches = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", span, re.ASCII) for span in spans.split(",")]
    if not all(matches) or (percent and not re.fullmatch("[1-9][0-9]{0,8}", cap)):
        raise InputError(f"{text!r} is not an array; write it like 0-99, 1,5,10-20:2 or 0-99%4")
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1) or -1) for m in matches if m]
    if not all(ranges) or any(span.step < 0 for span in ranges):
        raise InputError(f"{text!r} has a range that does not rise")
    return ranges, int(cap) if cap else None


def parse_signal(text: str) -> tuple[int, int]:
    """'USR1@120', as the signal's number and the notice in milliseconds."""
    name, _, notice = text.strip().upper().partition("@")
    known = {member.name.removeprefix("SIG"): member.value for member in Signals}
    number = int(name) if name.isdecimal() and int(name) in known.values() else known.get(name.removeprefix("SIG"))
    if not number:
        raise InputError(f"{name!r} is not a signal{nearest_hint(name, known) or '; write it like USR1@120'}")
    return number, parse_duration_ms(notice) if notice else DEFAULT_NOTICE_MS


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
