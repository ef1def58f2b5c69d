"""Decides what users are told of their jobs. An array's jobs are spoken of as one."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from treadle.manager import notices
from treadle.manager.job import ManagedJob
from treadle.manager.notifications.outbox import Outbox
from treadle.manager.notifications.subscriptions import destinations, events_of
from treadle.manager.records import Allocation, Notified
from treadle.manager.state_machine import StateMachine
from treadle.model.facts import ENDED, JobFact, TaskFact
from treadle.model.job import MASTER
from treadle.model.months import HOUR_MS
from treadle.model.notifications import JobEvent
from treadle.model.reasons import IdleHolder
from treadle.protocol.agent import Attempt
from treadle.words import notifications as words
from treadle.words.notifications import NotificationText
from treadle.words.stops import UNMET_DEPENDENCY

REMINDER_MS = 24 * HOUR_MS  # of GPUs that are still idle
LOOK_EVERY_S = 1
WATCHING_PART = 0.01  # of the manager's time
FAILURES_NAMED = 10
_LIMIT_PERCENT: dict[JobEvent, int] = {"limit": 90, "limit-80": 80, "limit-50": 50}


class Notifier:
    def __init__(self, state: StateMachine, running: Mapping[str, Mapping[Attempt, Allocation]]) -> None:
        self._state = state
        self._running = running  # by node
        self.outbox = Outbox(state)
        self.long_idle: dict[str, IdleHolder] = {}  # each user's longest, once it is time to tell them
        self._sent: dict[tuple[str, bool], tuple[int, int]] = {}  # by user and `idle`: since when, and how many
        self._arrays: defaultdict[str, set[str]] = defaultdict(set)  # their unfinished jobs
        for job in state.jobs.values():
            if job.fact.spec.element:
                self._arrays[job.fact.spec.element.all].add(job.id)

    async def run(self) -> None:
        """Delivers, and watches for what only the passing of time brings."""
        self.outbox.open()
        try:
            while True:
                begun_s = time.monotonic()
                self._look_at_idle_gpus()
                if self._sends_any():
                    self._look_at_time_limits()
                await asyncio.sleep(max(LOOK_EVERY_S, (time.monotonic() - begun_s) / WATCHING_PART))
        finally:
            self.outbox.close()

    # Starts and ends.

    def jobs_changed(self, changes: Sequence[tuple[ManagedJob, JobFact]]) -> None:
        """All the changes of one moment, each with the job's fact before it."""
        arrays: dict[str, ManagedJob] = {}
        for job, before in changes:
            if element := job.fact.spec.element:
                (self._arrays[element.all].discard if job.ended else self._arrays[element.all].add)(job.id)
                arrays[element.all] = job
            if self._sends_any():
                self._job_changed(job, before)
            if job.ended:
                self._forget(job.id)
        for name, job in arrays.items():
            if not self._arrays[name]:
                self._array_ended(job, self._notified(name))
                self._forget(name)
                del self._arrays[name]

    def _job_changed(self, job: ManagedJob, before: JobFact) -> None:
        fact, element = job.fact, job.fact.spec.element
        if element and before.state in ENDED:
            self._count_end(element.all, job, before, -1)
        if fact.start_ms not in (None, before.start_ms) and self._is_news(job, "start", "start", 0):
            nodes = {run.node for run in job.running()}
            self._tell(job, words.started(fact, nodes, whole_array=self._key(job) != job.id))
        if job.ended:
            if element:
                self._count_end(element.all, job, fact, 1)
            happened = _events_of_end(job)
            if (wanted := happened & events_of(self._state, job)) and self._key(job) == job.id:
                self._tell(job, words.ended(fact, job.tally.tasks, job.tally.exit_code), idle="idle" in wanted)

    def _count_end(self, array: str, job: ManagedJob, fact: JobFact, sign: int) -> None:
        """A job of the array has ended, or with -1 is to run again."""
        told, name = self._notified(array), fact.spec.shown_id
        ended = told.ended | {fact.state: max(0, told.ended.get(fact.state, 0) + sign)}
        failures = {other: message for other, message in told.failures.items() if other != name}
        if sign > 0 and fact.state == "failed" and len(failures) < FAILURES_NAMED:
            failures[name] = fact.message
        events = told.events | _events_of_end(job) if sign > 0 else told.events
        self._state.keep(replace(told, ended=ended, events=events, failures=failures))

    def _array_ended(self, job: ManagedJob, told: Notified) -> None:
        happened = told.events if told.ended.get("failed") else told.events - {"failure", "timeout", "idle"}
        if happened and happened & events_of(self._state, job) and self._key(job) != job.id:
            self._tell(job, words.array_ended(job.fact, told.ended, told.failures))

    def task_requeued(self, job: ManagedJob, before: TaskFact) -> None:
        """`before` is the attempt that has ended."""
        if self._sends_any() and self._is_news(job, "requeue", "requeue", before.attempt):
            attempt = Attempt(job.id, before.task, before.attempt)
            if run := next((each for each in reversed(job.allocations) if each.attempt == attempt), None):
                self._tell(job, words.requeued(job.fact, job.index_of(before.task), run.message, run.exit_code))

    # What time brings.

    def _look_at_time_limits(self) -> None:
        state, now_ms = self._state, self._state.now_ms()
        for run in [run for on_node in self._running.values() for run in on_node.values()]:
            job, attempt = state.jobs[run.attempt.job], run.attempt
            if (limit_ms := job.fact.spec.time_limit_ms) and attempt.task != MASTER and run.kill_ms is None:
                ran_ms = now_ms - run.start_ms - job.tasks[attempt.task].paused_ms
                passed = [event for event, percent in _LIMIT_PERCENT.items() if ran_ms * 100 >= limit_ms * percent]
                if [event for event in passed if self._is_news(job, event, f"{event} {limit_ms}", attempt.number)]:
                    self._tell(job, words.near_limit(job.fact, limit_ms - ran_ms))

    def _look_at_idle_gpus(self) -> None:
        state, now_ms = self._state, self._state.now_ms()
        self.long_idle = {}
        for holder in state.core.idle_holders():
            job, idle_ms = state.jobs[holder.job], now_ms - holder.since_ms
            after_ms = state.site.settings.notifications.idle_after_ms
            past_half = holder.reclaimable_ms is not None and now_ms + idle_ms >= holder.reclaimable_ms
            if idle_ms < after_ms and not past_half:
                continue
            self.long_idle.setdefault(holder.user, holder)
            marks = self._notified(self._key(job)).marks
            told_ms = marks.get("idle", -REMINDER_MS)
            if holder.stop_ms is not None and marks.get("stop", 0) < min(now_ms, holder.stop_ms):
                self._tell_idle(job, holder, {"idle": now_ms, "stop": holder.stop_ms})
            elif now_ms - told_ms >= (after_ms if holder.since_ms > told_ms else REMINDER_MS):
                self._tell_idle(job, holder, {"idle": now_ms})

    def _tell_idle(self, job: ManagedJob, holder: IdleHolder, marks: dict[str, int]) -> None:
        state = self._state
        self._mark(job, marks)
        state.notify(notices.of_idleness(job, holder, state.now_ms()))
        if "idle" in events_of(state, job):
            self._tell(job, words.idle(job.fact, holder, state.now_ms()), idle=True)

    # Telling, and not telling twice.

    def tell_user(
        self, user: str, message: NotificationText, job: ManagedJob | None = None, *, idle: bool = False
    ) -> bool:
        """Returns whether it was within the hour's limit. Idle GPUs count apart, so that no flood hides a warning."""
        state, now_ms = self._state, self._state.now_ms()
        since_ms, sent = self._sent.get((user, idle), (now_ms, 0))
        since_ms, sent = (now_ms, 1) if now_ms - since_ms >= HOUR_MS else (since_ms, sent + 1)
        self._sent[user, idle] = since_ms, sent
        if sent == (most := state.site.settings.notifications.per_hour):
            message = words.last_of(message, most, since_ms + HOUR_MS - now_ms)
        if sent <= most:
            self.outbox.put(user, message, *destinations(state, user, job))
        return sent <= most

    def _tell(self, job: ManagedJob, message: NotificationText, *, idle: bool = False) -> None:
        self.tell_user(job.fact.spec.user, message, job, idle=idle)

    def _is_news(self, job: ManagedJob, event: JobEvent, mark: str, attempt: int) -> bool:
        """Whether it is wanted, and has not been said of this attempt at any task. If so, it counts as said."""
        if event not in events_of(self._state, job) or self._notified(self._key(job)).marks.get(mark, -1) >= attempt:
            return False
        self._mark(job, {mark: attempt})
        return True

    def _mark(self, job: ManagedJob, marks: dict[str, int]) -> None:
        told = self._notified(self._key(job))
        self._state.keep(replace(told, marks=told.marks | marks))

    def _key(self, job: ManagedJob) -> str:
        element = job.fact.spec.element
        return element.all if element and "elements" not in events_of(self._state, job) else job.id

    def _notified(self, key: str) -> Notified:
        return self._state.records(Notified).get(key) or Notified(key)

    def _forget(self, key: str) -> None:
        if key in self._state.records(Notified):
            self._state.drop(Notified, key)

    def _sends_any(self) -> bool:
        return self._state.site.settings.notifications.sends_any()


def _events_of_end(job: ManagedJob) -> frozenset[JobEvent]:
    causes = {task.stop_cause for task in job.tasks.values() if task.state == "failed"}
    happened: dict[JobEvent, bool] = {
        "end": True,
        "failure": job.fact.state == "failed",
        "timeout": "timeout" in causes,
        "idle": "idle" in causes,
        "dependency": job.fact.message.startswith(UNMET_DEPENDENCY),
    }
    return frozenset(event for event, applies in happened.items() if applies)
