"""Chromium, and the commands that give it a link, for tests and benchmarks."""

import asyncio
import shutil
import signal
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context

from msgspec.structs import replace

from tests.live.rig import PATIENCE_S, Cluster
from treadle.demo.agent import BEHAVIOUR, SECONDS, pretend
from treadle.demo.lab import node
from treadle.protocol.address import SOCKET, ManagerAddress
from treadle.protocol.client import ListBookings, Resume, Submit, Unbook
from treadle.protocol.program import Program

CHROMIUM = shutil.which("chromium")
HEAD_START_MS = 25 * 60_000  # so that no test need wait for a GPU to count as idle
SETTINGS = """
[manager]
admins = ["boss"]
[queues.default]
maximum_by_user = { eve = "2 gpus" }
[queues.lab]
guarantee = "50%"
[queues.lab.vision]
guarantee = "2 gpus"
maximum = "4 gpus"
[projects.survey]
gpu_hours = 1000
"""


def launch_browser(playwright):
    """It can resolve no name, so a page that needed anything from elsewhere would fail."""
    return playwright.chromium.launch(
        executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    )


@contextmanager
def opened(machine, command, *words, said=None, **options):
    """Yields the link that `treadle web` or `treadle demo` prints, and adds the lines before it to `said`."""
    process = machine.popen(command, *words or ["--no-browser"], **options)
    try:
        while "http://" not in (line := process.stdout.readline()):
            assert line, process.stderr.read()
            if said is not None:
                said.append(line)
        yield line.strip()
    finally:
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=PATIENCE_S)[1]
    assert (process.returncode, errors) == (0, "")


@contextmanager
def pretend_agents(home, nodes, report_s):
    process = get_context("spawn").Process(target=_pretend, args=(home, nodes, report_s))
    process.start()
    try:
        yield
    finally:
        process.terminate()
        process.join()


def _pretend(home, nodes, report_s):
    asyncio.run(pretend(ManagerAddress((str(home / SOCKET),)), nodes, lambda attempt: HEAD_START_MS, report_s))


class Lab(Cluster):
    """A real manager with the demo's pretend agents, the users ann and bob, and the admin boss."""

    def __init__(self):
        super().__init__(SETTINGS)

    def __enter__(self):
        small = node("small", 4, 24, rack=2)
        *sound, outside, failed = small.devices
        troubled = replace(outside, outside_user="guest"), replace(failed, healthy=False, status="ECC errors")
        nodes = [node("big1", 8, 80, 1), node("big2", 8, 80, 1), replace(small, devices=(*sound, *troubled))]
        with ExitStack() as undo:
            undo.callback(self.close)
            self.start().enter_context(pretend_agents(self.head.home, nodes, report_s=0.2))
            for spec in nodes:
                self.await_node(spec.name)
            self.users = {user: self.remote_client(user) for user in ("ann", "bob", "boss")}
            undo.pop_all()
        return self

    def link(self, user, address="/"):
        """To the manager's own port."""
        return f"https://{self.head.listen}{address}#token={self.ticket(user=user).partition('@')[0]}"

    def submit(self, user, name, gpus=1, seconds=3600, behaviour="", **more):
        program = Program(("train",), env={SECONDS: str(seconds), BEHAVIOUR: behaviour})
        request = Submit(program, name=name, devices_milli={"gpu": int(gpus * 1000)}, **more)
        return self.users[user].connection.call(request)

    @contextmanager
    def frozen(self):
        self.head.send("manager", signal.SIGSTOP)
        try:
            yield
        finally:
            self.head.send("manager", signal.SIGCONT)

    def tidy(self):
        call = self.client.connection.call
        live = self.client.jobs(states=["running", "waiting"], limit=1000)
        if live:
            self.client.kill(*live)
        for job in live:
            self.client.wait(job)
        for booking in call(ListBookings()):
            call(Unbook(booking.id))
        call(Resume(("big1", "big2", "small")))
