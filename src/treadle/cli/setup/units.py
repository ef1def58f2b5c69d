"""The systemd units that run the daemons: their text, and what an installed one says."""

import os
import re
from pathlib import Path

from treadle.protocol.address import CLUSTER_HOME

FOLDER = Path("/etc/systemd/system")
FIRST_LINE = "# Written by `treadle install`, which writes it anew each time. Add your own lines with `systemctl edit`."
PLACES = ("TREADLE_HOME", "TREADLE_CONF")  # the variables that a unit takes from whoever installs it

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


def path(daemon: str) -> Path:
    return FOLDER / f"treadle-{daemon}.service"


def text(daemon: str, argv: list[str]) -> str:
    places = [f"{name}={Path(os.environ[name]).absolute()}" for name in PLACES if os.environ.get(name)]
    more = "".join(f"Environment={_quoted(place)}\n" for place in places) + (_OF_THE_AGENT * (daemon == "agent"))
    command = " ".join(_quoted(word).replace("$", "$$") for word in argv)
    return _UNIT.format(first_line=FIRST_LINE, daemon=daemon, after=_AFTER[daemon], command=command, more=more)


def installed(daemon: str) -> str:
    """The unit's text, or nothing."""
    try:
        return path(daemon).read_text(errors="replace")
    except (FileNotFoundError, PermissionError):
        return ""


def places(unit: str) -> dict[str, str]:
    """Those of PLACES that a unit's text sets."""
    assignments = (_unquoted(word).partition("=") for word in re.findall(r"(?m)^Environment=(.*)", unit))
    return {name: value for name, _, value in assignments if name in PLACES}


def named_settings(daemon: str, home: Path) -> tuple[Path, ...]:
    """The settings that this home's unit names, if it does and the caller's variables name no others."""
    given = places(installed(daemon))
    applies = home == Path(given.get("TREADLE_HOME", CLUSTER_HOME)) and not os.environ.get("TREADLE_CONF")
    return (Path(given["TREADLE_CONF"]),) if applies and given.get("TREADLE_CONF") else ()


def _quoted(word: str) -> str:
    """As in systemd.syntax(7)."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("'", "\\'").replace("\n", "\\n")
    return (word if escaped == word and " " not in word else f'"{escaped}"').replace("%", "%%")


def _unquoted(word: str) -> str:
    bare = word[1:-1] if word.startswith('"') else word
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], bare).replace("%%", "%")
