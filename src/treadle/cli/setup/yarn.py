"""`yarn`: switches YARN's protocols on and off, and writes its clients' configuration."""

import os
import shlex
from pathlib import Path

import click

from treadle.client import Client
from treadle.model.errors import InputError
from treadle.model.units import parse_memory_mib
from treadle.protocol.client import Describe
from treadle.protocol.yarn import INHERITED, SITE_MARK, DescribeYarn, DisableYarn, EnableYarn, YarnAccess

_PORT = click.IntRange(0, 65535)
_folder_argument = click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
_MAPRED_SITE = """\
<?xml version="1.0"?>
<configuration>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
</configuration>
"""


@click.group()
def yarn() -> None:
    """Serve YARN's own clients: Spark, MapReduce, the yarn command and the REST API.

    \b
    Example:
      treadle yarn enable ~/yarn-conf
      HADOOP_CONF_DIR=~/yarn-conf spark-submit --master yarn job.py
    """


@yarn.command()
@_folder_argument
@click.option("--port", type=_PORT, help="For YARN's RPC; in a cluster by default 8032, and otherwise any.")
@click.option("--web-port", type=_PORT, help="For the REST API; in a cluster by default 8088.")
@click.option("--proxy-port", type=_PORT, help="For applications' own pages; in a cluster by default 8089.")
@click.option("--listen", metavar="ADDRESS", help="Where other machines may connect; by default only loopback.")
@click.option(
    "--trust", multiple=True, metavar="NETWORK", help="Believe the names claimed from here; 'none' undoes it."
)
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set for every container, such as JAVA_HOME.")
@click.option("--cache", metavar="SIZE", help="Of each user's localized files on each node; by default 10G.")
def enable(
    folder: Path,
    port: int | None,
    web_port: int | None,
    proxy_port: int | None,
    listen: str | None,
    trust: tuple[str, ...],
    env: tuple[str, ...],
    cache: str | None,
) -> None:
    """Switch YARN on, and write its clients' configuration into DIR. An option that is left out stays as it was.

    \b
    Example:
      treadle yarn enable /etc/hadoop/treadle --env JAVA_HOME=/usr/lib/jvm/default-java
    """
    _prepare(folder)
    call = Client().connection.call
    variables = {}
    if call(Describe()).private:  # its containers are like this shell, and not the one that happened to start it
        variables = {name: os.environ.get(name, "") for name in INHERITED} | {"HADOOP_CONF_DIR": str(folder.absolute())}
    for assignment in env:
        name, equals, variables[name] = assignment.partition("=")
        if not (equals and name.isidentifier()):
            raise InputError(f"{assignment!r} is not NAME=VALUE", "--env")
    trusted = tuple(network for network in trust if network != "none") if trust else None
    cache_mib = parse_memory_mib(cache) if cache else None
    _write(folder, call(EnableYarn(listen, port, web_port, proxy_port, trusted, variables, cache_mib)))


@yarn.command()
@_folder_argument
def config(folder: Path) -> None:
    """Write the clients' configuration into DIR, for a cluster on which YARN is on. Any user may.

    \b
    Example:
      treadle yarn config ~/yarn-conf
    """
    access = Client().connection.call(DescribeYarn())
    _prepare(folder)
    _write(folder, access)


@yarn.command()
def disable() -> None:
    """Switch YARN off, once no application is running.

    \b
    Example:
      treadle yarn disable
    """
    Client().connection.call(DisableYarn())
    click.echo("YARN is off.")


def _prepare(folder: Path) -> None:
    site = folder / "yarn-site.xml"
    if site.exists() and SITE_MARK.encode() not in site.read_bytes():
        raise InputError("Treadle did not write this file, and leaves it alone; move it, or name another folder", site)
    folder.mkdir(parents=True, exist_ok=True)


def _write(folder: Path, access: YarnAccess) -> None:
    (folder / "yarn-site.xml").write_text(access.site_xml)
    if not (folder / "mapred-site.xml").exists():
        (folder / "mapred-site.xml").write_text(_MAPRED_SITE)
    click.echo(f"YARN is on, with RPC at {access.rpc_address} and REST at http://{access.web_address}/ws/v1/cluster.")
    click.echo(f"For its clients: export HADOOP_CONF_DIR={shlex.quote(str(folder.absolute()))}")
