"""Keeps a private manager and its tasks alive when their user logs out, where systemd would end them.

logind ends a session's processes with the session under `KillUserProcesses=yes`. It ends the user's own service
manager, and so any desktop terminal's processes, at their last logout unless they linger. What survives both is a
scope of that service manager, for a user who lingers.
"""

import logging
import os
import pwd
import re
import shlex
import subprocess
from pathlib import Path

from treadle.config.cgroups import own_paths

log = logging.getLogger("treadle.client")

MARK = "ends-at-logout"  # in the home of a private manager that will end at logout
WARNING = (
    "this machine ends your processes when you log out, and this job with them; "
    "to prevent that, have an admin run `loginctl enable-linger` for you, then run `treadle down`"
)
_SCOPE = ("systemd-run", "--user", "--scope", "--quiet", "--collect", "--description=Treadle's private manager", "--")
_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_TIMEOUT_S = 30


def command_prefix(home: Path) -> tuple[str, ...]:
    """What to put before the manager's command so that it survives a logout. Writes `MARK` if nothing will do."""
    words: tuple[str, ...]
    cgroups = "\n".join(map(str, own_paths().values()))
    if re.search(r"/user@\d+\.service/", cgroups):
        # It stays in its terminal's scope, whose limits are part of what it was given.
        words, safe = (), _linger()
    elif re.search(r"/session-\w+\.scope$", cgroups, re.MULTILINE) and _ends_with_session():
        safe = _linger() and _output(*_SCOPE, "true") is not None
        words = _SCOPE if safe else ()
    else:
        words, safe = (), True
    (home / MARK).unlink(missing_ok=True) if safe else (home / MARK).touch()
    return words


def _ends_with_session() -> bool:
    """As logind's `manager_shall_kill`."""
    said = _output("busctl", "get-property", *_LOGIND, "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    if said is None:
        return False
    everyone, only, spared = map(shlex.split, said.splitlines())  # 'b true', 'as 1 "ann"'
    user = pwd.getpwuid(os.geteuid()).pw_name
    if user in (spared[2:] or ["root"]):
        return False
    return user in only[2:] if only[2:] else everyone[1] == "true"


def _linger() -> bool:
    uid = str(os.geteuid())
    if _output("loginctl", "show-user", uid, "--property=Linger") == "Linger=yes\n":
        return True
    if _output("loginctl", "--no-ask-password", "enable-linger", uid) is None:
        return False
    log.warning("treadle: ran `loginctl enable-linger`, so that your jobs go on when you log out")
    return True


def _output(*argv: str) -> str | None:
    """None if it failed."""
    try:
        return subprocess.check_output(
            argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True, timeout=_TIMEOUT_S
        )
    except (OSError, subprocess.SubprocessError):
        return None
