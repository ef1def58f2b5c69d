"""Options that commands of several groups share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., object])

PATH = click.Path(path_type=Path)


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Several options as one decorator. The help lists them in this order."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


override_options = combined(
    click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override a setting."),
    click.option("--groups", type=PATH, metavar="FILE", help="Users' groups, in lines like 'ann: lab, staff'."),
)
conf_options = combined(
    click.option("--conf", type=PATH, multiple=True, help="treadle.toml, or Hadoop's files or their folder."),
    override_options,
)
