"""Agents that speak the real protocol, and only pretend to run what they are given."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count

from aiohttp import ClientSession

from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.protocol import agent
from treadle.protocol.address import ManagerAddress
from treadle.protocol.dial import open_session
from treadle.protocol.program import Program, Usage

# A job says in its variables how it is to behave.
SECONDS = "TREADLE_DEMO_SECONDS"
BEHAVIOUR = "TREADLE_DEMO_BEHAVIOUR"  # 'fails', 'idles', or neither

LINE_S = 2
TERMINATED = 143
PORT = 20_000

HeadStart = Callable[[agent.Attempt], int]  # how many milliseconds a task had run before it was launched here


class FakeTask:
    """A task that only pretends to run. Its output and usage are computed from its age, when they are asked for."""

    def __init__(self, attempt: agent.Attempt, program: Program, size: Resources, port: int | None = None) -> None:
        self.attempt, self.program, self.size, self.port = attempt, program, size, port
        self.lifetime_s = int(program.env.get(SECONDS, 10))
        self.behaviour = program.env.get(BEHAVIOUR, "")
        self.exit: agent.Exit | None = None
        self.head_start_ms = 0
        self._began = time.monotonic()
        self._ended: float | None = None
        self._effort = random.uniform(0.55, 0.97)

    def run_its_course(self) -> None:
        self.exit, self._ended = agent.Exit(int(self.behaviour == "fails")), self._began + self.lifetime_s

    def stop(self) -> None:
        self.exit, self._ended = agent.Exit(TERMINATED), time.monotonic()

    def report(self) -> agent.Report:
        size, age_ms = self.size, int(self._age_s() * 1000) + self.head_start_ms
        effort = 0 if self.behaviour == "idles" else self._effort
        usage = Usage(
            peak_memory_mib=int(size.memory_mib * self._effort * 0.8),
            cpu_ms=int(age_ms * size.cpu_milli / 1000 * effort * 0.7),
            gpu_percent=100 * effort if size.named_milli else None,
            gpu_idle_ms=age_ms if self.behaviour == "idles" and size.named_milli else 0,
        )
        return agent.Report(self.attempt, self.exit, self.port, usage)

    def output(self) -> bytes:
        lines = [f"This is a demo: `{' '.join(self.program.argv)}` is not really running."]
        for step in range(0 if self.behaviour == "idles" else int(self._age_s() / LINE_S)):
            lines.append(f"step {50 * (step + 1):>6}   loss {0.4 + 9 * self._effort / (step + 3):.4f}")
        if self.exit and self.exit.code == 1:
            lines.append("RuntimeError: the loss is NaN")
        return "".join(f"{line}\n" for line in lines).encode()

    def _age_s(self) -> float:
        return (self._ended or time.monotonic()) - self._began


def hello(node: NodeSpec) -> agent.Hello:
    return agent.Hello(node, (), isolation="pretend", address=node.name, revision=agent.REVISION)


class FakeAgent:
    """One node's link to the manager."""

    def __init__(self, node: NodeSpec, report_s: float, head_start_ms: HeadStart) -> None:
        self._node = node
        self._report_s = report_s
        self._head_start_ms = head_start_ms
        self._tasks: dict[agent.Attempt, FakeTask] = {}
        self._running: dict[agent.Attempt, asyncio.Task[None]] = {}
        self._background = asyncio.TaskGroup()
        self._send_bytes: Callable[[bytes], Awaitable[None]]

    async def run(self, session: ClientSession) -> None:
        async with session.ws_connect(agent.LINK_PATH, max_msg_size=0) as socket, self._background:
            self._send_bytes = socket.send_bytes
            await self._send(hello(self._node))
            async for frame in socket:
                for message in agent.decode_from_manager(frame.data):
                    await self._handle(message)

    async def _handle(self, message: agent.FromManager) -> None:
        match message:
            case agent.Welcome():
                self._background.create_task(self._heartbeat(min(self._report_s, message.ping_ms / 1000)))
            case agent.Launch(attempt) if attempt not in self._tasks:
                self._tasks[attempt] = task = FakeTask(
                    attempt, message.program, message.size, PORT if message.port_variables else None
                )
                task.head_start_ms = self._head_start_ms(attempt)
                self._running[attempt] = self._background.create_task(self._live(task))
                await self._send(task.report())
            case agent.Stop(attempt) if attempt in self._running:
                self._running.pop(attempt).cancel()
                self._tasks[attempt].stop()
                await self._send(self._tasks[attempt].report())
            case agent.Stop(attempt) if attempt not in self._tasks:
                await self._send(agent.Report(attempt, agent.Exit(None)))
            case agent.Read() if message.attempt in self._tasks:
                self._background.create_task(self._read(self._tasks[message.attempt], message))
            case agent.Read(call):
                await self._send(
                    agent.OutputChunk(call, b"This is a demo: the made-up past has no output.\n", ended=True)
                )
            case agent.Rescan(call):
                await self._send(agent.Done(call))
            case agent.Call(call):
                await self._send(agent.Done(call, "nothing really runs in the demo"))

    async def _heartbeat(self, interval_s: float) -> None:
        for number in count():
            await asyncio.sleep(interval_s * random.uniform(0.5, 1))
            await self._send(*(self._tasks[attempt].report() for attempt in self._running), agent.Ping(number))

    async def _live(self, task: FakeTask) -> None:
        await asyncio.sleep(task.lifetime_s)
        del self._running[task.attempt]
        task.run_its_course()
        await self._send(task.report())

    async def _read(self, task: FakeTask, read: agent.Read) -> None:
        if read.wait_ms and not task.exit and len(task.output()) <= read.stdout_offset:
            await asyncio.sleep(LINE_S / 2)
        rest = task.output()[read.stdout_offset :]
        ended = task.exit is not None and len(rest) <= read.most_bytes
        await self._send(agent.OutputChunk(read.call, rest[: read.most_bytes], ended=ended))

    async def _send(self, *messages: agent.FromAgent) -> None:
        with suppress(ConnectionError):
            await self._send_bytes(agent.encode(messages))


async def pretend(
    address: ManagerAddress, nodes: Sequence[NodeSpec], head_start_ms: HeadStart, report_s: float = 3
) -> None:
    """Runs a fake agent for each of these nodes, until cancelled."""
    async with open_session(address, address.urls[0]) as session, asyncio.TaskGroup() as agents:
        for node in nodes:
            agents.create_task(FakeAgent(node, report_s, head_start_ms).run(session))
            await asyncio.sleep(0.001)  # thousands at once would time out
