"""`treadle attributes`."""

import sys
from typing import Any

import click

from treadle.cli.options import combined
from treadle.cli.output import json_option, print_json, print_table, warn
from treadle.client import Client
from treadle.model.attributes import ADMIN_PREFIX, NODE_PREFIX, AttributeWrite, Operation
from treadle.model.errors import InputError, Refused
from treadle.model.syntax.mappings import format_attribute, parse_mappings
from treadle.words.cluster import short_id, with_flags_folded
from treadle.words.text import counted, printable

MAX_FILE_MIB = 8
HOSTS_NAMED = 5


@click.group()
def attributes() -> None:
    """Read and write node attributes.

    A mapping is HOST:NAME[(TYPE)][=VALUE],... and a type is string, number, size, version or boolean.

    \b
    Examples:
      treadle attributes add 'h1:os=debian,cuda(version)=12.2 h2:spot'
      treadle attributes match 'cuda >= 12 and not spot'
    """


write_options = combined(
    click.argument("mappings", nargs=-1, metavar="[HOST:NAME[(TYPE)][=VALUE],...]..."),
    click.option("-f", "--file", metavar="FILE", help="Read the mappings from a file; - is standard input."),
    click.option("--prefix", default=ADMIN_PREFIX, show_default=True, help="The prefix of names that have none."),
    click.option("--fail-on-unknown-nodes", "strict", is_flag=True, help="Refuse hosts that have not joined."),
)


@attributes.command()
@write_options
def add(**options: Any) -> None:
    """Add attributes, or change their values.

    \b
    Example:
      treadle attributes add 'h1:os=debian,cuda(version)=12.2 h2:spot'
    """
    _write("add", **options)


@attributes.command()
@write_options
def remove(**options: Any) -> None:
    """Remove attributes. One that is absent does no harm.

    \b
    Example:
      treadle attributes remove h1:cuda,os h2:spot
    """
    _write("remove", **options)


@attributes.command()
@write_options
@click.option("--all-prefixes", is_flag=True, help="Clear every prefix first, not just one.")
def replace(**options: Any) -> None:
    """Make these the hosts' only attributes under the prefix.

    \b
    Example, which also clears h2:
      treadle attributes replace h1:os=rocky h2:
    """
    _write("replace", **options)


@attributes.command("list")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option("--prefix", "prefixes", multiple=True, metavar="PREFIX", help="Only under this prefix.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="List the hosts that have this key.")
@click.option("--keys", "only_keys", is_flag=True, help="List the cluster's keys.")
@click.option("--mappings", "as_mappings", is_flag=True, help="Print what admins wrote, as `add` reads it.")
@json_option
def list_(
    hosts: tuple[str, ...],
    prefixes: tuple[str, ...],
    keys: tuple[str, ...],
    only_keys: bool,
    as_mappings: bool,
    as_json: bool,
) -> None:
    """List the attributes of these hosts, or of all.

    \b
    Example:
      treadle attributes list --key cuda
    """
    if keys and (hosts or prefixes or only_keys or as_mappings):
        raise click.UsageError("--key goes only with --json; to choose a prefix, write PREFIX/NAME")
    if (only_keys and hosts) or (as_mappings and (only_keys or as_json)):
        raise click.UsageError("--keys takes no hosts, and --mappings goes with neither --keys nor --json")
    client = Client()
    if only_keys:
        found = client.attribute_keys(prefixes)
        rows = ((key.prefix, key.name, key.type, key.hosts) for key in found)
        print_json(found) if as_json else print_table(("PREFIX", "NAME", "TYPE", "HOSTS"), rows, right=["HOSTS"])
    elif keys:
        values = client.attribute_values(keys)
        triples = ((key, host, value) for key, holders in values.items() for host, value in holders.items())
        print_json(values) if as_json else print_table(("KEY", "HOST", "VALUE"), triples)
    elif as_mappings:
        for host, held in client.host_attributes(hosts, prefixes).items():
            if written := [format_attribute(each) for each in held if prefixes or each.prefix != NODE_PREFIX]:
                click.echo(f"{host}:{','.join(written)}")
    else:
        by_host = client.host_attributes(hosts, prefixes)
        lines = (
            (host, a.prefix, a.name, a.type, a.value) for host, held in by_host.items() for a in with_flags_folded(held)
        )
        print_json(by_host) if as_json else print_table(("HOST", "PREFIX", "NAME", "TYPE", "VALUE"), lines)


@attributes.command()
@click.argument("expression", nargs=-1, required=True)
@json_option
def match(expression: tuple[str, ...], as_json: bool) -> None:
    """List the nodes, and their devices, that --where would allow.

    \b
    Example:
      treadle attributes match 'os = debian and gpu.memory >= 40G'
    """
    found = Client().match(" ".join(expression))
    if as_json:
        print_json(found)
        return
    for node in found.nodes:
        click.echo(printable("  ".join([node, *map(short_id, found.devices.get(node, ()))])))
    summary = [f"matched {len(found.nodes):,} of {counted(found.known, 'node')}"]
    summary += [f"  {clause} rules out {count:,}" for clause, count in found.ruled_out]
    click.echo("\n".join(map(printable, summary)), err=True)
    for hint in found.hints:
        if not any(hint in line for line in summary):
            warn(hint)


def _write(
    operation: Operation,
    mappings: tuple[str, ...],
    file: str | None,
    prefix: str,
    strict: bool,
    all_prefixes: bool = False,
) -> None:
    if mappings and file:
        raise click.UsageError("give mappings or --file, not both")
    if mappings == ("-",) or not (mappings or file or sys.stdin.isatty()):
        file = "-"
    source = "standard input" if file == "-" else file or ""
    text = _read(file, source) if file else " ".join(mappings)
    hosts = parse_mappings(text, prefix, source, warn=warn, operation=operation)
    client = Client()
    joined = {node.name for node in client.nodes()}
    unknown = [host for host in hosts if host not in joined]
    named = ", ".join(unknown[:HOSTS_NAMED]) + (", ..." if unknown[HOSTS_NAMED:] else "")
    if unknown and strict:
        raise Refused(f"nothing was written, as it names {counted(len(unknown), 'host')} yet to join: {named}")
    client.write_attributes(AttributeWrite(operation, hosts, None if all_prefixes else prefix))
    if unknown:
        warn(f"written for {counted(len(unknown), 'host')} yet to join: {named}")


def _read(file: str, source: str) -> str:
    with click.open_file(file, "rb") as stream:
        content: bytes = stream.read(MAX_FILE_MIB * 2**20 + 1)
    if len(content) > MAX_FILE_MIB * 2**20:
        raise InputError(f"is larger than {MAX_FILE_MIB} MiB; write it in parts", source)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as UTF-8", source) from None
