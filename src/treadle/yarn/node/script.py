"""The bash scripts that set a container up and become its command. All of them run with the submitter's rights.

YARN puts a command, and each variable's value, between double quotes, so the shell expands them once before they are
used. Applications escape their text for that, and we must do the same.
"""

import base64
import re
import sys
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from shlex import quote

import msgspec

from treadle.yarn.messages import ContainerSetup, Relaunch
from treadle.yarn.node.folders import UserFolders

_ADD_OPENS = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED"  # Java 8 has no modules
_MARKS = {"<CPS>": ":", "<LOG_DIR>": "${LOG_DIRS}", "<ADD_OPENS>": _ADD_OPENS}
# Without these, the output goes to the task's own two streams, whose end outlives their node.
_REDIRECTION = re.compile(r"(?<!\S)(1?>>? ?<LOG_DIR>/stdout|2>>? ?<LOG_DIR>/stderr)(?![^\s;])")

_BEGIN = """\
#!/bin/bash
export LOG_DIRS="$PWD/logs" HADOOP_TOKEN_FILE_LOCATION="$PWD/container_tokens"
"""
_FOLDERS = """\
mkdir logs tmp && base64 -d <<<{credentials} >container_tokens || exit
"""
# The agent's Python has the library for HDFS, but may lie where only root can go.
_LOCALIZE = """\
python={python}; [ -x "$python" ] || python=python3
"$python" -E {localizer} <<<{plan} || exit
"""
# As in YARN, a command that SIGKILL or SIGTERM has ended is not run again.
_RELAUNCH = """\
failed_at=()
while :; do
(
{run})
code=$?
case $code in 0|137|143) exit $code;; {codes}) ;; *) exit $code;; esac
failed_at+=($SECONDS)
while ((SECONDS - failed_at[0] > {window_s})); do failed_at=("${{failed_at[@]:1}}"); done
((${{#failed_at[@]}} <= {most})) || exit $code
echo "treadle: the command exited with code $code, and runs again in {pause_s} s" >&2
sleep {pause_s}
done
"""


def launch_script(prelude: str, setup: ContainerSetup) -> bytes:
    lines = [_BEGIN, prelude]
    env = {name: _expanded(value) for name, value in {"JVM_PID": "$BASHPID", **setup.env}.items()}
    run = "".join(f'export {name}="{env[name]}"\n' for name in _in_order_of_need(env))
    run += f'exec /bin/bash -c "{_expanded(_REDIRECTION.sub("", setup.command))}"\n'
    lines.append(_with_relaunches(run, setup.relaunch) if setup.relaunch else run)
    return "".join(lines).encode()


def _with_relaunches(run: str, rule: Relaunch) -> str:
    codes = "|".join(map(str, rule.exit_codes)) or "*"
    return _RELAUNCH.format(run=run, codes=codes, most=rule.most, window_s=rule.window_s, pause_s=rule.pause_s)


def localization(setup: ContainerSetup, places: UserFolders, localizer: Path, cache_mib: int) -> str:
    """The lines that fill the container's folder. They need the node's own programs."""
    lines = _FOLDERS.format(credentials=quote(base64.b64encode(setup.credentials).decode()))
    if setup.files:
        folders = {"cache": str(places.cache), "application": str(places.applications[0])}
        plan = msgspec.json.encode({"files": setup.files, "cache_mib": cache_mib, **folders}).decode()
        lines += _LOCALIZE.format(python=quote(sys.executable), localizer=quote(str(localizer)), plan=quote(plan))
    return lines


def before_image(lines: str) -> bytes:
    """Runs these on the node, and then becomes the engine."""
    return f'{_BEGIN}(\n{lines}) && exec "$@"\n'.encode()


def defaults(env: dict[str, str]) -> str:
    """The lines that set each of these variables, unless an image has."""
    return "".join(f'[ "${name}" ] || export {name}={quote(value)}\n' for name, value in env.items())


def _expanded(text: str) -> str:
    for mark, meaning in _MARKS.items():
        text = text.replace(mark, meaning)
    return re.sub(r"\{\{(\w+)\}\}", r"${\1}", text)


def _in_order_of_need(env: dict[str, str]) -> list[str]:
    needs = {name: set(re.findall(r"\$\{?(\w+)", value)) & env.keys() - {name} for name, value in env.items()}
    with suppress(CycleError):
        return list(TopologicalSorter(needs).static_order())
    return list(env)
