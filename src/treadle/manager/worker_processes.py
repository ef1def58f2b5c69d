"""Has a worker process answer a costly question, so that the manager goes on deciding meanwhile."""

import asyncio
import logging
import pickle
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from treadle.model.errors import InputError, Refused
from treadle.protocol.errors import TooFast
from treadle.whatif.worker_process import Reply, WorkerCall

log = logging.getLogger("treadle.manager")

Value = TypeVar("Value")
MOST_WORKERS = 2
SECONDS_A_MINUTE = 20  # of workers' time, that one user may have in the long run
BURST_S = 180  # a user may be this far ahead: a minute of work at once
LONGEST_LINE_BYTES = 16 * 2**20
VALUES_AT_ONCE = 500


class WorkerProcesses:
    """Runs long computations in processes of their own, so that scheduling never waits for one."""

    def __init__(self) -> None:
        self._asking: set[str] = set()
        self._paid_until_s: defaultdict[str, float] = defaultdict(float)

    async def run(
        self, user: str, call: WorkerCall, bulk: AsyncIterator[bytes], kind: type[Value]
    ) -> tuple[Value | None, bool]:
        """The best answer that came in time, and whether the worker had finished."""
        clock = asyncio.get_running_loop().time
        begun_s = clock()
        if user in self._asking or self._paid_until_s[user] > begun_s + BURST_S:
            raise TooFast(f"one user may ask one such question at a time, for {SECONDS_A_MINUTE} s in each minute")
        if len(self._asking) >= MOST_WORKERS:
            raise TooFast(f"{MOST_WORKERS} such questions are being answered already; ask again shortly")
        self._asking.add(user)
        try:
            line, finished = await _work(call, bulk)
        finally:
            self._asking.remove(user)
            self._paid_until_s[user] = (
                max(self._paid_until_s[user], begun_s) + (clock() - begun_s) * 60 / SECONDS_A_MINUTE
            )
        reply = msgspec.json.decode(line or b"{}", type=Reply)
        if reply.error:
            raise (InputError if reply.bad_input else Refused)(reply.error)
        return None if reply.value is None else msgspec.convert(reply.value, kind), finished


async def in_pieces(values: Sequence[object]) -> AsyncIterator[bytes]:
    """As lines of JSON, a few at a time."""
    for first in range(0, len(values), VALUES_AT_ONCE):
        yield msgspec.json.Encoder().encode_lines(values[first : first + VALUES_AT_ONCE])


async def _work(call: WorkerCall, bulk: AsyncIterator[bytes]) -> tuple[bytes, bool]:
    pipe, latest, finished = asyncio.subprocess.PIPE, b"", False
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", WorkerCall.__module__, stdin=pipe, stdout=pipe, limit=LONGEST_LINE_BYTES
    )
    assert worker.stdin and worker.stdout
    try:
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(call.seconds):
                worker.stdin.write(pickle.dumps(call))
                async for piece in bulk:
                    worker.stdin.write(piece)
                    await worker.stdin.drain()
                    await asyncio.sleep(0)  # drain yields only when the pipe is full
                worker.stdin.close()
                while (line := await worker.stdout.readline()).endswith(b"\n"):
                    latest = line
                finished = await worker.wait() == 0
                if not finished:
                    log.error("the worker for %s ended with status %s", call.function, worker.returncode)
    finally:
        with suppress(ProcessLookupError):
            worker.kill()
    return latest, finished
