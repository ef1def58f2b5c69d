"""Hadoop's properties, read by Hadoop's rules, each remembering where it was set."""

import os
import re
from collections.abc import Mapping
from ctypes import c_float
from typing import NoReturn, Self, TypeVar

from treadle.config.files import COMMAND_LINE, refusal
from treadle.config.hadoop.xml import Element
from treadle.model.settings import Origin

Default = TypeVar("Default")

FAIR = "yarn.scheduler.fair."
MAX_SUBSTITUTIONS = 20  # Hadoop's own limit
MAX_VALUE_LENGTH = 2**24
_VARIABLE = re.compile(r"\$\{([^}$ ]+)\}")
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}|-?0[xX][0-9a-fA-F]{1,40}")
JAVA_FLOAT = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?")


def f32(value: float) -> float:
    """Rounded to a Java float."""
    return c_float(value).value


class Properties:
    """Getters return `default` for a key that is not set, and refuse a value that Hadoop could not parse."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}  # before variables are expanded
        self.final: set[str] = set()
        self.asked: set[str] = set()  # every key that a reader looked for, set or not
        self.ignored: dict[str, str] = {}  # by key: why it has no effect
        self.origins: dict[str, Origin] = {}
        self.clashes: dict[str, str] = {}  # by key: a warning that is due if the key turns out to matter
        self.warnings: list[str] = []
        self.approximations: list[str] = []

    def add(self, element: Element) -> None:
        """Takes every <property> in a file's tree. A later one wins, unless the earlier one is final."""
        if element.tag != "property":
            for child in element.children:
                self.add(child)
            return
        parts = element.attributes | {child.tag: child.text for child in element.children if child.text}
        key, value = parts.get("name", "").strip(), parts.get("value", "")
        if key and (value or key in self.values):
            self._define(key, value, element.origin)
        elif value:
            self.warn_of(element, "has no <name>, so it has no effect")
        if parts.get("final") == "true":
            self.final.add(key)

    def _define(self, key: str, value: str, origin: Origin) -> None:
        old_value, old_origin = self.values.get(key), self.origins.get(key)
        clash = ""
        if key in self.final:
            clash = "has no effect, because an earlier value is final"
        elif not value:
            clash = f"is empty, so the earlier {old_value!r} still holds"
        else:
            self.values[key], self.origins[key] = value, origin
            if old_origin and old_origin.file == origin.file:
                clash = f"replaces the value on line {old_origin.line}; keep one"
        if clash and value != old_value:
            self.clashes[key] = str(refusal(origin, key, clash))

    def overridden(self, overrides: Mapping[str, str]) -> Self:
        """Sets these even where a value is final, as a program's own settings do in Hadoop."""
        self.values.update(overrides)
        self.origins.update(dict.fromkeys(overrides, COMMAND_LINE))
        return self

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def under(self, prefix: str) -> list[str]:
        """The whole keys that start with the prefix, in the order in which they were first set."""
        return [key for key in self.values if key.startswith(prefix)]

    def text(self, key: str, default: Default) -> str | Default:
        """The value with its variables expanded, and not trimmed."""
        self.asked.add(key)
        return self.expanded(key) if key in self.values else default

    def trimmed(self, key: str, default: Default) -> str | Default:
        value = self.text(key, None)
        return default if value is None else value.strip()

    def names(self, key: str) -> tuple[str, ...]:
        """The parts between commas, trimmed, without the empty ones."""
        return tuple(name for part in self.text(key, "").split(",") if (name := part.strip()))

    def flag(self, key: str, default: Default) -> bool | Default:
        value = self.trimmed(key, "").lower()
        if value in ("true", "false"):
            return value == "true"
        if value:
            self.warn(key, f"{value!r} is neither true nor false, so the default holds")
        return default

    def integer(self, key: str, default: Default, bits: int = 32, least: int | None = None) -> int | Default:
        """A Java int, or with 64 bits a long."""
        value = self.trimmed(key, None)
        if value is None:
            return default
        if not _INTEGER.fullmatch(value):
            self.refuse(key, f"{value!r} is not a whole number{_unset_variable(value)}")
        number = int(value, 16 if "x" in value.lower() else 10)
        if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
            self.refuse(key, f"{value} is too large; the most is {2 ** (bits - 1) - 1}")
        if least is not None and number < least:
            self.refuse(key, f"is {number}; make it {least} or more")
        return number

    def real(self, key: str, default: Default, bits: int = 32) -> float | Default:
        """A Java float, or with 64 bits a double. The default is returned as it is given."""
        value = self.trimmed(key, None)
        if value is None:
            return default
        match = JAVA_FLOAT.fullmatch(value)
        if not match:
            self.refuse(key, f"{value!r} is not a number{_unset_variable(value)}")
        if abs(f32(float(match[1]))) == float("inf"):
            self.refuse(key, f"{value} is too large")
        return f32(float(match[1])) if bits == 32 else float(match[1])

    def refuse(self, key: str, cause: str) -> NoReturn:
        """Stops with the key's file and line. The cause should end with the fix."""
        raise refusal(self.origins.get(key), key, cause)

    def warn(self, key: str, cause: str) -> None:
        self.asked.add(key)
        self.warnings.append(str(refusal(self.origins.get(key), key, cause)))

    def ignore(self, key: str, cause: str) -> None:
        """Warns of a key that Treadle does not follow."""
        self.ignored[key] = cause
        self.warn(key, cause)

    def warn_of(self, element: Element, cause: str) -> None:
        self.warnings.append(str(refusal(element.origin, f"<{element.tag}>", cause)))

    def expanded(self, key: str) -> str:
        value = self.values[key]
        for _ in range(MAX_SUBSTITUTIONS):
            match = _VARIABLE.search(value)
            found = self._variable(match[1]) if match else None
            if match is None or found is None:
                return value
            if match[0] in found:
                return self.values[key]
            value = value[: match.start()] + found + value[match.end() :]
            if len(value) > MAX_VALUE_LENGTH:
                self.refuse(key, f"its variables expand to more than {MAX_VALUE_LENGTH:,} characters")
        cause = f"needs {MAX_SUBSTITUTIONS} substitutions or more; look for variables that name each other"
        raise refusal(self.origins.get(key), key, cause)

    def _variable(self, name: str) -> str | None:
        if not name.startswith("env."):
            self.asked.add(name)
            return self.values.get(name)
        variable, dash, fallback = name.removeprefix("env.").partition("-")
        if not dash:
            return os.environ.get(variable)
        if variable.endswith(":"):
            return os.environ.get(variable[:-1]) or fallback
        return os.environ.get(variable, fallback)


def _unset_variable(value: str) -> str:
    match = _VARIABLE.search(value)
    return f"; nothing sets {match[1]}" if match else ""
