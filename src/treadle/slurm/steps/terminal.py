"""The terminal of `srun --pty`."""

import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def window() -> int:
    """Its size, as in a WINDOW frame."""
    rows, columns = termios.tcgetwinsize(0)
    return rows << 16 | columns


@contextmanager
def raw_terminal(resized: Callable[[int], None]) -> Iterator[None]:
    """Every key, even Ctrl-C, then goes to the task's own terminal."""
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: resized(window()))
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # it has been hung up
            termios.tcsetattr(0, termios.TCSADRAIN, before)
