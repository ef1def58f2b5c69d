"""Writes the pages beside this file from the code:  python docs/reference/generate.py"""

import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
import msgspec

import treadle
import treadle.devices
from treadle import cli
from treadle.config.native.schema import bare, is_section, keys_of
from treadle.manager.http import Api
from treadle.manager.operations import OPERATIONS
from treadle.model.resources import Quota, Resources
from treadle.model.settings import Settings
from treadle.model.summary import Summary
from treadle.replay import tables
from treadle.web.shell import ADDRESSES
from treadle.words.amounts import duration, memory, resources
from treadle.words.answer import Answer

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


# The public surface.


def signature(function: object) -> str:
    """Names and defaults. Types are left out, since their spelling changes with Python's version."""
    whole = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in whole.parameters.values() if each.name != "self"]
    return re.sub("<[^>]*>", "...", str(whole.replace(parameters=parameters, return_annotation=whole.empty)))


def python_names(module: object) -> Iterator[str]:
    for name in sorted(module.__all__):
        thing, dotted = getattr(module, name), f"{module.__name__}.{name}"
        if not inspect.isclass(thing):
            yield dotted + signature(thing)
            continue
        yield dotted + (signature(thing) if inspect.isfunction(thing.__init__) else "")
        yield from (f"{dotted}.{field}" for field in getattr(thing, "__struct_fields__", ()))
        for member, function in sorted(vars(thing).items()):
            if inspect.isfunction(function) and not member.startswith("_"):
                yield f"{dotted}.{member}{signature(function)}"


def command_lines() -> Iterator[str]:
    for context in every_command():
        yield usage(context).replace(" [OPTIONS]", "")
        yield from (f"{context.command_path} {' '.join(each.opts + each.secondary_opts)}" for each in options(context))


def routes() -> Iterator[str]:
    for route in Api().app.router.routes():
        if route.method == "GET" and not route.resource.canonical.startswith("/v1/"):
            yield f"GET {route.resource.canonical}"
    yield from (f"GET {address}" for address in ADDRESSES)
    yield from (f"POST {kind.path()} {kind.__name__}" for kind in sorted(OPERATIONS, key=lambda kind: kind.path()))


def json_fields() -> Iterator[str]:
    kinds = [*OPERATIONS, *(kind.reply_type() for kind in OPERATIONS), Summary, Answer]
    shapes = msgspec.json.schema_components(kinds)[1].values()
    yield from sorted(f"{shape['title']}.{field}" for shape in shapes for field in shape.get("properties", ()))


def columns() -> Iterator[str]:
    named = {"jobs": tables.JOB_COLUMNS, "containers": tables.CONTAINER_COLUMNS, "queues": tables.QUEUE_COLUMNS}
    for file, names in named.items():
        yield from (f"{file}.csv {place} {name}" for place, name in enumerate(names.split(), 1))


def surface() -> Iterator[str]:
    yield "# The public surface"
    yield (
        "What is listed here is a promise: it is added to, and not changed or taken away. Every other module, name and "
        "route is private, and so are the wording of messages and the layout of tables for people."
    )
    listings = {
        "Python": python_names(treadle),
        "The plugin interface": python_names(treadle.devices),
        "Commands and options": command_lines(),
        "Settings": (f"{path}.{row[0]}".lstrip(".") for path, rows in every_section() for row in rows),
        "Routes": routes(),
        "Fields of requests, replies and `--json`": json_fields(),
        "Columns of a replay's tables": columns(),
    }
    for title, lines in listings.items():
        yield f"## {title}"
        yield "\n".join(["```text", *lines, "```"])


def pages() -> dict[Path, str]:
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join([NOTICE, *page()]) + "\n"
        for page in (commands, settings, surface)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
