"""Starts and stops the private manager: one process that is manager and agent for one user."""

import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from treadle.client import logout
from treadle.client.allotment import Allotment
from treadle.model.errors import Refused, TreadleError
from treadle.protocol.address import SOCKET, short_path

log = logging.getLogger("treadle.client")

LOCK = "manager.lock"  # a running manager holds it, and has written its process id there
LOG = "manager.log"
READY = "ready"


def start(home: Path) -> None:
    """Returns once one answers, whoever started it."""
    with (home / "start.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if running(home):
            return
        # It leaves a child behind, which closes these pipes when it is ready.
        started = subprocess.run(
            [*logout.shelter(home), sys.executable, "-P", "-m", "treadle", "manager", "--private"],
            env=os.environ | {"TREADLE_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
    if started.stdout.strip() != READY:
        cause = started.stderr.strip().removeprefix("treadle: ")
        raise TreadleError(cause or f"the private manager did not start; see {home / LOG}")
    if started.stderr:
        log.warning("%s", started.stderr.strip())


@contextmanager
def within_allotment(home: Path, count_jobs: Callable[[], int], *, devices: bool) -> Iterator[None]:
    """Around a submission: sees to it that the manager hands out nothing which this process was not given.

    An idle one is started afresh, with what this process has. `count_jobs` starts one if there is none.
    """
    own, is_nested = Allotment.own(), Path(os.environ.get("TREADLE_WORK", "/")).is_relative_to(home)
    with (home / "submit.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        if not is_nested and Allotment.recorded(home) != own:
            fcntl.flock(lock, fcntl.LOCK_EX)
            busy, theirs = count_jobs(), Allotment.recorded(home)
            if theirs != own and not busy:
                stop(home)
                own.record(home)
            elif theirs and (excess := theirs.excess_over(own, devices=devices)):
                raise Refused(
                    f"your private manager has unfinished jobs, and hands out {excess}; "
                    "wait for them, or set TREADLE_HOME to another folder for a second manager"
                )
        yield


def running(home: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError), short_path(home / SOCKET) as path:
        return not probe.connect_ex(path)
    return False


def stop(home: Path) -> None:
    """Returns once it has gone. Its tasks go on."""
    with (home / LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(lock.read()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)
