"""Counts, for each node, the tasks that failed there while the same work succeeded elsewhere."""

from typing import Final

ENOUGH: Final = 5


class Blame:
    """Evidence against nodes. `Machines.weigh_blame` drains those with enough."""

    def __init__(self) -> None:
        self.users: dict[str, tuple[str, ...]] = {}  # by node: whose tasks those were, since its last success
        self.changed: dict[str, None] = {}

    def accuse(self, node: str, user: str, tasks: int) -> None:
        """The latest other user's word is kept, however many of this one's follow."""
        before = self.users.get(node, ())
        other = [name for name in before if name != user][-1:]
        self.users[node] = (*other, *[user] * (min(len(before) + tasks, ENOUGH) - len(other)))
        self.changed[node] = None

    def clear(self, node: str, but: int = 0) -> None:
        if before := self.users.pop(node, None):
            self.changed[node] = None
            if but:
                self.users[node] = before[-but:]
