"""What the daemons have in common as processes: a locked home, a structured log, and ending on a signal."""

import asyncio
import fcntl
import gc
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from treadle.model.errors import Refused, TreadleError
from treadle.startup import import_leanly

log = logging.getLogger("treadle")

LOCK_PATIENCE_S = 5  # for a predecessor that is on its way out


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the file, with this process's id in it."""
    path.touch(0o600)
    with path.open("r+") as file:
        deadline = time.monotonic() + LOCK_PATIENCE_S
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise Refused(f"a manager is running in {path.parent} already, as process {file.read().strip()}")
            time.sleep(0.02)
        print(f"{os.getpid():<10}", file=file, flush=True)  # over the last, so that a full disk is no obstacle
        yield


def _import_aiohttp() -> None:
    """Without the system's authorities, which take a sixth of a start to load. A connection that needs them says so."""
    own = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import_leanly("aiohttp")
    os.environ.pop("SSL_CERT_FILE") if own is None else os.environ.update(SSL_CERT_FILE=own)


def forget_secret(secret: str, words: list[str]) -> None:
    """Wipes it from the command line and the variables that `ps` shows. A reload then runs `treadle WORDS`."""
    sys.orig_argv[1:] = ["-P", "-m", "treadle", *words]
    wiped = os.fsencode(secret)
    try:
        # Fields 48 to 51 of proc_pid_stat(5). The second field is a name, which may have spaces.
        addresses = [int(field) for field in Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:49]]
        with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
            for start, end in (addresses[:2], addresses[2:]):
                text = os.pread(memory.fileno(), end - start, start)
                os.pwrite(memory.fileno(), text.replace(wiped, b"*" * len(wiped)), start)
    except OSError:
        _start_afresh()
    if any(wiped in Path("/proc/self", name).read_bytes() for name in ("cmdline", "environ")):  # as in some sandboxes
        _start_afresh()


def _start_afresh() -> None:
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


async def reloading(work: Coroutine[object, object, object], check: Callable[[], object]) -> None:
    """At SIGHUP, the process takes up its work afresh under its settings as they are now, unless `check` refuses them.

    It keeps its id and its children. Only a daemon that keeps all its state on disk can reload like this.
    """
    from treadle.agent.subprocesses import reap_inherited

    def reload() -> None:
        try:
            check()
        except (TreadleError, OSError) as error:
            log.error("the settings stay as they were: %s", error)
        else:
            log.info("reloading the settings")
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # another must wait for its handler
            _start_afresh()

    reap_inherited()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    await work


def serve(work: Coroutine[object, object, object], handler: logging.Handler | None = None) -> None:
    """Runs until the work is done, or SIGTERM or SIGINT comes."""
    handler = handler or logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.raiseExceptions = False  # a full disk must not turn every line into a traceback
    _import_aiohttp()
    gc.freeze()
    gc.set_threshold(50_000)  # most of what a daemon makes lives long, and is slow to look through

    async def until_signalled() -> None:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(until_signalled())
