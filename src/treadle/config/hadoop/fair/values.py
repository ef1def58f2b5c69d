"""The text of fair-scheduler.xml's elements, accepted and refused as Hadoop does."""

import re
from math import isfinite

from treadle.config.hadoop.properties import JAVA_FLOAT, f32
from treadle.config.hadoop.xml import Element
from treadle.config.hadoop.yarn import inner_amount
from treadle.model.errors import nearest_hint
from treadle.model.resources import CPU, MEMORY, MILLI
from treadle.model.settings.fair import FairMaximum, Ordering
from treadle.model.settings.yarn import YarnSettings
from treadle.model.units import LARGEST

_POLICIES = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies."
_ORDERINGS: dict[str, Ordering] = {
    "fair": "fair",
    "drf": "drf",
    "fifo": "fifo",
    _POLICIES + "FairSharePolicy": "fair",
    _POLICIES + "DominantResourceFairnessPolicy": "drf",
    _POLICIES + "FifoPolicy": "fifo",
}
_DECIMAL = r"[0-9]{1,30}(?:\.[0-9]*)?"
_FORMS = "write it like 8192 mb, 4 vcores, or 50%, or memory-mb=8192, vcores=4"


def text(element: Element) -> str:
    return element.text or element.refuse("is empty; give it a value, or take it out")


def whole(element: Element, bits: int = 32) -> int:
    value = text(element).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", value) or not -(2 ** (bits - 1)) <= int(value) < 2 ** (bits - 1):
        element.refuse(f"{value!r} is not a whole number of at most {2 ** (bits - 1) - 1}")
    return int(value)


def timeout_ms(element: Element) -> int:
    return max(-LARGEST, min(whole(element, 64) * 1000, LARGEST))


def real(element: Element) -> float:
    value = text(element).strip()
    match = JAVA_FLOAT.fullmatch(value)
    if not match or not isfinite(number := f32(float(match[1]))):
        element.refuse(f"{value!r} is not a number; write it like 0.5")
    return number


def at_most_one(element: Element) -> float:
    return min(real(element), 1.0)


def fraction(element: Element) -> float:
    return max(at_most_one(element), 0.0)


def truth(element: Element) -> bool:
    return text(element).strip().lower() == "true"


def ordering(element: Element) -> Ordering:
    value = text(element).strip()
    found = _ORDERINGS.get(value) or _ORDERINGS.get(value.lower())
    return found or element.refuse(f"{value!r} is not fair, drf or fifo")


def ceiling(yarn: YarnSettings, element: Element) -> FairMaximum:
    value = text(element).strip()
    if "=" in value:
        return _by_name(yarn, element, value)
    parts, names = value.lower().split(","), [kind.resource for kind in yarn.resource_types]
    if "%" in value and len(parts) == 1:
        return FairMaximum(fractions=dict.fromkeys(names, _percentage(element, parts[0], "")))
    # These two forms cannot name other resources, and allow none of them.
    if "%" in value:
        fractions = {name: _percentage(element, _part(element, parts, name), name) for name in (MEMORY, CPU)}
        return FairMaximum(fractions=dict.fromkeys(names, 0.0) | fractions)
    if len(parts) != 2:
        parts = re.findall(r"(?<![0-9])-?[0-9]+(?:\.[0-9]*)?\s*[a-z]+", value.lower())
    if len(parts) != 2:
        element.refuse(f"{value!r} is not an amount; {_FORMS}")
    amounts = {MEMORY: _count(element, parts, "mb"), CPU: _count(element, parts, "vcores") * MILLI}
    return FairMaximum(dict.fromkeys(names, 0) | amounts)


def _part(element: Element, parts: list[str], word: str) -> str:
    found = next((part.strip() for part in parts if word in part), None)
    return found or element.refuse(f"names no {word}; {_FORMS}")


def _count(element: Element, parts: list[str], unit: str) -> int:
    part = _part(element, parts, unit)
    match = re.match(rf"([0-9]{{1,30}})(?:\.[0-9]*)?\s*{unit}", part)
    if not match or int(match[1]) >= 2**31:
        element.refuse(f"{part!r} is not a number of {unit} from 0 to {2**31 - 1}; {_FORMS}")
    return int(match[1])


def _percentage(element: Element, part: str, word: str) -> float:
    match = re.fullmatch(rf"({_DECIMAL})\s*%\s*{word}", part.strip())
    if not match:
        element.refuse(f"{part.strip()!r} is not a percentage; if one resource has a percentage, all must")
    return float(match[1]) / 100.0


def _by_name(yarn: YarnSettings, element: Element, value: str) -> FairMaximum:
    kinds = {kind.name: kind for kind in yarn.resource_types}
    amounts: dict[str, int] = {}
    fractions = {kind.resource: 1.0 for kind in yarn.resource_types} if "%" in value else {}
    for part in value.rstrip(",").split(","):
        name, _, amount = (piece.strip() for piece in part.partition("="))
        if name not in kinds:
            element.refuse(f"{name!r} is not one of the resource types {', '.join(kinds)}{nearest_hint(name, kinds)}")
        if fractions:
            fractions[kinds[name].resource] = _percentage(element, amount, "")
        elif re.fullmatch(r"\+?[0-9]{1,30}", amount) and int(amount) < 2**63:
            amounts[kinds[name].resource] = inner_amount(kinds[name], int(amount))
        else:
            element.refuse(f"{name} is {amount!r}; write a whole number, with no unit")
    return FairMaximum(amounts, fractions)
