"""Writes the shell script that turns into a task. It runs with the submitter's rights, and applies all they supplied.

What it has to tell the agent goes to descriptor 4, a line at a time: `failed CAUSE`, or `stdout OFFSET`.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from treadle.protocol.program import program_name

_KEPT_BY_SHELLS = "OPTIND|E?UID|PPID|SHELLOPTS|BASHOPTS|BASH_VERSINFO|GROUPS|RANDOM|SECONDS|LINENO"
_SHELL_NAME = re.compile(rf"(?!({_KEPT_BY_SHELLS})$)[A-Za-z_]\w*", re.ASCII)

_BEGIN = """\
exec 3<&-
fail() { printf 'failed %s\\n' "$2" >&4; exit "$1"; }
found() { local IFS=: at; for at in $PATH:; do [ -f "${at:-.}/$1" ] && [ -x "${at:-.}/$1" ] && return; done; }
"""
_ENTER = """\
cd -- "$1" 2>/dev/null || { [ -e "$1" ] && fail 1 "$1: may not enter this folder"; fail 1 "$1: no such folder on $2"; }
unset OLDPWD
"""
# What a task writes to its own /dev/shm ends with it.
_NOT_IN_SHM = """\
case $(command -p readlink -m -- "$1")/ in /dev/shm/*) fail 1 "$1: it links into /dev/shm; give its real path";; esac
"""
_OPEN = """\
[ -d "${1%/*}/" ] || command -p mkdir -p -- "${1%/*}" 2>/dev/null
{ command exec 5>>"$1"; } 2>/dev/null || fail 1 "$1: cannot write to this file"
"""
_READ = """\
{ command exec <"$1"; } 2>/dev/null || fail 1 "$1: cannot read this file"
"""
_TRUNCATE = """\
[ ! -f "$1" ] || : >"$1"
"""
_APPEND = """\
exec {number}>&5 5>&-
if [ -s "$1" ]; then echo "{stream} $(command -p stat -Lc %s -- "$1")"; elif [ -f "$1" ]; then echo {stream} 0; fi >&4
"""
# $2 is the program's name, which is all of the command that other users may see. The log gets the whole word.
_CHECK = """\
unusable() { [ "$3" = "$4" ] || printf 'treadle: %s: %s\\n' "$3" "$2" >&2; fail "$1" "$4: $2"; }
case $1 in
*/*) [ -e "$1" ] || unusable 127 "no such file" "$@"
    [ -f "$1" ] && [ -x "$1" ] || unusable 126 "not an executable file" "$@";;
*) found "$1" || unusable 127 "command not found" "$@";;
esac
"""


def start_script(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    umask: int,
    node: str,
    stdout: str = "",
    stderr: str = "",
    warning: str = "",
    shared_files: Sequence[str] = (),
    own_shm: bool = False,
    truncate: bool = False,
    stdin: str = "",
) -> bytes:
    parts = [_BEGIN, f"umask {umask:o}\n", _arguments(cwd, node), _ENTER]
    if own_shm:
        parts += "if [ . -ef /dev/shm ]; then\n", _NOT_IN_SHM, "fi\n"
        parts += (part for path in dict.fromkeys((stdout, stderr)) if path for part in (_arguments(path), _NOT_IN_SHM))
    for number, stream, path in ((1, "stdout", stdout), (2, "stderr", stderr)):
        if path and number == 2 and path == stdout:
            parts.append("exec 2>&1\n")
        elif path in shared_files:  # a copier writes to it
            parts += _arguments(path), _OPEN, "exec 5>&-\n"
        elif path:
            parts += _arguments(path), _OPEN, _TRUNCATE * truncate, _APPEND.format(stream=stream, number=number)
    if stdin:
        parts += _arguments(stdin), _READ
    if warning:
        parts += _arguments(warning), 'printf "treadle: %s\\n" "$1" >&2\n'
    exports = list(map(_export, env.items()))
    parts += *exports, _arguments(argv[0], program_name(argv[0])), _CHECK, _arguments(*argv)
    if "" in exports:  # names that a shell cannot hold, such as those of bash's exported functions
        odd = [f"{name}={value}" for (name, value), export in zip(env.items(), exports, strict=True) if not export]
        parts.append(_arguments("/usr/bin/env", "--", *odd, *(("nice", "-n0") if "=" in argv[0] else ()), *argv))
    parts.append('exec "$@" 4>&-\n')
    return "".join(parts).encode(errors="surrogateescape")


def interpreter(script: bytes) -> list[str]:
    """What runs a script, read as the kernel would. So its copy may lie where nothing can be executed."""
    line = script.partition(b"\n")[0].decode(errors="surrogateescape")
    return (line[2:].strip().split(maxsplit=1) if line.startswith("#!") else []) or ["/bin/sh"]


@lru_cache(maxsize=1024)
def _export(variable: tuple[str, str]) -> str:
    name, value = variable
    if name == "PWD":  # `cd` has set it
        return "export PWD\n"
    return f"export {name}={_quoted(value)}\n" if _SHELL_NAME.fullmatch(name) else ""


def _arguments(*words: str) -> str:
    return f"set -- {' '.join(map(_quoted, words))}\n"


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"
