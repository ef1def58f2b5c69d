"""The device filter of cgroup v2, which is a BPF program."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Mapping

from treadle.agent.kernel import checked, libc
from treadle.devices.files import DeviceFile

EVERY_MINOR = -1

_SYSTEM_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_LOAD, _ATTACH = 5, 8
_DEVICE_PROGRAM, _DEVICE_HOOK, _ALLOW_OTHER_FILTERS = 15, 6, 2
_TYPES = {"block": 1, "char": 2}
_ACCESS = {"m": 1, "r": 2, "w": 4}

# Opcodes, and the registers that hold the request.
_READ_WORD, _COPY, _SET, _AND, _SKIP_UNLESS, _SKIP_IF, _RETURN = 0x61, 0xBF, 0xB7, 0x57, 0x55, 0x15, 0x95
_RESULT, _REQUEST, _HOW, _MAJOR, _MINOR, _TYPE = range(6)


def attach_filter(cgroup: str, denied: Mapping[DeviceFile, str]) -> None:
    """Denies each device the given letters of `rwm`. The filter lasts as long as the cgroup."""
    code = ctypes.create_string_buffer(program := _program(denied))
    licence = ctypes.create_string_buffer(b"Apache-2.0")
    addresses = map(ctypes.addressof, (code, licence))
    loaded = _bpf(_LOAD, struct.pack("IIQQ", _DEVICE_PROGRAM, len(program) // 8, *addresses))
    try:
        target = os.open(cgroup, os.O_RDONLY)
        try:
            _bpf(_ATTACH, struct.pack("IIII", target, loaded, _DEVICE_HOOK, _ALLOW_OTHER_FILTERS))
        finally:
            os.close(target)
    finally:
        os.close(loaded)


def _program(denied: Mapping[DeviceFile, str]) -> bytes:
    steps = [
        _step(_READ_WORD, _HOW, _REQUEST),  # the access in its upper half, the type in its lower
        _step(_READ_WORD, _MAJOR, _REQUEST, offset=4),
        _step(_READ_WORD, _MINOR, _REQUEST, offset=8),
        _step(_COPY, _TYPE, _HOW),
        _step(_AND, _TYPE, value=0xFFFF),
    ]
    # The first match counts, so rules for every minor number come last.
    for file, letters in sorted(denied.items(), key=lambda rule: rule[0].minor == EVERY_MINOR):
        steps += [
            *([] if file.minor == EVERY_MINOR else [_step(_SKIP_UNLESS, _MINOR, offset=7, value=file.minor)]),
            _step(_SKIP_UNLESS, _MAJOR, offset=6, value=file.major),
            _step(_SKIP_UNLESS, _TYPE, offset=5, value=_TYPES[file.type]),
            _step(_AND, _HOW, value=sum(_ACCESS[letter] for letter in letters) << 16),
            _step(_SET, _RESULT, value=1),
            _step(_SKIP_IF, _HOW, offset=1, value=0),
            _step(_SET, _RESULT, value=0),
            _step(_RETURN),
        ]
    return b"".join((*steps, _step(_SET, _RESULT, value=1), _step(_RETURN)))


def _step(opcode: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", opcode, source << 4 | target, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if platform.machine() not in _SYSTEM_CALL:
        raise OSError(errno.ENOSYS, f"no device filter is written for {platform.machine()}")
    return checked(libc.syscall(_SYSTEM_CALL[platform.machine()], command, attributes, len(attributes)))
