"""Which settings a replay plays. One that is not listed here has no effect, and is refused or named as left out."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from treadle.config.native.schema import bare, is_section, keys_of
from treadle.model.resources import Quota, Resources
from treadle.model.settings import Settings
from treadle.model.settings.scheduler import QueueSettings
from treadle.words.amounts import amount, duration, memory, resources

# Native mode under the `share` policy, native mode under one of Hadoop's, and YARN mode.
Engine = Literal["share", "overlay", "yarn"]
SHARE, NATIVE, YARN, ALL = {"share"}, {"share", "overlay"}, {"yarn"}, {"share", "overlay", "yarn"}
HADOOP, NEVER = {"overlay", "yarn"}, set[str]()


def _table(section: str, *rows: tuple[set[str], str]) -> dict[str, set[str]]:
    return {f"{section}.{name}": engines for engines, names in rows for name in names.split()}


# By Treadle's keys, without a queue's or partition's name; by their fields for Hadoop's. A key covers those below it.
PLAYED = {
    "manager": NEVER,
    "manager.max_user_jobs": NATIVE,
    "node": NEVER,
    "notifications": NEVER,
    "groups": ALL,
    "projects": NATIVE,
    "partitions": NEVER,  # their limits and defaults shape a submission, and a record has the result
    **_table("partitions", (ALL, "queue"), (NATIVE, "nodes where")),
    "replay": NEVER,  # these govern how the trace is read, which is done once for all variants
    **_table("replay", (HADOOP, "remap"), (NATIVE, "site_limits pauses pool_nodes")),
    **_table(
        "scheduler",
        (SHARE, "master_share create_queues"),
        (NATIVE, "half_life backfill preempt_for_guarantees preempt_for_priority grace max_notice idle_notice"),
        (NATIVE, "default_project"),
        (NEVER, "free_retries"),
    ),
    **_table(
        "queues",
        (SHARE, "weight guarantee users"),
        (NATIVE, "maximum user_maximum maximum_by_user max_priority user_max_priority default_time max_time"),
        (NATIVE, "default_idle max_idle"),
        (NATIVE, "max_running_jobs user_max_running_jobs max_running_jobs_by_user"),
    ),
    **_table(
        "yarn",
        (ALL, "scheduler resource_types minimum maximum increment max_priority labels_enabled acls_enabled admins"),
        (YARN, "node_heartbeat_ms master_heartbeat_ms"),
        (NEVER, "max_attempts"),
    ),
    **_table(
        "capacity",
        (ALL, "root dominant legacy max_jobs queue_max_jobs user_max_running mappings mappings_override"),
        (ALL, "preemption"),  # whether there is any
        (NATIVE, "root.max_lifetime_ms root.default_lifetime_ms"),
        (YARN, "heartbeats preemption.details root.preemptible_within"),
    ),
    **_table(
        "fair",
        (ALL, "queues rules user_max_running_jobs size_based_weight preemption ordering maximum max_running_jobs"),
        (ALL, "master_share any_user_max_running_jobs"),
        (YARN, "update_ms assign_multiple assign_half max_assign host_patience rack_patience reservable_nodes"),
        (YARN, "smallest_reservation preemption.kill_after_ms preemption.rest_ms"),
    ),
}
_QUEUE_KEY = re.compile(rf"queues\.root(?:\..+)?\.({'|'.join(keys_of(QueueSettings))})(?:\..+)?")


def engine_of(settings: Settings, mode: str) -> Engine:
    return "yarn" if mode == "yarn" else "overlay" if settings.capacity or settings.fair else "share"


def engines_for(key: str) -> set[str]:
    if key.startswith("queues.root"):
        key = f"queues.{match[1]}" if (match := _QUEUE_KEY.fullmatch(key)) else "queues.weight"  # or a queue itself
    elif key.startswith("partitions."):
        key = f"partitions.{key.rpartition('.')[2]}"
    elif key.startswith("capacity.root."):
        key = f"capacity.root.{key.rpartition('.')[2]}"
    while key and key not in PLAYED:
        key = key.rpartition(".")[0]
    return PLAYED.get(key, NEVER)


def why_unplayed(key: str, engine: Engine) -> str:
    """For one of Treadle's keys that this engine does not play."""
    if key.startswith("replay.") and not engines_for(key):
        return "it governs how the trace is read, and that is read once; give it with --set"
    if not engines_for(key):
        return "only a live cluster uses it"
    if engine == "share":
        return "only Hadoop's files have rules that choose a job's queue"
    if engine == "yarn" and "overlay" in engines_for(key):
        return "YARN mode has only Hadoop's settings; use native mode"
    return "Hadoop's files set the queues and their shares; to do without them, give conf=none"


def own_values(settings: Settings) -> dict[str, str]:
    """Treadle's keys that are not at their defaults, as people would write them."""
    values = dict(_written(settings, Settings(), ""))
    if not (settings.capacity or settings.fair):
        values |= {f"queues.{path}": "a queue" for path in settings.queues}
    return values


def _written(section: Struct, default: Struct, prefix: str) -> Iterator[tuple[str, str]]:
    for name, key in keys_of(type(section)).items():
        value, usual = getattr(section, key.field), getattr(default, key.field)
        if value == usual:
            continue
        if is_section(bare(key.annotation)) and value is not None and usual is not None:
            yield from _written(value, usual, f"{prefix}{name}.")
        elif not isinstance(value, dict):
            yield prefix + name, _text(value, key.unit)
        else:
            for entry, each in value.items():
                if isinstance(each, Struct) and is_section(type(each)):
                    yield from _written(each, type(each)(), f"{prefix}{name}.{entry}.")
                else:
                    yield f"{prefix}{name}.{entry}", _text(each, key.unit)


def _text(value: Any, unit: str) -> str:
    if isinstance(value, Quota):
        amounts = ", ".join(amount(*each) for each in sorted(value.amounts.items()))
        return amounts if value.percent is None else f"{value.percent:.15g}%"
    if isinstance(value, Resources):
        return resources(value)
    if isinstance(value, tuple):
        return ", ".join(_text(each, unit) for each in value) or "nobody"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if unit == "ms":
        return duration(value) if value < 3_600_000 or value % 3_600_000 == 0 else f"{value / 1000:.15g} s"
    return memory(value) if unit == "mib" else f"{value:.15g}" if isinstance(value, float) else str(value)


def hadoops_values(settings: Settings) -> dict[str, object]:
    """What Hadoop's files come to, by the path of each field. Keys that are spelt otherwise may give the same."""
    tree: dict[str, Any] = msgspec.to_builtins({name: getattr(settings, name) for name in ("yarn", "capacity", "fair")})
    if settings.capacity:
        details = tree["capacity"]["preemption"]
        tree["capacity"]["preemption"] = details and {"enabled": True, "details": details}
    return dict(_flat(tree, ""))


def _flat(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list | tuple) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(each, f"{path}.{key}".lstrip("."))
        if isinstance(value, dict) and path == "fair.queues":
            yield path, tuple(value)  # their order breaks ties
    else:
        yield path, value


def quotas(settings: Settings) -> Iterator[tuple[str, Quota]]:
    """Each limit or guarantee, with its key."""
    for path, queue in settings.queues.items():
        for name, key in keys_of(QueueSettings).items():
            value = getattr(queue, key.field)
            entries = {f".{user}": each for user, each in value.items()} if isinstance(value, dict) else {"": value}
            yield from (
                (f"queues.{path}.{name}{end}", each) for end, each in entries.items() if isinstance(each, Quota)
            )


def left_out_warnings(settings: Settings, mode: str) -> Iterator[str]:
    """Names the settings that another mode or policy would play."""
    engine = engine_of(settings, mode)
    unplayed: dict[str, list[str]] = {}
    for key in own_values(settings):
        if (
            key.startswith(("scheduler.", "queues.", "projects."))
            and engines_for(key)
            and engine not in engines_for(key)
        ):
            unplayed.setdefault(why_unplayed(key, engine).partition(";")[0], []).append(key)
    for cause, keys in unplayed.items():
        yield f"settings left out, as {cause}: {listed(keys)}"
    if engine == "yarn" and any(
        key.endswith("_lifetime_ms") and isinstance(ms, int) and ms > 0 for key, ms in hadoops_values(settings).items()
    ):
        yield "queues' application lifetimes are left out, as only native mode plays them"


def listed(keys: list[str], most: int = 8) -> str:
    return ", ".join(keys[:most]) + (f" and {len(keys) - most:,} more" if len(keys) > most else "")
