"""The options with which a command is given its settings."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])

_PATH = click.Path(path_type=Path)
_conf = click.option("--conf", type=_PATH, multiple=True, help="treadle.toml, or Hadoop's files or their folder.")
_set = click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override a setting.")
_groups = click.option("--groups", type=_PATH, metavar="FILE", help="Users' groups, in lines like 'ann: lab, staff'.")


def override_options(command: Command) -> Command:
    """Adds the parameters `overrides` and `groups`."""
    return _set(_groups(command))


def conf_options(command: Command) -> Command:
    """Adds `conf`, `overrides` and `groups`, which are the arguments of `load_settings`."""
    return _conf(override_options(command))
