"""Starts and stops the private manager: one process that is manager and agent for one user."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from treadle.model.errors import TreadleError
from treadle.protocol.address import SOCKET, short_path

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
            [sys.executable, "-P", "-m", "treadle", "manager", "--private"],
            env=os.environ | {"TREADLE_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
    if started.stdout.strip() != READY:
        cause = started.stderr.strip().removeprefix("treadle: ")
        raise TreadleError(cause or f"the private manager did not start; see {home / LOG}")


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
