"""What this process has for input, and the signals that end it."""

import os
import sys
import termios
from contextlib import suppress
from signal import SIGHUP, SIGINT, SIGTERM

from treadle.protocol.program import Window

STDIN = 0
ENDING_SIGNALS = (SIGINT, SIGTERM, SIGHUP)


def has_input() -> bool:
    return sys.stdin is not None and not os.path.samestat(os.fstat(STDIN), os.stat(os.devnull))  # noqa: PTH116


def window() -> Window:
    with suppress(termios.error):
        return Window(*termios.tcgetwinsize(STDIN))
    return Window()
