"""The manager's side of its agents: who is connected, what they report, and what follows a node's failure."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from treadle.core import events
from treadle.manager.allocations import Allocations
from treadle.manager.host_lists import follow_lists
from treadle.manager.link import Link
from treadle.manager.records import Allocation, NodeRecord
from treadle.manager.state_machine import StateMachine
from treadle.model.attributes import NODE_PREFIX, check_name
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact
from treadle.model.nodes import UNHEALTHY, NodeSpec
from treadle.protocol import agent, host
from treadle.protocol.agent import Exit, FromAgent, Hello
from treadle.protocol.errors import Unavailable
from treadle.words.amounts import duration

SLOWEST_PING_MS = 30_000
NODE_RETURN_S = 5  # a shorter absence, as when an agent restarts, is not worth a word to users
STANDBY_PING_MS = 2000  # so that agents soon leave a frozen manager


class Agents:
    """An agent says `Hello` with its full state, and is welcomed once what that changes has been stored."""

    def __init__(self, state: StateMachine) -> None:
        self._state = state
        self.links: dict[str, Link] = {}  # by node, of those that have been welcomed
        self.allocations = Allocations(state, self.links, self.disconnect)
        self.first_welcome = asyncio.Event()
        self.turn = asyncio.Lock()  # one agent is heard in each pass of the event loop, so clients are not starved
        self._registered: dict[str, tuple[Link, Hello]] = {}  # welcomed, or about to be
        self._lease_timers: dict[str, asyncio.TimerHandle] = {}  # of the nodes that are silent
        self._left_at: dict[str, float] = {}  # when each node last went out of reach
        self._cut_off_at = -math.inf
        self._lease_ms = state.site.settings.manager.lease_ms
        slowest_ms = STANDBY_PING_MS if state.site.store.database.has_standby else SLOWEST_PING_MS
        self.ping_ms = min(slowest_ms, self._lease_ms // 5)

    def begin(self) -> None:
        """No node is in reach of a new leader, and each has a whole lease in which to come back."""
        self.hang_up()
        self._state.listening_since = time.monotonic()
        nodes = list(self._state.records(NodeFact))
        self._state.apply(*map(events.NodeDown, nodes))
        self._left_at = dict.fromkeys(nodes, time.monotonic())
        for node in nodes:
            self._start_lease_timer(node, time.monotonic())

    def hang_up(self) -> None:
        for node in {*self._registered, *self._lease_timers}:
            self._forget(node)

    # Connecting.

    def check(self, hello: Hello) -> None:
        """Raises Refused if the agent has no place here."""
        state, node = self._state, hello.node.name
        check_name(node, "node name")
        if hello.cluster == state.counters.cluster and hello.epoch > state.counters.epoch:
            raise Refused("this manager's store is older than one that the node has known; use `treadle restore`")
        if state.site.private:
            return
        # A second agent would be sent the tasks that the first runs.
        record = state.records(NodeRecord).get(node)
        advice = "give this one another node.name, and join it with a new ticket"
        if node in self._registered:
            link, first = self._registered[node]
            if first.installation and (first.installation, first.boot) != (hello.installation, hello.boot):
                link.send(agent.Rescan(0))  # if that machine has restarted, this ends the link
                raise Refused(f"another agent is connected as {node}; {advice}")
        elif record and record.installation not in ("", hello.installation) and self._running_on(node):
            raise Refused(
                f"{node} has tasks under another agent, which may still run them; {advice}, or if that one is gone for"
                f" good, use `treadle remove --force {node}` first"
            )

    def register(self, hello: Hello, peer_address: str) -> Link:
        """Takes the full report of an agent that has passed `check`."""
        state, node = self._state, hello.node.name
        self._forget(node)
        link = Link(node, hello.revision)
        link.containers = {report.attempt for report in hello.containers if not report.exit}
        link.problems = hello.problems
        self._registered[node] = (link, hello)
        before = state.records(NodeRecord).get(node)
        if state.read_only_reason:  # nothing can be stored, but what runs need not die for that
            self._welcome(link, before.lease_ms if before else self._lease_ms)
            return link

        state.journal.then(partial(self._welcome, link, self._lease_ms, self._running_on(node)))

        lease_ms = max(self._lease_ms, before.lease_ms if before else 0)  # until it shows that it has the new one
        counts = before.device_counts if before else {}
        address = hello.address or peer_address
        state.keep(NodeRecord(node, hello.isolation, address, lease_ms, counts, hello.installation, is_remote(hello)))
        for step in hello.ended_steps:
            self.allocations.step_ended(node, step)
        ended = [event for report in hello.containers for event in self.allocations.take_report(node, report)]
        ended += self._missing_since_backup(link)
        ran_ms = {report.attempt: report.ran_ms for report in hello.containers}
        ran = [
            events.Ran(attempt.job, attempt.task, attempt.number, so_far_ms)
            for attempt in self.allocations.on_node[node]
            if (so_far_ms := ran_ms.get(attempt, 0)) is not None
        ]
        came_up = self._node_up(hello.node, hello)
        short = self._drain_if_short(hello.node)
        listed = follow_lists(state.site.settings, node, address, self._drain_after(node, short))
        state.apply(*short, *ended, *ran, came_up, *listed)
        return link

    def follow_host_lists(self) -> None:
        state, changes = self._state, list[events.Event]()
        for node, fact in state.records(NodeFact).items():
            changes += follow_lists(state.site.settings, node, state.records(NodeRecord)[node].address, fact.drain)
        if changes:
            state.apply(*changes)

    def _missing_since_backup(self, link: Link) -> list[events.Event]:
        """Ends the restored allocations that the node no longer has. To launch them would run them twice."""
        ended = []
        for allocation in self._running_on(link.node):
            if allocation.backed_up_ms and allocation.attempt not in link.containers:
                ago_ms = self._state.now_ms() - allocation.backed_up_ms
                unseen = Exit(None, "ended unseen, after the backup", "node_failure", ago_ms)
                ended += self.allocations.end(allocation, unseen)
        return ended

    def _welcome(self, link: Link, lease_ms: int, allocations: Sequence[Allocation] = ()) -> None:
        state = self._state
        if not link.open or not state.is_leader():
            self.disconnected(link)
            return
        self.links[link.node] = link
        self.first_welcome.set()
        fact = state.records(NodeFact).get(link.node)
        drained = fact is not None and fact.drain is not None
        abandoned = tuple(sorted(link.containers - self.allocations.on_node[link.node].keys()))
        link.containers.difference_update(abandoned)
        cluster, epoch, site = state.counters.cluster, state.counters.epoch, state.site
        managers = len(site.address.urls) if site.address and site.store.database.has_standby else 1
        sure_ms = state.clock.sure_ms()
        link.send(agent.Welcome(cluster, epoch, lease_ms, self.ping_ms, drained, abandoned, managers, sure_ms))
        for extension in state.extensions.values():
            extension.node_connected(link.node)
        for allocation in allocations:
            self.allocations.catch_up(allocation)

    # While connected.

    def receive(self, link: Link, messages: Iterable[FromAgent]) -> None:
        if not link.open:
            return
        state, node = self._state, link.node
        link.heard = time.monotonic()
        happened: list[events.Event] = []
        for message in messages:
            match message:
                case agent.OutputChunk() | agent.LogListing() | agent.Done():
                    link.answered(message)
                case agent.Ping(number) if state.is_leader():
                    link.send(agent.Pong(number))
                    if not state.read_only_reason:
                        state.keep(replace(state.records(NodeRecord)[node], lease_ms=self._lease_ms))
                case _ if state.read_only_reason:
                    pass  # its next `Hello` will say it again
                case agent.Report():
                    happened += self.allocations.take_report(node, message)
                case agent.StepEnded():
                    self.allocations.step_ended(node, message)
                case agent.ExtensionMessage(body, name) if name in state.extensions:
                    state.extensions[name].receive(node, body)
                case agent.Leaving():
                    link.leaving = True
                    happened.append(events.NodeDown(node))
                case agent.NodeChanged(spec, problems) if spec.name == node and not link.leaving:
                    link.problems = problems
                    happened += [*self._drain_if_short(spec), self._node_up(spec, self._registered[node][1])]
                case agent.Unfit(reason) if not self._stays_drained(node, happened):
                    happened.append(events.DrainNode(node, reason))
                case agent.Health(complaint) if not self._stays_drained(node, happened):
                    drain = UNHEALTHY + complaint if complaint else None
                    if drain != self._drain_after(node, happened):
                        happened.append(events.DrainNode(node, drain))
        if happened:
            state.apply(*happened)

    def _drain_after(self, node: str, happened: list[events.Event]) -> str | None:
        reasons = [event.reason for event in happened if isinstance(event, events.DrainNode)]
        known = self._state.records(NodeFact).get(node)
        return reasons[-1] if reasons else known.drain if known else None

    def _stays_drained(self, node: str, happened: list[events.Event]) -> bool:
        """Whether it is drained for a reason that a health script cannot take back."""
        drain = self._drain_after(node, happened)
        return drain is not None and not drain.startswith(UNHEALTHY)

    def _node_up(self, spec: NodeSpec, hello: Hello) -> events.NodeUp:
        state = self._state
        record = state.records(NodeRecord)[spec.name]
        state.keep(replace(record, device_counts=dict(Counter(record.device_counts) | count_devices(spec))))
        attributes = tuple(replace(attribute, prefix=NODE_PREFIX) for attribute in spec.attributes)
        spec = replace(spec, attributes=attributes, only_user="" if state.site.private else hello.only_user or "")
        for extension in state.extensions.values():
            spec = extension.describe_node(spec)
        return events.NodeUp(spec)

    def shortfall(self, spec: NodeSpec) -> str:
        """Says which devices the node has had, and lacks now."""
        if self._state.site.private:
            return ""
        had, has = self._state.records(NodeRecord)[spec.name].device_counts, count_devices(spec)
        short = [f"{has[kind]} of its {count} {kind}" for kind, count in had.items() if has[kind] < count]
        return f"it came back with {' and '.join(short)}" if short else ""

    def _drain_if_short(self, spec: NodeSpec) -> list[events.Event]:
        known = self._state.records(NodeFact).get(spec.name)
        # If tasks still run there, the machine has not restarted, and a plugin with problems may only be slow.
        passing = self._registered[spec.name][0].problems and self._running_on(spec.name)
        shortfall = self.shortfall(spec) if known and not self._stays_drained(spec.name, []) and not passing else ""
        return [events.DrainNode(spec.name, shortfall)] if shortfall else []

    async def rescan(self, node: str) -> None:
        """Asks the node, if it is in reach, to scan its devices. A drained one does not do so by itself."""
        with suppress(KeyError, Unavailable):
            await self.links[node].call(agent.Rescan)

    def absent_s(self, node: str) -> float:
        """For how long it has been out of this leader's reach."""
        return 0 if node in self.links else time.monotonic() - self._left_at.get(node, -math.inf)

    def is_connected(self, node: str) -> bool:
        return node in self._registered

    # Leaving.

    def disconnected(self, link: Link) -> None:
        if link.open:
            self._forget(link.node)
            if not self._state.read_only_reason:
                self._start_lease_timer(link.node, link.heard)
                self._state.apply(events.NodeDown(link.node))

    def disconnect(self, node: str) -> None:
        if node in self._registered:
            self.disconnected(self._registered[node][0])

    def remove(self, node: str) -> None:
        self._forget(node)
        ended: list[events.Event] = []
        lost = f"was lost when node {node} was removed"
        for allocation in self._running_on(node):
            # No lease would stop one that keeps running, should its node be on after all, so it is not tried again.
            exit = Exit(None, lost, "node_failure" if self._holds_lease(allocation) else "exited")
            ended += self.allocations.end(allocation, exit)
        self._state.apply_or_raise(events.NodeDown(node), *ended, events.RemoveNode(node))
        self._state.drop(NodeRecord, node)

    def _forget(self, node: str) -> None:
        if self.links.pop(node, None):
            self._left_at[node] = time.monotonic()
        if registered := self._registered.pop(node, None):
            registered[0].close()
        if timer := self._lease_timers.pop(node, None):
            timer.cancel()

    def _start_lease_timer(self, node: str, since: float) -> None:
        """Gives the node's tasks up as lost after a lease and a margin. Only time when the manager listened counts."""
        state, loop = self._state, asyncio.get_running_loop()
        margin_ms = state.site.settings.manager.margin_ms
        silence_ms = state.records(NodeRecord)[node].lease_ms + margin_ms

        def expired() -> None:
            if state.listening_since > since:
                self._start_lease_timer(node, state.listening_since)
            elif not self._give_up(node, silence_ms):
                self._lease_timers[node] = loop.call_later(margin_ms / 1000, expired)

        self._lease_timers[node] = loop.call_later(since + silence_ms / 1000 - time.monotonic(), expired)

    def _give_up(self, node: str, silence_ms: int) -> bool:
        """Ends the tasks that the node has frozen, now that its lease is over. Returns whether it holds no others."""
        state, leased = self._state, list(filter(self._holds_lease, self._running_on(node)))
        if leased and (not state.is_leader() or self._was_cut_off()):
            leased = [allocation for allocation in leased if allocation.kill_ms is not None and state.is_leader()]
        lost = Exit(None, f"was lost when node {node} was silent for {duration(silence_ms)}", "node_failure")
        if leased:
            state.apply(*[event for allocation in leased for event in self.allocations.end(allocation, lost)])
        return not self._running_on(node)

    def _was_cut_off(self) -> bool:
        """Whether the manager has lately had no other machine in reach. The fault may then be its own."""
        records, now = self._state.records(NodeRecord), time.monotonic()
        silent = sum(records[node].remote and bool(self.allocations.on_node[node]) for node in self._lease_timers)
        if not self.links or (silent > len(self.links) and not any(records[node].remote for node in self.links)):
            self._cut_off_at = now
        return now - self._cut_off_at < 1.5 * self._state.site.settings.manager.margin_ms / 1000

    def _running_on(self, node: str) -> list[Allocation]:
        return list(self.allocations.on_node[node].values())

    def _holds_lease(self, allocation: Allocation) -> bool:
        return not self._state.jobs[allocation.attempt.job].submission.program.keep_running


def is_remote(hello: Hello) -> bool:
    """Whether the agent is on another machine than the manager."""
    return hello.boot not in ("", host.boot_id())


def count_devices(spec: NodeSpec) -> Counter[str]:
    return Counter(device.kind for device in spec.devices)
