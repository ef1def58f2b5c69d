"""Starts and stops the private manager: one process that is manager and agent for one user."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.config.cgroups import outer_limits
from treadle.model.errors import Refused, TreadleError
from treadle.protocol.address import SOCKET, short_path
from treadle.protocol.batch import CLUSTER_NAME

LOCK = "manager.lock"  # a running manager holds it, and has written its process id there
LOG = "manager.log"
READY = "ready"
ALLOTMENT = "allotment.json"  # in a private manager's home, while it runs or has unfinished jobs
_ORDER = "CUDA_DEVICE_ORDER"
_OTHER_FILTERS = ("GPU_DEVICE_ORDINAL", "VE_NODE_NUMBER", "_VENODELIST")


def start(home: Path) -> None:
    """Starts a private manager, unless one runs already, and returns when it answers."""
    import logging  # only now, since most commands find one running
    import subprocess

    from treadle.client import logout

    with (home / "start.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if running(home):
            return
        # It leaves a child behind, which closes these pipes when it is ready.
        started = subprocess.run(
            [*logout.command_prefix(home), sys.executable, "-P", "-m", "treadle", "manager", "--private"],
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
        logging.getLogger("treadle.client").warning("%s", started.stderr.strip())


def running(home: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError), short_path(home / SOCKET) as path:
        return not probe.connect_ex(path)
    return False


def stop(home: Path) -> None:
    """Stops the manager, and returns once it has exited. Its tasks go on."""
    with (home / LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.kill(int(lock.read()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)


class Allotment(Struct, frozen=True):
    """The part of this machine that a process was given. A private manager hands out no more than its own."""

    visible: dict[str, str]  # the variables that say which devices may be used
    cpus: frozenset[int]
    cpu_milli: int
    memory_mib: int
    slurm_job: str

    @classmethod
    def own(cls) -> "Allotment":
        cpus, (memory_mib, cpu_milli) = frozenset(os.sched_getaffinity(0)), _limits()
        visible = {name: os.environ[name] for name in os.environ if _is_filter(name)}
        under_slurm = os.environ.get("SLURM_CLUSTER_NAME") != CLUSTER_NAME  # and not in our own salloc
        return cls(visible, cpus, cpu_milli, memory_mib, os.environ.get("SLURM_JOB_ID", "") * under_slurm)

    @classmethod
    def recorded(cls, home: Path) -> "Allotment | None":
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((home / ALLOTMENT).read_bytes(), type=cls)
        return None

    def record(self, home: Path) -> None:
        (home / ALLOTMENT).write_bytes(msgspec.json.encode(self))

    def excess_over(self, other: "Allotment", *, devices: bool) -> str:
        """What this includes that the other does not, if anything."""
        for name, allowed in other.visible.items() if devices else ():
            own = self.visible.get(name)
            if own is None or not {*own.split(",")} <= {"", *allowed.split(",")}:
                return f"devices outside this shell's {name}={allowed}"
        excesses = {
            f"resources outside Slurm job {other.slurm_job}": other.slurm_job not in ("", self.slurm_job),
            "CPUs that this shell may not use": not self.cpus <= other.cpus or self.cpu_milli > other.cpu_milli,
            "more memory than this shell may use": self.memory_mib > other.memory_mib,
        }
        return next((words for words, found in excesses.items() if found), "")


def adopt_allotment(home: Path) -> Allotment:
    """Sets and returns the allotment of a private manager that is starting. Call it before there are threads.

    Unfinished jobs keep what they were submitted under, whichever shell starts the manager again. Only another Slurm
    job brings its own, as it has no right to the last one's.
    """
    own, recorded = Allotment.own(), Allotment.recorded(home)
    if not recorded or own.slurm_job not in ("", recorded.slurm_job):
        with suppress(OSError):  # on a full disk, jobs must still be listed and killed
            own.record(home)
        return own
    for name in own.visible:
        del os.environ[name]
    os.environ.update(recorded.visible)
    if recorded.slurm_job:
        os.environ["SLURM_JOB_ID"] = recorded.slurm_job
    with suppress(OSError):  # none of them is in this process's cpuset
        os.sched_setaffinity(0, recorded.cpus)
    return recorded


@contextmanager
def within_allotment(home: Path, count_jobs: Callable[[], int], *, devices: bool) -> Iterator[None]:
    """Wraps a submission, and refuses it if the manager would hand out something that this process was not given.

    An idle manager is restarted with this process's allotment instead. `count_jobs` starts a manager if none runs.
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


def _is_filter(name: str) -> bool:
    return name.endswith("_VISIBLE_DEVICES") or name in (_ORDER, *_OTHER_FILTERS)


@cache
def _limits() -> tuple[int, int]:
    memory_limits_mib, cpu_limits_milli = outer_limits()
    machine_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return min([machine_mib, *memory_limits_mib]), min([1000 * (os.cpu_count() or 1), *cpu_limits_milli])
