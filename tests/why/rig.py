"""A real manager on a clock that the test moves, driven by the real command line. Only its agents are pretended."""

import asyncio
import re
import shlex
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec
from click.testing import CliRunner
from msgspec.structs import replace

from treadle.cli import group
from treadle.client.connection import ManagerConnection
from treadle.config.load import load_settings
from treadle.manager.identity import LOCAL, Caller
from treadle.manager.leader import Manager
from treadle.manager.operations import perform
from treadle.manager.state_machine import Site
from treadle.manager.store import Store, database_at, migrations
from treadle.manager.worker_processes import WorkerProcesses
from treadle.protocol import agent
from treadle.words.answer import DRAFT

ADMIN = "boss"
START_MS = 4 * 10**12  # after any real moment, as a manager's clock never goes back


def caller(user):
    return Caller(user, LOCAL, admin=user == ADMIN)


async def _in_this_process(self, user, call, bulk, kind):
    """A worker takes a second to start. Its function and its bytes are the real ones."""
    module, _, name = call.function.partition(":")
    *_, best = getattr(import_module(module), name)(*call.arguments, b"".join([piece async for piece in bulk]))
    return msgspec.json.decode(msgspec.json.encode(best), type=kind), True


class Cluster:
    """A task runs for `durations_ms` of its job's name, or else to just short of its limit, and uses all its grace."""

    def __init__(self, files, overrides, durations_ms):
        self.files, self.overrides, self.durations_ms = files, list(overrides), durations_ms
        self.exits = {}  # by job name and node, where it is not success
        self.outlook = None  # once set, tasks run as long as it expects
        self.now_ms = START_MS
        self.nodes, self.links = {}, {}
        self.started = []  # every run
        self._loop = asyncio.Runner()
        self._stack = AsyncExitStack()

    def __enter__(self):
        self._loop.run(self._open())
        return self

    def __exit__(self, *_):
        self._loop.run(self._stack.aclose())
        self._loop.close()

    async def _open(self):
        home = Path(self._stack.enter_context(TemporaryDirectory()))
        store = Store(database_at("", home))
        self._stack.push_async_callback(store.database.aclose)
        await migrations.create(store.database)
        await store.database.become_leader()
        await store.prepare()
        self.manager = Manager(Site(self.settings(), self.settings, store, private=False), [], {})
        self.manager.now_ms = lambda: self.now_ms
        await self.manager.begin()
        self._stack.callback(asyncio.create_task(self.manager.journal.run()).cancel)
        self._stack.push_async_callback(self.manager.journal.settled)

    def settings(self):
        return load_settings(self.files, self.overrides)

    def do(self, action, *arguments):
        async def inside():
            result = action(*arguments)
            return await result if asyncio.iscoroutine(result) else result

        with patch.object(WorkerProcesses, "run", _in_this_process):
            result = self._loop.run(inside())
        running = (run for runs in self.manager.allocations.on_node.values() for run in runs.values())
        self.started += [run for run in running if not any(run is seen for seen in self.started)]
        return result

    def ask(self, user, request):
        return self.do(perform, self.manager, caller(user), request)

    def connected(self, user):
        """Within this, a `Client` reaches this manager as that user."""
        return patch.object(ManagerConnection, "call", lambda _, request, **__: self.ask(user, request))

    def type(self, user, line):
        """Runs a command line, and raises what refuses it."""
        program, *words = shlex.split(line)
        assert program == "treadle"
        with self.connected(user):
            result = CliRunner().invoke(group.treadle, words, catch_exceptions=False, env={"TREADLE_MANAGER": "x@h:1"})
        assert result.exit_code == 0, result.output
        return result.stdout

    def submit(self, user, flags):
        words = [word for flag, value in flags.items() for word in ([flag] if value is True else [flag, str(value)])]
        return self.type(user, shlex.join(["treadle", "submit", "--clean-env", *words, "true"])).strip()

    # Machines.

    def join(self, node):
        self.nodes[node.name] = node
        link = self.do(self.manager.greet, agent.Hello(node, (), "pretend", node.name, revision=agent.REVISION), "")
        link.send = lambda message: isinstance(message, agent.Rescan) and link.answered(agent.Done(message.call))
        self.links[node.name] = link

    def describe(self, node):
        self.nodes[node.name] = node
        self.do(self.manager.agents.receive, self.links[node.name], [agent.NodeChanged(node)])

    def lose(self, name):
        self.do(self.manager.agents.disconnected, self.links.pop(name))

    # Time.

    def running(self):
        return [run for run in self.started if run.finish_ms is None]

    def _exit(self, run):
        return self.exits.get((self.manager.jobs[run.attempt.job].fact.spec.name, run.node))

    def _end_ms(self, run):
        if self._exit(run):
            return run.start_ms + 100
        spec = self.manager.jobs[run.attempt.job].fact.spec
        duration_ms = self.durations_ms.get(spec.name) or (spec.time_limit_ms or 10**13) - 1
        duration_ms = self.outlook.durations_ms(spec)[run.attempt.task] if self.outlook else duration_ms
        return min(run.start_ms + duration_ms, run.kill_ms or 10**15)

    def run(self, until_ms, done=lambda: False):
        while not done():
            moments_ms = [*map(self._end_ms, self.running()), self.manager.core.wake_ms() or 10**15]
            if min(moments_ms) > until_ms:
                self.now_ms = until_ms
                return
            self.now_ms = max(self.now_ms, min(moments_ms))
            self.do(self._end_what_is_due)

    def _end_what_is_due(self):
        """All nodes are heard at once, or the order of tasks that end together would be a matter of chance."""
        happened = []
        with patch.object(self.manager, "apply", lambda *events: happened.extend(events) or []):
            for run in [run for run in self.running() if self._end_ms(run) <= self.now_ms]:
                self.manager.agents.receive(
                    self.links[run.node], [agent.Report(run.attempt, self._exit(run) or agent.Exit(0))]
                )
        self.manager.apply(*happened)

    # Remedies.

    def carry_out(self, text, job, owner, flags):
        """Does what a remedy's words say, each step as whoever may. Returns the job's id afterwards."""
        for form, what in clauses(text):
            if form == "with":
                self.overrides += what.split(" and ")
                self.type(ADMIN, "treadle reload")
            elif form.startswith("after"):
                for line in re.findall("`(.*?)`", what):
                    self.type(owner if form == "after" else ADMIN, line)
            elif form == "if":
                for words in re.split(" and (?!the rest)", what):
                    self._tend(words)
            else:
                if job != DRAFT:
                    self.type(owner, f"treadle kill --no-wait {job}")
                job = self.submit(owner, with_flags(flags, what))
        return self.submit(owner, flags) if job == DRAFT else job

    def _tend(self, words):
        if match := re.fullmatch(r"the cluster had (one|\d+) more nodes? like (\S+)", words):
            for number in range(1 if match[1] == "one" else int(match[1])):
                self.join(replace(_mended(self.nodes[match[2]]), name=f"added{number + 1}"))
        elif match := re.fullmatch("(.*) came back up", words):
            for name in match[1].split(", "):
                self.join(self.nodes[name])
        else:
            for name in re.fullmatch("all the devices of (.*) were back in use", words)[1].split(", "):
                self.describe(_mended(self.nodes[name]))


def _mended(node):
    return replace(
        node, devices=tuple(replace(each, healthy=True, draining=False, outside_user="") for each in node.devices)
    )


def clauses(text):
    return re.findall(r"(?:^.*? |, and )(if submitted with|with|after an admin runs|after|if) (.*?)(?=, and |$)", text)


def with_flags(flags, words):
    flags = dict(flags)
    for part in words.split(" and "):
        if part == "no constraint":
            flags = {flag: value for flag, value in flags.items() if flag not in ("--where", "--apart")}
        elif part.startswith("no "):
            del flags[part.removeprefix("no ")]
        else:
            flag, flags[flag] = shlex.split(part)
    return flags
