"""treadle install"""

import os
import subprocess
import sys
import time
from pathlib import Path

import click

from treadle.client.homes import in_cluster
from treadle.client.private import running
from treadle.model.errors import InputError, Refused
from treadle.protocol.address import CLUSTER_HOME

UNITS = Path("/etc/systemd/system")
FIRST_LINE = "# Written by `treadle install`, which writes it anew each time. Add your own lines with `systemctl edit`."

_UNIT = """\
{first_line}
[Unit]
Description=Treadle {daemon}
Wants=network-online.target
After={after}
# Its database, or a driver, may be a long time coming.
StartLimitIntervalSec=0

[Service]
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
Restart=always
RestartSec=1
{more}
[Install]
WantedBy=multi-user.target
"""
# What a unit starts after, it stops before. So at shutdown tasks still have these while they save their state.
_AFTER = {
    "manager": "network-online.target time-sync.target postgresql.service",
    "agent": "network-online.target remote-fs.target nss-user-lookup.target autofs.service treadle-manager.service"
    " docker.service nvidia-persistenced.service nvidia-fabricmanager.service",
}
_OF_THE_AGENT = """\
Type=notify
TimeoutStartSec=10min
# Tasks outlive a restart of the agent. At shutdown it gives them node.shutdown_grace.
KillMode=process
TimeoutStopSec=1h
Delegate=yes
TasksMax=infinity
LimitMEMLOCK=infinity
"""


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
    name, treadle = f"treadle-{daemon}.service", [sys.executable, "-P", "-m", "treadle"]
    text = _unit(daemon, [*treadle, daemon, *([f"--listen={listen}"] if listen else [])])
    if only_print:
        return click.echo(text, nl=False)
    if not Path("/run/systemd/system").is_dir():
        raise Refused(f"systemd does not run this machine; have its own init run `treadle {daemon}`")
    if os.geteuid():
        raise Refused("installing a unit needs root; use sudo")
    home = Path(os.environ.get("TREADLE_HOME") or CLUSTER_HOME).absolute()
    if ticket:
        joining = subprocess.run([*treadle, "agent", "--join-only"], env=os.environ | {"TREADLE_JOIN": ticket})
        if joining.returncode:
            sys.exit(joining.returncode)
    elif daemon == "agent" and not in_cluster(home):
        raise Refused("this machine is in no cluster; give --join the ticket that `treadle tokens join` prints")
    _write(UNITS / name, text, listen)
    for words in (["daemon-reload"], ["enable", "--quiet", name], ["restart", name]):
        if subprocess.call(["systemctl", *words]):
            raise Refused(f"{name} could not be started; `journalctl -u {name}` says why")
    while daemon == "manager" and not running(home):  # an agent tells systemd itself when it is ready
        if subprocess.call(["systemctl", "is-active", "--quiet", name]):
            raise Refused(f"{name} could not be started; `journalctl -u {name}` says why")
        time.sleep(0.2)
    click.echo(f"{name} runs, and starts at every boot.")
    return click.echo("`treadle tokens join` prints the ticket for other nodes.") if daemon == "manager" else None


def _unit(daemon: str, argv: list[str]) -> str:
    places = [
        f"{name}={Path(os.environ[name]).absolute()}"
        for name in ("TREADLE_HOME", "TREADLE_CONF")
        if os.environ.get(name)
    ]
    more = "".join(f"Environment={_quoted(place)}\n" for place in places) + (_OF_THE_AGENT * (daemon == "agent"))
    command = " ".join(_quoted(word).replace("$", "$$") for word in argv)
    return _UNIT.format(first_line=FIRST_LINE, daemon=daemon, after=_AFTER[daemon], command=command, more=more)


def _quoted(word: str) -> str:
    """As in systemd.syntax(7)."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("'", "\\'").replace("\n", "\\n")
    return (word if escaped == word and " " not in word else f'"{escaped}"').replace("%", "%%")


def _write(path: Path, text: str, listen: str | None) -> None:
    old = path.read_text(errors="replace") if path.exists() else ""
    if "--listen" in old and not listen:
        raise Refused(f"{path} has a --listen; give it again, or the nodes could not connect")
    if old and not old.startswith(FIRST_LINE):
        click.echo(f"Kept your own unit as {path.replace(path.with_suffix('.service.bak'))}.")
    path.write_text(text)
    path.chmod(0o644)
