"""Writes the pages beside this file from the code:  python docs/reference/generate.py"""

import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
import msgspec

import treadle
import treadle.devices
from treadle.agent.doctor import Diagnosis
from treadle.cli import group as cli
from treadle.cli.cluster.machine import device_json
from treadle.config.native.schema import bare, is_section, keys_of
from treadle.manager.http import HttpServer
from treadle.manager.operations import OPERATIONS
from treadle.model.devices import Device, DeviceUse
from treadle.model.job import OPTIONS
from treadle.model.reasons import Reason
from treadle.model.resources import Quota, Resources
from treadle.model.settings import Settings
from treadle.model.summary import Summary
from treadle.model.workload import SiteLimits
from treadle.replay import tables
from treadle.traces.options import FLAG_ALIASES
from treadle.traces.readers.jobs import COLUMNS
from treadle.web.shell import ADDRESSES
from treadle.whatif.check.findings import Findings
from treadle.whatif.compare import Comparison, ComparisonJson
from treadle.whatif.compare.differences import Affected
from treadle.whatif.diff import Changed
from treadle.whatif.fill import PLACEMENT_COLUMNS, Packing
from treadle.whatif.hardware import Hardware
from treadle.whatif.scenario import Replay
from treadle.whatif.sweep import Sweep, SweepJson
from treadle.words.amounts import duration, memory, resources

NOTICE = "<!-- Written by docs/reference/generate.py. Change the code, and run that. -->"
RANGE = re.compile(r"  \[[\d.<=]*x[\d.<>=]+\]$|; [\d.<=]*x[\d.<>=]+(?=\]$)")  # click's note of a number's bounds
KINDS = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Resources: "size",
    Quota: "part of the cluster",
}
KINDS |= {tuple: "list", dict: "table", Mapping: "table"}
UNITS = {"ms": ("duration", duration), "mib": ("memory", memory), "milli": ("count", lambda milli: f"{milli / 1000:g}")}


def every_command(context: click.Context | None = None) -> Iterator[click.Context]:
    """A context for each command and subcommand, from the top."""
    context = context or click.Context(cli.treadle, info_name="treadle")
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from every_command(click.Context(group.get_command(context, name), context, name))


def options(context: click.Context) -> list[click.Option]:
    return [each for each in context.command.params if isinstance(each, click.Option) and not each.hidden]


def usage(context: click.Context) -> str:
    return " ".join([context.command_path, *context.command.collect_usage_pieces(context)])


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def prose(text: str) -> str:
    """Plain text, kept from being read as markup, but for `code`."""
    pieces = re.split("(`[^`]*`)", text)
    return "".join(piece if index % 2 else re.sub(r"([<*$])", r"\\\1", piece) for index, piece in enumerate(pieces))


# Commands.


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`treadle COMMAND --help` says the same. `treadle completion` sets up completion in bash, zsh and fish."
    for title, section in cli.COMMANDS.items():
        yield table((title, ""), [(f"[{name}](#treadle-{name})", summary) for name, (_, summary) in section.items()])
    for context in list(every_command())[1:]:
        yield f"## {context.command_path}"
        yield f"`{usage(context)}`"
        for paragraph in inspect.cleandoc(context.command.help).split("\n\n"):
            if paragraph.startswith("\b"):
                yield f"```text{paragraph[1:]}\n```"
            else:
                yield prose(paragraph)
        records = [option.get_help_record(context) for option in options(context)]
        if records:
            yield table(("Option", "Meaning"), [(f"`{name}`", prose(RANGE.sub("", text))) for name, text in records])


# A job's options.


def job_options() -> Iterator[str]:
    yield "# A job's options"
    yield (
        "Each row gives one option as a flag of [`run` and `submit`](commands.md#treadle-submit), as a keyword of the "
        "[Python client](../python.md), as the fields of `POST /v1/submit` that it sets, and as a column of a "
        "[table of jobs](../traces.md#a-table-of-jobs). Native replay takes every column. "
        "[YARN mode](../yarn-mode.md) lets a refused option pass where it could have had no effect."
    )
    rows = []
    for keyword, option in OPTIONS.items():
        title = option.long_flag.removeprefix("--").replace("-", "_")
        column = FLAG_ALIASES.get(title, title if title in COLUMNS else "")
        names = (option.long_flag, keyword, option.sets, column)
        cells = (", ".join(f"`{word}`" for word in name.split()) for name in names)
        rows.append((*cells, option.yarn_mode if column else "", prose(option.help)))
    yield table(("Flag", "Keyword", "Field", "Column", "YARN mode", "Meaning"), rows)


# Settings.


def every_section(section: type = Settings, path: str = "") -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Each section's heading in treadle.toml, with a row for each of its own keys."""
    comments = dict(re.findall(r"^    (\w+):(?:.*\n(?= {8}| {4}\)))*.*  # (.*)", inspect.getsource(section), re.M))
    fields = {field.name: field for field in msgspec.structs.fields(section)}
    rows, inner = [], []
    for name, key in keys_of(section).items():
        kind, dotted = bare(key.annotation), f"{path}.{name}".lstrip(".")
        held = bare(get_args(kind)[get_origin(kind) is dict]) if get_origin(kind) in (dict, tuple) else kind
        if is_section(held):
            inner += every_section(held, dotted + {dict: ".NAME", tuple: "[]"}.get(get_origin(kind), ""))
        else:
            meaning = comments.get(key.field, "").replace("None is", "by default")
            rows.append((name, kind_of(kind, key.unit), default_of(fields[key.field], key.unit), prose(meaning)))
    yield from [(path, rows)] * bool(rows) + inner


def kind_of(kind: object, unit: str) -> str:
    if unit:
        return UNITS[unit][0]
    if get_origin(kind) is Literal:
        return ", ".join(f'`"{choice}"`' for choice in get_args(kind))
    return KINDS[get_origin(kind) or kind]


def default_of(field: msgspec.structs.FieldInfo, unit: str) -> str:
    value = field.default
    if field.required:
        return "required"
    if value in (msgspec.NODEFAULT, None, "", (), Resources()):
        return ""
    if unit:
        return UNITS[unit][1](value)
    return resources(value) if isinstance(value, Resources) else f"`{msgspec.json.encode(value).decode()}`"


def settings() -> Iterator[str]:
    yield "# Settings"
    yield "The keys of `treadle.toml`. [Configuration](../configuration.md) says how to write each kind of value."
    first_with: dict[tuple[object, ...], str] = {}
    for path, rows in sorted(every_section(), key=lambda section: not section[0]):
        heading = f"`[[{path.replace('[]', '')}]]`" if path.endswith("[]") else f"`[{path.replace('[]', '')}]`"
        yield f"## {heading if path else 'The rest'}"
        if (first := first_with.setdefault(tuple(rows), heading)) != heading:
            yield f"As {first}."
        else:
            yield table(("Key", "Kind", "Default", "Meaning"), [(f"`{name}`", *rest) for name, *rest in rows])


# The public surface: what the manual shows, as far as the code has it. A line is a name, or `owner: its parts`.

ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
SHOWN = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`\n]+`", MANUAL))))  # the words set as code

# What only the web pages and the command line's own plumbing use.
PRIVATE_OPERATIONS = {"read-overview", "list-load", "list-devices", "what-if"}
PRIVATE_OPERATIONS |= {"describe", "join", "enter", "open-ssh", "read-session", "write-session"}
PRIVATE_OPERATIONS |= {"enable-yarn", "describe-yarn", "disable-yarn"}
PRIVATE_FIELDS = {"attached", "keyboard", "stdin", "window"}
UNDESCRIBED = (Reason, SiteLimits, Hardware, Changed, Affected)  # the manual says that they are there, and no more
PRIVATE_PARAMETERS = {"self", "progress", "detailed", "files", "sls"}


def signature(function: object) -> str:
    """The parameters, with `=` after each that may be left out."""
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return " ".join(
        marks.get(each.kind, "") + name + "=" * (each.default is not each.empty)
        for name, each in inspect.signature(function).parameters.items()
        if name not in PRIVATE_PARAMETERS
    )


def members(name: str, kind: type) -> Iterator[str]:
    if fields := [field for field in getattr(kind, "__struct_fields__", ()) if field in SHOWN]:
        yield f"{name}: {' '.join(fields)}"
    for member, thing in sorted(vars(kind).items()):
        if member in SHOWN and not member.startswith("_"):
            if inspect.isfunction(thing):
                yield f"{name}.{member}(): {signature(thing)}".removesuffix(": ")
            elif isinstance(thing, property | cached_property) and not fields:
                yield f"{name}.{member}"


def python_names(module: object) -> Iterator[str]:
    for name in sorted(module.__all__):
        thing, dotted = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isclass(thing):
            takes = inspect.isfunction(thing.__init__) and not issubclass(thing, Exception)
            if not issubclass(thing, msgspec.Struct):
                yield f"{dotted}(): {signature(thing)}" if takes else dotted
            yield from members(dotted, thing)
        else:
            yield f"{dotted}(): {signature(thing)}"
            if (result := inspect.signature(thing).return_annotation) in (Replay, Comparison, Sweep):
                yield from members(f"{dotted}()", result)


def fields(owner: str, kind: object, seen: set[type], named: set[str] | None = None) -> Iterator[str]:
    """A value's fields as JSON has them, and then those of the values inside it. Each kind of value is listed once."""
    if kind in UNDESCRIBED:
        return
    if not (inspect.isclass(kind) and issubclass(kind, msgspec.Struct)):
        for part in get_args(kind):
            yield from fields(owner, part, seen, named)
    elif kind not in seen:
        seen.add(kind)
        public = [each for each in msgspec.structs.fields(kind) if each.encode_name not in PRIVATE_FIELDS]
        public = [each for each in public if named is None or each.encode_name in named]
        if public:
            yield f"{owner}: {' '.join(each.encode_name for each in public)}"
        for each in public:
            yield from fields(f"{owner}.{each.encode_name}", each.type, seen, named)


def routes() -> Iterator[str]:
    served = [route.resource.canonical for route in HttpServer().app.router.routes() if route.method == "GET"]
    shown = re.findall(r"`(?:GET )?(/[\w./-]*)`", MANUAL.replace("/ID`", "/job`").replace("/NAME`", "/node`"))
    yield from (f"GET {path}" for path in (*served, *ADDRESSES) if re.sub("[{}]", "", path) in shown)
    seen: set[type] = set()
    for kind in sorted(OPERATIONS, key=lambda kind: (kind.action() not in ("submit", "list-jobs"), kind.path())):
        if kind.action() not in PRIVATE_OPERATIONS:
            yield from list(fields(f"POST {kind.path()}", kind, seen)) or [f"POST {kind.path()}"]
            yield from fields(f"POST {kind.path()} reply", kind.reply_type(), seen)


def json_output() -> Iterator[str]:
    seen: set[type] = set()
    for command, kind in {
        "replay": Summary,
        "compare": ComparisonJson,
        "sweep": SweepJson,
        "check": Findings,
        "doctor": Diagnosis,
    }.items():
        yield from fields(command, kind, seen, SHOWN)
    yield from fields("fill", Packing, seen, {"gpu_allocation_percent"})
    yield f"devices: {' '.join(device_json(Device('gpu', '0'), DeviceUse()))}"


def columns() -> Iterator[str]:
    named = {"jobs": tables.JOB_COLUMNS, "containers": tables.CONTAINER_COLUMNS, "queues": tables.QUEUE_COLUMNS}
    for file, names in (named | {"placements": PLACEMENT_COLUMNS}).items():
        yield f"{file}.csv: {' '.join(f'{place}={name}' for place, name in enumerate(names.split(), 1))}"


def names_in_tables(header: str, column: int = 0) -> Iterator[str]:
    """The names in one column of the manual's tables that have this header."""
    for rows in re.findall(rf"(?m)^\| {header} .*\n\|-.*\n((?:\|.*\n)+)", MANUAL):
        for row in rows.splitlines():
            yield from re.findall(r"`([\w*]+)`", row.split("|")[column + 1])


def metrics() -> Iterator[str]:
    """A test scrapes a manager for them."""
    for name in names_in_tables("`treadle_…`"):
        units = ("memory_bytes", "cpus", "devices") if "*" in name else ("",)
        yield from (f"treadle_{name.replace('*', unit)}" for unit in units)


def variables() -> Iterator[str]:
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/treadle/**/*.py"))
    used = set(re.findall(r'"([A-Z][A-Z_]+)"', source))
    yield from sorted(used & {*names_in_tables("Variable"), *(word for word in SHOWN if word.startswith("TREADLE_"))})
    yield from (f"SLURM_{name}" for name in names_in_tables(r"About \| `SLURM_`", 1) if {name, f"SLURM_{name}"} & used)


def surface() -> Iterator[str]:
    yield "# The public surface"
    yield (
        "What the manual shows is a promise: it is added to, and not changed or taken away. That means the "
        "[commands](commands.md), the [settings](settings.md), and the names below. Every other module, name, field "
        "and route is private, and so are the wording of messages and the layout of pages and tables for people."
    )
    yield (
        "A name's parameters or fields follow its colon, and `=` marks a parameter that may be left out. A value "
        "that occurs in several places is listed at the first. The Python client's results, and the `--json` of "
        "commands that ask the manager, have the fields of the HTTP replies."
    )
    listings = {
        "Python": python_names(treadle),
        "The plugin interface": python_names(treadle.devices),
        "HTTP": routes(),
        "`--json`": json_output(),
        "Columns of files": columns(),
        "Metrics": metrics(),
        "Variables": variables(),
    }
    for title, lines in listings.items():
        yield f"## {title}"
        yield "\n".join(["```text", *lines, "```"])


def pages() -> dict[Path, str]:
    return {
        Path(__file__).with_name(f"{page.__name__.replace('_', '-')}.md"): "\n\n".join([NOTICE, *page()]) + "\n"
        for page in (commands, job_options, settings, surface)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
