"""The keys of treadle.toml, which follow from the fields of `Settings`."""

from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields

from treadle.model.resources import Quota, Resources
from treadle.model.settings import Settings
from treadle.model.units import UNITS

_DERIVED = ("yarn", "capacity", "fair", "source", "origins", "warnings", "approximations")  # never in treadle.toml


class Key(Struct, frozen=True):
    field: str
    annotation: Any
    unit: str  # one of UNITS, or empty
    required: bool


@cache
def keys_of(section: type[Struct]) -> dict[str, Key]:
    """A section's settings, by the name that users write: the field's, less its unit."""
    keys = {}
    for field in fields(section):
        if not (section is Settings and field.name in _DERIVED):
            stem, _, suffix = field.name.rpartition("_")
            name, unit = (stem, suffix) if suffix in UNITS else (field.name, "")
            keys[name] = Key(field.name, field.type, unit, field.required)
    return keys


def every_key(section: type[Struct] = Settings, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Each setting by its dotted name, such as scheduler.grace or queues.NAME.weight."""
    for name, key in keys_of(section).items():
        kind, dotted = bare(key.annotation), prefix + name
        if get_origin(kind) is dict:
            kind, dotted = bare(get_args(kind)[1]), f"{dotted}.NAME"
        if is_section(kind):
            yield from every_key(kind, f"{dotted}.")
        else:
            yield dotted, key


def is_optional(annotation: Any) -> bool:
    return NoneType in _choices(annotation)


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct) and kind not in (Resources, Quota)


def bare(annotation: Any) -> Any:
    """The type without its constraints, and without `| None`."""
    choices = [choice for choice in _choices(annotation) if choice is not NoneType]
    if len(choices) > 1:
        return annotation
    return bare(choices[0]) if choices[0] is not annotation else annotation


def _choices(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is Annotated:
        return _choices(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
