"""A progress bar on standard error, shown only in a terminal and only once work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_S = 0.7
REDRAW_S = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the amount done and the whole."""
    due_s = time.monotonic() + QUIET_S if sys.stderr.isatty() else float("inf")
    bar = None

    def advance(done: int, total: int) -> None:
        nonlocal due_s, bar
        if (now_s := time.monotonic()) < due_s:
            return
        due_s = now_s + REDRAW_S
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
            bar.add_task(title)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
