"""Settings of the `fair` policy."""

from msgspec import Struct


class FairSettings(Struct, frozen=True):
    pass
