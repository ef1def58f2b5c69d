"""Keeps what the agents run in step with what the core has decided."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core import decisions, events
from treadle.manager.clock import wall_ms
from treadle.manager.job import Job
from treadle.manager.launches import launches
from treadle.manager.link import Link
from treadle.manager.records import NodeRecord, Run
from treadle.manager.silence import Silences
from treadle.model.attributes import NODE_PREFIX, check_name
from treadle.model.errors import Refused
from treadle.model.facts import NodeFact, StopCause
from treadle.model.nodes import NodeSpec
from treadle.protocol import agent, host
from treadle.protocol.agent import Attempt, Exit, FromAgent, Hello, Message, Report
from treadle.protocol.errors import Unavailable
from treadle.words.amounts import duration

if TYPE_CHECKING:
    from treadle.manager.leader import Manager

SLOWEST_PING_MS = 30_000
CLOCKS_AGREE_MS = 60_000
STANDBY_PING_MS = 2000  # so that agents soon leave a frozen manager

_STOPPED: dict[StopCause, str] = {
    "killed": "killed",
    "preempted": "preempted",
    "timeout": "reached its time limit",
    "drained": "its node was drained",
    "device": "its device failed",
    "gang": "stopped with the rest of its gang",
}
_WARNED: dict[StopCause | None, str] = {
    "preempted": "was warned of a preemption",
    "timeout": "was warned of its time limit",
    "drained": "was warned to leave its node",
}


class Agents:
    def __init__(self, manager: "Manager") -> None:
        self._manager = manager
        self.running: defaultdict[str, dict[Attempt, Run]] = defaultdict(dict)  # by node
        self.links: dict[str, Link] = {}  # that have been welcomed
        self.first_welcome = asyncio.Event()
        self.turn = asyncio.Lock()  # one is heard in each pass of the loop, so that a crowd holds no client up
        self._greeted: dict[str, tuple[Link, Hello]] = {}  # welcomed, or about to be
        self.silences = Silences(self._give_up)
        self._cut_off_at = -math.inf
        self._clock_leads_ms: dict[str, int] = {}  # by node on another machine: its wall clock, less our monotonic one
        self._lease_ms = manager.site.settings.manager.lease_ms
        slowest_ms = STANDBY_PING_MS if manager.site.store.database.has_standby else SLOWEST_PING_MS
        self.ping_ms = min(slowest_ms, self._lease_ms // 5)
        for job in manager.jobs.values():
            for run in job.latest.values():
                if run.finish_ms is None:
                    self.running[run.node][run.attempt] = run

    def begin(self) -> None:
        """No node is in reach of a new manager, and each has a whole lease in which to come back."""
        self.hang_up()
        self.silences.count_afresh()
        nodes = list(self._manager.records(NodeFact))
        self._manager.apply(*map(events.NodeDown, nodes))
        for node in nodes:
            self._time_silence(node, time.monotonic())

    def hang_up(self) -> None:
        for node in {*self._greeted, *self.silences}:
            self._forget(node)

    # From the core.

    def carry_out(self, decided: Iterable[decisions.Decision]) -> None:
        manager = self._manager
        started: dict[Job, list[Run]] = {}
        for decision in decided:
            if isinstance(decision, decisions.Grant):
                attempt = Attempt(decision.job, decision.task, decision.attempt)
                devices = tuple([(device.kind, device.id) for device in decision.devices])
                run = Run(attempt, decision.node, decision.size, devices, manager.handled_ms)
                run.queue = manager.jobs[decision.job].fact.queue
                self.running[run.node][attempt] = run
                manager.jobs[decision.job].add_run(run)
                started.setdefault(manager.jobs[decision.job], []).append(run)
                if manager.jobs[decision.job].fact.spec.open:
                    manager.extension.granted(run)
            elif isinstance(decision, decisions.WarnTask | decisions.StopTask):
                run = self.running[decision.node][Attempt(decision.job, decision.task, decision.attempt)]
                if isinstance(decision, decisions.WarnTask):
                    run.earlier_warnings += run.warned
                    run.warned = True
                else:
                    run.kill_ms = manager.handled_ms + decision.grace_ms
                    run.message = _STOPPED.get(decision.cause, "")
                manager.journal.then(partial(self._send, run.node, self._orders(run)))
            else:
                continue
            manager.journal.batch.put_run(run)
        for job, runs in started.items():
            manager.journal.then(partial(self.launch, job, runs))

    def drain_changed(self, fact: NodeFact) -> None:
        self._manager.journal.then(partial(self._send, fact.key, [agent.Drained(fact.drain is not None)]))

    def _orders(self, run: Run) -> list[Message]:
        orders: list[Message] = [agent.Warn(run.attempt, run.earlier_warnings)] if run.warned else []
        if run.kill_ms is not None:
            orders.append(agent.Stop(run.attempt, max(0, run.kill_ms - self._manager.handled_ms)))
        return orders

    def launch(self, job: Job, runs: Sequence[Run]) -> None:
        manager = self._manager
        due = [run for run in runs if run.finish_ms is None and run.kill_ms is None]
        if not manager.in_charge():  # if that passes, each agent's next `Hello` brings it up again
            for run in due:
                self.disconnect(run.node)
        elif due:
            made: Iterable[tuple[Run, agent.Launch | None]] = (
                zip(due, map(manager.extension.launch, due), strict=True)
                if job.fact.spec.open
                else launches(job, due, manager.records(NodeRecord), manager.counters.epoch)
            )
            for run, launch in made:
                if launch and (link := self.links.get(run.node)) and run.attempt not in link.containers:
                    self._launch(link, run, launch)
            job.announce()

    def _launch(self, link: Link, run: Run, launch: agent.Launch) -> None:
        try:
            link.send(launch)
        except Refused as error:
            self._manager.apply(*self._end(run, Exit(None, f"could not start: {error}")))
        else:
            link.containers.add(run.attempt)

    def _send(self, node: str, messages: Iterable[Message]) -> None:
        if link := self.links.get(node):
            for message in messages:
                link.send(message)

    # From the agents.

    def greet(self, hello: Hello, peer_address: str) -> Link:
        """Takes an agent's full report. Raises Refused if it has no place here."""
        manager, node = self._manager, hello.node.name
        check_name(node, "node name")
        if hello.cluster == manager.counters.cluster and hello.epoch > manager.counters.epoch:
            raise Refused("this manager's store is older than one that the node has known; use `treadle restore`")
        if not manager.site.private:
            self._refuse_a_copy(hello)
        remote = hello.boot not in ("", host.boot_id())
        if remote:
            self._clock_leads_ms[node] = hello.wall_ms - time.monotonic_ns() // 10**6
            manager.follow_wall_clock()
        self._forget(node)
        link = Link(node)
        link.containers = {report.attempt for report in hello.containers if not report.exit}
        link.problems = hello.problems
        self._greeted[node] = (link, hello)
        before = manager.records(NodeRecord).get(node)
        if manager.read_only_reason:  # nothing can be stored, but what runs need not die for that
            self._welcome(link, before.lease_ms if before else self._lease_ms)
            return link

        unfinished = list(self.running[node].values())
        manager.journal.then(partial(self._welcome, link, self._lease_ms, unfinished))

        lease_ms = max(self._lease_ms, before.lease_ms if before else 0)  # until it shows that it has the new one
        counts = before.device_counts if before else {}
        address = hello.address or peer_address
        manager.keep(NodeRecord(node, hello.isolation, address, lease_ms, counts, hello.installation, remote))
        ended = [event for report in hello.containers for event in self._take(node, report)]
        ended += self._missing_since_backup(link)
        ran_ms = {report.attempt: report.ran_ms for report in hello.containers}
        ran = [
            events.Ran(attempt.job, attempt.task, attempt.number, so_far_ms)
            for attempt in self.running[node]
            if (so_far_ms := ran_ms.get(attempt, 0)) is not None
        ]
        came_up = self._described(hello.node, hello)
        manager.apply(*self._keeping_out(hello.node), *ended, *ran, came_up)
        return link

    def vouch_for_wall_clock(self) -> bool:
        """Whether another machine's clock, carried on from its last `Hello`, agrees with this one's."""
        own_ms = wall_ms() - time.monotonic_ns() // 10**6
        return any(abs(lead_ms - own_ms) < CLOCKS_AGREE_MS for lead_ms in self._clock_leads_ms.values())

    def _refuse_a_copy(self, hello: Hello) -> None:
        """A second agent would be sent the tasks that the first runs."""
        node = hello.node.name
        record = self._manager.records(NodeRecord).get(node)
        advice = "give this one another node.name, and join it with a new ticket"
        if node in self._greeted:
            link, first = self._greeted[node]
            if first.installation and (first.installation, first.boot) != (hello.installation, hello.boot):
                link.send(agent.Look(0))  # if that machine has restarted, this ends the link
                raise Refused(f"another agent is connected as {node}; {advice}")
        elif record and record.installation not in ("", hello.installation) and self.running[node]:
            raise Refused(
                f"{node} has tasks under another agent, which may still run them; {advice}, or if that one is gone for"
                f" good, use `treadle remove --force {node}` first"
            )

    def hear(self, link: Link, messages: Iterable[FromAgent]) -> None:
        if not link.open:
            return
        manager, node = self._manager, link.node
        link.heard = time.monotonic()
        happened: list[events.Event] = []
        for message in messages:
            match message:
                case agent.Output() | agent.Done():
                    link.answered(message)
                case agent.Ping(number) if manager.in_charge():
                    link.send(agent.Pong(number))
                    if not manager.read_only_reason:
                        manager.keep(replace(manager.records(NodeRecord)[node], lease_ms=self._lease_ms))
                case _ if manager.read_only_reason:
                    pass  # its next `Hello` will say it again
                case agent.ExtensionMessage(body):
                    manager.extension.hear(node, body)
                case Report():
                    happened += self._take(node, message)
                case agent.Leaving():
                    link.leaving = True
                    happened.append(events.NodeDown(node))
                case agent.NodeChanged(spec, problems) if spec.name == node and not link.leaving:
                    link.problems = problems
                    happened += [*self._keeping_out(spec), self._described(spec, self._greeted[node][1])]
                case agent.Unfit(reason) if manager.records(NodeFact)[node].drain is None:
                    happened.append(events.DrainNode(node, reason))
        if happened:
            manager.apply(*happened)

    def part(self, link: Link) -> None:
        if link.open:
            self._forget(link.node)
            if not self._manager.read_only_reason:
                self._time_silence(link.node, link.heard)
                self._manager.apply(events.NodeDown(link.node))

    def _welcome(self, link: Link, lease_ms: int, runs: Sequence[Run] = ()) -> None:
        manager = self._manager
        if not link.open or not manager.in_charge():
            self.part(link)
            return
        self.links[link.node] = link
        self.first_welcome.set()
        fact = manager.records(NodeFact).get(link.node)
        drained = fact is not None and fact.drain is not None
        abandoned = tuple(sorted(link.containers - self.running[link.node].keys()))
        link.containers.difference_update(abandoned)
        cluster, epoch, site = manager.counters.cluster, manager.counters.epoch, manager.site
        managers = len(site.address.urls) if site.address and site.store.database.has_standby else 1
        sure_ms = manager.clock.sure_ms()
        link.send(agent.Welcome(cluster, epoch, lease_ms, self.ping_ms, drained, abandoned, managers, sure_ms))
        manager.extension.welcomed(link.node)
        for run in runs:
            if run.finish_ms is None:
                job = manager.jobs[run.attempt.job]
                self.launch(job, [run])
                if job.tasks[run.attempt.task].stop_cause:  # a longer limit makes a warning void
                    self._send(link.node, self._orders(run))

    def _described(self, spec: NodeSpec, hello: Hello) -> events.NodeUp:
        manager = self._manager
        record = manager.records(NodeRecord)[spec.name]
        manager.keep(replace(record, device_counts=dict(Counter(record.device_counts) | count_devices(spec))))
        attributes = tuple(replace(attribute, prefix=NODE_PREFIX) for attribute in spec.attributes)
        only_user = "" if manager.site.private else hello.only_user or ""
        return events.NodeUp(manager.extension.described(replace(spec, attributes=attributes, only_user=only_user)))

    def _take(self, node: str, report: Report) -> list[events.Event]:
        manager = self._manager
        run = self.running[node].get(report.attempt)
        if report.exit or not run:
            reply = agent.Noted(report.attempt) if report.exit else agent.Stop(report.attempt, 0)
            manager.journal.then(partial(self._send, node, [reply]))
        if not run:
            return []
        run.usage = report.usage
        if report.port and not run.port:
            run.port = report.port
            job = manager.jobs[run.attempt.job]
            manager.journal.batch.put_run(run)
            manager.journal.then(
                partial(self.launch, job, list(job.latest.values())) if job.fact.spec.gang else job.announce
            )
        return self._end(run, report.exit) if report.exit else []

    def _missing_since_backup(self, link: Link) -> list[events.Event]:
        """Ends the restored runs that the node no longer has. To launch them would run them twice."""
        ended = []
        for run in list(self.running[link.node].values()):
            if run.backed_up_ms and run.attempt not in link.containers:
                ago_ms = self._manager.now_ms() - run.backed_up_ms
                ended += self._end(run, Exit(None, "ended unseen, after the backup", "node_failure", ago_ms=ago_ms))
        return ended

    def _end(self, run: Run, exit: Exit) -> list[events.Event]:
        manager, attempt = self._manager, run.attempt
        del self.running[run.node][attempt]
        if link := self.links.get(run.node):
            link.containers.discard(attempt)
        age_ms = manager.now_ms() - run.start_ms
        # It cannot have ended long before it began, so then its node's clock has jumped.
        ago_ms = min(max(0, exit.ago_ms), age_ms) if exit.ago_ms < age_ms + CLOCKS_AGREE_MS else 0
        run.finish_ms = run.start_ms + max(0, age_ms - ago_ms)
        job = manager.jobs[attempt.job]
        warning = _WARNED.get(job.tasks[attempt.task].stop_cause, "") if run.warned else ""
        run.exit_code = exit.code
        run.message = exit.message if exit.undisturbed else run.message or exit.message or warning
        manager.journal.batch.put_run(run)
        index = job.index_of(attempt.task)
        ended = events.Ended(
            attempt.job,
            attempt.task,
            attempt.number,
            exit.code,
            exit.message,
            exit.cause,
            index,
            ago_ms,
            exit.undisturbed,
        )
        return manager.extension.ending(ended) if job.fact.spec.open else [ended]

    # Nodes that are silent, short of devices, or gone.

    def _time_silence(self, node: str, since: float) -> None:
        manager = self._manager
        lease_ms, margin_ms = manager.records(NodeRecord)[node].lease_ms, manager.site.settings.manager.margin_ms
        self.silences.start(node, since, lease_ms, margin_ms)

    def _give_up(self, node: str, silence_ms: int) -> bool:
        """The node's lease is over, so all that held one there is frozen. Returns whether it holds nothing more."""
        manager = self._manager
        runs = self.running[node].values()
        leased = [run for run in runs if not manager.jobs[run.attempt.job].submission.program.keep_running]
        if leased and (not manager.in_charge() or self._was_cut_off()):
            leased = [run for run in leased if run.kill_ms is not None and manager.in_charge()]
        lost = Exit(None, f"was lost when node {node} was silent for {duration(silence_ms)}", "node_failure")
        if leased:
            manager.apply(*[event for run in leased for event in self._end(run, lost)])
        return not self.running[node]

    def _was_cut_off(self) -> bool:
        """With no other machine in reach the fault may be the manager's, and the tasks have next to nowhere to go."""
        records, now = self._manager.records(NodeRecord), time.monotonic()
        silent = sum(records[node].remote and bool(self.running[node]) for node in self.silences)
        if not self.links or (silent > len(self.links) and not any(records[node].remote for node in self.links)):
            self._cut_off_at = now
        return now - self._cut_off_at < 1.5 * self._manager.site.settings.manager.margin_ms / 1000

    def shortfall(self, spec: NodeSpec) -> str:
        """Says which devices the node has had, and lacks now."""
        if self._manager.site.private:
            return ""
        had, has = self._manager.records(NodeRecord)[spec.name].device_counts, count_devices(spec)
        short = [f"{has[kind]} of its {count} {kind}" for kind, count in had.items() if has[kind] < count]
        return f"it came back with {' and '.join(short)}" if short else ""

    def _keeping_out(self, spec: NodeSpec) -> list[events.Event]:
        known = self._manager.records(NodeFact).get(spec.name)
        # Tasks that still run there speak against a restart of the machine, and a plugin may only be slow.
        passing = self._greeted[spec.name][0].problems and self.running[spec.name]
        shortfall = self.shortfall(spec) if known and known.drain is None and not passing else ""
        return [events.DrainNode(spec.name, shortfall)] if shortfall else []

    async def look(self, node: str) -> None:
        """Has the node, if it is in reach, say what devices it has now. A drained one does not say so by itself."""
        with suppress(KeyError, Unavailable):
            await self.links[node].call(agent.Look)

    def remove(self, node: str) -> None:
        self._forget(node)
        ended: list[events.Event] = []
        for run in list(self.running[node].values()):
            # No lease would stop one that keeps running, should its node be on after all.
            leased = not self._manager.jobs[run.attempt.job].submission.program.keep_running
            ended += self._end(
                run, Exit(None, f"was lost when node {node} was removed", "node_failure" if leased else "exited")
            )
        self._manager.demand(events.NodeDown(node), *ended, events.RemoveNode(node))
        self._manager.drop(NodeRecord, node)

    def is_connected(self, node: str) -> bool:
        return node in self._greeted

    def disconnect(self, node: str) -> None:
        if node in self._greeted:
            self.part(self._greeted[node][0])

    def _forget(self, node: str) -> None:
        self.links.pop(node, None)
        if greeted := self._greeted.pop(node, None):
            greeted[0].close()
        self.silences.end(node)

    # For clients.

    def reaches(self, run: Run) -> bool:
        """Whether its node is in reach, and has heard of it."""
        link = self.links.get(run.node)
        return link is not None and (run.finish_ms is not None or run.attempt in link.containers)

    async def call(self, run: Run, make: Callable[[int], agent.Call]) -> agent.Output | agent.Done:
        if run.node not in self.links:
            raise Unavailable(f"node {run.node} is out of reach")
        return await self.links[run.node].call(make)


def count_devices(spec: NodeSpec) -> Counter[str]:
    return Counter(device.kind for device in spec.devices)
