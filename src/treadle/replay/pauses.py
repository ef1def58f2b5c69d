"""Periods in which a replay starts nothing. Every node is drained for as long, so what runs goes on."""

from collections.abc import Sequence
from typing import Final

from treadle.core.events import DrainNode, Event
from treadle.core.scheduler.records import NEVER
from treadle.model.settings.replay import Pause
from treadle.model.status import NodeStatus

REASON: Final = "paused by replay.pauses"


class Pauses:
    """The pauses still to come, and the events that begin and end each."""

    def __init__(self, pauses: Sequence[Pause]) -> None:
        self._ahead = sorted([(pause.start_ms, pause.end_ms) for pause in pauses], reverse=True)
        self.next_ms: int = self._ahead[-1][0] if self._ahead else NEVER

    def advance(self, now_ms: int, nodes: list[NodeStatus]) -> list[Event]:
        """Begins or ends a pause. A node that is drained for another reason is left so."""
        while self._ahead and self._ahead[-1][1] <= now_ms:
            self._ahead.pop()
        start_ms, end_ms = self._ahead[-1] if self._ahead else (NEVER, NEVER)
        if start_ms <= now_ms:
            self.next_ms = end_ms
            return [DrainNode(node.spec.name, REASON) for node in nodes if node.drain is None]
        self.next_ms = start_ms
        return [DrainNode(node.spec.name, None) for node in nodes if node.drain == REASON]
