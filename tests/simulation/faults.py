"""What goes wrong. Each method that takes an `rng` is a step of a scenario, and puts its fault right in the end."""

import asyncio
from contextlib import ExitStack, contextmanager, suppress
from signal import SIGCONT, SIGSTOP

from tests.simulation.clock import timeline
from tests.simulation.cluster import LEASE_S, LOCAL_SOCKET, MARGIN_S, Agent
from tests.simulation.history import Period

YEAR_S = 365 * 86_400
SHUTDOWN_S = 90  # for which systemd waits for a daemon
# A blink, part of a lease, about a lease, about when a node is given up, and far longer.
DURATIONS_S = ((0, 1), (0, 1), (1, 15), (1, 15), (20, 35), (LEASE_S, LEASE_S + MARGIN_S + 5), (50, 70), (120, 200))


class Faults:
    OUTAGES = ("manager_crash", "manager_pause", "head_power", "database_outage", "head_disk_full")
    STEPS = (
        *OUTAGES,
        *("agent_crash", "agent_pause", "node_power", "node_shutdown", "node_disk_full", "node_defect", "copied_key"),
        *("partition", "slow_network", "clock_jump"),
    )

    def __init__(self, cluster, history):
        self._cluster = cluster
        self._history = history

    async def _endure(self, rng, what, *periods):
        """Waits while the fault lasts, and adds its period to those lists."""
        duration_s = rng.uniform(*rng.choice(DURATIONS_S))
        timeline.note(f"FAULT for {duration_s:.1f} s: {what}")
        for each in (self._history.faults, *periods):
            each.append(Period(timeline.now, timeline.now + duration_s))
        await asyncio.sleep(duration_s)
        timeline.note(f"over: {what}")

    # Daemons.

    async def manager_crash(self, rng):
        manager = rng.choice(self._cluster.managers)
        with _killed(manager):
            await self._endure(rng, f"the manager on {manager.machine} is dead")

    async def manager_pause(self, rng):
        manager = rng.choice(self._cluster.managers)
        with _paused(manager):
            await self._endure(rng, f"the manager on {manager.machine} is paused", self._history.pauses)

    async def agent_crash(self, rng):
        """As often as not, it dies in the midst of starting, stopping, freezing or thawing a task."""
        agent = rng.choice(self._cluster.agents)
        if rng.random() < 0.5 and agent.running:
            died = asyncio.Event()
            agent.process.calls_left = rng.randrange(30)
            agent.process.on_exit.append(died.set)
            with suppress(TimeoutError):
                await asyncio.wait_for(died.wait(), 60)
        with _killed(agent):
            await self._endure(rng, f"{agent.node}'s agent is dead", self._history.absences[agent.node])

    async def agent_pause(self, rng):
        agent = rng.choice(self._cluster.agents)
        with _paused(agent):
            await self._endure(rng, f"{agent.node}'s agent is paused", self._history.absences[agent.node])

    # Machines.

    async def head_power(self, rng):
        await self._power_cut(rng, rng.choice(self._cluster.managers).machine)

    async def node_power(self, rng):
        await self._power_cut(rng, rng.choice(self._cluster.agents).machine)

    async def node_shutdown(self, rng):
        agent = rng.choice(self._cluster.agents)
        if agent.running and not agent.machine.shutting_down:
            timeline.note(f"{agent.machine} shuts down")
            agent.machine.shutting_down, period = True, Period(timeline.now)
            self._history.upheavals[agent.node].append(period)
            agent.process.loop.call_soon(agent.task.cancel)
            while agent.running and timeline.now < period.start + SHUTDOWN_S:
                await asyncio.sleep(1)
            period.end = timeline.now
            await self._power_cut(rng, agent.machine)

    async def _power_cut(self, rng, machine):
        if machine.on:
            machine.lose_power()
            periods = self._history.absences[machine.name], self._history.upheavals[machine.name]
            await self._endure(rng, f"{machine} is off", *periods)
            machine.boot()

    async def head_disk_full(self, rng):
        await self._fill(rng, rng.choice(self._cluster.managers).machine)

    async def node_disk_full(self, rng):
        await self._fill(rng, rng.choice(self._cluster.agents).machine)

    async def _fill(self, rng, machine):
        self._history.closed.add(machine.name)  # by itself, when its launches fail
        is_node = any(agent.machine is machine for agent in self._cluster.agents)
        with _raised(machine, "disk_full"), _raised(machine, "reserve_spent", int(rng.random() < 0.7)):
            await self._endure(rng, f"{machine}'s disk is full", self._history.defects if is_node else [])

    async def node_defect(self, rng):
        """The first node is spared, so that the blame is never the job's."""
        if others := self._cluster.agents[1:]:
            machine = rng.choice(others).machine
            machine.defect = rng.choice(("no mount", "no fork"))
            await self._endure(rng, f"nothing can start on {machine}: {machine.defect}", self._history.defects)
            machine.defect = None

    async def clock_jump(self, rng):
        """As often as not, the daemon starts while the clock is wrong. No two clocks are wrong alike."""
        service = rng.choice(rng.choice((self._cluster.managers, self._cluster.agents)))
        jump_s = rng.choice((-1, 1)) * round(rng.choice((3600, YEAR_S, YEAR_S)) * rng.uniform(1, 2))
        with _raised(service.machine, "clock_error_s", jump_s):
            if rng.random() < 0.5:
                service.kill()
                service.start()
            await self._endure(rng, f"{service.machine}'s clock is out by {jump_s:,} s", self._history.wrong_clocks)

    async def copied_key(self, rng):
        """Another machine, as if made from the same image, runs an agent for a while."""
        if agent := self._remote_agent(rng):
            twin = self._cluster.machine(f"{agent.node}-twin{len(self._cluster.machines)}")
            Agent(self._cluster, twin, agent.node, agent.key)
            twin.boot()
            periods = self._history.absences[agent.node], self._history.upheavals[agent.node]
            await self._endure(rng, f"{twin} has a copy of {agent.node}'s key", *periods)
            twin.lose_power()

    # What lies between them.

    async def database_outage(self, rng):
        heads = [manager.machine for manager in self._cluster.managers]
        heads = rng.choice((heads, [rng.choice(heads)]))
        with ExitStack() as stack:
            for head in heads:
                stack.enter_context(_raised(head, "database_outages"))
            await self._endure(rng, f"the database does not answer {heads}")

    async def partition(self, rng):
        if agent := self._remote_agent(rng):
            node, head = agent.machine, rng.choice(self._cluster.managers).machine
            ways = rng.choice(([(node, head)], [(head, node)], [(node, head), (head, node)]))
            self._cluster.network.cuts.update(ways)
            what = " or ".join(f"from {source} to {target}" for source, target in ways)
            await self._endure(rng, f"nothing passes {what}", self._history.absences[agent.node])
            for way in ways:
                self._cluster.network.heal(*way)

    async def slow_network(self, rng):
        if agent := self._remote_agent(rng):
            with _raised(agent.machine, "delay_s", delay_s := rng.choice((0.25, 1, 4))):
                await self._endure(rng, f"{agent.node}'s messages take {delay_s} s", self._history.absences[agent.node])

    def _remote_agent(self, rng):
        agents = [agent for agent in self._cluster.agents if agent.key != LOCAL_SOCKET]
        return rng.choice(agents) if agents else None


@contextmanager
def _killed(service):
    service.hold_down()
    yield
    service.let_up()


@contextmanager
def _paused(service):
    process = service.process
    process.signal(SIGSTOP)
    yield
    process.signal(SIGCONT)


@contextmanager
def _raised(machine, name, amount=1):
    vars(machine)[name] += amount
    yield
    vars(machine)[name] -= amount
