"""Typed facts about a host or a device."""

from typing import Literal

from msgspec import Struct

ADMIN_PREFIX = "rm.yarn.io"
NODE_PREFIX = "nm.yarn.io"

AttributeType = Literal["string", "number", "size", "version", "boolean"]


class Attribute(Struct, frozen=True):
    name: str
    value: str = ""
    type: AttributeType = "string"
    prefix: str = ADMIN_PREFIX


class AttributeWrite(Struct, frozen=True):
    """One change to many hosts, checked whole and applied whole."""

    operation: Literal["add", "remove", "replace"]
    hosts: dict[str, tuple[Attribute, ...]]
    prefix: str | None = None  # what `replace` clears first; None is every prefix
