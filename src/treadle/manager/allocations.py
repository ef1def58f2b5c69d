"""Allocations and their steps: records what the core grants and stops, tells the agents, and hears of the ends."""

import secrets
import shlex
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from treadle.core import decisions, events
from treadle.manager import idleness
from treadle.manager.batch_launches import last_line
from treadle.manager.clock import CLOCKS_AGREE_MS
from treadle.manager.extension import Verdict
from treadle.manager.job import ManagedJob
from treadle.manager.last_words import LastWordsKeeper
from treadle.manager.launches import launches
from treadle.manager.link import Link
from treadle.manager.records import Allocation, MainStep, Step, StepPart
from treadle.manager.state_machine import StateMachine
from treadle.model.errors import Refused
from treadle.model.facts import EndCause, StopCause
from treadle.model.resources import GPU, resource_name
from treadle.protocol import agent
from treadle.protocol.agent import Attempt, Exit, Message, Report
from treadle.protocol.errors import Unavailable, VersionSkew
from treadle.protocol.program import Window
from treadle.words.stops import STOPPED, WARNED

LONGEST_COMMAND = 2000  # characters of a step's command that are stored


class Allocations:
    """The allocations that have not ended. Each change is stored before an agent hears of it."""

    def __init__(self, state: StateMachine, links: Mapping[str, Link], disconnect: Callable[[str], None]) -> None:
        self._state = state
        self._links = links
        self._disconnect = disconnect
        self.last_words = LastWordsKeeper(state)
        self.on_node: defaultdict[str, dict[Attempt, Allocation]] = defaultdict(dict)
        for job in state.jobs.values():
            for allocation in job.running():
                self.on_node[allocation.node][allocation.attempt] = allocation

    # From the core.

    def carry_out(self, decided: Iterable[decisions.Decision]) -> None:
        granted: dict[ManagedJob, list[Allocation]] = {}
        for decision in decided:
            if isinstance(decision, decisions.Grant):
                job = self._state.jobs[decision.job]
                granted.setdefault(job, []).append(self._grant(job, decision))
            elif isinstance(decision, decisions.WarnTask | decisions.StopTask):
                allocation = self.on_node[decision.node][Attempt(decision.job, decision.task, decision.attempt)]
                if isinstance(decision, decisions.StopTask):
                    self._stop(allocation, decision.cause, STOPPED[decision.cause], decision.grace_ms)
                else:
                    allocation.earlier_warnings += allocation.warned
                    allocation.warned = True
                    self._store_and_order(allocation)
        for job, allocations in granted.items():
            self._state.journal.then(partial(self._launch, job, allocations))

    def _grant(self, job: ManagedJob, grant: decisions.Grant) -> Allocation:
        state, attempt = self._state, Attempt(grant.job, grant.task, grant.attempt)
        devices = tuple([(device.kind, device.id) for device in grant.devices])
        allocation = Allocation(attempt, grant.node, grant.size, devices, state.handled_ms, queue=job.fact.queue)
        allocation.project = job.fact.spec.project
        if grant.devices:
            allocation.gpu_model = " + ".join(
                sorted({each.model for each in grant.devices if resource_name(each.kind) == GPU})
            )
        self.on_node[grant.node][attempt] = allocation
        job.add_allocation(allocation)
        state.journal.batch.put_allocation(allocation)
        if job.extension:
            state.extensions[job.extension].granted(allocation)
        return allocation

    def _stop(self, allocation: Allocation, cause: StopCause, message: str, grace_ms: int) -> None:
        allocation.cause, allocation.message = cause, message
        allocation.kill_ms = self._state.now_ms() + grace_ms
        self._store_and_order(allocation)

    def _store_and_order(self, allocation: Allocation) -> None:
        self._state.journal.batch.put_allocation(allocation)
        self.send_when_stored(allocation.node, self._orders(allocation))

    def _orders(self, allocation: Allocation) -> list[Message]:
        attempt = allocation.attempt
        job = self._state.jobs[attempt.job]
        warns = allocation.warned and not (
            only_holds_room(job, allocation) and job.submission.program.warn_target != "steps"
        )
        orders: list[Message] = [agent.Warn(attempt, allocation.earlier_warnings)] if warns else []
        if allocation.kill_ms is not None:
            now_ms = self._state.now_ms()
            orders.append(agent.Stop(attempt, max(0, allocation.kill_ms - now_ms), last_line(job, allocation, now_ms)))
        return orders

    # Steps.

    def start_main_step(self, allocation: Allocation, main: MainStep) -> None:
        """For a job that an extension launches."""
        job = self._add_step(allocation, 0, shlex.join(main.program.argv), main)
        self._state.journal.then(partial(self._launch, job, [allocation]))

    def stop_main_step(self, allocation: Allocation, message: str, grace_ms: int) -> None:
        """The core takes its end for the task's own failure."""
        if allocation.finish_ms is None and allocation.kill_ms is None:
            self._stop(allocation, "killed", message, grace_ms)

    async def start_step(
        self, allocation: Allocation, argv: tuple[str, ...], window: Window | None, *, ssh: bool = False
    ) -> int:
        """Starts a further step beside the main one, and returns its number."""
        self._link_to(allocation)
        number = self._new_number(allocation)
        start = partial(agent.StartStep, attempt=allocation.attempt, step=number, argv=argv, window=window, ssh=ssh)
        self._add_step(allocation, number, shlex.join(argv))
        await self._state.journal.settled()
        try:
            await self.call(allocation, start)
        except Refused:
            self.step_not_started(allocation, number)
            raise
        return number

    def add_parallel_step(self, command: str, parts: Sequence[tuple[Allocation, StepPart]]) -> None:
        """Whoever follows it starts it on its nodes, once it is stored."""
        number = self._new_number(*(allocation for allocation, _ in parts))
        for allocation, part in parts:
            self._add_step(allocation, number, command, part=part)

    def _new_number(self, *allocations: Allocation) -> int:
        """It is random, as a count would begin again after a restore."""
        steps = self._state.jobs[allocations[0].attempt.job].steps
        while True:
            number = 1 + secrets.randbelow(2**31 - 1)
            if all(number not in steps.get(allocation.attempt, ()) for allocation in allocations):
                return number

    def step_not_started(self, allocation: Allocation, number: int) -> None:
        self.step_ended(allocation.node, agent.StepEnded(allocation.attempt, number, Exit(None, "", "not_started")))

    def _add_step(
        self,
        allocation: Allocation,
        number: int,
        command: str,
        main: MainStep | None = None,
        part: StepPart | None = None,
    ) -> ManagedJob:
        step = Step(allocation.attempt, number, command[:LONGEST_COMMAND], self._state.now_ms(), main, part=part)
        job = self._state.jobs[allocation.attempt.job]
        job.add_step(step)
        self._state.journal.batch.put_step(step)
        return job

    def kill_steps(self, job: ManagedJob, steps: Iterable[Step]) -> None:
        """Of parallel steps. One whose allocation is being stopped keeps the grace that it has been given."""
        for step in steps:
            allocation = job.latest[step.attempt.task]
            if step.finish_ms is None and allocation.kill_ms is None:
                step.cause = "killed"
                self._state.journal.batch.put_step(step)
                self.send_when_stored(allocation.node, [_kill_order(step)])

    def step_ended(self, node: str, ended: agent.StepEnded) -> None:
        if allocation := self.on_node[node].get(ended.attempt):
            step = self._state.jobs[ended.attempt.job].steps.get(ended.attempt, {}).get(ended.step)
            if step and step.number and step.finish_ms is None:
                step.usage = ended.usage
                self._end_step(step, ended.exit.code, allocation.cause or ended.exit.cause, self._state.now_ms())

    def _end_step(self, step: Step, exit_code: int | None, cause: EndCause | StopCause, finish_ms: int) -> None:
        if step.finish_ms is None:
            step.finish_ms, step.exit_code = max(step.start_ms, finish_ms), exit_code
            step.cause, step.main = step.cause or cause, None
            self._state.journal.batch.put_step(step)
            job = self._state.jobs[step.attempt.job]
            if job.running_parts.pop((step.attempt, step.number), None):
                self._state.journal.then(job.announce)

    # To the agents.

    def _launch(self, job: ManagedJob, allocations: Sequence[Allocation]) -> None:
        state = self._state
        due = [each for each in allocations if each.finish_ms is None and each.kill_ms is None]
        if not state.is_leader():  # if it still is after all, `catch_up` launches them when their agents reconnect
            for allocation in due:
                self._disconnect(allocation.node)
        elif due:
            for allocation, launch in launches(state, job, due):
                if (link := self._links.get(allocation.node)) and allocation.attempt not in link.containers:
                    try:
                        link.send(launch)
                    except Refused as error:
                        cause: EndCause = "not_started" if isinstance(error, VersionSkew) else "exited"
                        state.apply(*self.end(allocation, Exit(None, f"could not start: {error}", cause)))
                    else:
                        link.containers.add(allocation.attempt)
            job.announce()

    def catch_up(self, allocation: Allocation) -> None:
        """Repeats what its node, which has just connected, may have missed."""
        if allocation.finish_ms is None:
            job = self._state.jobs[allocation.attempt.job]
            self._launch(job, [allocation])
            # A longer time limit makes a warning void.
            if allocation.kill_ms is not None or job.tasks[allocation.attempt.task].stop_cause:
                self.send(allocation.node, self._orders(allocation))
            killed = [step for step in job.running_parts.values() if step.cause and step.attempt == allocation.attempt]
            self.send(allocation.node, map(_kill_order, killed))

    def send_when_stored(self, node: str, messages: Sequence[Message]) -> None:
        self._state.journal.then(partial(self.send, node, messages))

    def send(self, node: str, messages: Iterable[Message]) -> None:
        if link := self._links.get(node):
            for message in messages:
                with suppress(VersionSkew):  # the order to kill a step that such an agent never started
                    link.send(message)

    def is_in_reach(self, allocation: Allocation) -> bool:
        """Whether its node is connected, and has heard of it."""
        link = self._links.get(allocation.node)
        return link is not None and (allocation.finish_ms is not None or allocation.attempt in link.containers)

    async def call(self, allocation: Allocation, make: Callable[[int], agent.Call]) -> agent.Answer:
        return await self._link_to(allocation).call(make)

    def _link_to(self, allocation: Allocation) -> Link:
        if allocation.node not in self._links:
            raise Unavailable(f"node {allocation.node} is out of reach")
        return self._links[allocation.node]

    # From the agents.

    def take_report(self, node: str, report: Report) -> list[events.Event]:
        """Returns what the core is to hear of it."""
        state, allocation = self._state, self.on_node[node].get(report.attempt)
        if report.exit or not allocation:
            self.send_when_stored(node, [agent.Noted(report.attempt) if report.exit else agent.Stop(report.attempt, 0)])
        if not allocation:
            return []
        job = state.jobs[allocation.attempt.job]
        idle = idleness.measured(state, job, allocation, report.usage.gpu_idle_ms)
        allocation.usage, allocation.heard_ms = report.usage, None if report.exit else state.now_ms()
        if report.tails:
            self.last_words.hear(report.attempt, report.tails, final=bool(report.exit))
        if report.port and not allocation.port:
            allocation.port = report.port
            state.journal.batch.put_allocation(allocation)
            state.journal.then(partial(self._launch, job, job.running()) if job.fact.spec.gang else job.announce)
        return self.end(allocation, report.exit) if report.exit else idle

    def end(self, allocation: Allocation, exit: Exit) -> list[events.Event]:
        """Its main step is over, and with that any other. Returns what the core is to hear of it."""
        state, attempt = self._state, allocation.attempt
        job = state.jobs[attempt.job]
        del self.on_node[allocation.node][attempt]
        if link := self._links.get(allocation.node):
            link.containers.discard(attempt)
        age_ms = state.now_ms() - allocation.start_ms
        # An end long before its start means that the node's clock has jumped, and is ignored.
        ago_ms = min(max(0, exit.ago_ms), age_ms) if exit.ago_ms < age_ms + CLOCKS_AGREE_MS else 0
        allocation.finish_ms, allocation.exit_code = allocation.start_ms + max(0, age_ms - ago_ms), exit.code
        if exit.undisturbed:
            allocation.cause, allocation.message = exit.cause, exit.message
        else:
            warned_of = job.tasks[attempt.task].stop_cause if allocation.warned else None
            gave_way = warned_of == "idle" and exit.cause == "exited"  # which fails it, whatever its exit code
            allocation.cause = allocation.cause or ("idle" if gave_way else exit.cause)
            allocation.message = allocation.message or exit.message or WARNED.get(warned_of, "")
        state.journal.batch.put_allocation(allocation)
        self.last_words.ended(allocation)
        for step in job.steps.get(attempt, {}).values():
            self._end_step(step, None if step.number else exit.code, allocation.cause, allocation.finish_ms)

        exit = replace(exit, ago_ms=ago_ms)
        verdict = state.extensions[job.extension].ended(allocation, exit) if job.extension else Verdict(exit)
        return _events_of(job, attempt, verdict)


def only_holds_room(job: ManagedJob, allocation: Allocation) -> bool:
    """A batch job's script runs on its first node. A signal would end what stands in for it on the others."""
    return bool(job.submission.batch and allocation.attempt.task)


def _kill_order(step: Step) -> agent.Signal:
    return agent.Signal(step.attempt, signal.SIGKILL, "steps", step.number)


def _events_of(job: ManagedJob, attempt: Attempt, verdict: Verdict) -> list[events.Event]:
    exit = verdict.exit
    ended = events.Ended(
        *(job.id, attempt.task, attempt.number, exit.code, exit.message, exit.cause),
        index=job.index_of(attempt.task),
        ago_ms=exit.ago_ms,
        undisturbed=exit.undisturbed,
    )
    if not verdict.job_state:
        return [*(events.ReleaseTask(job.id, task) for task in verdict.released), ended]
    spare = job.running() if verdict.job_state == "finished" else []  # these are done, rather than killed
    released = [events.ReleaseTask(job.id, allocation.attempt.task) for allocation in spare]
    return [*released, ended, events.KillJob(job.id, verdict.job_message, verdict.job_state)]
