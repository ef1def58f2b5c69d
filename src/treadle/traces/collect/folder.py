"""The collector's folder. Whenever the collector is stopped, the next one finds it as it was after a whole poll."""

import os
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from treadle.model.errors import InputError
from treadle.traces.source import check_version

VERSION = 1
STATE = "collect.json"


class State(Struct):
    version: int = VERSION
    cluster: int = 0  # the manager's start, which is part of each new application's id
    last_number: int = 0  # of the applications seen under it
    polled_ms: int = 0
    ended: set[str] = set()  # the applications that are saved, and that the manager still remembered
    running: dict[str, Raw] = {}
    lengths: dict[str, int] = {}  # of the files that only grow


class CollectFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / STATE).exists():
            try:
                self.state = msgspec.json.decode((path / STATE).read_bytes(), type=State)
                check_version(self.state.version, VERSION)
            except (msgspec.DecodeError, InputError) as error:
                raise InputError(str(error), path / STATE) from None
        elif any(not each.name.startswith(".") for each in path.iterdir()):
            raise InputError("this folder holds other files; name a new one, or one that collect has filled", path)
        else:
            self.state = State()
            self.commit()

    def append(self, name: str, lines: list[bytes]) -> None:
        """What an unfinished poll left at the end is cut away first, as this poll writes it again."""
        if not lines:
            return
        with (self.path / name).open("ab") as file:
            file.truncate(min(file.tell(), self.state.lengths.get(name, 0)))
            file.write(b"".join(line + b"\n" for line in lines))
            file.flush()
            os.fsync(file.fileno())
            self.state.lengths[name] = os.fstat(file.fileno()).st_size

    def replace(self, name: str, content: bytes) -> None:
        with (fresh := self.path / f".{name}.new").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(self.path / name)

    def commit(self) -> None:
        self.replace(STATE, msgspec.json.encode(self.state))
