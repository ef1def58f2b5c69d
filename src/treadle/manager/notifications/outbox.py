"""Messages are stored with the change that they tell of, and deleted once a server has taken them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import count

from treadle.manager.notifications import channels
from treadle.manager.records import Notification
from treadle.manager.state_machine import StateMachine
from treadle.words.amounts import duration
from treadle.words.notifications import NotificationText

log = logging.getLogger("treadle.manager")

MOST_WAITING = 10_000  # for each server
GIVEN_UP_AFTER_MS = 3 * 86_400_000
FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 300


class Backlog:
    """What waits for one server."""

    def __init__(self) -> None:
        self.messages: dict[str, Notification] = {}  # by key, oldest first
        self.grown = asyncio.Event()
        self.sender: asyncio.Task[None] | None = None
        self.problem = ""  # while the server fails


class Outbox:
    """Each server has a sender of its own, and nothing waits for those. So a dead one holds up only its own backlog."""

    def __init__(self, state: StateMachine) -> None:
        self._state = state
        self._backlogs: defaultdict[str, Backlog] = defaultdict(Backlog)  # by chat; mail's is ""
        self._refusals: dict[str, str] = {}  # by user, if their latest message was refused
        self._serials = count()

    def open(self) -> None:
        for message in self._state.records(Notification).values():
            self._line_up(message)

    def close(self) -> None:
        for backlog in self._backlogs.values():
            if backlog.sender:
                backlog.sender.cancel()

    def put(self, user: str, message: NotificationText, addresses: Iterable[str], chat: str) -> None:
        state, now_ms = self._state, self._state.now_ms()
        for address, to_chat in [(address, "") for address in addresses] + [("", chat)] * bool(chat):
            key = f"{now_ms}-{next(self._serials):09}"
            notification = Notification(key, user, now_ms, *message, address, to_chat)
            if len(self._backlogs[to_chat].messages) < MOST_WAITING:
                state.keep(notification)
                state.journal.then(partial(self._line_up, notification))
            else:
                self._note_refusal(notification, f"{MOST_WAITING:,} others were waiting for the same server")

    def status(self, user: str) -> tuple[int, str]:
        """How many of the user's messages wait, and what went wrong with those or the one before."""
        waiting = [each for each in self._state.records(Notification).values() if each.user == user]
        problems = (self._backlogs[each.chat].problem for each in waiting)
        return len(waiting), next(filter(None, problems), self._refusals.get(user, ""))

    def _line_up(self, message: Notification) -> None:
        backlog = self._backlogs[message.chat]
        backlog.messages[message.key] = message
        backlog.grown.set()
        if not backlog.sender or backlog.sender.done():
            backlog.sender = asyncio.create_task(self._send_all(backlog))

    async def _send_all(self, backlog: Backlog) -> None:
        """What fails is tried again ever less often, and whenever there is a new message."""
        pause_s = FIRST_PAUSE_S
        while backlog.messages:
            backlog.grown.clear()
            if not await self._send_each_once(backlog):
                await asyncio.sleep(FIRST_PAUSE_S)
                with suppress(TimeoutError):
                    await asyncio.wait_for(backlog.grown.wait(), pause_s - FIRST_PAUSE_S)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def _send_each_once(self, backlog: Backlog) -> bool:
        """Returns whether none is left to be tried again."""
        state, all_gone = self._state, True
        for message in list(backlog.messages.values()):
            try:
                if state.now_ms() - message.made_ms > GIVEN_UP_AFTER_MS:
                    raise channels.MessageRejected(f"a message was given up after {duration(GIVEN_UP_AFTER_MS)}")
                await channels.send(message, state.site.settings.notifications, state.counters.cluster)
                self._refusals.pop(message.user, None)
            except channels.ServerFailed as failure:
                if backlog.problem != str(failure):
                    log.warning("notifications wait, as %s", failure)
                backlog.problem = str(failure)
                return False
            except channels.MessageDeferred as refusal:
                self._refusals[message.user], all_gone = str(refusal), False
                continue
            except channels.MessageRejected as refusal:
                self._note_refusal(message, str(refusal))
            except Exception:  # which must not cost the others their turn
                log.exception("a notification for %s could not be sent", message.user)
            backlog.problem = ""
            del backlog.messages[message.key]
            state.drop(Notification, message.key)
        return all_gone

    def _note_refusal(self, message: Notification, cause: str) -> None:
        self._refusals[message.user] = cause
        log.warning("a notification for %s was dropped: %s", message.user, cause)
