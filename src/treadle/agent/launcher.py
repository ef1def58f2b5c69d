"""Turns a `Launch` into a running process: its account, devices, port, files and confinement."""

import asyncio
import json
import logging
import os
import secrets
import socket
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from msgspec.structs import replace

from treadle.agent.accounts import UnixAccount, UnixAccounts
from treadle.agent.folder import Folder, LaunchRecord, folder_name, is_sif
from treadle.agent.isolation import bubblewrap, images, ipc
from treadle.agent.isolation.bpf import EVERY_MINOR
from treadle.agent.isolation.bubblewrap import Volumes
from treadle.agent.isolation.choice import Isolation
from treadle.agent.isolation.cpus import CpuAllocator
from treadle.agent.isolation.process_tree import MARK
from treadle.agent.kernel import usual_max_processes
from treadle.agent.logs import copiers
from treadle.agent.process import Command, Process
from treadle.agent.relays import Relays
from treadle.agent.start_script import interpreter, start_script
from treadle.agent.subprocesses import remove_tree
from treadle.devices.files import DeviceFile, device_file, device_root
from treadle.devices.inventory import Inventory
from treadle.model.devices import Device
from treadle.model.errors import Refused, TreadleError
from treadle.model.resources import MILLI
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import NodeSettings
from treadle.protocol.agent import Launch, StartStep
from treadle.protocol.host import boot_id
from treadle.protocol.program import Window, provenance

log = logging.getLogger("treadle.agent")

GANG = "TREADLE_NODES"  # only a gang's tasks are launched with this
# MKL, OpenBLAS, BLIS, NumExpr and PyTorch all follow this. Their own variables would override a script that sets it.
THREADS = "OMP_NUM_THREADS"


class AgentExtension(Protocol):
    """How a part that the agent knows nothing of, such as YARN's node side, takes part in launches."""

    async def receive(self, body: bytes) -> bytes:
        """Takes an `ExtensionMessage`'s body, and may answer with one. The link's later messages wait for it."""

    def prepare(self, launch: Launch, account: UnixAccount) -> Launch:
        """Completes a launch that names this extension. TreadleError or OSError keeps the container from starting."""


class PortAllocator:
    """Finds free ports for tasks. It cycles from a random place, as other agents may share the machine."""

    def __init__(self, first: int, last: int) -> None:
        self._range = range(first, last + 1)
        self._turn = secrets.randbelow(len(self._range))

    def find(self, given: Collection[int | None]) -> int:
        for _ in self._range:
            self._turn += 1
            if (port := self._range[self._turn % len(self._range)]) not in given:
                with socket.socket() as probe, suppress(OSError):
                    probe.bind(("", port))
                    return port
        raise Refused(f"found no free port from {self._range[0]} to {self._range[-1]}")


class Launcher:
    """Allocates what a container needs (`prepare`), starts it in isolation (`start`), and frees it all (`release`)."""

    def __init__(
        self,
        name: str,
        settings: NodeSettings,
        home: Path,
        isolation: Isolation,
        inventory: Inventory,
        extensions: Mapping[str, AgentExtension],
    ) -> None:
        self.settings = settings
        self.inventory = inventory
        self.accounts = UnixAccounts(name, settings)
        self._name = name
        self._extensions = extensions
        self._volumes = Volumes(home / "volumes")
        self._isolation = isolation
        self._held: dict[str, LaunchRecord] = {}  # by mark
        self._ports = PortAllocator(settings.first_port, settings.last_port)
        self._processes: dict[str, Process] = {}  # by mark
        self.relays = Relays()
        self._max_processes = settings.max_processes or usual_max_processes()
        self._shm_folders = home / "shm"
        self._private_shm = settings.private_shm and not home.is_relative_to(ipc.SHM) and ipc.is_possible()
        self._cpus = CpuAllocator(os.sched_getaffinity(0), device_root())
        oversold = settings.resources.cpu_milli > len(self._cpus.allowed) * MILLI
        self._pins = settings.limit_cpu and "cpuset" in isolation.controllers and not oversold

    async def prepare(self, launch: Launch) -> LaunchRecord:
        """Allocates its account, devices, port and CPUs. If this raises, nothing stays allocated."""
        account = await self.accounts.of(launch.user)
        if launch.extension:
            if launch.extension not in self._extensions:
                raise Refused(f"needs the extension {launch.extension}, which its node lacks")
            launch = self._extensions[launch.extension].prepare(launch, account)
        mark, key = f"treadle-{secrets.token_hex(8)}", folder_name(launch.attempt)
        if launch.devices:
            own, gangs = _devices(launch.devices), _devices(launch.gang_devices)
            in_engine = bool(launch.program.image) and not is_sif(launch.program.image)
            filtered = in_engine or "devices" in self._isolation.enforces
            try:
                spec = await asyncio.to_thread(self.inventory.allocate, key, own, gangs, filtered=filtered)
            except Refused as error:
                raise Refused(f"could not start: {error}") from None
        else:
            spec = self.inventory.allocate(key, ())
        self._held[mark] = record = LaunchRecord(launch, account, mark, spec=spec)
        try:
            env = {**spec.env, "TREADLE_DEVICES": ",".join(device.name for device in _devices(launch.devices))}
            port = self._ports.find({each.port for each in self._held.values()}) if launch.port_variables else None
            env |= dict.fromkeys(launch.port_variables, str(port))
            cpus = self._choose_cpus(launch)
            record = replace(record, env=env, port=port, cpus=cpus, max_processes=self._max_processes, boot=boot_id())
            record = replace(record, cgroups=self._isolation.cgroups(mark, pinned=bool(cpus)))
            self._held[mark] = record = self._with_own_shm(record)
            if not launch.program.image:
                return replace(record, confinement=self._confinement(spec, account))
            if not record.engine_isolates:  # Apptainer makes mounts, but can neither hide nor rename a device
                record = replace(record, confinement=self._confinement(replace(spec, mounts=()), account))
            return await images.prepare(record, self.settings.images, self._volumes)
        except (TreadleError, OSError):
            await self.release(record)
            raise

    def start(self, record: LaunchRecord, folder: Folder) -> Process:
        launch, program = record.launch, record.launch.program
        if cgroup := record.cgroup:
            cgroup.create(
                launch.size,
                denied := self._denied(record.spec),
                limit_cpu=self.settings.limit_cpu,
                cpus=record.cpus,
                max_processes=record.max_processes,
            )
            if denied:
                folder.note("filter", _digest(denied))
        if record.shm:
            ipc.mount_for_images(record.shm)
        os.mkdir(folder / "work", 0o700)
        record.account.chown(folder / "work")
        argv = [*program.argv, *launch.arguments]
        if program.script is not None:
            folder.append("script", program.script)
            record.account.chown(folder / "script")
            argv[:1] = *interpreter(program.script), folder / "script"
        env = self._env(record, folder, record.mark)
        if record.engine:
            own_paths = [folder / "work", *([] if program.script is None else [folder / "script"])]
            argv[:0] = images.run_command(record, env, own_paths, limit_cpu=self.settings.limit_cpu)
        if setup := launch.image_setup:
            folder.append("setup", setup.host_script)
            record.account.chown(folder / "setup")
            argv[:0] = *interpreter(setup.host_script), folder / "setup"
        command = Command(
            self._script(record, folder, argv, env, is_task=True),
            record.account,
            _join_files(record),
            record.confinement,
            self.inventory.descriptors(folder_name(launch.attempt)),
            has_input=program.stdin == "pipe",
            window=(program.window or Window()) if program.stdin == "terminal" else None,
            piped=not launch.stdout,
            copiers=copiers(record),
        )
        process = self._processes[record.mark] = self._start(record, folder, record.mark, command)
        return process

    def start_step(self, record: LaunchRecord, folder: Folder, call: StartStep) -> Process:
        mark, own = f"{record.mark}-{call.step}", Folder(folder / str(call.step))
        own.make()
        if call.parallel:
            own.note("parallel")
        prefix = images.enter_command(record, mark, terminal=bool(call.window)) if record.engine else []
        argv = _ssh_server(record, mark) if call.ssh else [*prefix, *call.argv]
        script = self._script(record, folder, argv, self._env(record, folder, mark), is_task=False)
        command = Command(
            script, record.account, _join_files(record), record.confinement, (), True, call.window, not call.parallel
        )
        return self._start(record, own, mark, command)

    def update_device_filter(self, record: LaunchRecord, folder: Folder) -> None:
        """Denies a running task the devices that have been found since it started."""
        denied = self._denied(record.spec)
        if (cgroup := record.cgroup) and denied and folder.lines().get("filter") != _digest(denied):
            try:
                cgroup.deny(denied)
                folder.note("filter", _digest(denied))
            except OSError as error:
                log.warning("job %s could not be denied new devices: %s", record.launch.attempt.job, error)

    def adopt(self, record: LaunchRecord, process: Process) -> None:
        self._held[record.mark], self._processes[record.mark] = record, process
        self.inventory.adopt(folder_name(record.launch.attempt), _devices(record.launch.devices))

    async def release(self, record: LaunchRecord) -> None:
        self._held.pop(record.mark, None)
        self._processes.pop(record.mark, None)
        if record.shm and all(other.shm != record.shm for other in self._held.values()):
            ipc.unmount_for_images(record.shm)
            remove_tree(record.shm)
        to_delete = {volume.name for volume in record.spec.volumes if volume.operation == "delete"}
        for other in self._held.values() if to_delete else ():
            if other.account == record.account:
                to_delete -= {mount.source for mount in other.spec.mounts}
        problems = await images.remove(record, to_delete) if record.engine_isolates and record.engine else []
        if to_delete and not record.engine_isolates:
            await self._volumes.delete(record.account, to_delete)
        if record.launch.devices:
            problems += await asyncio.to_thread(self.inventory.release, folder_name(record.launch.attempt))
        for problem in problems:
            log.warning("%s", problem)

    def _choose_cpus(self, launch: Launch) -> tuple[int, ...]:
        """A task with a fraction of a CPU has only its quota."""
        count, fraction = divmod(launch.size.cpu_milli, MILLI)
        if not self._pins or fraction:
            return ()
        taken = {cpu for record in self._held.values() for cpu in record.cpus}
        return self._cpus.choose(count, self.inventory.numa_nodes(_devices(launch.devices)), taken)

    def _with_own_shm(self, record: LaunchRecord) -> LaunchRecord:
        """Gives it a private /dev/shm. A gang's tasks on one node share theirs, as NCCL and MPI need."""
        launch = record.launch
        cwd = launch.program.cwd
        places = [os.path.normpath(os.path.join(cwd, path)) for path in ("", launch.stdout, launch.stderr)]
        if not self._private_shm or any(f"{place}/".startswith(f"{ipc.SHM}/") for place in places):  # results stay
            return record
        group = f"job-{quote(launch.attempt.job, safe='')}" if GANG in launch.env else record.mark
        if record.engine_isolates:
            return replace(record, shm=str(self._shm_folders / group))
        return replace(record, ipc=group)

    def _start(self, record: LaunchRecord, folder: Folder, mark: str, command: Command) -> Process:
        if not record.ipc:
            return Process.start(folder, mark, command, self.relays)
        group = self._held.values() if GANG in record.launch.env else [record]
        peers = filter(None, (self._processes.get(each.mark) for each in group if each.ipc == record.ipc))
        wrappers = [peer.wrapper.pid for peer in peers if peer.wrapper and peer.running]
        return Process.start(folder, mark, command, self.relays, partial(ipc.run_in_namespaces, beside=wrappers))

    def _env(self, record: LaunchRecord, folder: Folder, mark: str) -> dict[str, str]:
        launch = record.launch
        env, own = dict(launch.program.env), dict(launch.env)
        for name in self.inventory.variables:
            env.pop(name, None)
            own.pop(name, None)
        if self.settings.limit_cpu and launch.size.cpu_milli and THREADS not in env | own:
            own[THREADS] = str(max(1, launch.size.cpu_milli // MILLI))
        own |= record.env | {MARK: mark, "TREADLE_WORK": folder / "work"}
        return env | own | provenance(own)

    def _script(
        self, record: LaunchRecord, folder: Folder, argv: Sequence[str], env: dict[str, str], *, is_task: bool
    ) -> bytes:
        launch, program = record.launch, record.launch.program
        env = images.engine_env(record, env) if record.engine else env
        cwd = "" if record.engine_isolates else program.cwd
        script = partial(start_script, argv, env, cwd or folder / "work", program.umask, self._name)
        if not is_task:
            return script()
        return script(
            launch.stdout,
            launch.stderr,
            record.warning,
            launch.shared_files,
            bool(record.ipc),
            launch.truncate,
            launch.stdin,
        )

    def _denied(self, spec: RuntimeSpec) -> dict[DeviceFile, str]:
        """For each device, which of `rwm` (read, write, mknod) to deny. What no plugin lists stays open."""
        inventory = self.inventory
        whole_majors = [DeviceFile("char", major, EVERY_MINOR) for major in inventory.majors]
        denied = dict.fromkeys([*whole_majors, *map(device_file, inventory.files)], "rwm")
        denied |= dict.fromkeys(map(device_file, inventory.shared_files), "")
        for mount in sorted(spec.devices, key=lambda mount: mount.permission):
            denied[device_file(mount.host_path)] = "" if mount.permission == "rw" else "wm"
        return {
            file: letters for file, letters in denied.items() if file and (letters or file.major in inventory.majors)
        }

    def _confinement(self, spec: RuntimeSpec, account: UnixAccount) -> tuple[str, ...]:
        """The bubblewrap command that hides others' devices and makes the mounts; empty where none is needed."""
        hidden = set()
        if self._isolation.hides_devices:
            own = {device_file(mount.host_path) for mount in spec.devices} | {None}
            hidden = {os.path.realpath(path) for path in self.inventory.files if device_file(path) not in own}
        if not hidden and not bubblewrap.changes_view(spec):
            return ()
        folder = self._volumes.make(account, {mount.source for mount in spec.mounts if mount.is_named})
        return bubblewrap.command(spec, hidden, folder)


def _ssh_server(record: LaunchRecord, mark: str) -> list[str]:
    """It needs the agent's Python, so it stays outside any image, which each of its commands then enters."""
    entries = [images.enter_command(record, mark, terminal=terminal) for terminal in (False, True) if record.engine]
    return [sys.executable, "-I", "-m", "treadle.agent.ssh_server", json.dumps(entries)]


def _devices(names: Iterable[tuple[str, str]]) -> list[Device]:
    return [Device(kind, id) for kind, id in names]


def _digest(denied: dict[DeviceFile, str]) -> str:
    return f"{zlib.crc32(repr(sorted(denied.items())).encode()):x}"


def _join_files(record: LaunchRecord) -> list[str]:
    return cgroup.join_files() if (cgroup := record.cgroup) else []
