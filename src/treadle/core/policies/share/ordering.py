"""Who goes next: a tree of those who are waiting, kept in order as their shares change."""

from treadle.core.scheduler.policy import Visitor
from treadle.core.scheduler.records import ResourceAsk


class Schedulable:
    """A queue, user or ask in the tree, with a line of its children. Ordered by tier, standing, turn and age."""

    def __init__(self, parent: "Schedulable | None") -> None:
        self.parent = parent
        self.tier = 0
        self.standing = 0.0
        self.turn_ms = 0  # of a user's first job, where jobs go by their predictions
        self.oldest = 0  # the serial of the first job that waits here
        self.position = -1  # in the parent's line, while anything waits here
        self.line: list[Schedulable] = []

    def offer(self, visitor: Visitor) -> bool:
        for child in self.line:  # noqa: SIM110 (a plain loop compiles to faster code)
            if child.offer(visitor):
                return True
        return False

    def assess(self) -> None:
        """Sets the tier and standing."""

    def before(self, other: "Schedulable") -> bool:
        if self.tier != other.tier:
            return self.tier < other.tier
        if self.standing != other.standing:
            return self.standing < other.standing
        if self.turn_ms != other.turn_ms:
            return self.turn_ms < other.turn_ms
        return self.oldest < other.oldest

    def reconsider(self) -> None:
        """Its standing may have changed."""
        if self.position >= 0:
            self.assess()
            self._shuffle()

    def reorder(self) -> None:
        for child in self.line.copy():
            child.reorder()
            child.reconsider()

    def _waiting_since(self, serial: int) -> None:
        """Takes a place, moves it, or with -1 gives it up. Ancestors follow."""
        parent = self.parent
        if parent is None:
            return
        self.oldest = serial
        line = parent.line
        if serial < 0:
            line.pop(self.position)
            for position in range(self.position, len(line)):
                line[position].position = position
            self.position = -1
        else:
            if self.position < 0:
                self.position = len(line)
                line.append(self)
            self.reconsider()
        oldest = -1
        for child in line:
            if oldest < 0 or child.oldest < oldest:
                oldest = child.oldest
        if oldest != parent.oldest or parent.position < 0:
            parent._waiting_since(oldest)

    def _shuffle(self) -> None:
        assert self.parent is not None
        line, position = self.parent.line, self.position
        while position and self.before(line[position - 1]):
            line[position] = line[position - 1]
            line[position].position = position
            position -= 1
        while position + 1 < len(line) and line[position + 1].before(self):
            line[position] = line[position + 1]
            line[position].position = position
            position += 1
        line[position] = self
        self.position = position


class EquivalenceClass(Schedulable):
    """One user's asks for the same room, of which only the first is offered."""

    def __init__(self, parent: Schedulable) -> None:
        super().__init__(parent)
        self.asks: list[ResourceAsk] = []

    def offer(self, visitor: Visitor) -> bool:
        return visitor.take(self.asks[0])

    def before(self, other: Schedulable) -> bool:
        assert isinstance(other, EquivalenceClass)
        return earlier(self.asks[0], other.asks[0])

    def enter(self, ask: ResourceAsk) -> None:
        index = place_of(ask, self.asks)
        self.asks.insert(index, ask)
        if not index:
            self._waiting_since(ask.app.serial)

    def leave(self, ask: ResourceAsk) -> None:
        index = place_of(ask, self.asks)
        del self.asks[index]
        if not index:
            self._waiting_since(self.asks[0].app.serial if self.asks else -1)


def place_of(ask: ResourceAsk, asks: list[ResourceAsk]) -> int:
    """How many of the asks, which are in order, come before this one."""
    low, high = 0, len(asks)
    while low < high:
        middle = (low + high) >> 1
        if earlier(asks[middle], ask):
            low = middle + 1
        else:
            high = middle
    return low


def earlier(ask: ResourceAsk, other: ResourceAsk) -> bool:
    """Among one user's asks: by priority, and then in order of submission."""
    if ask.app is not other.app:
        if ask.app.own_priority != other.app.own_priority:
            return ask.app.own_priority > other.app.own_priority
        return ask.app.serial < other.app.serial
    return ask.priority < other.priority if ask.priority != other.priority else ask.request < other.request
