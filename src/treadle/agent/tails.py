"""Reads the end of a task's output, for the manager to show when this node is out of reach."""

import asyncio
import os
from contextlib import suppress

from treadle.agent.folder import Folder, LaunchRecord
from treadle.agent.logs import STAT_TIMEOUT_S, file_part, read_as
from treadle.agent.process import STREAMS
from treadle.model.errors import Refused
from treadle.protocol.agent import TAIL_BYTES, Tail, Tails


async def final_tails(folder: Folder, record: LaunchRecord) -> Tails | None:
    """None if it wrote nothing, or its submitter's files cannot be read."""
    with suppress(Refused, OSError):
        async with asyncio.timeout(STAT_TIMEOUT_S):
            stdout, stderr = [await _final_tail(folder, record, stream) for stream in STREAMS]
            return (stdout, stderr) if stdout.data or stderr.data else None
    return None


def changed_tails(folder: Folder, since_s: float) -> Tails | None:
    """Of a running task's logs. Its submitter's files are left alone, as each look would cost a process."""
    with suppress(OSError):
        logs = [os.stat(path) for stream in STREAMS if os.path.exists(path := folder / stream)]
        if any(log.st_size and log.st_mtime >= since_s for log in logs):
            return _log_tail(folder / "stdout"), _log_tail(folder / "stderr")
    return None


async def _final_tail(folder: Folder, record: LaunchRecord, stream: str) -> Tail:
    start, end = file_part(folder, record, stream)
    if start is None:
        return _log_tail(folder / stream)
    if end is None:
        raise Refused("the end of its output is not known")
    first = max(start, end - TAIL_BYTES)
    data = await read_as(record.account, getattr(record.launch, stream), first, end - first) if end > first else b""
    return Tail(data, first - start)


def _log_tail(path: str) -> Tail:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return Tail()
    try:
        if not (size := os.fstat(descriptor).st_size):
            return Tail()
        offset = os.lseek(descriptor, max(0, size - TAIL_BYTES), os.SEEK_DATA)
        return Tail(os.pread(descriptor, TAIL_BYTES, offset), offset)
    finally:
        os.close(descriptor)
