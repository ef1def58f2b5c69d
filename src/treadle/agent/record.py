"""What an agent writes down about a container before it starts one."""

from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from treadle.agent.accounts import Account
from treadle.agent.folder import Folder
from treadle.model.errors import InputError
from treadle.model.runtime import RuntimeSpec
from treadle.protocol.agent import Attempt, Launch

VERSION = 1


class Record(Struct, frozen=True):
    launch: Launch
    account: Account
    mark: str  # unique on this machine; names its cgroups and its image's container, and is in its environment
    env: dict[str, str] = {}  # the agent's own variables, over the launch's
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)
    port: int | None = None
    cgroups: dict[str, str] = {}  # folders, by controller; v2's has none
    confinement: tuple[str, ...] = ()
    engine: tuple[str, ...] = ()  # the command that runs its image
    warning: str = ""  # for the submitter
    version: int = VERSION

    def save(self, folder: Folder) -> None:
        folder.append("launch", msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Folder) -> "Record | None":
        """None where an agent was cut off before it had started anything."""
        try:
            fields = msgspec.json.decode(Path(folder / "launch").read_bytes())
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        if fields["version"] > VERSION:
            raise InputError("a later version of Treadle started this task; let that version end it", folder.path)
        return msgspec.convert(fields, cls)


def folder_name(attempt: Attempt) -> str:
    return f"{quote(attempt.job, safe='')}.{attempt.task}.{attempt.number}"
