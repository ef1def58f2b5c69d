"""`treadle collect`."""

import time
from pathlib import Path

import click
from filelock import FileLock, Timeout

from treadle.cli.output import warn
from treadle.model.errors import InputError
from treadle.model.units import parse_duration_ms
from treadle.traces.collect.collector import CollectFolder, Collector
from treadle.traces.collect.fetch import Fetcher, FetchError


@click.command()
@click.argument("url")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--every", default="1m", metavar="PERIOD", show_default=True, help="How often to poll; at least 1s.")
@click.option("--once", is_flag=True, help="Poll once and exit, as from cron.")
@click.option(
    "--via", metavar="COMMAND", help="Fetch with this command, which is given an address and prints the reply."
)
def collect(url: str, folder: Path, every: str, once: bool, via: str | None) -> None:
    """Poll a YARN ResourceManager for its applications, nodes and settings, into a folder that replay reads.

    It only reads from the manager. Run it again with the same folder to resume.

    \b
    Examples:
      treadle collect http://rm.example.org:8088 history
      treadle collect https://rm.example.org:8090 history --via 'curl -sf --location-trusted --negotiate -u :'
      treadle replay history --conf history
    """
    if (every_ms := parse_duration_ms(every)) < 1000:
        raise InputError("it must be at least 1s", "--every")
    fetcher = Fetcher(url, via)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            collector = Collector(fetcher, CollectFolder(folder), every_ms, warn)
            _poll(collector)
            while not once:
                time.sleep(every_ms / 1000)
                try:
                    _poll(collector)
                except FetchError as error:
                    warn(f"{error}; trying again in {every}")
    except Timeout:
        raise InputError("another collect is writing there", folder) from None


def _poll(collector: Collector) -> None:
    click.echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {collector.poll()}")
