"""Reads the file of `srun --multi-prog`, whose lines are like `0-3,7 worker --part=%o` or `* other %t`."""

import re
import shlex
from pathlib import Path

from treadle.model.errors import InputError


def commands_by_rank(path: str, more_arguments: list[str], tasks: int) -> list[list[str]]:
    try:
        text = Path(path).read_text().replace("\\\n", "")
    except (OSError, UnicodeError):
        raise InputError(f"Unable to open configuration file {path}") from None
    commands: dict[int, list[str]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            spans, program, *arguments = shlex.split(line)
            ranks = _ranks(spans, tasks)
        except ValueError:
            raise InputError(f"Line {number} of configuration file {path} invalid") from None
        for offset, rank in enumerate(ranks):
            words = [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in (program, *arguments)]
            commands.setdefault(rank, words + more_arguments)
    if missing := [rank for rank in range(tasks) if rank not in commands]:
        raise InputError(f"Configuration file {path} invalid, no record for task id {missing[0]}")
    return [commands[rank] for rank in range(tasks)]


def _ranks(spans: str, tasks: int) -> list[int]:
    if spans == "*":
        return list(range(tasks))
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", spans):
        raise ValueError(spans)
    bounds = ([*map(int, span.split("-"))] for span in spans.split(","))
    return [rank for each in bounds for rank in range(each[0], min(each[-1] + 1, tasks))]
