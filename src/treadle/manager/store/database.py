"""What the store needs of a database. Statements are plain SQL, with `?` for each argument."""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from treadle.protocol.errors import Unavailable

Row = Sequence[Any]
Statements = dict[str, Sequence[Row]]
SCAN_ROWS = 1000


class StoreFailed(Unavailable):
    pass


class Database(ABC):
    """Any method may raise StoreFailed. Any text may be stored."""

    name: str  # for messages, so without a password
    has_standby = False

    @abstractmethod
    async def read(self, sql: str, *arguments: object) -> list[Row]:
        """A quick query."""

    @abstractmethod
    def scan(self, *queries: tuple[str, Row]) -> AsyncGenerator[tuple[str, list[Row]], None]:
        """Long queries, which see one moment and hold nothing up. Yields some rows at a time, with their query."""

    @abstractmethod
    async def write(self, statements: Mapping[str, Sequence[Row]], *, slow: bool = False) -> None:
        """Runs each statement for each of its rows, in one durable transaction. A `slow` one has no time limit."""

    def free_mib(self) -> float:
        """The room that is left besides the reserve, where that can be known."""
        return math.inf

    def reserved_mib(self) -> float:
        """How much of the reserve a write may spend."""
        return 0

    async def reserve(self, mib: int) -> None:  # noqa: B027
        """Sets room aside for writes that would find the disk full, where that can be done."""

    def unlock_reserve(self) -> None:  # noqa: B027
        """Lets writes spend some of the reserve's last part."""

    @abstractmethod
    async def become_leader(self) -> None:
        """Waits until no other manager can write."""

    @abstractmethod
    async def stay_leader(self) -> None:
        """Runs for as long as this manager stays the leader."""

    @abstractmethod
    def is_leader(self) -> bool:
        """Whether it is certain that no other manager has taken over."""

    @abstractmethod
    async def aclose(self) -> None:
        """Steps down."""
