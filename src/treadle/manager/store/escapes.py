"""Lets a database hold any text. A character that it cannot take is stored as SUB and six hexadecimal digits."""

import re
from functools import lru_cache

from treadle.manager.store.database import Row

_SUB = "\x1a"
_ESCAPED = re.compile(f"{_SUB}(0[0-9a-f]{{5}}|10[0-9a-f]{{4}})")
_BEYOND_UTF8 = re.compile(f"[\0{_SUB}\ud800-\udfff]")
_BEYOND_ASCII = re.compile("[^\x01-\x19\x1b-\x7f]")  # and NUL and SUB; a range of all the rest is slow to compile


def escaped(row: Row, encoding: str = "utf-8") -> Row:
    return [_escape(value, encoding) if isinstance(value, str) else value for value in row]


def unescaped(rows: list[Row]) -> list[Row]:
    return [tuple([_unescape(value) if isinstance(value, str) else value for value in row]) for row in rows]


def _escape(text: str, encoding: str) -> str:
    if text.isascii() and "\0" not in text and _SUB not in text:  # much faster than a search
        return text
    doubtful = _BEYOND_UTF8 if encoding == "utf-8" else _BEYOND_ASCII
    return doubtful.sub(lambda match: _spelling(match[0], encoding), text)


@lru_cache(maxsize=4096)
def _spelling(character: str, encoding: str) -> str:
    fits = character > _SUB and character.encode(encoding, "ignore").decode(encoding, "ignore") == character
    return character if fits else f"{_SUB}{ord(character):06x}"


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if _SUB in text else text
