"""Decides when a silent node's tasks are given up. Only silence that a manager was there to hear counts."""

import asyncio
import time
from collections.abc import Callable, Iterator


class Silences:
    def __init__(self, give_up: Callable[[str, int], bool]) -> None:
        """`give_up` takes the node and its silence, and returns False to be asked again after the margin."""
        self._give_up = give_up
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self.deaf_at = 0.0

    def __iter__(self) -> Iterator[str]:
        return iter(self._timers)

    def start(self, node: str, since: float, lease_ms: int, margin_ms: int) -> None:
        def due() -> None:
            if self.deaf_at > since:
                self.start(node, self.deaf_at, lease_ms, margin_ms)
            elif not self._give_up(node, lease_ms + margin_ms):
                self._timers[node] = loop.call_later(margin_ms / 1000, due)

        loop = asyncio.get_running_loop()
        self._timers[node] = loop.call_later(since + (lease_ms + margin_ms) / 1000 - time.monotonic(), due)

    def end(self, node: str) -> None:
        if timer := self._timers.pop(node, None):
            timer.cancel()

    def count_afresh(self) -> None:
        """The manager could not have heard anyone just now, or has told an agent that it is not in charge."""
        self.deaf_at = time.monotonic()
