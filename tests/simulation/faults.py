"""What goes wrong. Each method that takes an `rng` is a step of a scenario, and puts its fault right in the end."""

import asyncio
from contextlib import contextmanager
from signal import SIGCONT, SIGSTOP

from tests.simulation.clock import timeline
from tests.simulation.cluster import LEASE_S, MARGIN_S, Node
from tests.simulation.history import Period

YEAR_S = 365 * 86_400
# A blink, part of a lease, about a lease, about when a node is given up, and far longer.
DURATIONS_S = ((0, 1), (0, 1), (1, 15), (1, 15), (20, 35), (LEASE_S, LEASE_S + MARGIN_S + 5), (50, 70), (120, 200))


class Faults:
    OUTAGES = ("manager_crash", "manager_pause", "head_power", "database_outage", "head_disk_full")
    STEPS = (
        *OUTAGES,
        *("agent_crash", "agent_pause", "node_power", "node_disk_full", "node_defect", "copied_key"),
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

    def _node(self, rng):
        node = rng.choice(self._cluster.nodes)
        return node, self._history.absences[node.node_name], self._history.upheavals[node.node_name]

    async def manager_crash(self, rng):
        with _killed(self._cluster.manager):
            await self._endure(rng, "the manager is dead")

    async def manager_pause(self, rng):
        with _paused(self._cluster.manager):
            await self._endure(rng, "the manager is paused")

    async def head_power(self, rng):
        if self._cluster.head.on:
            with _powered_off(self._cluster.manager):
                await self._endure(rng, "the manager's machine is off")

    async def database_outage(self, rng):
        self._cluster.database_outages += 1
        self._cluster.database_went.set()
        await self._endure(rng, "the database is away")
        self._cluster.database_outages -= 1
        if not self._cluster.database_outages:
            self._cluster.database_went.clear()

    async def head_disk_full(self, rng):
        with _raised(self._cluster.head, "disk_full", 1):
            await self._endure(rng, "the manager's disk is full")

    async def agent_crash(self, rng):
        node, absences, _ = self._node(rng)
        with _killed(node.agent):
            await self._endure(rng, f"{node}'s agent is dead", absences)

    async def agent_pause(self, rng):
        node, absences, _ = self._node(rng)
        with _paused(node.agent):
            await self._endure(rng, f"{node}'s agent is paused", absences)

    async def node_power(self, rng):
        node, absences, upheavals = self._node(rng)
        if node.on:
            with _powered_off(node.agent):
                await self._endure(rng, f"{node} is off", absences, upheavals)

    async def node_disk_full(self, rng):
        node, *_ = self._node(rng)
        with _raised(node, "disk_full", 1):
            await self._endure(rng, f"{node}'s disk is full", self._history.defects)

    async def node_defect(self, rng):
        """The first node is spared, so that the blame is never the job's."""
        node = rng.choice(self._cluster.nodes[1:])
        node.defect = rng.choice(("no mount", "no fork"))
        await self._endure(rng, f"nothing can start on {node}: {node.defect}", self._history.defects)
        node.defect = None

    async def copied_key(self, rng):
        """Another machine, as if made from the same image, runs an agent for a while."""
        node, absences, upheavals = self._node(rng)
        twin = Node(self._cluster, node.node_name, host=f"{node}-twin{len(self._cluster.twins)}")
        self._cluster.twins.append(twin)
        twin.key = node.key
        twin.boot()
        twin.agent.start()
        await self._endure(rng, f"{twin} has a copy of {node}'s key", absences, upheavals)
        twin.lose_power()

    async def partition(self, rng):
        (node, absences, _), head, network = self._node(rng), self._cluster.head, self._cluster.network
        ways = rng.choice(([(node, head)], [(head, node)], [(node, head), (head, node)]))
        network.cuts.update(ways)
        await self._endure(rng, "nothing passes " + " or ".join(f"from {a} to {b}" for a, b in ways), absences)
        for way in ways:
            network.heal(*way)

    async def slow_network(self, rng):
        (node, absences, _), delay_s = self._node(rng), rng.choice((0.25, 1, 4))
        self._cluster.network.delays_s[node] += delay_s
        await self._endure(rng, f"messages to and from {node} take {delay_s} s", absences)
        self._cluster.network.delays_s[node] -= delay_s

    async def clock_jump(self, rng):
        """As often as not, the daemon starts while the clock is wrong."""
        service = rng.choice((self._cluster.manager, rng.choice(self._cluster.nodes).agent))
        jump_s = rng.choice((-1, 1)) * rng.choice((3600, YEAR_S, YEAR_S))
        with _raised(service.machine, "clock_error_s", jump_s):
            if rng.random() < 0.5:
                service.kill()
                service.start()
            await self._endure(rng, f"{service.machine}'s clock is out by {jump_s:,} s", self._history.wrong_clocks)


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
def _powered_off(service):
    service.machine.lose_power()
    yield
    service.machine.boot()
    service.start()


@contextmanager
def _raised(machine, name, amount):
    vars(machine)[name] += amount
    yield
    vars(machine)[name] -= amount
