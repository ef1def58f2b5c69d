"""Tasks' output: reads it, keeps a flood of it within bounds, and archives it when they have ended."""

import asyncio
import math
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from treadle.agent.accounts import UnixAccount
from treadle.agent.folder import Folder, LaunchRecord, at_once, folder_name
from treadle.agent.kernel import FileWatcher, punch_hole
from treadle.agent.log_folder import kept_bytes, log_files
from treadle.agent.process import STREAMS, Process
from treadle.agent.subprocesses import capture, remove_tree, tool
from treadle.model.errors import Refused
from treadle.model.settings.node import NodeSettings
from treadle.protocol.agent import LARGEST_READ_BYTES, Attempt, FilePiece, LogFile, OutputChunk, Read, ReadLogFile

MIB = 2**20
POLL_S = 0.5  # of files that cannot be watched
HUNG_S = 20
STAT_TIMEOUT_S = 5  # for an ended task's output file; its devices are held meanwhile
_COPIER = str(Path(__file__).with_name("copier.py"))
SLOWEST_SWEEP_S = 3600
OVERHEAD_BYTES = 64 * 2**10  # counted for each folder, which also bounds the inodes


async def read(call: Read, process: Process, record: LaunchRecord | None, watcher: FileWatcher) -> OutputChunk:
    """Waits for output. Give the record for a task's own process, whose output may go to its submitter's files."""
    deadline, wakeup = time.monotonic() + call.wait_ms / 1000, asyncio.Event()
    files = {record.launch.stdout, record.launch.stderr} - {"", *record.launch.shared_files} if record else ()
    unwatched = files or (record and record.launch.has_log_folder)
    logs = [] if process.over else [path for stream in STREAMS if os.path.exists(path := process.folder / stream)]
    if call.step and call.stdout_offset > MIB and "parallel" not in process.folder.lines():
        _free_before(process.folder / "stdout", call.stdout_offset)
    process.readers.add(wakeup)
    try:
        with watcher.watching(logs, wakeup) as watched:
            while True:
                wakeup.clear()
                output = await _read_now(call, process, record)
                left_s = deadline - time.monotonic()
                if output.stdout or output.stderr or output.pieces or output.ended or left_s <= 0:
                    return output
                with suppress(TimeoutError):
                    async with asyncio.timeout(left_s if watched and not unwatched else min(left_s, POLL_S)):
                        await wakeup.wait()
    finally:
        process.readers.discard(wakeup)


def _free_before(log: str, offset: int) -> None:
    """The one reader of an exec step never goes back, and all that ssh copies out of a job passes through its log."""
    with suppress(OSError), open(at_once(log, os.O_RDWR), "r+b", buffering=0) as file:
        punch_hole(file.fileno(), 0, offset // MIB * MIB)


def copiers(record: LaunchRecord) -> dict[str, list[str]]:
    """By stream, the command that copies it both to its log and to a file that tasks share."""
    launch, account = record.launch, record.account
    ids = () if account.is_own else (account.uid, account.gid, *(account.groups or (account.gid,)))
    paths = {"stdout": launch.stdout} | ({"stderr": launch.stderr} if launch.stderr != launch.stdout else {})
    return {
        stream: [sys.executable, "-I", "-S", _COPIER, path, *map(str, (launch.program.umask, *ids))]
        for stream, path in paths.items()
        if path in launch.shared_files
    }


async def append_to_errors(folder: Folder, record: LaunchRecord, line: str) -> None:
    """Adds a line to the submitter's file of errors, once, and with their rights."""
    if line and record.launch.stderr and "last_line" not in folder.lines():
        folder.note("last_line")
        append = ["/bin/sh", "-c", '[ -f "$0" ] && printf "%s\\n" "$1" >> "$0"', record.launch.stderr, line]
        with suppress(TimeoutError, OSError):
            await capture([*record.account.setpriv_prefix(), *append], STAT_TIMEOUT_S, 100, files={2: os.devnull})


async def note_output_ends(folder: Folder, record: LaunchRecord) -> None:
    """Notes where an ended task's part of its submitter's files ends: a later attempt or job may append to them."""
    for stream in STREAMS:
        path = getattr(record.launch, stream)
        if path and stream in folder.lines("notes") and f"{stream}_end" not in folder.lines():
            with suppress(TimeoutError, OSError):
                stat = [*record.account.setpriv_prefix(), tool("stat"), "-Lc%s", "--", path]
                code, size = await capture(stat, STAT_TIMEOUT_S, 100, files={2: os.devnull})
                if not code:
                    folder.note(f"{stream}_end", size.decode().strip())


def listing(folder: Folder, record: LaunchRecord | None) -> list[LogFile]:
    found = []
    with _openers(folder, record) as openers:
        for (name, in_folder), opener in openers.items():
            with suppress(OSError), open(opener(os.O_RDONLY), "rb", buffering=0) as file:
                status, dropped = os.fstat(file.fileno()), (0, 0)
                if status.st_size > MIB and file.seek(MIB, os.SEEK_HOLE) == MIB:
                    dropped = MIB, file.seek(MIB, os.SEEK_DATA)
                found.append(LogFile(name, in_folder, status.st_size, status.st_mtime_ns // 10**6, dropped))
    return found


def read_file(call: ReadLogFile, folder: Folder, record: LaunchRecord | None) -> bytes:
    with _openers(folder, record) as openers:
        if opener := openers.get((call.file.name, call.file.in_folder)):
            with open(opener(os.O_RDONLY), "rb", buffering=0) as file:
                return os.pread(file.fileno(), min(call.most_bytes, LARGEST_READ_BYTES), call.offset)
    raise Refused(f"{call.file.name} is gone")


@contextmanager
def _openers(folder: Folder, record: LaunchRecord | None) -> Iterator[dict[tuple[str, bool], Callable[[int], int]]]:
    """What opens each log with given flags, by its name and whether it is in the log folder."""
    with log_files(folder, record) as files:
        streams = {(stream, False): partial(at_once, folder / stream) for stream in STREAMS}
        yield {**streams, **{(file.name, True): file.open for file in files}}


def trim(folder: Folder, limit_mib: int, record: LaunchRecord | None = None) -> None:
    """Frees the room of all but each log's first MiB and its latest part. Offsets stay as they were."""

    def trim_one(status: os.stat_result, opener: Callable[[int], int]) -> None:
        if status.st_blocks * 512 > (limit_mib + 1) * MIB:
            with suppress(OSError), open(opener(os.O_RDWR), "r+b", buffering=0) as file:
                punch_hole(file.fileno(), MIB, (status.st_size // MIB - limit_mib + 1) * MIB)

    for stream in STREAMS:
        with suppress(OSError):
            trim_one(os.stat(folder / stream), partial(at_once, folder / stream))
    with log_files(folder, record) as files:
        for file in files:
            trim_one(file.status, file.open)


async def _read_now(call: Read, process: Process, record: LaunchRecord | None) -> OutputChunk:
    over, most = process.over, min(call.most_bytes, LARGEST_READ_BYTES)
    pieces, starts = [], []
    for stream, offset in zip(STREAMS, (call.stdout_offset, call.stderr_offset), strict=True):
        began, end = file_part(process.folder, record, stream) if record else (None, None)
        starts.append(began)
        if record and began is not None:
            count = most if end is None else min(most, end - began - offset)
            path = getattr(record.launch, stream)
            pieces.append((await read_as(record.account, path, began + offset, count) if count > 0 else b"", 0))
        else:
            pieces.append(_read_log(partial(os.open, process.folder / stream), offset, most))
    (stdout, stdout_shift), (stderr, stderr_shift) = pieces
    caught_up = max(len(stdout), len(stderr)) < most and not stdout_shift and not stderr_shift
    files: tuple[FilePiece, ...] = ()
    if caught_up and call.file_offsets is not None:
        files = tuple(_read_log_folder(process.folder, record, call.file_offsets, most))
    ended = over and caught_up and not files
    code = process.exit_code() if ended else None
    return OutputChunk(
        call.call, stdout, stderr, ended, code, stdout_shift, stderr_shift, files, (starts[0], starts[1])
    )


def _read_log_folder(
    folder: Folder, record: LaunchRecord | None, offsets: dict[str, int], most: int
) -> Iterator[FilePiece]:
    """One file after another, so that a reader who comes late gets each in one stretch."""
    with log_files(folder, record) as files:
        for file in files:
            offset = offsets.get(file.name, 0)
            with suppress(OSError):
                while most > 0 and offset != file.status.st_size:
                    data, shift = _read_log(file.open, offset, most)
                    if not data:
                        break
                    offset, most = offset + len(data) + shift, most - len(data)
                    yield FilePiece(file.name, data, offset)


def file_part(folder: Folder, record: LaunchRecord, stream: str) -> tuple[int | None, int | None]:
    """Where a stream begins and ends in its submitter's file. The start script notes the first, once that is open."""
    if not getattr(record.launch, stream):
        return None, None
    return _offset(folder, "notes", stream), _offset(folder, "status", f"{stream}_end")


def _offset(folder: Folder, file: str, name: str) -> int | None:
    noted = folder.lines(file).get(name, "")
    return int(noted) if re.fullmatch("[0-9]{1,18}", noted) else None


def _read_log(opener: Callable[[int], int], offset: int, most: int) -> tuple[bytes, int]:
    """The bytes, and by how much more than their length the offset moves on."""
    try:
        descriptor = opener(os.O_RDONLY)
    except FileNotFoundError:
        return b"", 0
    try:
        size = os.fstat(descriptor).st_size
        if offset == size:
            return b"", 0
        start = 0 if offset > size else os.lseek(descriptor, offset, os.SEEK_DATA)
        if start == offset:
            data = os.pread(descriptor, min(most, size - offset), offset)
            hole = os.lseek(descriptor, offset, os.SEEK_HOLE)  # asked afterwards, in case it was punched meanwhile
            if hole >= offset + len(data):
                return data, 0
            data, start = data[: hole - offset], os.lseek(descriptor, hole, os.SEEK_DATA)
        else:
            data = b""
        skipped = start - offset - len(data)
        cause = f"{skipped:,} bytes were dropped (node.logs.limit)" if skipped > 0 else "the task emptied this log"
        data += f"\n[treadle: {cause}]\n".encode()
        return data, start - offset - len(data)
    finally:
        os.close(descriptor)


async def read_as(account: UnixAccount, path: str, offset: int, most: int) -> bytes:
    """Only a process with the submitter's rights looks at their file, so only it can hang."""
    dd = [tool("dd"), f"if={path}", f"skip={offset}", f"bs={most}", "count=1", "iflag=skip_bytes"]
    try:
        code, data = await capture([*account.setpriv_prefix(), *dd], HUNG_S, most, files={2: os.devnull})
    except TimeoutError:
        raise Refused(f"{path} did not answer within {HUNG_S} s") from None
    if code:
        raise Refused(f"{path} is gone, or may not be read")
    return data


class LogArchive:
    """Holds ended containers' logs and work folders, and deletes them by age and by total size."""

    def __init__(self, path: Path, settings: NodeSettings) -> None:
        path.mkdir(0o711, exist_ok=True)
        self._path = path
        self._settings = settings
        self._room_bytes = 0  # left at the last sweep, less what has come since
        self._full = asyncio.Event()
        self._offset_s = -math.inf  # of the cluster's time from the monotonic clock; nothing is old until it is known
        self._owners: dict[str, str] = {}  # by folder, as reading its record is slow

    def keep(self, folder: Folder) -> None:
        kept = f"{self._path}/{folder.path.rpartition('/')[2]}"
        self._room_bytes -= (size := _size(folder))
        if size > MIB:
            trim(folder, self._settings.logs.limit_mib, LaunchRecord.load(folder))
        if self._room_bytes < 0:
            self._full.set()
        if os.path.exists(kept):  # from an earlier cluster, whose ids were the same
            remove_tree(kept)
            self._owners.pop(kept, None)
        with suppress(OSError):  # it never had one, or the disk is full and the next agent will try again
            os.rename(folder.path, kept)
            folder.path = kept

    def set_time(self, now_ms: int | None) -> None:
        """Takes the manager's time, since a wall clock that is ahead here would have everything deleted."""
        if self._offset_s == -math.inf:
            self._full.set()
        self._offset_s = math.inf if now_ms is None else now_ms / 1000 - time.monotonic()

    def find(self, attempt: Attempt) -> Folder:
        if not (path := self._path / folder_name(attempt)).exists():
            raise Refused("its logs are no longer kept")
        return Folder(str(path))

    async def sweep(self) -> None:
        shortest_s = min(self._settings.logs.retention_ms, self._settings.work_retention_ms) / 1000
        while True:
            offset_s = self._offset_s
            self._room_bytes = await asyncio.to_thread(self._sweep, min(time.time(), offset_s + time.monotonic()))
            if offset_s == self._offset_s:
                self._full.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._full.wait(), min(shortest_s / 2, SLOWEST_SWEEP_S))

    def _sweep(self, now_s: float) -> int:
        """Returns the room left. It clears a tenth more than it must, so as not to be needed again at once."""
        by_user: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)  # folders and sizes, the oldest last
        owners: dict[str, str] = {}
        ended = sorted(((_ended_s(entry.path), entry.path) for entry in os.scandir(self._path)), reverse=True)
        for ended_s, path in ended:
            age_ms = (now_s - ended_s) * 1000
            if age_ms > self._settings.logs.retention_ms:
                remove_tree(path)
                continue
            if age_ms > self._settings.work_retention_ms:
                remove_tree(f"{path}/work")
            owners[path] = self._owners.get(path) or _owner(path)
            by_user[owners[path]].append((path, _size(Folder(path))))
        self._owners = owners
        limit_bytes = self._settings.logs.total_mib * MIB
        return limit_bytes - _evict(by_user, int(limit_bytes * 0.9))


def _evict(by_user: dict[str, list[tuple[str, int]]], goal_bytes: int) -> int:
    """Takes the oldest logs of whoever holds most, so nobody within an equal share loses any. Returns what is left.

    A user's newest are spared, since they may not have been read yet.
    """
    held = {user: sum(size for _, size in folders) for user, folders in by_user.items()}
    while sum(held.values()) > goal_bytes:
        over = [user for user in held if held[user] * len(held) > goal_bytes and len(by_user[user]) > 1]
        if not over:
            break
        user = max(over, key=held.__getitem__)
        path, size = by_user[user].pop()
        remove_tree(path)
        held[user] -= size
    return sum(held.values())


def _owner(path: str) -> str:
    with suppress(OSError, ValueError):
        if record := LaunchRecord.load(Folder(path)):
            return record.launch.user
    return ""


def _ended_s(path: str) -> float:
    with suppress(OSError):
        return os.stat(f"{path}/status").st_mtime
    return time.time()


def _size(folder: Folder) -> int:
    size = OVERHEAD_BYTES + kept_bytes(folder)
    for stream in STREAMS:
        with suppress(OSError):
            size += os.stat(folder / stream).st_blocks * 512
    return size
