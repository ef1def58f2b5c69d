"""treadle doctor"""

from pathlib import Path

import click

from treadle.agent.doctor import examine
from treadle.cli.configuring import conf_options
from treadle.cli.output import json_option, print_json
from treadle.client.homes import find_home, settings_files
from treadle.config.load import load_settings


@click.command()
@json_option
@conf_options
def doctor(as_json: bool, conf: tuple[Path, ...], overrides: tuple[str, ...], groups: Path | None) -> None:
    """Say what an agent that you start on this machine can enforce, and how to get more. It tries each for real.

    \b
    Example:
      sudo treadle doctor
    """
    diagnosis = examine(load_settings(conf or settings_files(), overrides, groups).node, find_home())
    if as_json:
        return print_json(diagnosis)
    click.echo(f"Isolation: {diagnosis.isolation}\n")
    width = max(len(check.name) for check in diagnosis.checks)
    for check in diagnosis.checks:
        mark = click.style("yes", "green") if check.ok else click.style("no ", "yellow")
        click.echo(f"{mark}  {check.name:<{width}}  {check.detail}")
    if advice := dict.fromkeys(check.advice for check in diagnosis.checks if not check.ok and check.advice):
        click.echo("\nTo get more:\n" + "\n".join(f"  {line}" for line in advice))
    return None
