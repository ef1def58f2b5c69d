"""What the manager would allow, beyond the rules that the core applies in a trial."""

from typing import Literal

from msgspec import Struct


class Rights(Struct, frozen=True):
    owner_is_admin: bool = False
    releaser: Literal["owner", "admin", "nobody"] = "owner"  # of its hold; not the owner's if it is from a backup
    depleted: tuple[str, ...] = ()  # nodes that have lost devices, and resume only with --force
