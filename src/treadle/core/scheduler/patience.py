"""Requests that others have overtaken, and when each has waited so long that it is overdue."""

from typing import Final

from treadle.core.changed_facts import ChangedFacts
from treadle.core.scheduler.records import NEVER
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.facts import Gone, OvertakenFact

PATIENCE_MS: Final = 86_400_000
TURNOVERS: Final = 10  # work is fleeting if the request has waited this many times as long as it runs


class Overtaken:
    """One request's wait, from when it was first overtaken."""

    def __init__(self, since_ms: int, overdue: bool) -> None:
        self.since_ms = since_ms
        self.overdue = overdue  # it goes before the policy's order

    def is_fleeting(self, expected_ms: int, granted_ms: int, now_ms: int) -> bool:
        """Whether a task is short beside this wait, or started after patience ran out.

        Once only such work is in the way, a stream of it is starving the request, and no prediction lets in more.
        """
        run_ms = max(expected_ms, now_ms - granted_ms)
        return TURNOVERS * run_ms < now_ms - self.since_ms or granted_ms > self.since_ms + PATIENCE_MS

    def lasting_from_ms(self, granted_ms: int) -> int:
        """When fleeting work that started at this moment will no longer be so."""
        if granted_ms > self.since_ms + PATIENCE_MS:
            return NEVER
        return (TURNOVERS * granted_ms - self.since_ms) // (TURNOVERS - 1) + 1


class Patience:
    """Keeps each overtaken request until it gets a container, or wants none."""

    def __init__(self) -> None:
        self.overtaken: dict[RoomRequest, Overtaken] = {}
        self.overdue: list[RoomRequest] = []  # the first to be overtaken first
        self.journal = ChangedFacts(kept=False)
        self.next_due_ms = NEVER

    def note(self, request: RoomRequest, now_ms: int, overdue: bool) -> bool:
        """Returns whether the request has just become overdue."""
        known = self.overtaken.get(request)
        if known is not None and (known.overdue or not overdue):
            return False
        self.enter(request, Overtaken(now_ms if known is None else known.since_ms, overdue))
        return overdue

    def enter(self, request: RoomRequest, wait: Overtaken) -> None:
        self.overtaken[request] = wait
        if wait.overdue:
            self.overdue.append(request)
            self.overdue.sort(key=lambda each: (self.overtaken[each].since_ms, each.app.serial, each.request))
        if self.journal.kept:
            self.journal.write(OvertakenFact(request.key(), wait.since_ms, wait.overdue))
        self._find_next_due()

    def forget(self, request: RoomRequest) -> None:
        wait = self.overtaken.pop(request, None)
        if wait is None:
            return
        if wait.overdue:
            self.overdue.remove(request)
        if self.journal.kept:
            self.journal.write(Gone(request.key(), OvertakenFact.tag()))
        self._find_next_due()

    def catch_up(self, now_ms: int) -> None:
        for request, wait in list(self.overtaken.items()) if self.next_due_ms <= now_ms else ():
            self.note(request, now_ms, wait.since_ms + PATIENCE_MS <= now_ms)

    def _find_next_due(self) -> None:
        self.next_due_ms = NEVER
        for wait in self.overtaken.values():
            if not wait.overdue:
                self.next_due_ms = min(self.next_due_ms, wait.since_ms + PATIENCE_MS)
