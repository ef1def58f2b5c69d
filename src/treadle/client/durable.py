"""Keeps what cannot be made again out of /var/tmp, which systems clean by age.

Without root, a daemon's home is there, as its sockets, pipes and scratch folders need a local disk. The store, the
settings and the node's key live in the user's state folder, and the home has links to them. That folder may be on
NFS, where SQLite is unsafe between machines but not within one. So each machine has its own, and locks it.
"""

import errno
import fcntl
import logging
import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from treadle.client.homes import own_home
from treadle.model.errors import Refused
from treadle.protocol.address import CLUSTER_MARK

log = logging.getLogger("treadle.client")

STORE, NODE_TICKET, SETTINGS = "store.db", "node.ticket", "treadle.toml"


def state_folder(home: Path) -> Path:
    """The user's state folder for this machine. One that the home links to wins, as a machine's name can change."""
    for link in (home / STORE, home / NODE_TICKET):
        if link.is_symlink():
            return link.readlink().parent
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
    return state.absolute() / "treadle" / socket.gethostname()


@contextmanager
def protected(home: Path, name: str) -> Iterator[None]:
    """Keeps the named file in the state folder, locked, while its daemon runs. A manager must lock its home first."""
    with ExitStack() as stack:
        if home == own_home():
            descriptor = os.open(home, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd-tmpfiles passes over a folder that is locked
            _link_to_state_folder(home, name, stack)
        yield


def relink(home: Path, name: str) -> None:
    """Puts back a link that was cleaned away."""
    if not os.path.lexists(home / name) and os.path.exists(file := state_folder(home) / name):  # noqa: PTH110
        (home / name).symlink_to(file)


def mark_cluster(home: Path) -> None:
    """Marks the home as a cluster's. A second mark beside the store outlasts a cleaning of the home."""
    (home / CLUSTER_MARK).touch()
    if (home / STORE).is_symlink():
        (state_folder(home) / CLUSTER_MARK).touch()


def _link_to_state_folder(home: Path, name: str, stack: ExitStack) -> None:
    folder = state_folder(home)
    for each in (name, SETTINGS, CLUSTER_MARK):
        relink(home, each)
    try:
        if next(filter(Path.exists, (folder, *folder.parents))).stat().st_uid not in (os.geteuid(), 0):
            raise PermissionError(errno.EACCES, "it is another user's", str(folder))  # as after `sudo -E`
        folder.mkdir(0o700, parents=True, exist_ok=True)
        fcntl.flock(stack.enter_context((folder / f"{name}.lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        for each in (name, SETTINGS) if (home / SETTINGS).exists() else (name,):
            if not (home / each).is_symlink():
                _move(home / each, folder / each)
    except BlockingIOError:
        cause = "is in use by another daemon of yours, perhaps on a machine of the same name"
        raise Refused(f"{folder / name} {cause}; set TREADLE_HOME to a folder for this one") from None
    except OSError as error:
        if (home / name).is_symlink():
            raise Refused(f"{folder}, which holds {name}, cannot be used: {error.strerror}") from None
        advice = "set XDG_STATE_HOME or TREADLE_HOME to a lasting folder"
        log.warning("treadle: %s stays where it may be cleaned away (%s); %s", home / name, error, advice)


def _move(source: Path, target: Path) -> None:
    """Moves a file and leaves a link. The source stays the real one until its last step, so a crash loses nothing."""
    if source.exists():
        if source.name == STORE:
            _checkpoint(source)
        partial = target.with_name(f"{target.name}.partial")
        try:
            shutil.copy(source, partial)
            _sync(partial)
            for earlier in (target, Path(f"{target}-wal"), Path(f"{target}-shm")):
                if earlier.exists():  # from before a time when this folder could not be used
                    earlier.rename(earlier.with_name(f"{int(time.time())}.{earlier.name}"))
            partial.rename(target)
            _sync(target.parent)
        finally:
            partial.unlink(missing_ok=True)
    link = source.with_name(f"{source.name}.link")
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    link.rename(source)


def _checkpoint(store: Path) -> None:
    """A manager that was killed left its latest changes in the write-ahead log."""
    try:
        with closing(sqlite3.connect(store)) as connection:
            busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.Error as error:
        raise OSError(str(error)) from None
    if busy:
        raise OSError("another program has it open")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
