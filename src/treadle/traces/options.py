"""The words for all that a job can ask. They are the columns of our CSV, and keys that we add to SLS's JSON."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import fields

from treadle.model.errors import InputError
from treadle.model.expressions import AffinityRule, And, Compare, Either, Expression, Not, Or, Placement, quoted
from treadle.model.job import MAP_PRIORITY, ArrayElement, Dependency, JobSpec, Option, Tasks, options_of
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import UNITS, parse_amounts, parse_memory_mib, parse_milli, parse_resources
from treadle.traces.rows import Row, integer, name_and_unit, natural, positive, truth, words


def _dependencies(text: str) -> tuple[Dependency, ...]:
    """'a b:failure'."""
    found = []
    for word in words(text):
        job, _, on = word.rpartition(":")
        known = job and on in ("success", "failure", "either", "start")
        found.append(Dependency(job, on) if known else Dependency(word))  # type: ignore[arg-type]
    return tuple(found)


def _devices(text: str) -> dict[str, int]:
    """'nec.com/ve=2 fpga'."""
    return parse_amounts(",".join(word if "=" in word else f"{word}=1" for word in words(text)))


def _some_of(*known: str) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        if not set(names := words(text.lower())) <= set(known):
            raise InputError(f"{text!r} should be one or more of {', '.join(known)}")
        return names

    return parse


def _element(text: str) -> ArrayElement:
    """'12_3', or '12_3%4' where at most four of that array run at once."""
    if not (match := re.fullmatch(r"(\S+)_(\d{1,15})(?:%([1-9]\d{0,8}))?", text)):
        raise InputError(f"{text!r} is not an element of an array; write it like 12_3, or 12_3%4 with a cap")
    return ArrayElement(match[1], int(match[2]), int(match[3]) if match[3] else None)


# Columns that no flag has a parser for, or that take more than their flag does.
_OWN_PARSERS: dict[str, Callable[[str], Any]] = {
    "master": lambda text: None if text.lower() == "none" else parse_resources(text),
    "groups": words,
    "after": _dependencies,
    "proportional": _some_of(MEMORY, CPU),
    "whole": _some_of(MEMORY, CPU, "devices"),
    "element": _element,
}
_DEFAULTS = {kind: {field.name: field.default for field in fields(kind)} for kind in (JobSpec, Tasks)}


def _parser(kind: type[JobSpec | Tasks], field: str, option: Option) -> Callable[[str], Any]:
    if isinstance(_DEFAULTS[kind][field], bool):
        return truth
    if option.within:
        return {0: natural, 1: positive}.get(option.within.start, integer)
    return _OWN_PARSERS.get(field) or UNITS.get(field.rpartition("_")[2]) or option.parse or str


# By column, the field that it sets and its parser. A column is named as its field, without the unit.
_COLUMNS = {
    kind: {name_and_unit(name)[0]: (name, _parser(kind, name, option)) for name, option in options_of(kind).items()}
    for kind in (JobSpec, Tasks)
}
_PLACING = ("where", "prefer", "tags", "together", "apart", "max_per_node", "placement")

JOB_OPTIONS = (*_COLUMNS[JobSpec],)
TASK_OPTIONS = (*_COLUMNS[Tasks], *_PLACING)
SIZE_OPTIONS = ("memory", "cpus", "gpus", "resources")
# A column may also be named after its flag.
FLAG_ALIASES = {"tag": "tags"} | {
    name_and_unit(option.long_flag)[0]: name_and_unit(name)[0]
    for name, option in (options_of(JobSpec) | options_of(Tasks)).items()
    if option.flag and option.sets == name
}


def job_fields(row: Row) -> dict[str, Any]:
    """The fields of JobSpec that the row sets."""
    return _parsed(row, JobSpec)


def task_shape(row: Row, size: Resources, kind: str, priority: int = MAP_PRIORITY) -> Tasks:
    return Tasks(0, size, kind, priority, placement=_placement(row), **_parsed(row, Tasks))


def size_of(row: Row, default: Resources) -> Resources:
    amounts = default.amounts() | row.get("resources", parse_amounts, dict[str, int]())
    amounts |= row.get("device", _devices, dict[str, int]())
    for name, resource, parse in (
        ("memory", MEMORY, parse_memory_mib),
        ("cpus", CPU, parse_milli),
        ("gpus", GPU, parse_milli),
    ):
        if name in row:
            amounts[resource] = row.need(name, parse)
    return Resources.of(amounts)


def _parsed(row: Row, kind: type[JobSpec | Tasks]) -> dict[str, Any]:
    """A name, or a list of ids such as '1,2', is kept from being read as a number."""
    return {
        field: parse(row.text(column)) if parse in (str, _dependencies) else row.need(column, parse)
        for column, (field, parse) in _COLUMNS[kind].items()
        if column in row.cells
    }


def _placement(row: Row) -> Placement | None:
    if row.cells.keys().isdisjoint(_PLACING):
        return None
    from treadle.model.syntax.placement import parse_placement

    where, prefer = ([row.text(name)] if name in row else [] for name in ("where", "prefer"))
    tags, together, apart = (words(row.text(name)) for name in ("tags", "together", "apart"))
    most = row.get("max_per_node", positive, None)
    try:
        group, *others = parse_placement(where, prefer, tags, together, apart, most, row.text("placement"))
    except InputError as error:
        raise InputError(error.cause, place=", ".join(filter(None, (error.file.lstrip("-"), error.place)))) from None
    if others:
        raise InputError("this has several entries; give each its own tasks", place="placement")
    return group.placement


# The same, the other way.


def count_of(milli: int) -> int | float:
    return milli / MILLI if milli % MILLI else milli // MILLI


def amounts_text(amounts: dict[str, int]) -> str:
    return ", ".join(f"{name}={amount if name == MEMORY else count_of(amount)}" for name, amount in amounts.items())


def job_options(spec: JobSpec) -> dict[str, Any]:
    """By title, the options that give this job again."""
    options = _changed(spec)
    if spec.master:
        options["master"] = amounts_text(spec.master.amounts())
    return options


def task_options(tasks: Tasks) -> dict[str, Any]:
    options = _changed(tasks)
    if placement := tasks.placement:
        texts = {"where": placement.where, "prefer": placement.prefer, "tags": " ".join(placement.tags)}
        options |= {name: str(text) for name, text in texts.items() if text} | _own_affinity(placement)
        if rules := [_rule(rule) for rule in placement.affinity if isinstance(rule, Either) or rule.tag]:
            options["placement"] = f"AND({':'.join(rules)})"
    return options


def _changed(value: JobSpec | Tasks) -> dict[str, Any]:
    kind = type(value)
    changed = ((name, each) for name in options_of(kind) if (each := getattr(value, name)) != _DEFAULTS[kind][name])
    return {name: " ".join(map(str, each)) if isinstance(each, tuple) else each for name, each in changed}


def _own_affinity(placement: Placement) -> dict[str, Any]:
    """Rules about a job's own tasks name no tag, so Hadoop's syntax cannot say them."""
    options: dict[str, Any] = {}
    for rule in placement.affinity:
        if isinstance(rule, AffinityRule) and not rule.tag:
            if rule.most:
                options["max_per_node"] = rule.most + 1
            else:
                name = "together" if rule.least else "apart"
                options[name] = f"{options.get(name, '')} {rule.scope}".strip()
    return options


def _rule(rule: AffinityRule | Either) -> str:
    if isinstance(rule, Either):
        parts = ([*map(_rule, each.affinity), *_tests(each.where)] for each in rule.options)
        return "OR({})".format(":".join(f"AND({':'.join(each)})" for each in parts))
    target = "/".join(filter(None, (rule.among, rule.owner, rule.tag)))
    return f"CARDINALITY,{rule.scope.upper()},{target},{rule.least},{2**31 - 1 if rule.most is None else rule.most}"


def _tests(where: Expression | None) -> list[str]:
    """What Hadoop's syntax gave, in that syntax."""
    if isinstance(where, And | Or):
        return [f"{type(where).__name__.upper()}({':'.join(test for part in where.parts for test in _tests(part))})"]
    compare = where.part if isinstance(where, Not) else where
    if not isinstance(compare, Compare):
        return []
    return [f"{compare.name}{'=' if compare is where else '!='}{','.join(map(quoted, compare.values))}"]
