"""Copies a task's output to its log, and to a file that other tasks append to as well.

    python -I -S copier.py PATH UMASK [UID GID GROUP...]

The file alone could not say which task wrote which line. Like any relay, this outlives the agent. It takes the
submitter's rights before it touches their file, and tells of a failure on descriptor 4, as the start script does.
"""

import os
import sys

CHUNK_BYTES = 2**20
NOTES = 4


def main(path: str, umask: int, ids: list[int]) -> int:
    if ids:
        os.setgroups(ids[2:])
        os.setgid(ids[1])
        os.setuid(ids[0])
    os.umask(umask)
    file, code = None, 0
    while data := os.read(0, CHUNK_BYTES):
        try:
            _write(1, data)
        except OSError:  # the node's disk is full, which need not stop the task
            code = 1
        try:
            # Opened late, since the start script makes its folder.
            file = file or os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            _write(file, data)
        except OSError as error:
            os.write(NOTES, os.fsencode(f"unwritten {path}: {error.strerror}\n"))
            break
    return code


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), [*map(int, sys.argv[3:])]))
