"""Settings of an agent and its node."""

from msgspec import Struct


class NodeSettings(Struct, frozen=True):
    pass
