"""A manager, its agents and its clients, each the real program on a simulated machine."""

import asyncio
import logging
import traceback
from collections import Counter
from contextlib import aclosing
from functools import partial
from signal import SIGKILL

import msgspec
from msgspec.structs import replace

from tests.simulation.clock import timeline
from tests.simulation.machines import Daemon, Machine
from tests.simulation.network import Network
from tests.simulation.seams import ADDRESS, DAEMONS_UID
from treadle.agent.daemon import run_agent
from treadle.manager.daemon import listening
from treadle.manager.store.database import StoreFailed
from treadle.manager.store.sqlite import Sqlite
from treadle.model.errors import TreadleError
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.model.settings.devices import DeviceSettings
from treadle.model.settings.manager import ManagerSettings
from treadle.model.settings.node import NodeSettings
from treadle.model.settings.scheduler import QueueSettings, SchedulerSettings
from treadle.protocol.errors import NotSent, Unavailable, error_for

LEASE_S = 30
MARGIN_S = 10
NODE_CPUS = 4
ADMIN = "admin"
RESTART_S = 5  # after which a service manager starts a daemon that has failed


class Database(Sqlite):
    """SQLite, on a disk that can fill. When it is away it behaves as a server does that is out of reach."""

    def __init__(self, cluster, path):
        super().__init__(path)
        self._cluster = cluster
        timeline.process.on_exit += self._reader.close, self._writer.close

    def in_charge(self):
        return not self._cluster.database_outages

    def free_mib(self):
        return 0 if self._cluster.head.disk_full else 10**6

    async def take_charge(self):
        self._reach()

    async def keep_charge(self):
        while True:
            await self._cluster.database_went.wait()
            await asyncio.sleep(1)
            self._reach()

    async def read(self, *query):
        self._reach()
        return await super().read(*query)

    def scan(self, *queries):
        self._reach()
        return super().scan(*queries)

    async def write(self, statements, **options):
        self._reach()
        if self._cluster.head.disk_full and any(statements.values()):
            raise StoreFailed("database or disk is full")
        await super().write(statements, **options)
        self._reach()  # so a commit may be made, and its answer lost

    def _reach(self):
        if not self.in_charge():
            raise StoreFailed("the database is out of reach")


class Service:
    """Keeps a daemon running while its machine is on and nobody holds it down, as systemd would."""

    def __init__(self, machine, name, main, on_error):
        self.machine = machine
        self.process = None
        self._name, self._main, self._on_error = name, main, on_error
        self._holds = 0

    def start(self):
        if self.machine.on and not self._holds and not (self.process and self.process.alive):
            self.process = process = Daemon(self.machine, self._name, self._on_error)
            process.loop.create_task(self._run(process))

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
            await self._main()
        except TreadleError as error:
            timeline.note(f"{process} exits: {error}")
        except Exception as error:
            self._on_error(f"{process} crashed", error)
        process.exit(1)
        timeline.after(RESTART_S, self.start)


class Node(Machine):
    def __init__(self, cluster, name, host=None):
        super().__init__(host or name, cluster.folder / (host or name))
        self.node_name = name
        self.key = None
        self.agent = Service(self, "agent", self._run_agent, cluster.internal_error)

    async def _run_agent(self):
        (self.home / "node" / "lock").unlink(missing_ok=True)  # a dead agent's descriptors are never closed
        settings = NodeSettings(
            self.node_name,
            resources=Resources(NODE_CPUS * 1024, NODE_CPUS * 1000),
            share_account=True,
            sample_interval_ms=20_000,
            devices=DeviceSettings(interval_ms=60_000),
        )
        await run_agent(Settings(node=settings), self.home, self.key)


class Cluster(logging.Handler):
    def __init__(self, folder, rng):
        super().__init__()
        self.folder = folder
        self.network = Network()
        self.users = {ADMIN: DAEMONS_UID, "ann": 1001, "bob": 1002, "guest": 1003}
        self.has_cgroups = rng.random() < 0.75
        self.settings = Settings(
            SchedulerSettings(grace_ms=3000, free_retries=1000),  # so that only a job's own failures can fail it
            {
                "root.default": QueueSettings(),
                "root.other": QueueSettings(),
                "root.short": QueueSettings(max_time_ms=30_000),
            },
            manager=ManagerSettings(lease_ms=LEASE_S * 1000, margin_ms=MARGIN_S * 1000),
        )
        self.database = partial(Database, self)
        self.database_outages = 0
        self.database_went = asyncio.Event()
        self.head = Machine("head", folder / "head")
        self.desk = Machine("desk", folder / "desk")  # where the users sit
        self.network.reliable.add(self.desk)
        self.nodes = [Node(self, f"n{number}") for number in range(1, rng.choice((2, 2, 3)) + 1)]
        self.twins = []  # machines that were given a copy of a node's key
        self.manager = Service(self.head, "manager", self._run_manager, self.internal_error)
        self.daemon = None
        self.internal_errors = []
        self.asked = Counter()  # by type of request

    async def _run_manager(self):
        self.database_went = asyncio.Event()  # an event belongs to one loop
        async with listening(self.head.home, lambda: self.settings, private=False) as self.daemon:
            await self.daemon.run()

    def tasks(self):
        return sorted((task for node in self.nodes + self.twins for task in node.tasks), key=lambda task: task.began)

    def emit(self, record):
        """Takes the daemons' logs."""
        if record.exc_info:
            self.internal_error(f"{timeline.process}: {record.getMessage()}", record.exc_info[1])
        elif record.name != "treadle.audit":
            fields = " ".join(str(value) for name, value in getattr(record, "fields", {}).items() if name != "event")
            timeline.note(f"{timeline.process}: {record.getMessage()} {fields}")

    def internal_error(self, what, error):
        frames = traceback.extract_tb(error.__traceback__)[-1:] if error else []
        self.internal_errors.append(f"{what}: {error!r}" + "".join(f" in {frame.name}" for frame in frames))
        timeline.note(f"{what}\n{''.join(traceback.format_exception(error))}")

    async def ask(self, request, user=ADMIN, token=None):
        """Sends a request once. Of a stream, it gives the first line."""
        async with aclosing(self.stream(request, user, token)) as answers:
            return await anext(answers)

    async def stream(self, request, user=ADMIN, token=None):
        """On the manager's own machine, or with a token. The end of a stream comes as `Unavailable`."""
        self.asked[type(request)] += 1
        headers = replace(ADDRESS, token=token).headers(ADDRESS.urls[0]) if token else {}
        body, uid = msgspec.json.encode(request), None if token else self.users[user]
        try:
            end, status, answer = await self.network.request(self.head, request.path(), headers, body, uid)
            try:
                if status == 500:
                    self.internal_errors.append(f"{request.path()} answers 500: {answer}")
                if status != 200:
                    raise error_for(status, msgspec.json.decode(answer)["error"])
                while True:
                    yield msgspec.json.decode(answer or await end.read(), type=request.reply_type())
            finally:
                end.close_now()
        except ConnectionResetError as error:
            raise Unavailable(str(error)) from None
        except OSError as error:
            raise NotSent(str(error)) from None
