"""Hadoop's include and exclude files, which only a manager reads."""

import re
from pathlib import Path

from msgspec.structs import replace

from treadle.config.files import decode, read_bytes
from treadle.model.errors import InputError
from treadle.model.settings import Settings
from treadle.model.settings.manager import HostLists


def with_host_lists(settings: Settings) -> Settings:
    included, excluded = map(_read_hosts, (settings.manager.include_file, settings.manager.exclude_file))
    return replace(settings, hosts=HostLists(tuple(included), excluded))


def _read_hosts(file: str) -> dict[str, int | None]:
    """Each host, with the time that its tasks have to end in, if the file gives one."""
    if not file:
        return {}
    path = Path(file)
    if not path.exists():
        raise InputError("the settings name this list of hosts, and it is missing; create it, even if empty", path)
    content = read_bytes(path)
    if path.suffix.lower() == ".xml":
        return _xml_hosts(path, content)
    hosts: dict[str, int | None] = {}
    for number, line in enumerate(decode(content, path).splitlines(), 1):
        hosts |= dict.fromkeys(_names(line.partition("#")[0], path, number))
    return hosts


def _xml_hosts(path: Path, content: bytes) -> dict[str, int | None]:
    from treadle.config.hadoop.xml import parse_xml

    hosts: dict[str, int | None] = {}
    for host in parse_xml(path, content).tagged("host"):
        names, timeout = (" ".join(each.text for each in host.tagged(tag)).strip() for tag in ("name", "timeout"))
        if not names or not re.fullmatch("(-?[0-9]{1,9})?", timeout):
            host.refuse("needs a <name>, and may have a <timeout> in whole seconds")
        hosts |= dict.fromkeys(_names(names, path, host.origin.line), int(timeout) * 1000 if timeout else None)
    return hosts


def _names(text: str, path: Path, line: int) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names:
        if not re.fullmatch(r"[\w.-]+|[0-9a-f]*(:[0-9a-f]*){2,7}", name):
            raise InputError(f"{name[:80]!r} is not a host's name or address", path, f"line {line}")
    return [name.removesuffix(".") for name in names]
