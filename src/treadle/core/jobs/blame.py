"""Counts, for each node, the tasks that failed there and then succeeded elsewhere."""

from typing import Final

ENOUGH: Final = 5


class Blame:
    def __init__(self) -> None:
        self.users: dict[str, tuple[str, ...]] = {}  # by node: whose tasks those were, since its last success
        self.changed: dict[str, None] = {}

    def succeeded(self, user: str, node: str, failed_on: tuple[str, ...]) -> None:
        for name in failed_on:
            self.users[name] = (*self.users.get(name, ()), user)[-ENOUGH:]
            self.changed[name] = None
        self.clear(node)

    def clear(self, node: str) -> None:
        if self.users.pop(node, None):
            self.changed[node] = None
