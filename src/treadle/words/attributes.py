"""A host's attributes, as people are shown them."""

from collections.abc import Sequence

from treadle.model.attributes import NODE_PREFIX, Attribute

_OF_CPU = "node.cpu."


def folded(held: Sequence[Attribute]) -> list[Attribute]:
    """The CPU's dozens of flags become one entry, the last, so that they do not bury the rest."""
    flags = [each for each in held if each.name.startswith(_OF_CPU) and each == _flag(each.name, "true")]
    names = " ".join(flag.name.removeprefix(_OF_CPU) for flag in flags)
    return [each for each in held if each not in flags] + ([_flag(f"{_OF_CPU}*", names)] if flags else [])


def _flag(name: str, value: str) -> Attribute:
    return Attribute(name, value, "boolean", NODE_PREFIX)
