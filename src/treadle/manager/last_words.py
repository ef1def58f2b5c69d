"""Keeps the end of each failed task's output, for when its node is out of reach or no longer has it."""

from collections import Counter, defaultdict

from treadle.manager.records import Allocation, LastWords
from treadle.manager.state_machine import StateMachine
from treadle.protocol.agent import TAIL_BYTES, Attempt, Tails

OVERHEAD_BYTES = 1024  # counted for each, which also bounds their number


class LastWordsKeeper:
    """Stores at most `manager.last_words`. Past that, the oldest go of the user who has most.

    What running tasks have lately written is held in memory, up to the same amount, in case their nodes are lost.
    """

    def __init__(self, state: StateMachine) -> None:
        self._state = state
        self._running: dict[Attempt, LastWords] = {}
        self._keys: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by user, the oldest first
        self._stored_bytes: Counter[str] = Counter()  # by user
        for words in sorted(state.records(LastWords).values(), key=lambda words: words.heard_ms):
            self._count(words)

    def of(self, attempt: Attempt) -> LastWords | None:
        return self._running.get(attempt) or self._state.records(LastWords).get(_key(attempt))

    def hear(self, attempt: Attempt, tails: Tails, *, final: bool) -> None:
        state = self._state
        has_room = final or attempt in self._running or len(self._running) * 2 * TAIL_BYTES < self._limit_bytes
        if has_room and all(len(tail.data) <= TAIL_BYTES for tail in tails):
            user = state.jobs[attempt.job].fact.spec.user
            self._running[attempt] = LastWords(_key(attempt), user, state.now_ms(), tails, final)

    def ended(self, allocation: Allocation) -> None:
        words = self._running.pop(allocation.attempt, None)
        if words and not allocation.succeeded and not self._state.site.store.shortage():
            self._state.keep(words)
            self._count(words)
            while self._stored_bytes.total() > self._limit_bytes:
                ((user, _),) = self._stored_bytes.most_common(1)
                self._drop(self._state.records(LastWords)[next(iter(self._keys[user]))])

    def forget(self, before_ms: int) -> None:
        for words in [words for words in self._state.records(LastWords).values() if words.heard_ms < before_ms]:
            self._drop(words)

    @property
    def _limit_bytes(self) -> int:
        return self._state.site.settings.manager.last_words_mib * 2**20

    def _count(self, words: LastWords) -> None:
        self._keys[words.user][words.key] = None
        self._stored_bytes[words.user] += _size_bytes(words)

    def _drop(self, words: LastWords) -> None:
        del self._keys[words.user][words.key]
        self._stored_bytes[words.user] -= _size_bytes(words)
        self._state.drop(LastWords, words.key)


def _key(attempt: Attempt) -> str:
    return f"{attempt.job}/{attempt.task}/{attempt.number}"


def _size_bytes(words: LastWords) -> int:
    return OVERHEAD_BYTES + sum(len(tail.data) for tail in words.tails)
