"""The bash script that sets a container up and becomes its command. All of it runs with the submitter's rights.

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

from treadle.yarn.messages import ContainerSetup
from treadle.yarn.node.folders import UserFolders

_MARKS = {"<CPS>": ":", "<LOG_DIR>": "${LOG_DIRS}", "<ADD_OPENS>": "--add-opens=java.base/java.lang=ALL-UNNAMED"}
# Without these, the output goes to the task's own log, where `treadle logs` finds it.
_REDIRECTION = re.compile(r"(?<!\S)(1?>>? ?<LOG_DIR>/[\w.]*stdout|2>>? ?<LOG_DIR>/[\w.]*stderr)(?![^\s;])")

_BEGIN = """\
#!/bin/bash
export LOG_DIRS="$PWD/logs" HADOOP_TOKEN_FILE_LOCATION="$PWD/container_tokens" JVM_PID=$$
mkdir logs tmp && base64 -d <<<{credentials} >container_tokens || exit
"""
# The agent's Python has the library for HDFS, but may lie where only root can go.
_LOCALIZE = """\
python={python}; [ -x "$python" ] || python=python3
"$python" -E {localizer} <<<{plan} || exit
"""
_SYSLOG = "exec 6> >(cat >&2); ln -s /dev/fd/6 logs/syslog\n"  # where MapReduce logs


def launch_script(setup: ContainerSetup, places: UserFolders, localizer: Path, cache_mib: int) -> bytes:
    lines = [_BEGIN.format(credentials=quote(base64.b64encode(setup.credentials).decode()))]
    if setup.files:
        folders = {"cache": str(places.cache), "application": str(places.application)}
        plan = msgspec.json.encode({"files": setup.files, "cache_mib": cache_mib, **folders}).decode()
        lines.append(_LOCALIZE.format(python=quote(sys.executable), localizer=quote(str(localizer)), plan=quote(plan)))
    if ",CLA" in setup.command:
        lines.append(_SYSLOG)
    env = {name: _expanded(value) for name, value in setup.env.items()}
    lines += (f'export {name}="{env[name]}"\n' for name in _in_order_of_need(env))
    lines.append(f'exec /bin/bash -c "{_expanded(_REDIRECTION.sub("", setup.command))}"\n')
    return "".join(lines).encode()


def _expanded(text: str) -> str:
    for mark, meaning in _MARKS.items():
        text = text.replace(mark, meaning)
    return re.sub(r"\{\{(\w+)\}\}", r"${\1}", text)


def _in_order_of_need(env: dict[str, str]) -> list[str]:
    needs = {name: set(re.findall(r"\$\{?(\w+)", value)) & env.keys() - {name} for name, value in env.items()}
    with suppress(CycleError):
        return list(TopologicalSorter(needs).static_order())
    return list(env)
