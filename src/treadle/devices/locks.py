"""Keeps the agents of one machine, such as two users' private ones, from granting the same device.

Each is a read lock on one byte of a file that every user can open. So nothing has to be created, shared or tidied,
and the kernel ends a lock when the last process that has its descriptor is gone. The byte's position says what is
locked, and by whom:

    0  device (31 bits)  agent (31 bits)     this agent has granted this device
    1  agent (30 bits)   uid (32 bits)       this agent is this user's
"""

import fcntl
import os
import pwd
import struct
from collections.abc import Iterable
from hashlib import blake2s
from pathlib import Path

from treadle.model.devices import Device

_FILE = "/dev/full"  # unlike /dev/null, no program takes it for its log and locks it
_FLOCK = struct.Struct("hhqqi4x")
_AGENTS = 1 << 31
_UIDS = 1 << 32
_NAMES = 1 << 62


class DeviceLocks:
    """Locks the devices that this agent grants, and finds those that other agents have locked."""

    def __init__(self, root: Path, home: Path | None) -> None:
        """With no home it takes no locks, and every lock counts as another agent's."""
        self._root = root
        self._home = home
        self.problem = ""
        try:
            with Path(_FILE).open("rb", buffering=0) as file:
                _locked(file.fileno(), 0, 0, 1)
        except OSError as error:  # some sandboxes' kernels have no such locks
            self.problem = f"{_FILE} cannot be locked ({error.strerror}), so two agents here may grant the same device"

    def take(self, devices: Iterable[Device]) -> int:
        """Returns the descriptor that holds the locks. Call `rivals` next: if two agents race, one sees the other."""
        if self.problem:
            return os.open(os.devnull, os.O_RDONLY)
        descriptor = os.open(_FILE, os.O_RDONLY)
        for device in devices:
            agent = self._agent(device)
            for position in (_NAMES + agent * _UIDS + os.geteuid(), self._range(device) + agent):
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, position, 1, 0))
        return descriptor

    def rivals(self, devices: Iterable[Device]) -> dict[str, str]:
        """The users whose other agents have granted any of these, by device name."""
        users: dict[str, str] = {}
        if self.problem:
            return users
        with Path(_FILE).open("rb", buffering=0) as file:
            for device in devices:
                start = self._range(device)
                own = self._agent(device) if self._home else -1
                for first, end in ((0, own), (own + 1, _AGENTS)):
                    if (agent := _locked(file.fileno(), start, first, end)) is not None:
                        users[device.name] = _user(_locked(file.fileno(), _NAMES + agent * _UIDS, 0, _UIDS))
        return users

    def _range(self, device: Device) -> int:
        return _hash(f"{self._root} {device.name}", bits=31) * _AGENTS

    def _agent(self, device: Device) -> int:
        # What has no file is only a count in an agent's settings, and one user's agents each have their own.
        return _hash(f"{os.geteuid()} {self._home if device.paths else ''}", bits=30)


def _locked(descriptor: int, base: int, first: int, end: int) -> int | None:
    """A locked position from `first` up to `end`, all counted from `base`."""
    if first >= end:
        return None
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, base + first, end - first, 0)
    kind, _, position, _, _ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question))
    return None if kind == fcntl.F_UNLCK else max(int(position) - base, first)


def _hash(text: str, bits: int) -> int:
    return int.from_bytes(blake2s(os.fsencode(text), digest_size=4).digest()) >> (32 - bits)


def _user(uid: int | None) -> str:
    if uid is None:  # it let go between the two questions
        return "another user"
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
