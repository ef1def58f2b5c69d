"""Slurm's patterns for the names of output files, such as 'logs/%x-%4j.out'. See sbatch(1), "filename pattern"."""

import re
from collections.abc import Mapping

NO_INDEX = 4294967294  # what %a gives outside an array
_FIELD = re.compile(r"%(\d*)(.)", re.DOTALL)


def expand_filename(pattern: str, values: Mapping[str, int | str]) -> str:
    """`values` are by letter. A width pads numbers, an unknown field stays, and a backslash anywhere turns all off."""
    if "\\" in pattern:
        return pattern.replace("\\", "")

    def value_of(field: re.Match[str]) -> str:
        value = "%" if field[2] == "%" else values.get(field[2], field[0])
        return f"{value:0{min(int(field[1][:9] or 0), 10)}}" if isinstance(value, int) else value

    return _FIELD.sub(value_of, pattern)


def fields_of(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {field[2] for field in _FIELD.finditer(pattern)}
