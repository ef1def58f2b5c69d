"""The agent itself: launches and stops containers as the manager says, and reports what becomes of them."""

import asyncio
import logging
import termios
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.agent import logs
from treadle.agent.container import SHUTDOWN_TERM_S, LocalContainer
from treadle.agent.disk import DiskGuard
from treadle.agent.exit_status import SHUT_DOWN
from treadle.agent.folder import Folder, LaunchRecord, folder_name
from treadle.agent.health import HealthMonitor
from treadle.agent.hooks import Hooks
from treadle.agent.isolation.choice import Isolation
from treadle.agent.isolation.process_tree import ProcessTable
from treadle.agent.kernel import FileWatcher
from treadle.agent.launcher import AgentExtension, Launcher
from treadle.agent.lease import Lease
from treadle.agent.machine import Machine, node_name
from treadle.agent.places import tasks_folder
from treadle.agent.process import Process
from treadle.agent.subprocesses import remove_tree
from treadle.agent.tails import changed_tails
from treadle.devices.inventory import Inventory
from treadle.model.devices import Device
from treadle.model.errors import Refused, TreadleError
from treadle.model.settings.node import NodeSettings
from treadle.protocol import agent, host
from treadle.protocol.agent import Attempt, FromManager, Launch, Message
from treadle.protocol.program import Usage

log = logging.getLogger("treadle.agent")

FIRST_SAMPLE_S = 0.25
EARLY_SAMPLES = (2, 4, 8)  # which are reported at once, as the next ping may be half a minute away
POLL_S = 0.05
FAULT_PAUSE_S = 5
TAILS_EVERY_S = 10  # at most, for running tasks
MOST_TAILS = 1000  # in a `Hello`, which must fit one frame
FINAL_REPORT_S = 5  # at shutdown, for the manager to note the ends


class LastManager(msgspec.Struct, frozen=True):
    """The latest manager to have welcomed this node. One with an earlier epoch is refused."""

    cluster: str = ""
    epoch: int = 0
    version: int = 1


class NodeAgent:
    """Handles the manager's messages, and runs the node's background duties: health, sampling, disk and logs."""

    def __init__(
        self,
        settings: NodeSettings,
        home: Path,
        isolation: Isolation,
        send: Callable[[Message], None],
        extensions: Mapping[str, AgentExtension],
    ) -> None:
        self._extensions = extensions
        self.containers: dict[Attempt, LocalContainer] = {}  # until the manager has noted their ends
        self._settings = settings
        self._home = home
        self._isolation = isolation
        self._send = send
        inventory = Inventory(settings.devices, home)
        self._machine = Machine(settings, inventory, self._on_machine_change)
        self._launcher = Launcher(node_name(settings), settings, home, isolation, inventory, extensions)
        self._health = HealthMonitor(settings.health, send)
        self._hooks = Hooks(settings, self._machine.spec, self._health.unfit)
        self._lease = Lease(home)
        place = tasks_folder(settings, home)
        self._archive = logs.LogArchive(place / "logs", settings)
        self._watcher = FileWatcher()
        self._folders = place / "containers"
        self._folders.mkdir(0o711, exist_ok=True)
        self._last_manager = LastManager()
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._last_manager = msgspec.json.decode((home / "manager.json").read_bytes(), type=LastManager)
        self._live: set[LocalContainer] = set()  # not yet cleaned up
        self._abandoned: set[LocalContainer] = set()  # live still, though the manager has given their room away
        self._busy = asyncio.Event()
        self._reported_usage: dict[LocalContainer, Usage] = {}
        self._tails_sent_s = 0.0  # by the wall clock, as files' times are
        self._disk = DiskGuard(place, settings.reserved_disk_mib, lambda: self._live)
        self._drained = False
        self._leaving = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def begin(self) -> None:
        """Adopts what an earlier agent left."""
        records = {path: LaunchRecord.load(Folder(str(path))) for path in self._folders.iterdir()}
        running = [record for path, record in records.items() if record and Folder(str(path)).locked()]
        self._launcher.inventory.inherit(Device(*device) for record in running for device in record.launch.devices)
        await self._machine.scan()
        for path, record in records.items():
            if record:
                container = self._add(record.launch)
                await _isolate_failure(container, container.adopt(record))
                container.update_device_filter()
                self._spawn(self._clean_up(container))
            else:
                await asyncio.to_thread(remove_tree, path)

    async def watch(self) -> None:
        duties = (self._machine.watch, self._health.watch, self._archive.sweep, self._sample, self._guard_disk)
        await asyncio.gather(*map(_restart_on_failure, duties))

    @property
    def is_busy(self) -> bool:
        return bool(self._live)

    async def stop_for_shutdown(self) -> None:
        """The machine is shutting down. Its tasks are warned and stopped, and the manager starts them elsewhere."""
        log.info("the machine is shutting down, so its tasks are stopped")
        self._leaving = True
        self._send(agent.Leaving())
        grace_s = self._settings.shutdown_grace_ms / 1000
        with suppress(TimeoutError):  # a process cannot be killed, or no manager listens
            async with asyncio.timeout(grace_s + 2 * SHUTDOWN_TERM_S):
                ends = [container.stop_for_shutdown(grace_s, self._lease) for container in self._live]
                await asyncio.gather(*ends, return_exceptions=True)
            async with asyncio.timeout(FINAL_REPORT_S):
                while self.containers:
                    await asyncio.sleep(POLL_S)

    def close(self) -> None:
        """Stops the agent's own work. Its containers run on."""
        for task in self._tasks:
            task.cancel()
        self._launcher.relays.close()
        self._lease.close()
        self._watcher.close()

    # For the link.

    def hello(self) -> agent.Hello:
        reports = sorted((each.report() for each in self.containers.values()), key=lambda report: not report.tails)
        self._tails_sent_s = 0  # this manager may have none
        return agent.Hello(
            self._machine.spec(),
            (*reports[:MOST_TAILS], *(replace(report, tails=None) for report in reports[MOST_TAILS:])),
            str(self._isolation),
            self._settings.address,
            self._launcher.accounts.only_user,
            self._last_manager.cluster,
            self._last_manager.epoch,
            self._machine.problems(),
            host.installation_id(self._home),
            host.boot_id(),
            time.time_ns() // 10**6,
            tuple(step for container in self.containers.values() for step in container.ended_steps),
            agent.REVISION,
        )

    def _on_machine_change(self) -> None:
        for container in self._live:
            container.update_device_filter()
        self._send(agent.NodeChanged(self._machine.spec(), self._machine.problems()))

    def on_welcome(self, welcome: agent.Welcome) -> None:
        known, offered = self._last_manager, LastManager(welcome.cluster, welcome.epoch)
        if offered.cluster == known.cluster and offered.epoch < known.epoch:
            raise Refused("another manager has taken over from it")
        if offered != known:
            self._last_manager = offered
            with suppress(OSError):
                (self._home / "manager.json").write_bytes(msgspec.json.encode(offered))
        for attempt in self.containers.keys() & welcome.abandoned:
            self.containers[attempt].abandon()
            self._abandoned.add(self.containers[attempt])
        self._abandoned &= self._live
        self._archive.set_time(welcome.now_ms)
        self._drain(welcome.drained)
        self._health.resend()
        if self._leaving:
            self._send(agent.Leaving())

    def renew_lease(self, until_ms: int) -> None:
        self._lease.renew(until_ms)

    def usage_reports(self) -> list[Message]:
        reported, self._reported_usage = (
            self._reported_usage,
            {container: container.meter.usage for container in self._live},
        )
        tails = self._changed_tails()
        return [
            replace(container.report(), tails=tails[container]) if container in tails else container.report()
            for container, usage in self._reported_usage.items()
            if usage != reported.get(container) or container in tails
        ]

    def _changed_tails(self) -> dict[LocalContainer, agent.Tails]:
        if abs(time.time() - self._tails_sent_s) < TAILS_EVERY_S:
            return {}
        since_s, self._tails_sent_s = self._tails_sent_s - 1, time.time()  # files' times may be coarse
        running = (container for container in self._live if not container.exit)
        return {container: tails for container in running if (tails := changed_tails(container.folder, since_s))}

    async def handle(self, message: FromManager, reply: Callable[[Message], None]) -> None:
        try:
            await self._dispatch(message, reply)
        except Exception:  # which must not cost the other tasks their link
            log.exception("%s was mishandled", type(message).__name__)

    async def _dispatch(self, message: FromManager, reply: Callable[[Message], None]) -> None:
        if isinstance(message, agent.Drained):
            return self._drain(message.drained)
        if isinstance(message, agent.Rescan):
            return self._spawn(self._rescan(message, reply))
        if isinstance(message, agent.ExtensionMessage):
            extension = self._extensions.get(message.extension)
            answer = await extension.receive(message.body) if extension else b""
            return reply(agent.ExtensionMessage(answer, message.extension)) if answer else None
        assert not isinstance(message, agent.Welcome | agent.Rejected | agent.Pong)
        container = self.containers.get(message.attempt)
        match message:
            case Launch() if not container and self._leaving:
                reply(agent.Report(message.attempt, SHUT_DOWN))
            case Launch() if not container and message.epoch >= self._last_manager.epoch:
                self._spawn(self._run(self._add(message)))
            case agent.Noted() if container and container not in self._live:
                self._archive.keep(self.containers.pop(message.attempt).folder)
            case agent.Warn() if container:
                self._spawn(container.warn(message.number))
            case agent.Signal() if container:
                self._spawn(container.signal(message))
            case agent.Stop() if container:
                container.last_line = message.last_line
                container.stop(message.grace_ms / 1000)
            case agent.Stop():
                reply(agent.Report(message.attempt, agent.Exit(None, "never reached its node", cause="node_failure")))
            case agent.Call():
                self._spawn(self._answer(message, container, reply))
        return None

    # Containers.

    def _add(self, launch: Launch) -> LocalContainer:
        folder = Folder(f"{self._folders}/{folder_name(launch.attempt)}")
        container = LocalContainer(launch, folder, self._launcher, self._hooks, self._health.unfit, self._send)
        self.containers[launch.attempt] = container
        self._live.add(container)
        self._busy.set()
        self._drain(self._drained)
        self._lease.ensure_watchdog()
        return container

    async def _run(self, container: LocalContainer) -> None:
        while self._abandoned and not container.is_stopped:
            await asyncio.sleep(POLL_S)
        if container.launch.devices:
            await self._machine.scanned.wait()
        await container.start(self._lease)
        if container.process and container.launch.port_variables:
            self._send(container.report())
        await self._clean_up(container)
        self._health.launched(container.fault)

    async def _clean_up(self, container: LocalContainer) -> None:
        if not container.exit:
            await _isolate_failure(container, container.wait_and_clean_up())
        if container.launch.devices and container.exit and container.exit.code:
            # If a device's fault killed it, the manager must hear of the fault first, so that it retries the task.
            await self._machine.refresh_devices()
        self._live.remove(container)
        self._abandoned.discard(container)
        self._send(container.report())
        if not self._live:
            self._busy.clear()
            self._lease.release_watchdog()
            self._drain(self._drained)

    async def _sample(self) -> None:
        while await self._busy.wait():
            await asyncio.sleep(FIRST_SAMPLE_S)
            while self._live:
                began, table = time.monotonic(), ProcessTable()
                for container in list(self._live):
                    try:
                        container.sample(table, frozen=self._lease.lapsed)
                        if container.meter.samples in EARLY_SAMPLES and not container.exit:
                            self._send(replace(container.report(), tails=changed_tails(container.folder, 0)))
                    except Exception:
                        log.exception("job %s could not be measured", container.launch.attempt.job)
                    await asyncio.sleep(0)
                await asyncio.sleep(max(self._settings.sample_interval_ms / 1000, time.monotonic() - began))

    async def _guard_disk(self) -> None:
        while await self._busy.wait():
            await self._disk.watch()

    def _drain(self, drained: bool) -> None:
        if self._drained and not drained:
            self._health.reset()
            self._hooks.reset()
        self._drained = drained
        self._machine.release_drivers(drained and not self._live)

    async def _rescan(self, call: agent.Rescan, reply: Callable[[Message], None]) -> None:
        await self._machine.refresh_devices(force=True)
        reply(agent.Done(call.call))

    async def _answer(
        self, call: agent.Call, container: LocalContainer | None, reply: Callable[[Message], None]
    ) -> None:
        try:
            reply(await self._serve(call, container) or agent.Done(call.call))
        except (TreadleError, OSError, termios.error) as error:
            reply(agent.Done(call.call, str(error).encode(errors="replace").decode()))
        except Exception as error:
            log.exception("%s was mishandled", type(call).__name__)
            reply(agent.Done(call.call, f"the node's agent failed: {error!r}"))

    async def _serve(self, call: agent.Call, container: LocalContainer | None) -> agent.Answer | None:
        if container:
            await container.launch_done.wait()
            if isinstance(call, agent.StartStep):
                container.start_step(call)
                return None
            process, record = container.step(call.step), container.record
        else:
            folder = self._archive.find(call.attempt)
            process, record = Process.ended(folder, call.step), LaunchRecord.load(folder)
        if isinstance(call, agent.Read):
            return await logs.read(call, process, None if call.step else record, self._watcher)
        if isinstance(call, agent.ListLogs):
            return agent.LogListing(call.call, logs.listing(process.folder, record))
        if isinstance(call, agent.ReadLogFile):
            return agent.OutputChunk(call.call, logs.read_file(call, process.folder, record))
        if not isinstance(call, agent.Write) or process.over:
            raise Refused("the process has ended")
        await process.write(call)
        return None

    def _spawn(self, work: Coroutine[object, object, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("a container was mishandled", exc_info=error)
                self._health.unfit(f"its agent failed: {error!r}")

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)


async def _isolate_failure(container: LocalContainer, step: Awaitable[None]) -> None:
    """A failure in the handling of one container ends that container, and nothing else."""
    try:
        await step
    except Exception as error:
        log.exception("job %s was mishandled", container.launch.attempt.job)
        await container.force_clean_up(error)


async def _restart_on_failure(duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await duty()
        except Exception:
            log.exception("%s failed, and begins again", duty.__qualname__)
            await asyncio.sleep(FAULT_PAUSE_S)
