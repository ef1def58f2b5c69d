"""Hadoop reckons in 32-bit floats, whose rounding can move a decision."""

from typing import Final

_SPLITTER: Final = 536870913.0  # 2**29 + 1: a double has 29 more bits than a float


def f32(value: float) -> float:
    """The nearest 32-bit float to a finite value in their range, by Veltkamp's splitting."""
    spread = value * _SPLITTER
    return spread - (spread - value)
