"""Finds free ports for tasks."""

import secrets
import socket
from collections.abc import Container
from contextlib import suppress

from treadle.model.errors import Refused


class Ports:
    """Goes round its range from a random place, as other agents may share the machine."""

    def __init__(self, first: int, last: int) -> None:
        self._range = range(first, last + 1)
        self._turn = secrets.randbelow(len(self._range))

    def find(self, given: Container[int | None]) -> int:
        for _ in self._range:
            self._turn += 1
            if (port := self._range[self._turn % len(self._range)]) not in given:
                with socket.socket() as probe, suppress(OSError):
                    probe.bind(("", port))
                    return port
        raise Refused(f"found no free port from {self._range[0]} to {self._range[-1]}")
