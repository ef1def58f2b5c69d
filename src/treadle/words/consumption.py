"""What a job used, and how its attempts ended, in the terminal and on the web alike."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from treadle.model.consumption import Consumption, UsedOf
from treadle.words.amounts import duration, memory
from treadle.words.cluster import number


class UseLine(NamedTuple):
    title: str
    text: str
    fraction: float | None  # of what it was given


def use_lines(used: Consumption) -> Iterator[UseLine]:
    if used.memory_mib:
        yield _line("Peak memory", used.memory_mib, memory)
    if used.cpu_milli:
        yield _line("CPUs, on average", used.cpu_milli, number)
    if used.gpu_percent is not None:
        gpus = used.gpus
        unused = f"; {gpus.used} of {gpus.granted} ever worked" if gpus and 0 < gpus.used < (gpus.granted or 0) else ""
        yield UseLine("GPU use, on average", f"{used.gpu_percent:.0f}%{unused}", used.gpu_percent / 100)
    if used.gpu_memory_mib:
        yield _line("Peak GPU memory", used.gpu_memory_mib, memory)
    if used.time_ms:
        yield _line("Time", used.time_ms, duration)


def _line(title: str, figure: UsedOf, words: Callable[[int], str]) -> UseLine:
    if not figure.granted:
        return UseLine(title, words(figure.used), None)
    fraction = figure.used / figure.granted
    return UseLine(title, f"{words(figure.used)} of {words(figure.granted)} ({fraction:.0%})", fraction)


def ending(cause: str | None, exit_code: int | None, message: str = "") -> str:
    """How an attempt or a step ended: its message, or else its cause."""
    if cause == "exited" and not message:
        return "failed" if exit_code else "succeeded"
    return message or (cause or "running").replace("_", " ")
