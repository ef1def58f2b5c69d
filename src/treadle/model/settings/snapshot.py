"""The settings that decide scheduling, as they were written when they were read."""

from typing import Any

from msgspec import Struct


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """A what-if starts from this, whatever has happened to the files since. It holds no address, path or password."""

    tables: dict[str, dict[str, Any]] = {}  # Treadle's sections, by file; the last has the last word
    groups: dict[str, tuple[str, ...]] = {}  # from the groups file
    properties: dict[str, dict[str, str]] | None = None  # Hadoop's, by file; None where it has no files
    allocations: dict[str, Any] | None = None  # the tree of the Fair scheduler's file
    overrides: dict[str, str] = {}  # of Hadoop's keys
