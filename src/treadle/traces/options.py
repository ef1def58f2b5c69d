"""The words for all that a job can ask. They are the columns of our CSV, and keys that we add to SLS's JSON."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import fields

from treadle.model.errors import InputError
from treadle.model.expressions import And, Compare, Either, Expression, Not, Or, Placement, Spacing, quoted
from treadle.model.job import MAP_PRIORITY, Dependency, JobSpec, Tasks
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_amounts, parse_duration_ms, parse_memory_mib, parse_milli, parse_resources
from treadle.traces.rows import Row, integer, name_and_unit, natural, positive, truth, words


def _dependencies(text: str) -> tuple[Dependency, ...]:
    """'a b:failure'."""
    found = []
    for word in words(text):
        job, _, on = word.rpartition(":")
        found.append(Dependency(job, on) if job and on in ("success", "failure", "either") else Dependency(word))  # type: ignore[arg-type]
    return tuple(found)


def _devices(text: str) -> dict[str, int]:
    """'nec.com/ve=2 fpga'."""
    return parse_amounts(",".join(word if "=" in word else f"{word}=1" for word in words(text)))


def _proportional(text: str) -> tuple[str, ...]:
    if not set(names := words(text.lower())) <= {MEMORY, CPU}:
        raise InputError(f"{text!r} should be {MEMORY}, {CPU} or both")
    return names


# By the field that each sets. The option is named as its field, without the unit.
_JOB: dict[str, Callable[[str], Any]] = {
    "priority": integer,
    "master": lambda text: None if text.lower() == "none" else parse_resources(text),
    "groups": words,
    "retries": natural,
    "time_limit_ms": parse_duration_ms,
    "lifetime_ms": parse_duration_ms,
    "delays_from_master": truth,
    "service": truth,
    "gang": truth,
    "per_node": positive,
    "max_running": positive,
    "held": truth,
    "preemptible": truth,
    "notice_ms": parse_duration_ms,
    "grace_ms": parse_duration_ms,
    "requeue_on_timeout": truth,
}
_TASKS: dict[str, Callable[[str], Any]] = {
    "delay_ms": parse_duration_ms,
    "gpu_memory_mib": parse_memory_mib,
    "proportional": _proportional,
    "spread_devices": truth,
    "task_label": str,
}
_NAMES = {field: name_and_unit(field)[0] for field in (*_JOB, *_TASKS)}
_TEXTS = ("user", "queue", "name", "type", "label", "master_label")
_PLACING = ("where", "prefer", "tags", "together", "apart", "max_per_node", "placement")

JOB_OPTIONS = (*_TEXTS, *(_NAMES[field] for field in _JOB), "after")
TASK_OPTIONS = (*(_NAMES[field] for field in _TASKS), *_PLACING)
SIZE_OPTIONS = ("memory", "cpus", "gpus", "resources")


def job_fields(row: Row) -> dict[str, Any]:
    """The fields of JobSpec that the row sets."""
    found = _parsed(row, _JOB) | {name: row.text(name) for name in _TEXTS if name in row}
    return found | {"after": _dependencies(row.text("after"))} if "after" in row else found


def task_shape(row: Row, size: Resources, kind: str, priority: int = MAP_PRIORITY) -> Tasks:
    return Tasks(0, size, kind, priority, placement=_placement(row), **_parsed(row, _TASKS))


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


def _parsed(row: Row, parsers: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    return {field: row.need(_NAMES[field], parse) for field, parse in parsers.items() if _NAMES[field] in row.cells}


def _placement(row: Row) -> Placement | None:
    if row.cells.keys().isdisjoint(_PLACING):
        return None
    from treadle.model.syntax import parse_placement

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
    options = _changed(spec, (*_TEXTS, *_JOB))
    if spec.master:
        options["master"] = amounts_text(spec.master.amounts())
    if spec.after:
        options["after"] = " ".join(
            each.job if each.on == "success" else f"{each.job}:{each.on}" for each in spec.after
        )
    return options


def task_options(tasks: Tasks) -> dict[str, Any]:
    options = _changed(tasks, tuple(_TASKS))
    if placement := tasks.placement:
        texts = {"where": placement.where, "prefer": placement.prefer, "tags": " ".join(placement.tags)}
        options |= {name: str(text) for name, text in texts.items() if text} | _own_spacing(placement)
        if rules := [_rule(rule) for rule in placement.spacing if isinstance(rule, Either) or rule.tag]:
            options["placement"] = f"AND({':'.join(rules)})"
    return options


def _changed(value: JobSpec | Tasks, names: tuple[str, ...]) -> dict[str, Any]:
    changed = ((name, each) for name in names if (each := getattr(value, name)) != _DEFAULTS[type(value)][name])
    return {name: " ".join(each) if isinstance(each, tuple) else each for name, each in changed}


_DEFAULTS = {kind: {field.name: field.default for field in fields(kind)} for kind in (JobSpec, Tasks)}


def _own_spacing(placement: Placement) -> dict[str, Any]:
    """Rules about a job's own tasks name no tag, so Hadoop's syntax cannot say them."""
    options: dict[str, Any] = {}
    for rule in placement.spacing:
        if isinstance(rule, Spacing) and not rule.tag:
            if rule.most:
                options["max_per_node"] = rule.most + 1
            else:
                name = "together" if rule.least else "apart"
                options[name] = f"{options.get(name, '')} {rule.scope}".strip()
    return options


def _rule(rule: Spacing | Either) -> str:
    if isinstance(rule, Either):
        parts = ([*map(_rule, each.spacing), *_tests(each.where)] for each in rule.options)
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
