"""The keys of treadle.toml, which follow from the fields of `Settings`, and how values are checked against them."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from math import isfinite
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, fields, replace

from treadle.config.files import COMMAND_LINE, refusal
from treadle.config.native.layer import Keys, Layer
from treadle.model.errors import InputError, nearest_hint
from treadle.model.hostlist import expand
from treadle.model.partitions import PartitionSettings
from treadle.model.resources import Quota, Resources
from treadle.model.settings import Origin, Settings
from treadle.model.settings.scheduler import QueueSettings
from treadle.model.units import (
    LARGEST,
    UNITS,
    parse_amount,
    parse_amounts,
)

# Never in treadle.toml.
_DERIVED = (
    *("yarn", "capacity", "fair", "yarn_clients", "yarn_keys", "yarn_services"),
    *("hosts", "source", "origins", "warnings", "approximations"),
)
Section = TypeVar("Section", bound=msgspec.Struct)

_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "more than", "<": "less than"}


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


def apply_layer(settings: Settings, layer: Layer) -> Settings:
    """The settings with this layer's values on top, each checked against its field."""
    origins: dict[str, Origin] = {}
    changed = _apply_section(Settings, _LayerValue(layer, origins, layer.values), settings)
    return replace(changed, origins=settings.origins | origins)


class _LayerValue(msgspec.Struct):
    """One value of a layer, with the keys that lead to it."""

    layer: Layer
    origins: dict[str, Origin]
    value: Any
    keys: Keys = ()  # as they are spelt there
    name: str = ""  # the one spelling that the rest of the program knows

    def inner(self, key: str | int, name: str = "") -> "_LayerValue":
        whole = f"{self.name}.{name or key}".lstrip(".")
        return replace(self, value=self.value[key], keys=(*self.keys, key), name=whole)

    def table(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            self.refuse(f"is a section, with keys of its own, and cannot be {self.value!r}")
        return self.value

    def note_origin(self) -> None:
        if (earlier := self.origins.get(self.name)) and self.layer.file != COMMAND_LINE.file:
            self.refuse(f"is also set on line {earlier.line}; keep one")
        self.origins[self.name] = self.layer.origin(self.keys)

    def refuse(self, cause: str) -> NoReturn:
        spelt = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        raise refusal(self.layer.origin(self.keys), spelt[1:], cause) from None


def _value(annotation: Any, unit: str, given: _LayerValue, base: Any) -> Any:
    """Tables add to what `base` has; anything else takes its place."""
    kind = bare(annotation)
    if is_section(kind):
        return _apply_section(kind, given, base)
    if get_origin(kind) in (dict, Mapping):
        return _entries(get_args(kind)[1], unit, given, dict(base or {}))
    given.note_origin()
    if get_origin(kind) in (tuple, list):
        return _items(annotation, unit, given)
    if is_optional(annotation) and kind is not str and str(given.value).lower() == "none":
        return None
    try:
        return (
            _amounts(kind, given.value, base) if kind in (Resources, Quota) else _plain(annotation, unit, given.value)
        )
    except InputError as error:
        given.refuse(error.cause)


def _apply_section(kind: type[Section], given: _LayerValue, base: Section | None) -> Section:
    keys = keys_of(kind)
    values = {} if base is None else asdict(base)
    for spelt in given.table():
        name = _plain_name(spelt)
        inner = given.inner(spelt, name)
        if name not in keys:
            inner.refuse(f"is not a setting{_hint(name, keys)}")
        key = keys[name]
        values[key.field] = _value(key.annotation, key.unit, inner, values.get(key.field))
    if missing := [name for name, key in keys.items() if key.required and key.field not in values]:
        given.refuse(f"needs {' and '.join(missing)}")
    try:
        section = kind(**values)
        if isinstance(section, PartitionSettings):
            _check_partition(section)
    except ValueError as error:
        given.refuse(str(error))
    return section


def _check_partition(partition: PartitionSettings) -> None:
    from treadle.model.syntax.expression import parse_expression  # slow to load

    expand(partition.nodes)
    if partition.where:
        parse_expression(partition.where)
    if partition.max_time_ms and (partition.default_time_ms or 0) > partition.max_time_ms:
        raise InputError("has a default_time that is longer than its max_time")


def _plain_name(spelt: str) -> str:
    return spelt.lower().replace("-", "_")


def _hint(name: str, siblings: Mapping[str, object]) -> str:
    if elsewhere := [dotted for dotted, _ in every_key() if dotted.endswith(f".{name}")]:
        return f" here; did you mean {' or '.join(elsewhere)}?"
    return nearest_hint(name, siblings) or f"; here there are {', '.join(siblings)}"


def _entries(annotation: Any, unit: str, given: _LayerValue, entries: dict[str, Any]) -> dict[str, Any]:
    for key in given.table():
        inner = given.inner(key)
        for name, entry in _queues(inner, "") if annotation is QueueSettings else [(key, inner)]:
            entries[name] = _value(annotation, unit, entry, entries.get(name))
    return entries


def _queues(given: _LayerValue, parent: str) -> Iterator[tuple[str, _LayerValue]]:
    """A queue by its whole path, then its descendants, which are the tables within it that are not settings."""
    name = str(given.keys[-1])
    if not re.fullmatch(r"[\w@+-]+(\.[\w@+-]+)*", name):
        given.refuse("is not the name of a queue; use letters, digits, _ and -")
    if not isinstance(given.value, dict):
        given.refuse(f"is not a queue; a queue's settings go under its name, as in queues.NAME.{name}")
    path = name if not parent and name.partition(".")[0] == "root" else f"{parent or 'root'}.{name}"
    tables = [setting for setting, key in keys_of(QueueSettings).items() if _takes_table(bare(key.annotation))]
    children = {key for key, value in given.value.items() if isinstance(value, dict) and _plain_name(key) not in tables}
    own = {key: value for key, value in given.value.items() if key not in children}
    yield path, replace(given, value=own, name=f"queues.{path}")
    for key in given.value:
        if key in children:
            yield from _queues(given.inner(key), path)


def _takes_table(kind: Any) -> bool:
    return kind in (Quota, Resources) or get_origin(kind) is dict


def _items(annotation: Any, unit: str, given: _LayerValue) -> Any:
    if isinstance(given.value, str):
        given = replace(given, value=[item for part in given.value.split(",") if (item := part.strip())])
    elif not isinstance(given.value, list):
        given = replace(given, value=[given.value])
    each = get_args(bare(annotation))[0]
    items = [_value(each, unit, given.inner(index), None) for index in range(len(given.value))]
    try:
        return msgspec.convert(items, annotation)
    except msgspec.ValidationError as error:
        given.refuse(f"needs a list {_constraint(error)}")


def _amounts(kind: type, value: Any, base: Resources | Quota | None) -> Resources | Quota:
    if isinstance(value, dict):
        amounts = dict(parse_amount(name, str(amount)) for name, amount in value.items())
    elif kind is Quota and (number := re.fullmatch(r"\s*(-?[0-9]*\.?[0-9]+)\s*(%?)\s*", str(value))):
        if not number[2] or not 0 <= float(number[1]) <= 100:
            raise InputError(f'{value!r} is no part of a cluster; write it like "25%" or "64G, 16 cpus, 4 gpus"')
        return Quota(percent=float(number[1]))
    else:
        amounts = parse_amounts(str(value))
    if kind is Quota:
        return Quota(amounts=base.amounts | amounts if isinstance(base, Quota) and isinstance(value, dict) else amounts)
    return Resources.of(base.amounts() | amounts if isinstance(base, Resources) else amounts)


def _plain(annotation: Any, unit: str, value: Any) -> Any:
    kind = bare(annotation)
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    meant: Any
    if unit:
        meant = UNITS[unit](str(value))
    elif choices:
        meant = next((choice for choice in choices if str(choice).lower() == str(value).lower()), value)
    else:
        meant = str(value) if kind is str and type(value) is int else value
    wanted = f"one of {', '.join(map(str, choices))}" if choices else _WANTED.get(kind, "a single value")
    try:
        meant = msgspec.convert(meant, kind, strict=False)
    except msgspec.ValidationError:
        raise InputError(f"is {value!r}; it must be {wanted}") from None
    if kind in (int, float) and (abs(meant) > LARGEST or not isfinite(meant)):
        raise InputError(f"is {value!r}, which is out of range")
    try:
        return msgspec.convert(meant, annotation)
    except msgspec.ValidationError as error:
        raise InputError(f"is {value!r}; it must be {wanted} {_constraint(error)}") from None


def _constraint(error: msgspec.ValidationError) -> str:
    """'Expected `int` >= 1' as 'of at least 1'."""
    words = str(error).rpartition("` ")[2].removeprefix("of ").split(" ")
    return ("" if words[0] == "matching" else "of ") + " ".join(_BOUNDS.get(word, word) for word in words)
