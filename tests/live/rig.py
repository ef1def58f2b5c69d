"""Real managers, agents, users, networks and databases, for tests and benchmarks."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from treadle import Client, TreadleError
from treadle.client.connection import ManagerConnection
from treadle.client.private import running
from treadle.client.wire import HttpConnection
from treadle.protocol.address import SOCKET, ManagerAddress
from treadle.protocol.client import CreateToken

TREADLE = (sys.executable, "-m", "treadle")
PATIENCE_S = 90
ANN, BOB = "games", "news"  # accounts that every Debian has, so that none need be made


def until(condition, what=""):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return value


def written(path):
    return until(lambda: path.exists() and path.read_text().strip(), path)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def frozen(pid):
    """Stopped by a signal, or held by a cgroup's freezer."""
    cgroup = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::")[2].strip()
    events = [Path(f"/sys/fs/cgroup{mount}{cgroup}/cgroup.events") for mount in ("", "/unified")]
    held = any("frozen 1" in file.read_text() for file in events if file.exists())
    if v1 := re.search(":freezer:(/.+)", Path(f"/proc/{pid}/cgroup").read_text()):
        held = held or Path(f"/sys/fs/cgroup/freezer{v1[1]}/freezer.state").read_text() == "FROZEN\n"
    return held or psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def as_user(user):
    """Leaves the right to read any file, since Python itself may be installed in root's home."""
    reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    return ("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", *reading) if user else ()


class Machine:
    """A Treadle home, and the commands that are typed there."""

    def __init__(self, home, work, settings="", env=None, prefix=()):
        self.home, self.work, self.prefix = home, work, prefix
        home.mkdir(mode=0o755, exist_ok=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TREADLE_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile the package again
        self.env = inherited | {"TREADLE_HOME": str(home), "XDG_CONFIG_HOME": str(home / "config")} | (env or {})
        self.daemons = {}
        self.configure(settings)

    def configure(self, settings):
        (self.home / "treadle.toml").write_text(settings)

    def popen(self, *words, user=None, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*self.prefix, *as_user(user), *TREADLE, *map(str, words)]
        return subprocess.Popen(command, env=self.env | (env or {}), cwd=self.work, text=True, **options)

    def treadle(self, *words, code=0, input=None, **options):
        """Runs a command, and checks its exit code."""
        process = self.popen(*words, **options | ({"stdin": subprocess.PIPE} if input is not None else {}))
        try:
            stdout, stderr = process.communicate(input, PATIENCE_S)
        finally:
            process.kill()
        assert process.returncode == code, f"exit code {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(words, code, stdout, stderr)

    def json(self, command, *words, **options):
        return json.loads(self.treadle(command, "--json", *words, **options).stdout)

    def start(self, daemon, *words, **options):
        with self.log(daemon).open("a") as log:
            self.daemons[daemon] = self.popen(daemon, *words, stdout=log, stderr=log, start_new_session=True, **options)

    def await_manager(self):
        until(lambda: running(self.home) or self.daemons["manager"].poll() is not None, "the manager's socket")
        assert running(self.home), self.log("manager").read_text()

    def send(self, daemon, number):
        self.daemons[daemon].send_signal(number)

    def stop(self, daemon, number=signal.SIGTERM):
        process = self.daemons.pop(daemon)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        return process.wait(PATIENCE_S)

    def log(self, daemon):
        return self.home / f"{daemon}.log"


class Private(Machine):
    """A user's own manager, started by the first command."""

    def __init__(self, home, work, settings="", env=None):
        super().__init__(home, work, settings, env)
        self.client = _client(str(home / SOCKET))

    def pid(self):
        return int((self.home / "manager.lock").read_text())

    def close(self):
        self.treadle("down", "--kill")
        self.client.close()


class Network:
    """Namespaces on a bridge of their own. The machine's network is not touched."""

    def __init__(self):
        self._holders = []
        self._hub = self._namespace()
        self._ip(self._hub, "link add name hub type bridge", "link set hub up")

    def plug(self, name):
        """Returns the words that run a command on a new host, and its address."""
        host = self._namespace()
        address = f"10.77.0.{len(self._holders)}"
        self._ip(
            self._hub,
            f"link add name {name} type veth peer name eth0 netns {host}",
            f"link set dev {name} master hub up",
        )
        self._ip(host, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
        return self._enter(host), address

    def cut(self, name):
        """Packets vanish, and neither end is told."""
        self._ip(self._hub, f"link set dev {name} nomaster")

    def mend(self, name):
        self._ip(self._hub, f"link set dev {name} master hub")

    def close(self):
        for holder in self._holders:
            holder.communicate()

    def _namespace(self):
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1)
        assert holder.stdout.readline()
        self._holders.append(holder)
        return holder.pid

    def _enter(self, pid):
        return ("nsenter", f"--net=/proc/{pid}/ns/net")

    def _ip(self, pid, *commands):
        subprocess.run([*self._enter(pid), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Postgres:
    """Debian's server, on a Unix socket, which every network namespace can reach."""

    PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)

    def __init__(self, folder):
        self.folder = folder
        self.url = f"postgresql:///postgres?host={folder}&user=treadle"
        self._user = "postgres" if os.geteuid() == 0 else None
        folder.mkdir()
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=treadle", "--no-locale", "--encoding=UTF8")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "--log", self.folder / "log", "-o", f"-h '' -k {self.folder}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def send(self, number):
        server = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        for process in (server, *server.children()):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def close(self):
        if (self.folder / "data/postmaster.pid").exists():
            self.send(signal.SIGCONT)
            self.crash()

    def _run(self, program, *words):
        command = [self.PROGRAMS / program, "-D", self.folder / "data", *words]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


class Cluster(ExitStack):
    """A manager, with a standby if it has PostgreSQL, and nodes that join over TLS. Closing it leaves nothing."""

    def __init__(self, settings="", *, namespaces=False, postgres=False, disk=""):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="treadle-")))
        self.folder.chmod(0o755)
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.network = self._closing(Network()) if namespaces else None
        self.postgres = self._closing(Postgres(self.folder / "postgres")) if postgres else None
        if disk:
            self._mount(self.folder / "head", disk)
        self.machines, self.nodes = [], {}
        self.callback(self._stop_all)
        self.managers = [self.machine(name, settings) for name in ("head", "standby")[: 1 + postgres]]
        self.head = self.managers[0]
        for machine in self.managers:
            machine.listen = f"{machine.address}:{free_port()}"
        self.client = self._closing(_client(*(str(machine.home / SOCKET) for machine in self.managers)))

    def start(self):
        for machine in self.managers:
            self.start_manager(machine)
            machine.await_manager()
            self.client.nodes()
        return self

    def machine(self, name, settings="", env=None):
        prefix, address = self.network.plug(name) if self.network else ((), "127.0.0.1")
        machine = Machine(self.folder / name, self.work, settings, env, prefix)
        machine.name, machine.address = name, address
        self.machines.append(machine)
        return machine

    def start_manager(self, machine=None):
        machine = machine or self.head
        machine.start("manager", "--listen", machine.listen, *self.shared_settings())

    def shared_settings(self):
        addresses = f"--set=manager.addresses={json.dumps([each.listen for each in self.managers])}"
        return [addresses, f"--set=manager.store={self.postgres.url}"] if self.postgres else [addresses]

    def add_nodes(self, names, settings=""):
        nodes = [self.add_node(name, settings, wait=False) for name in names]
        for name in names:
            self.await_node(name)
        return nodes

    def add_node(self, name, settings="", *, resources="4G, 4 cpus", env=None, user=None, wait=True, prefix=()):
        """`settings` go on in the [node] section."""
        machine = self.machine(name, f'[node]\nname = "{name}"\nresources = "{resources}"\n{settings}', env)
        machine.prefix += prefix
        if user:
            shutil.chown(machine.home, user)
        machine.start("agent", "--join", self.ticket("join"), user=user)
        self.nodes[name] = machine
        if wait:
            self.await_node(name)
        return machine

    def ticket(self, kind="user", user="", **more):
        return self.client.connection.call(CreateToken(kind, user, **more))

    def remote_client(self, user=""):
        return self._closing(Client(self.ticket("user", user)))

    def http(self, path, body=None, headers=None, *, tls=False, lost=None):
        """The status and text of one bare request to the first manager, or `lost` if it hangs up."""
        pin = ManagerAddress.from_ticket(self.ticket()).fingerprint if tls else ""
        url = f"https://{self.head.listen}" if tls else str(self.head.home / SOCKET)
        method, content = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
        with ExitStack() as stack:
            try:
                wire = stack.enter_context(closing(HttpConnection(url, pin, PATIENCE_S)))
                response = wire.request(method, path, content, headers or {})
            except ConnectionError:
                assert lost, f"no answer to {path}"
                return lost
            return response.status, response.read().decode()

    def await_node(self, name, state="up"):
        def found():
            return next((node for node in self.client.nodes() if (node.name, node.state) == (name, state)), None)

        return until(found, f"{name} to be {state}")

    def submit(self, command, **options):
        return self.client.submit(command, **{"chdir": self.work, "cpus": 1, "memory": "100M"} | options)

    def _mount(self, folder, size):
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "treadle", folder], check=True)
        self.callback(subprocess.run, ["umount", folder], check=True)

    def _closing(self, thing):
        self.callback(thing.close)
        return thing

    def _stop_all(self):
        try:
            if any("agent" in node.daemons for node in self.nodes.values()):
                with suppress(TreadleError, TimeoutError):
                    live = self.client.jobs(states=["running", "waiting"], limit=10_000)
                    for job in live:
                        self.client.kill(job)
                    for job in live:
                        self.client.wait(job, timeout_s=20)
        finally:
            for machine in reversed(self.machines):
                for daemon in list(machine.daemons):
                    machine.stop(daemon)

    def faults_logged(self):
        logs = [path.read_text() for machine in self.machines for path in machine.home.glob("*.log")]
        return [line for log in logs for line in log.splitlines() if "Traceback" in line]


def _client(*sockets):
    client = Client("unused@localhost:1")
    client.connection = ManagerConnection(ManagerAddress(sockets))
    return client
