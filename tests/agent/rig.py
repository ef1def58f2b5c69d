"""A real agent's process, with the test in the manager's place: it can say anything, at any moment, or fall silent."""

import asyncio
import os
import signal
import tempfile
import threading
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psutil
from aiohttp import web

from tests.devices.trees import DeviceTree
from tests.live.rig import PATIENCE_S, Machine, until
from treadle.agent.accounts import user_name
from treadle.agent.folder import Folder, LaunchRecord
from treadle.model.resources import Resources
from treadle.protocol import agent
from treadle.protocol.address import CLUSTER_MARK, SOCKET
from treadle.protocol.program import Program

ME = user_name(os.geteuid())
YEAR_MS = 365 * 86_400_000


class AgentRig(ExitStack):
    def __init__(self, settings, *, lease_ms=YEAR_MS, prefix=()):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="treadle-")))
        self.folder.chmod(0o755)
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.tree = DeviceTree(self.folder / "root")
        settings = f'[node]\nname = "rig"\n{settings}'.replace("{folder}", str(self.folder))
        self.machine = Machine(self.folder / "home", self.work, settings, self.tree.env, prefix)
        self.home = self.machine.home / "node"
        (self.machine.home / CLUSTER_MARK).touch()
        self.lease_ms, self.epoch, self.answers_pings = lease_ms, 1, True
        self.heard, self.launched, self.abandoned = [], [], ()
        self._news, self._numbers = threading.Condition(), count(1)
        self._loop = asyncio.new_event_loop()
        self._socket = None
        self._serve()
        self.callback(self._clear)

    def start(self, **options):
        self.heard.clear()
        self.machine.start("agent", **options)
        self.hello = self.hear(agent.Hello)
        return self

    def kill_agent(self):
        self.machine.stop("agent", signal.SIGKILL)

    def send(self, *messages):
        self._do(self._socket.send_bytes(agent.encode(messages)))

    def hear(self, kind, matches=lambda message: True):
        """The first such message since the agent was started."""

        def found():
            return next((each for each in self.heard if isinstance(each, kind) and matches(each)), None)

        with self._news:
            assert self._news.wait_for(found, PATIENCE_S), f"no such {kind.__name__}\n{self.log()}"
            return found()

    def log(self):
        return self.machine.log("agent").read_text() if self.machine.log("agent").exists() else ""

    def describe(self, command, *, user=ME, size=Resources(256, 1000), launch=None, devices=(), **program):  # noqa: B008
        argv = ("sh", "-c", command) if isinstance(command, str) else tuple(command)
        program = Program(argv, **{"cwd": str(self.work), "env": {"PATH": "/usr/bin:/bin"}} | program)
        attempt = agent.Attempt(str(next(self._numbers)), 0, 0)
        self.launched.append(attempt)
        return agent.Launch(attempt, self.epoch, user, program, size, tuple(devices), **launch or {})

    def launch(self, command, **options):
        self.send(launch := self.describe(command, **options))
        return launch.attempt

    def end(self, attempt):
        return self.hear(agent.Report, lambda report: report.attempt == attempt and report.exit)

    def run(self, command, **options):
        """How it ended, and all that it wrote."""
        attempt = self.launch(command, **options)
        return self.end(attempt).exit, self.output(attempt)

    def call(self, kind, attempt, step=0, *values, **named):
        self.send(kind(number := next(self._numbers), attempt, step, *values, **named))
        return self.hear(agent.OutputChunk | agent.Done, lambda answer: answer.call == number)

    def output(self, attempt, step=0, *, until_text=None):
        stdout, stderr, offsets = b"", b"", (0, 0)
        while True:
            got = self.call(agent.Read, attempt, step, *offsets, wait_ms=PATIENCE_S * 1000)
            assert isinstance(got, agent.OutputChunk), got
            stdout, stderr = stdout + got.stdout, stderr + got.stderr
            offsets = offsets[0] + len(got.stdout) + got.stdout_shift, offsets[1] + len(got.stderr) + got.stderr_shift
            text = (stdout + stderr).decode(errors="replace")
            if got.ended or (until_text and until_text in text):
                assert (until_text or "") in text, text
                return text

    def cgroups(self):
        """Those of its tasks that still exist."""
        records = filter(None, (LaunchRecord.load(Folder(str(path))) for path in self.home.glob("*/*.*.*")))
        return [path for record in records for path in record.cgroups.values() if Path(path).exists()]

    def processes(self):
        """Those, but for the agent, that work in its folder or have a file open there."""
        found = []
        for pid in set(psutil.pids()) - {os.getpid(), *(each.pid for each in self.machine.daemons.values())}:
            with suppress(OSError):
                links = [Path(f"/proc/{pid}/cwd"), *Path(f"/proc/{pid}/fd").iterdir()]
                if any(link.readlink().is_relative_to(self.folder) for link in links):
                    found.append(pid)
        return found

    def _serve(self):
        async def link(request):
            self._socket = socket = web.WebSocketResponse(max_msg_size=agent.LARGEST_FRAME_BYTES)
            await socket.prepare(request)
            async for frame in socket:
                for message in agent.decode_from_agent(frame.data):
                    with suppress(ConnectionError):
                        await socket.send_bytes(agent.encode(self._answer(message)))
                    with self._news:
                        self.heard += [message, *getattr(message, "containers", ())]
                        self.heard += getattr(message, "ended_steps", ())
                        self._news.notify_all()
            return socket

        app = web.Application()
        app.router.add_get(agent.LINK_PATH, link)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        thread = threading.Thread(target=self._loop.run_forever)
        thread.start()
        self.callback(self._loop.close)
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._do(runner.setup())
        self._do(web.UnixSite(runner, self.machine.home / SOCKET).start())
        (self.machine.home / SOCKET).chmod(0o666)
        self.callback(lambda: self._do(runner.cleanup()))

    def _answer(self, message):
        if isinstance(message, agent.Hello) and self.answers_pings:
            return [agent.Welcome("rig", self.epoch, self.lease_ms, 200, abandoned=self.abandoned)]
        return [agent.Pong(message.number)] if isinstance(message, agent.Ping) and self.answers_pings else []

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE_S)

    def _clear(self):
        """Whatever the test did, an agent that is told to stop everything must leave nothing."""
        try:
            if self.launched:
                if not self.answers_pings or "agent" not in self.machine.daemons:
                    self._restart()
                self.send(*(agent.Stop(attempt, 0) for attempt in self.launched))
                for attempt in self.launched:
                    self.end(attempt)
        finally:
            if "agent" in self.machine.daemons:
                assert self.machine.stop("agent") == 0
        assert "Traceback" not in self.log()
        assert not self.cgroups()
        until(lambda: not self.processes(), "its processes to go")

    def _restart(self):
        if "agent" in self.machine.daemons:
            self.kill_agent()
        self.answers_pings = True
        self.start()
