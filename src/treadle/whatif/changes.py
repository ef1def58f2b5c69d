"""Changes as people write them. The manager's pages read them too, so nothing here imports a replay."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from treadle.model.settings import Settings

OWN_KEYS = ("conf", "nodes", "move", "load", "mode")  # any other is a setting's


def plain_changes(texts: Iterable[str]) -> Iterator[str]:
    """Lines pasted from treadle.toml, with their headers, quotes and comments, as `key=value`."""
    section, lines = "", (line.strip() for text in texts for line in text.splitlines())
    for line in lines:
        if header := re.fullmatch(r"\[([^][]+)\]\s*(#.*)?", line):
            section = f"{header[1].strip()}."
        elif line and not line.startswith("#"):
            key, equals, value = map(str.strip, line.partition("="))
            while value.startswith("[") and value.count("[") > value.count("]") and (more := next(lines, None)):
                value = f"{value.partition('#')[0].strip()} {more.partition('#')[0].strip()}"
            if value.startswith(('"', "'")) or re.search(r"\s#", value):
                with suppress(ValueError, RecursionError):
                    pasted = tomllib.loads(f"value = {value}")["value"]
                    value = pasted if isinstance(pasted, str) else value.rpartition("#")[0].strip()
            is_whole = key in OWN_KEYS or ("." in key and key.partition(".")[0] in Settings.__struct_fields__)
            yield f"{'' if is_whole else section}{key}{equals}{value}"
