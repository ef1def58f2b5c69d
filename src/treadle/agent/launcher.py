"""Turns a `Launch` into a running process: its account, devices, port, files and confinement."""

import asyncio
import logging
import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from treadle.agent.accounts import Account, Accounts
from treadle.agent.extension import Extension
from treadle.agent.folder import Folder
from treadle.agent.isolation import bubblewrap, images
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.choice import Isolation
from treadle.agent.isolation.family import MARK
from treadle.agent.isolation.volumes import Volumes
from treadle.agent.ports import Ports
from treadle.agent.process import Command, Process
from treadle.agent.record import Record, folder_name
from treadle.agent.start_script import interpreter, start_script
from treadle.devices.files import DeviceFile, device_file
from treadle.devices.inventory import Inventory
from treadle.model.devices import Device
from treadle.model.errors import Refused, TreadleError
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import NodeSettings
from treadle.protocol.agent import Enter, Launch
from treadle.protocol.program import Window

log = logging.getLogger("treadle.agent")

MOST_PIPED_TASKS = 100  # a job with more writes straight to its logs, which nearly halves the cost of a launch


class Launcher:
    def __init__(
        self,
        name: str,
        settings: NodeSettings,
        home: Path,
        isolation: Isolation,
        inventory: Inventory,
        extension: Extension | None,
    ) -> None:
        self.settings = settings
        self.inventory = inventory
        self.accounts = Accounts(name, settings)
        self._name = name
        self._extension = extension
        self._volumes = Volumes(home / "volumes")
        self._isolation = isolation
        self._held: dict[str, Record] = {}  # by mark
        self._ports = Ports(settings.first_port, settings.last_port)

    async def prepare(self, launch: Launch) -> Record:
        """Takes what it needs, which `release` gives back. If this raises, it has taken nothing."""
        if launch.aside:
            if not self._extension:
                raise Refused("needs an extension that its node lacks")
            launch = self._extension.prepare(launch)
        account = await self.accounts.of(launch.user)
        mark, key = f"treadle-{secrets.token_hex(8)}", folder_name(launch.attempt)
        if launch.devices:
            own, gangs = _devices(launch.devices), _devices(launch.gang_devices)
            try:
                spec = await asyncio.to_thread(self.inventory.allocate, key, own, gangs)
            except Refused as error:
                raise Refused(f"could not start: {error}") from None
        else:
            spec = self.inventory.allocate(key, ())
        self._held[mark] = record = Record(launch, account, mark, spec=spec)
        try:
            env = {**spec.env, "TREADLE_DEVICES": ",".join(device.name for device in _devices(launch.devices))}
            port = self._ports.find({each.port for each in self._held.values()}) if launch.port_variables else None
            env |= dict.fromkeys(launch.port_variables, str(port))
            cgroups = self._isolation.cgroups(mark, filtered=bool(self.inventory.files or spec.devices))
            self._held[mark] = record = replace(record, env=env, port=port, cgroups=cgroups)
            if launch.program.image:
                return await images.prepare(record, self.settings.images)
            return replace(record, confinement=self._confinement(spec, account))
        except (TreadleError, OSError):
            await self.release(record)
            raise

    def start(self, record: Record, folder: Folder) -> Process:
        launch, program = record.launch, record.launch.program
        if record.cgroups:
            Cgroup(record.cgroups).create(launch.size, self._denied(record.spec), limit_cpu=self.settings.limit_cpu)
        os.mkdir(folder / "work", 0o700)
        record.account.give(folder / "work")
        argv = [*program.argv, *launch.arguments]
        if program.script is not None:
            folder.append("script", program.script)
            record.account.give(folder / "script")
            argv[:1] = *interpreter(program.script), folder / "script"
        env = self._env(record, folder, record.mark)
        if record.engine:
            own_paths = [folder / "work", *([] if program.script is None else [folder / "script"])]
            argv[:0] = images.run_command(record, env, own_paths, limit_cpu=self.settings.limit_cpu)
        command = Command(
            self._script(record, folder, argv, env, launch.stdout, launch.stderr, record.warning),
            record.account,
            _entrances(record),
            record.confinement,
            self.inventory.descriptors(folder_name(launch.attempt)),
            has_input=program.stdin == "pipe",
            window=(program.window or Window()) if program.stdin == "terminal" else None,
            piped=not launch.stdout and int(launch.env.get("TREADLE_TASKS", 1)) <= MOST_PIPED_TASKS,
        )
        return Process.start(folder, record.mark, command)

    def enter(self, record: Record, folder: Folder, call: Enter) -> Process:
        mark, own = f"{record.mark}-{call.session}", Folder(folder / str(call.session))
        own.make()
        way_in = images.enter_command(record, mark, terminal=bool(call.window)) if record.engine else []
        script = self._script(record, folder, [*way_in, *call.argv], self._env(record, folder, mark))
        command = Command(script, record.account, _entrances(record), record.confinement, (), True, call.window)
        return Process.start(own, mark, command)

    def adopt(self, record: Record) -> None:
        self._held[record.mark] = record
        self.inventory.adopt(folder_name(record.launch.attempt), _devices(record.launch.devices))

    async def release(self, record: Record) -> None:
        self._held.pop(record.mark, None)
        doomed = {volume.name for volume in record.spec.volumes if volume.operation == "delete"}
        for other in self._held.values() if doomed else ():
            if other.account == record.account:
                doomed -= {mount.source for mount in other.spec.mounts}
        problems = await images.remove(record, doomed) if record.engine else []
        if doomed and not record.engine:
            await self._volumes.delete(record.account, doomed)
        if record.launch.devices:
            problems += await asyncio.to_thread(self.inventory.release, folder_name(record.launch.attempt))
        for problem in problems:
            log.warning("%s", problem)

    def _env(self, record: Record, folder: Folder, mark: str) -> dict[str, str]:
        env = {**record.launch.program.env, **record.launch.env}
        for name in self.inventory.variables:
            env.pop(name, None)
        return env | record.env | {MARK: mark, "TREADLE_WORK": folder / "work"}

    def _script(self, record: Record, folder: Folder, argv: Sequence[str], env: dict[str, str], *outputs: str) -> bytes:
        program = record.launch.program
        env, cwd = (images.engine_env(record, env), "") if record.engine else (env, program.cwd)
        return start_script(argv, env, cwd or folder / "work", program.umask, self._name, *outputs)

    def _denied(self, spec: RuntimeSpec) -> dict[DeviceFile, str]:
        """Which of read, write and mknod, for each device. All that no plugin lists stays open, like InfiniBand."""
        denied = dict.fromkeys(map(device_file, self.inventory.files), "rwm")
        for mount in sorted(spec.devices, key=lambda mount: mount.permission):
            denied[device_file(mount.host_path)] = "" if mount.permission == "rw" else "wm"
        return {file: letters for file, letters in denied.items() if file and letters}

    def _confinement(self, spec: RuntimeSpec, account: Account) -> tuple[str, ...]:
        hidden = set()
        if self._isolation.hides_devices:
            own = {device_file(mount.host_path) for mount in spec.devices} | {None}
            hidden = {os.path.realpath(path) for path in self.inventory.files if device_file(path) not in own}
        if not hidden and not bubblewrap.changes_view(spec):
            return ()
        folder = self._volumes.make(account, {mount.source for mount in spec.mounts if mount.is_named})
        return bubblewrap.command(spec, hidden, folder)


def _devices(names: Iterable[tuple[str, str]]) -> list[Device]:
    return [Device(kind, id) for kind, id in names]


def _entrances(record: Record) -> list[str]:
    return Cgroup(record.cgroups).entrances() if record.cgroups else []
