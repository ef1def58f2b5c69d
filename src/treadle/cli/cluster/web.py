"""`web` and `demo`: the two ways to a browser."""

import asyncio
import logging
import os
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import click
from msgspec.structs import replace

from treadle.cli.setup.service import locked, serve
from treadle.client import private
from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.protocol.address import ManagerAddress, short_path
from treadle.protocol.client import Describe
from treadle.web.relay import Relay, relaying

_port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="On loopback; by default any that is free."
)
_browser_option = click.option("--no-browser", is_flag=True, help="Only print the link.")


@click.command()
@_port_option
@_browser_option
def web(port: int, no_browser: bool) -> None:
    """Open the cluster's web pages, signed in as you. They work until you press Ctrl-C.

    On a machine that you reach with ssh, forward the port: ssh -L 8080:127.0.0.1:8080 HOST

    \b
    Example:
      treadle web --port 8080
    """
    address, private_home = find_manager()
    ManagerConnection(address, private_home).call(Describe())
    revive = partial(private.start, private_home) if private_home else None
    with ExitStack() as stack:
        urls = [stack.enter_context(short_path(Path(url))) if url.startswith("/") else url for url in address.urls]
        serve(_relay(replace(address, urls=tuple(urls)), port, no_browser, revive), _warnings())


@click.command()
@_port_option
@_browser_option
def demo(port: int, no_browser: bool) -> None:
    """Start a made-up cluster of fake GPUs, with jobs coming and going, and open its web pages.

    The manager and scheduler are real. No job really runs, and Ctrl-C leaves nothing behind.

    \b
    Example:
      treadle demo
    """
    from treadle.demo.run import run_demo

    async def look(address: ManagerAddress) -> None:
        click.echo(f"A made-up cluster is running. To try commands on it:\n\n  TREADLE_HOME={home} treadle top\n")
        await _relay(address, port, no_browser)

    with TemporaryDirectory(prefix="treadle-demo-") as home, locked(Path(home, private.LOCK)):
        serve(run_demo(Path(home), look), _warnings())


async def _relay(
    address: ManagerAddress, port: int, no_browser: bool, revive: Callable[[], None] | None = None
) -> None:
    async with relaying(address, port, revive) as relay:
        click.echo(f"This link signs in as you, until you press Ctrl-C:\n\n  {relay.link()}\n")
        if not no_browser:
            _open_browser(relay)
        await asyncio.Future()


def _open_browser(relay: Relay) -> None:
    """Without a display, Python would pick a text browser, which cannot run the pages' script."""
    if any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        Thread(target=webbrowser.open, args=[relay.one_time_link()], daemon=True).start()


def _warnings() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    return handler
