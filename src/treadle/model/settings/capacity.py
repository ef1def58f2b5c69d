"""Settings of the `capacity` policy."""

from msgspec import Struct


class CapacitySettings(Struct, frozen=True):
    pass
