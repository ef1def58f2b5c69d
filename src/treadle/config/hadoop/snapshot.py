"""Saves Hadoop's scheduling settings in a `Snapshot`, and restores them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.config.files import COMMAND_LINE
from treadle.config.hadoop.files import CAPACITY_FILE, HadoopFiles
from treadle.config.hadoop.overrides import ALLOCATION_KEY
from treadle.config.hadoop.xml import QUEUE_TAGS, Element
from treadle.model.settings import Origin, Snapshot

# An allow-list, since Hadoop's files also hold passwords and keys.
_SCHEDULING = re.compile(
    r"""yarn\.scheduler\.(?!configuration\.|fair\.allocation\.file).+
    | yarn\.resource-types.*
    | yarn\.resourcemanager\.(scheduler\.class | scheduler\.monitor\..+ | monitor\.capacity\..+ | node-labels\.am\..+
        | am\.max-attempts | nodemanagers\.heartbeat-interval-ms)
    | yarn\.(acl\.enable | admin\.acl | cluster\.max-application-priority | node-labels\.enabled)
    | yarn\.sls\..+\.interval\.ms
    | hadoop\.user\.group\.static\.mapping\.overrides""",
    re.VERBOSE,
)
_ACCESS = re.compile(
    r"(.*\.)?(acl_(submit|administer)_\w+|acl(Submit|Administer|List)\w+|admin\.acl|static\.mapping\..+)"
)


def capture(hadoop_files: HadoopFiles | None, overrides: dict[str, str], fair: bool) -> Snapshot:
    kept = {
        key: value for key, value in overrides.items() if _SCHEDULING.fullmatch(key) or ALLOCATION_KEY.fullmatch(key)
    }
    if hadoop_files is None:
        return Snapshot(overrides=kept)
    properties = hadoop_files.properties(*[CAPACITY_FILE] * (not fair)).overridden(overrides)
    by_file: dict[str, dict[str, str]] = {}
    for key, origin in properties.origins.items():
        if _SCHEDULING.fullmatch(key) and origin != COMMAND_LINE:
            by_file.setdefault(origin.file, {})[key] = properties.expanded(key)
    allocations = hadoop_files.allocation_file(properties) if fair else None
    return Snapshot(properties=by_file, allocations=msgspec.to_builtins(allocations), overrides=kept)


def restore(snapshot: Snapshot) -> HadoopFiles:
    hadoop_files = HadoopFiles()
    for file, values in (snapshot.properties or {}).items():
        origin = Origin(file, 0)
        entries = [Element("property", origin, "", {"name": key, "value": value}) for key, value in values.items()]
        hadoop_files.files.append(Element("configuration", origin, children=entries))
    hadoop_files.allocations = msgspec.convert(snapshot.allocations, Element | None)
    return hadoop_files


def without_access_lists(snapshot: Snapshot) -> Snapshot:
    def public(values: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in values.items() if not _ACCESS.fullmatch(key)}

    def pruned(element: dict[str, Any]) -> dict[str, Any]:
        children = [pruned(child) for child in element["children"] if not _ACCESS.fullmatch(child["tag"])]
        return element | {"children": children}

    return replace(
        snapshot,
        properties=snapshot.properties and {file: public(values) for file, values in snapshot.properties.items()},
        allocations=snapshot.allocations and pruned(snapshot.allocations),
        overrides=public(snapshot.overrides),
    )


def values_by_key(snapshot: Snapshot) -> dict[str, str]:
    """Each property and element under the key that `--set` knows it by."""
    values = {key: value for file in (snapshot.properties or {}).values() for key, value in file.items()}
    if snapshot.allocations:
        values.update(_elements(msgspec.convert(snapshot.allocations, Element), ""))
    values.update((key.removeprefix("allocations."), value) for key, value in snapshot.overrides.items())
    return {key: " ".join(value.split()) for key, value in values.items()}


def _elements(parent: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for element in parent.children:
        name = element.attributes.get("name", "").strip()
        if element.tag in QUEUE_TAGS:
            path = name if not prefix and name == "root" else f"{prefix or 'root.'}{name}"
            yield path, f"a {element.attributes.get('type', '')} queue"
            yield from _elements(element, f"{path}.")
        elif element.tag == "user":
            yield from _elements(element, f"user.{name}.")
        else:
            yield prefix + element.tag, _content(element)


def _content(element: Element) -> str:
    """Its text, or for a list of rules each with its attributes."""
    inner = [f"{', '.join(map(_content, element.children))}"] if element.children else [element.text]
    return " ".join([*(f"{name}={value}" for name, value in element.attributes.items()), *inner]).strip()
