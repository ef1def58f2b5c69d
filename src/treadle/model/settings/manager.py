"""Settings of the manager."""

from msgspec import Struct


class ManagerSettings(Struct, frozen=True):
    pass
