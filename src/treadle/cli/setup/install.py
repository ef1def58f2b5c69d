"""treadle install"""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import click

from treadle.cli.output import warn
from treadle.cli.setup import units
from treadle.client.homes import in_cluster, settings_files
from treadle.client.private import running
from treadle.config.load import for_daemon, load_settings, missing_services
from treadle.model.errors import InputError, Refused
from treadle.protocol.address import CLUSTER_HOME

SYSTEMD_MARK = Path("/run/systemd/system")


@click.command()
@click.argument("daemon", type=click.Choice(["manager", "agent"]))
@click.option("--listen", metavar="HOST[:PORT]", help="For the manager: where other machines may connect.")
@click.option("--join", "ticket", envvar="TREADLE_JOIN", metavar="TICKET", help="For an agent: join a cluster first.")
@click.option("--print", "only_print", is_flag=True, help="Print the unit, and change nothing.")
def install(daemon: str, listen: str | None, ticket: str | None, only_print: bool) -> None:
    """Have systemd run the manager or the agent, now and at every boot. Running tasks go on.

    \b
    Examples:
      sudo treadle install manager --listen 0.0.0.0
      sudo treadle install agent --join TOKEN@head:7473/FINGERPRINT
    """
    if listen and daemon != "manager":
        raise InputError("only the manager listens", place="--listen")
    if ticket and daemon != "agent":
        raise InputError("only an agent joins", place="--join")
    unit, treadle = units.path(daemon), [sys.executable, "-P", "-m", "treadle"]
    text = units.text(daemon, [*treadle, daemon, *([f"--listen={listen}"] if listen else [])])
    if only_print:
        return click.echo(text, nl=False)
    if not SYSTEMD_MARK.is_dir():
        raise Refused(f"systemd does not run this machine; have its own init run `treadle {daemon}`")
    if os.geteuid():
        raise Refused("installing a unit needs root; use sudo")
    old, home = units.installed(daemon), Path(os.environ.get("TREADLE_HOME") or CLUSTER_HOME).absolute()
    _refuse_to_forget(unit, old, listen)
    settings = for_daemon(load_settings(settings_files(home, cluster=True)))  # before a daemon that works is stopped
    for warning in (*settings.warnings, *(missing_services(settings) if daemon == "agent" else ())):
        warn(warning)
    if ticket:
        joining = subprocess.run([*treadle, "agent", "--join-only"], env=os.environ | {"TREADLE_JOIN": ticket})
        if joining.returncode:
            sys.exit(joining.returncode)
    elif daemon == "agent" and not in_cluster(home):
        raise Refused("this machine is in no cluster; give --join the ticket that `treadle tokens join` prints")
    if old and not old.startswith(units.FIRST_LINE):
        click.echo(f"Kept your own unit as {unit.replace(unit.with_suffix('.service.bak'))}.")
    unit.write_text(text)
    unit.chmod(0o644)
    _start(daemon, home)
    click.echo(f"{unit.name} runs, and starts at every boot.")
    return click.echo("`treadle tokens join` prints the ticket for other nodes.") if daemon == "manager" else None


def _refuse_to_forget(unit: Path, old: str, listen: str | None) -> None:
    if "--listen" in old and not listen:
        raise Refused(f"{unit} has a --listen; give it again, or the nodes could not connect")
    for name, value in units.places(old).items():
        if name not in os.environ:
            raise Refused(f"{unit} has {name}={shlex.quote(value)}; give that again after sudo, or {name}= to drop it")


def _start(daemon: str, home: Path) -> None:
    name, began_s = units.path(daemon).name, time.time()
    for words in (["daemon-reload"], ["enable", "--quiet", name], ["restart", name]):
        if (done := subprocess.run(["systemctl", *words], capture_output=True, text=True)).returncode:
            raise _not_started(name, began_s, done.stderr)
    while daemon == "manager" and not running(home):  # an agent tells systemd itself when it is ready
        if subprocess.call(["systemctl", "is-active", "--quiet", name]):
            raise _not_started(name, began_s, "")
        time.sleep(0.2)


def _not_started(name: str, began_s: float, complaint: str) -> Refused:
    """With the daemon's own error if it left one, or else with systemctl's."""
    subprocess.run(["journalctl", "--sync"], capture_output=True)
    reading = ["journalctl", "--unit", name, f"--since=@{began_s:.3f}", "--output=cat"]
    lines = subprocess.run(reading, capture_output=True, text=True, errors="replace").stdout.splitlines()
    errors = [line.removeprefix("treadle: ") for line in lines if line.startswith("treadle: ")]
    cause = errors[-1] if errors else complaint.partition("\n")[0] or f"`journalctl -u {name}` says why"
    return Refused(f"{name} could not be started: {cause}")
