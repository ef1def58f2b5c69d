"""Every place at which Treadle's code meets the simulation. All else is the real thing, on real files."""

import errno
import grp
import os
import pwd
import random
import secrets
import socket
import sys
import time
from asyncio import Event, get_running_loop, sleep
from collections import UserDict, defaultdict
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from signal import SIGKILL
from types import SimpleNamespace

from aiohttp import web

from tests.simulation.clock import timeline
from tests.simulation.cluster import ADMIN_UID
from tests.simulation.machines import Process, Script, Wrapper
from tests.simulation.network import Server, Session, Stream
from tests.simulation.renamed import LocalContainer, ProcessTree, WatchedProcess, watchdog
from treadle.agent import folder
from treadle.agent.isolation import cgroups, choice
from treadle.manager import daemon, identity
from treadle.manager.operations import why


def here():
    return timeline.process.machine


def _system_call(function):
    """A process may die on either side of it."""

    def call(*arguments, **options):
        timeline.process.enter_kernel()
        result = function(*arguments, **options)
        timeline.process.enter_kernel()
        return result

    return call


def install(cluster, seed):
    """For good: each seed has an operating-system process to itself."""
    _clocks()
    _chance(random.Random(seed))
    _accounts(cluster.users)
    _processes()
    _cgroups(cluster.has_cgroups)
    _disks(cluster.database)
    _sockets(cluster)
    _hardware()


def _swap(name, fake):
    """Replaces a function or class wherever Treadle has it. Release 0.1.0 lacks some, and is simulated too."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("treadle.") and name in vars(module):
            setattr(module, name, fake)


def _clocks():
    time.monotonic_ns = time.clock_gettime_ns = lambda *clock: here().uptime_us() * 1000
    time.monotonic = time.clock_gettime = lambda *clock: here().uptime_us() / 1e6
    time.time_ns = lambda: here().wall_ns()
    time.time = lambda: here().wall_ns() / 1e9
    time.sleep = lambda duration_s: timeline.process.sleep(duration_s)
    why.LOOK_EVERY_S = 20  # it only gathers figures, and at its own pace would be a third of the simulation's work


def _chance(rng):
    random.seed(rng.random())
    secrets.token_hex = lambda count=32: rng.randbytes(count).hex()
    secrets.randbelow = rng.randrange
    LocalContainer.__hash__ = lambda self: hash(self.launch.attempt)


class _OfEachProcess(UserDict):
    """For a module's cache, which real processes would not share."""

    def __init__(self):
        self._caches = defaultdict(dict)

    @property
    def data(self):
        return self._caches[timeline.process]


def _accounts(users):
    def by_name(name):
        return pwd.struct_passwd((name, "", users[name], users[name], "", "/", "/bin/sh"))

    identity._accounts = _OfEachProcess()
    pwd.getpwnam = by_name
    pwd.getpwuid = lambda uid: by_name({number: name for name, number in users.items()}[uid])
    os.getgrouplist = lambda name, gid: []
    grp.getgrgid = {}.__getitem__
    os.geteuid = os.getegid = lambda: ADMIN_UID


def _processes():
    def spawn(argv, files, env=None):
        if here().defect == "no fork" and watchdog.__name__ not in argv:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        if watchdog.__name__ in argv:
            process = Script(here(), watchdog.main, *argv[argv.index(watchdog.__name__) + 1 :])
            process.inherit(files[3])
        elif any(word.endswith("wrapper.sh") for word in argv):
            process = Wrapper(here(), argv, files)
        else:  # one that holds a named pipe open, or copies a stream
            process = Process(here())
            for path in filter(lambda file: isinstance(file, str), files.values()):
                os.open(path, os.O_RDWR)
            timeline.after(0.001, process.exit, 0)
        return process.pid

    def find(pid):
        if pid not in here().processes:
            raise ProcessLookupError
        return here().processes[pid]

    def watch(self, pid):
        process, watcher, loop = find(pid), timeline.process, get_running_loop()
        self.pid, self.code, self.cpu_ms, self.gone = pid, None, None, Event()

        def reap():
            self.code = process.code if process.parent is watcher else None
            self.gone.set()

        process.on_exit.append(partial(loop.call_soon, reap))

    _swap("spawn", _system_call(spawn))
    socket.send_fds = lambda link, buffers, files: None  # to the starter of relays; tasks here write no output
    _swap("capture", lambda *command, **options: sleep(0, (0, b"")))
    WatchedProcess.__init__ = watch
    os.kill = os.killpg = _system_call(lambda pid, number: find(pid).signal(number))
    ProcessTree.pids = lambda self, table=None: [
        pid for pid, process in here().processes.items() if f"TREADLE_MARK={process.mark}\0".encode() == self._mark
    ]


def _cgroups(available):
    """Version 2. The folders are real, and their files are not."""

    def read(path):
        cgroup, name = os.path.split(path)
        if name == "cgroup.procs":
            return "\n".join(str(process.pid) for process in here().members(cgroup))
        frozen = int(cgroup in here().frozen_cgroups)
        return {"cgroup.freeze": f"{frozen}\n", "cgroup.events": f"frozen {frozen}\n"}.get(name, "")

    @_system_call
    def write(path, value):
        cgroup, name = os.path.split(path)
        Path(cgroup).stat()
        if name == "cgroup.freeze":
            here().freeze(cgroup, bool(int(value)))
        for process in here().members(cgroup) if name == "cgroup.kill" else ():
            process.signal(SIGKILL)

    @_system_call
    def rmdir(path, real=os.rmdir, **options):
        if here().members(path):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        real(path, **options)

    def choose(*wishes):
        parents = {cgroups.UNIFIED: str(here().cgroup_root)}
        return choice.Isolation("cgroup v2", choice.EVERYTHING, parents) if available else choice.Isolation("advisory")

    vars(cgroups).update(read=read, write=write, _read=read, _write=write)
    os.rmdir = rmdir
    _swap("choose", choose)


def _disks(database):
    """A full disk has no block for a new folder or an empty file. A line still fits in a file's last block."""

    def require_room():
        if here().disk_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @_system_call
    def mkdir(path, *arguments, real=os.mkdir, **options):
        if "/node/" in str(path) and not Path(path).exists():
            require_room()
        real(path, *arguments, **options)

    @_system_call
    def append(self, name, data, real=folder.Folder.append):
        if not Path(self / name).exists():
            require_room()
        real(self, name, data)
        os.utime(self / name, ns=(time.time_ns(),) * 2)

    def statvfs(path):
        free = 0 if here().disk_full else 10**9
        return SimpleNamespace(f_frsize=4096, f_blocks=10**9, f_bavail=free, f_files=10**9, f_favail=10**9)

    os.statvfs = statvfs
    os.mkdir, folder.Folder.append = mkdir, append
    _swap("database_at", lambda url, home: database())


def _sockets(cluster):
    async def listen(runner, site, *_):
        site.host, site.address = here().name, cluster.address

    def unix_site(runner, path, **options):
        async def start():
            Path(path).touch()

        return SimpleNamespace(start=start)

    _swap("open_session", partial(Session, cluster.network, cluster.machines))
    daemon._listen_for_machines = listen
    web.AppRunner, web.UnixSite = Server, unix_site
    web.WebSocketResponse, web.StreamResponse = partial(Stream, 101), partial(Stream, 200)


def _hardware():
    _swap("boot_id", lambda: f"{here()} {here().boots}")
    _swap("since_boot_ms", lambda: here().uptime_us() // 1000)
    _swap("installation_id", lambda home: here().name)
    _swap("shutting_down", lambda: sleep(0, here().shutting_down))
    _swap("plugins", lambda *settings: [])  # of devices
    _swap("discover", lambda: ())  # attributes
    _swap("outer_limits", lambda: ([], []))
    _swap("raise_limits", lambda: None)
    _swap("is_possible", lambda: False)  # a namespace for each task
    _swap("FileWatcher", lambda: SimpleNamespace(watching=lambda *files: nullcontext(True), close=lambda: None))
