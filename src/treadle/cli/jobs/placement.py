"""The options of `run` and `submit` that say where tasks may go."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_NEAR = "node|rack[:TAG]"
_OPTIONS = (
    click.option("--where", multiple=True, metavar="EXPR", help="Run only where this holds: 'gpu.memory >= 40G'."),
    click.option("--prefer", multiple=True, metavar="EXPR", help="Run where this holds, if there is room."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Tag the tasks, for other jobs to refer to."),
    click.option("--together", multiple=True, metavar=_NEAR, help="Keep the tasks together, or with tagged ones."),
    click.option("--apart", multiple=True, metavar=_NEAR, help="Keep the tasks apart, or away from tagged ones."),
    click.option("--max-per-node", type=click.IntRange(min=1), metavar="N", help="Run at most N tasks on a node."),
    click.option("--placement", "hadoop_spec", default="", metavar="SPEC", help="A placement spec of Hadoop's."),
)


def placement_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
