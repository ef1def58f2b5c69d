"""Every stored tag, field, type and default, one to a line. Run as a module, this pins those that are new.

A line names a field by its path and never by its class, so classes may be renamed and moved.
"""

import sys
from pathlib import Path

import msgspec
from msgspec import inspect

from treadle.agent import folder
from treadle.manager import records
from treadle.manager.store import migrations
from treadle.protocol.agent import Exit
from treadle.protocol.client import Submit
from treadle.protocol.program import Usage
from treadle.protocol.views import AuditEntry
from treadle.yarn.manager import records as yarn
from treadle.yarn.messages import NodePorts
from treadle.yarn.wire.submission import ContainerLaunchContext

PINS = Path(__file__).with_name("pins")
STORE = {"record": records.Record, "run": records.Allocation, "tally": records.Tally, "submission": Submit}
STORE |= {"step": records.Step}
STORE |= {
    "audit": AuditEntry,
    "yarn/options": yarn.YarnOptions,
    "yarn/ticket": yarn.IssuedId,
    "yarn/past": yarn.EndedApplication,
}
STORE |= {"yarn/session": yarn.ApplicationRecord, "yarn/context": ContainerLaunchContext, "yarn/ports": NodePorts}
FORMATS = {
    f"store-{migrations.VERSION}": STORE,
    f"container-{folder.VERSION}": {"launch": folder.LaunchRecord, "report": tuple[Exit, Usage]},
}
ADVICE = """\
What is already stored would be misread after these changes:
{}
For a rename, keep the stored name, with `tag=` or `field(name=)`. Give a new field the default that is right for old
rows. Any other change needs a new version: a step in manager/store/migrations.py, or in agent/folder.py's `load`."""


def describe(roots):
    lines, seen = set(), set()

    def walk(path, kind):
        if isinstance(kind, inspect.Metadata):
            walk(path, kind.type)
        elif isinstance(kind, inspect.UnionType):
            for member in kind.types:
                walk(path, member)
        elif isinstance(kind, inspect.LiteralType):
            lines.update(f"{path}: {value!r}" for value in kind.values)
        elif isinstance(kind, inspect.EnumType):
            lines.update(f"{path}: {member.value!r}" for member in kind.cls)
        elif isinstance(kind, inspect.StructType):
            struct(path, kind)
        elif isinstance(kind, inspect.TupleType):
            lines.add(f"{path}: {len(kind.item_types)} items")
            for place, item in enumerate(kind.item_types):
                walk(f"{path}[{place}]", item)
        elif isinstance(kind, inspect.CollectionType):
            lines.add(f"{path}: list{_limits(kind)}")
            walk(f"{path}[]", kind.item_type)
        elif isinstance(kind, inspect.DictType):
            lines.add(f"{path}: dict{_limits(kind)}")
            walk(f"{path}[key]", kind.key_type)
            walk(f"{path}[value]", kind.value_type)
        else:
            lines.add(f"{path}: {type(kind).__name__.removesuffix('Type').lower()}{_limits(kind)}")

    def struct(path, kind):
        lines.add(f"{path}: {f'<{kind.tag}> by {kind.tag_field}' if kind.tag else 'struct'}")
        if kind.tag:  # these may hold themselves
            if kind.tag in seen:
                return
            seen.add(kind.tag)
            path = f"<{kind.tag}>"
        for place, field in enumerate(kind.fields):
            name = f"{path}.{f'{place}-' if kind.array_like else ''}{field.encode_name}"
            lines.add(f"{name} = {_default(field)}")
            walk(name, field.type)

    for name, root in roots.items():
        walk(name, inspect.type_info(root))
    return lines


def breaks(pinned, now):
    """The pinned lines that no longer hold, and new fields without a default in structs that are already stored."""
    required = {line.removesuffix(" = required") for line in now - pinned if line.endswith(" = required")}
    stored = {line.partition(" = ")[0].rpartition(".")[0] for line in pinned if " = " in line}
    was = {line for line in pinned - now if not line.endswith(" = required") or not _has(now, line)}
    return sorted(f"  was: {line}" for line in was) + sorted(
        f"  new, with no default: {name}" for name in required if name.rpartition(".")[0] in stored
    )


def pinned(name):
    path = PINS / f"{name}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def _has(lines, required):
    """A field that is always written may gain a default."""
    return any(line.startswith(required.removesuffix("required")) for line in lines)


def _limits(kind):
    names = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
    return "".join(f" {name}={value}" for name in names if (value := getattr(kind, name, None)) is not None)


def _default(field):
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if isinstance(value, msgspec.Struct):  # only what its own lines do not say
        value = {
            each.encode_name: getattr(value, each.name)
            for each in msgspec.structs.fields(value)
            if getattr(value, each.name) != (each.default_factory() if callable(each.default_factory) else each.default)
        }
    return msgspec.json.encode(value).decode()


if __name__ == "__main__":
    for name, roots in FORMATS.items():
        now = describe(roots)
        if broken := breaks(pinned(name), now):
            sys.exit(ADVICE.format("\n".join(broken)))
        (PINS / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(now)))
