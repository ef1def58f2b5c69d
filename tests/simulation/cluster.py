"""Managers, agents and a way to ask them things: the real programs, on simulated machines."""

import asyncio
import logging
import traceback
from contextlib import aclosing, suppress
from signal import SIGKILL

import msgspec
from msgspec.structs import replace

from tests.simulation import databases
from tests.simulation.clock import timeline
from tests.simulation.machines import Daemon, Machine
from tests.simulation.network import Network
from treadle.agent.daemon import run_agent
from treadle.manager.daemon import listening
from treadle.model.errors import TreadleError
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.settings.manager import ManagerSettings
from treadle.model.settings.node import DeviceSettings, NodeSettings
from treadle.model.settings.scheduler import QueueSettings, SchedulerSettings
from treadle.protocol.address import ManagerAddress
from treadle.protocol.errors import NotSent, Unavailable, error_for

LEASE_S = 30
MARGIN_S = 10
SHORT_QUEUE_S = 30
NODE_CPUS = 4
ADMIN, ADMIN_UID = "admin", 500  # who also runs the daemons
RESTART_S = 5  # after which a daemon that has failed is started again
STANDBY_PATIENCE_S = 8  # after which a client tries the other manager
LOCAL_SOCKET = ManagerAddress(("/manager.sock",))

# The machines that run a manager, and those that run an agent.
LAYOUTS = (
    (["head"], ["n1", "n2"]),
    (["head"], ["n1", "n2"]),
    (["head"], ["n1", "n2", "n3"]),
    (["n1"], ["n1", "n2"]),
    (["n1"], ["n1"]),
    (["head", "head2"], ["n1", "n2"]),
)


class Service:
    """Keeps a daemon running while its machine is on and nobody holds it down, as systemd would."""

    def __init__(self, cluster, machine):
        self.machine = machine
        self.process = self.task = None
        self._cluster = cluster
        self._holds = 0
        machine.services.append(self)

    def start(self):
        if self.machine.on and not self.machine.shutting_down and not self._holds and not self.running:
            self.process = process = Daemon(self.machine, type(self).__name__.lower(), self._cluster.internal_error)
            self.task = process.loop.create_task(self._run(process))

    @property
    def running(self):
        return bool(self.process and self.process.alive)

    def kill(self):
        if self.process:
            self.process.signal(SIGKILL)

    def hold_down(self):
        self._holds += 1
        self.kill()

    def let_up(self):
        self._holds -= 1
        self.start()

    async def _run(self, process):
        try:
            with suppress(asyncio.CancelledError):
                await self._main()
        except TreadleError as error:
            timeline.note(f"{process} exits: {error}")
        except Exception as error:
            self._cluster.internal_error(f"{process} crashed", error)
        process.exit(1)
        timeline.after(RESTART_S, self.start)


class Manager(Service):
    daemon = None

    async def _main(self):
        async with listening(self.machine.home, lambda: self._cluster.settings, private=False) as self.daemon:
            await self.daemon.run()


class Agent(Service):
    def __init__(self, cluster, machine, node, key=None):
        super().__init__(cluster, machine)
        self.node, self.key = node, key

    def start(self):
        if self.key:
            super().start()

    async def _main(self):
        (self.machine.home / "node" / "lock").unlink(missing_ok=True)  # a dead agent's descriptors are never closed
        settings = NodeSettings(
            self.node,
            resources=Resources(NODE_CPUS * 1024, NODE_CPUS * 1000),
            share_account=True,
            sample_interval_ms=20_000,
            devices=DeviceSettings(interval_ms=60_000),
        )
        await run_agent(Settings(node=settings), self.machine.home, self.key)


class Cluster(logging.Handler):
    def __init__(self, folder, rng):
        super().__init__()
        self.folder = folder
        self.store_file = folder / "store.db"
        self.users = {ADMIN: ADMIN_UID, "ann": 1001, "bob": 1002, "guest": 1003}
        self.has_cgroups = rng.random() < 0.75
        self.machines = {}
        self.desk = self.machine("desk")  # where the users sit
        self.network = Network(self.desk)
        heads, nodes = rng.choice(LAYOUTS)
        self.managers = [Manager(self, self.machine(name)) for name in heads]
        self.agents = [Agent(self, self.machine(name), name, LOCAL_SOCKET if name in heads else None) for name in nodes]
        self.commit_s = rng.choice((0, 0, 0.02, 0.2))  # the slower, the more can happen during one
        self.address = ManagerAddress(tuple(f"https://{name}:7473" for name in heads))
        queues = {"default": None, "other": None, "short": SHORT_QUEUE_S * 1000}
        self.settings = Settings(
            SchedulerSettings(grace_ms=3000, free_retries=1000),  # so that only a job's own failures can fail it
            {f"root.{name}": QueueSettings(max_time_ms=max_time_ms) for name, max_time_ms in queues.items()},
            manager=ManagerSettings(
                addresses=tuple(f"{name}:7473" for name in heads), lease_ms=LEASE_S * 1000, margin_ms=MARGIN_S * 1000
            ),
        )
        self.favourite = self.managers[0]  # the one that clients try next
        self.internal_errors = []
        self.asked = set()  # the names of operations

    def machine(self, name):
        return self.machines.setdefault(name, Machine(name, self.folder / name))

    def database(self):
        return (databases.Server if len(self.managers) > 1 else databases.File)(self.store_file, self.commit_s)

    def tasks(self):
        return sorted((task for each in self.machines.values() for task in each.tasks), key=lambda task: task.pid)

    def emit(self, record):
        """Takes the daemons' logs."""
        if record.exc_info:
            self.internal_error(f"{timeline.process}: {record.getMessage()}", record.exc_info[1])
        elif record.name != "treadle.audit":
            fields = " ".join(str(value) for name, value in getattr(record, "fields", {}).items() if name != "event")
            timeline.note(f"{timeline.process}: {record.getMessage()} {fields}")

    def internal_error(self, what, error):
        frames = traceback.extract_tb(error.__traceback__)[-1:] if error else []
        text = f"{what}: {error!r}" + "".join(f" in {frame.name}" for frame in frames)
        if text not in self.internal_errors:
            self.internal_errors.append(text)
            timeline.note(f"{what}\n{''.join(traceback.format_exception(error))}")

    async def ask(self, request, user=ADMIN, token=None):
        """Sends a request once. Of a stream, it gives the first line."""
        async with aclosing(self.stream(request, user, token)) as answers:
            return await anext(answers)

    async def stream(self, request, user=ADMIN, token=None):
        """On a manager's own machine, or with a token. The end of a stream comes as `Unavailable`."""
        self.asked.add(request.action())
        headers = replace(self.address, token=token).headers(self.address.urls[0]) if token else {}
        sent = (request.path(), headers, msgspec.json.encode(request), None if token else self.users[user])
        asked, patience_s = self.favourite, STANDBY_PATIENCE_S if len(self.managers) > 1 else None
        try:
            end, status, answer = await asyncio.wait_for(self.network.request(asked.machine, *sent), patience_s)
            try:
                if status == 500:
                    self.internal_errors.append(f"{request.path()} answers 500: {answer}")
                if status != 200:
                    raise error_for(status, msgspec.json.decode(answer)["error"])
                while True:
                    line = answer or await asyncio.wait_for(end.read(), patience_s)
                    yield msgspec.json.decode(line, type=request.reply_type())
            finally:
                end.close_now()
        except (OSError, NotSent) as error:
            self.favourite = self.managers[self.managers.index(asked) - 1]
            kind = Unavailable if isinstance(error, ConnectionResetError | TimeoutError) else NotSent
            raise kind(repr(error)) from None
