"""The virtual clock. Within one millisecond come submissions, then nodes, then masters, then monitors."""

from heapq import heappop, heappush
from typing import Final

from treadle.core.scheduler.records import NEVER, Application, NodeContainer, ResourceAsk
from treadle.model.errors import Refused
from treadle.model.job import MASTER
from treadle.model.reasons import Reason
from treadle.model.resources import Resources
from treadle.model.settings.yarn import YarnSettings
from treadle.replay.hadoop.master import Master
from treadle.replay.hadoop.placer import HeartbeatPlacer
from treadle.replay.hadoop.why import why_waiting
from treadle.replay.record import ContainerRow, JobRow, Progress, ReplayRecord
from treadle.words.amounts import duration
from treadle.words.reasons import explain

PATIENCE_MS: Final = 600_000  # with nothing left to arrive or end, this long without a grant leaves the rest stuck
FUTILE_SPELLS: Final = 10  # so does preemption that lets nothing finish for this many times that plus the longest task


class Ending:
    """When a container's task is over. The scheduler learns of it at the node's next heartbeat."""

    def __init__(self, container: NodeContainer, end_ms: int) -> None:
        self.container = container
        self.end_ms = end_ms


def _ending_order(ending: Ending) -> tuple[int, int, int]:
    return ending.end_ms, ending.container.app.serial, ending.container.serial


class World:
    """Node heartbeats are numbered in the order in which they happen, over all nodes: the number is called a tick."""

    def __init__(
        self, placer: HeartbeatPlacer, settings: YarnSettings, record: ReplayRecord, progress: Progress
    ) -> None:
        self.placer = placer
        self.cluster = placer.cluster
        self.node_heartbeat_ms = settings.node_heartbeat_ms
        self.master_heartbeat_ms = settings.master_heartbeat_ms
        self.resources = [kind.resource for kind in settings.resource_types]
        self.record = record
        self.jobs = record.jobs
        self.rows = record.containers  # a container's `task` is its index here
        self.progress = progress
        self.nodes = list(self.cluster.nodes.values())
        self.submitted = 0
        self.masters: dict[int, Master] = {}  # of the open jobs, by serial
        self.master_heartbeats: list[tuple[int, int]] = []  # a heap of moments and serials
        self.tick = 0  # the next that has not happened
        self.quiet_tick = 0  # from this one on, heartbeats change nothing
        self.endings: dict[int, list[Ending]] = {}  # by the tick that notices them
        self.ending_ticks: list[int] = []  # a heap of those ticks
        self.busy_until_ms = 0
        self.advanced_ms = 0  # when work last arrived or finished
        self.longest_ms = 0  # of the tasks that have started
        self.sizes: dict[ResourceAsk, Resources] = {}

    def run(self, until_ms: int = NEVER - 1) -> None:
        """Plays all that happens up to and at that moment."""
        while self.submitted < len(self.jobs) or self.masters:
            submit_ms = self.jobs[self.submitted].recorded.submit_ms if self.submitted < len(self.jobs) else NEVER
            master_ms = self.master_heartbeats[0][0] if self.master_heartbeats else NEVER
            timer_ms = self.placer.timer_ms()
            give_up_ms = self._give_up_ms() if submit_ms == NEVER else NEVER
            now_ms = min(min(submit_ms, master_ms), min(timer_ms, give_up_ms))
            end_ms = min(now_ms if now_ms == submit_ms else now_ms + 1, until_ms + 1)
            if self._node_heartbeats(self._first_tick(end_ms), timer_ms):
                continue
            if now_ms > until_ms:
                return
            self.cluster.now_ms = now_ms
            if now_ms == submit_ms:
                self._submit()
            elif now_ms == master_ms:
                self._master_heartbeat(heappop(self.master_heartbeats)[1])
            elif now_ms == timer_ms:
                self._wake_monitors()
            else:
                break
        for master in self.masters.values():
            if master.job.finish_ms is None:
                master.job.message = self._why_stuck(master.app)

    def why(self, job: str) -> list[Reason]:
        for master in self.masters.values():
            if master.app.id == job:
                return why_waiting(self.placer, master.app)
        return []

    def _give_up_ms(self) -> int:
        futile_ms = self.advanced_ms + FUTILE_SPELLS * (PATIENCE_MS + self.longest_ms)
        return min(self.busy_until_ms + PATIENCE_MS, futile_ms)

    def _advance(self, at_ms: int) -> None:
        self.advanced_ms = max(self.advanced_ms, at_ms)
        self.busy_until_ms = max(self.busy_until_ms, at_ms)

    # Nodes.

    def _first_tick(self, at_ms: int) -> int:
        """The first tick at this moment or after it."""
        count, period_ms = len(self.nodes), self.node_heartbeat_ms
        return at_ms // period_ms * count + (at_ms % period_ms * count + period_ms - 1) // period_ms

    def _note_change(self) -> None:
        self.quiet_tick = self.tick + len(self.nodes)

    def _node_heartbeats(self, end_tick: int, timer_ms: int) -> bool:
        """Plays the ticks before this one. Stops early, with True, after one that may have moved another event."""
        ending_tick = self.ending_ticks[0] if self.ending_ticks else NEVER
        idle = self.placer.idle()
        count = len(self.nodes)
        while True:
            tick = ending_tick if idle or self.tick >= self.quiet_tick else self.tick
            if tick >= end_tick:
                self.tick = max(self.tick, end_tick)
                return False
            self.tick = tick + 1
            rank = tick % count
            self.cluster.now_ms = tick // count * self.node_heartbeat_ms + rank * self.node_heartbeat_ms // count
            if tick == ending_tick:
                left = self._notice_endings(heappop(self.ending_ticks))
                self.placer.heartbeat(self.nodes[rank])
                self._settle(left, self.cluster.now_ms)
                return True
            if self.placer.heartbeat(self.nodes[rank]):
                self._note_change()
                if self.placer.granted or self.placer.preempted or self.placer.timer_ms() < timer_ms:
                    self._settle([], self.cluster.now_ms)
                    return True
                idle = self.placer.idle()

    def _end_after(self, container: NodeContainer, duration_ms: int) -> None:
        end_ms = self.cluster.now_ms + duration_ms
        self.busy_until_ms = max(self.busy_until_ms, end_ms)
        self.longest_ms = max(self.longest_ms, duration_ms)
        first = max(self._first_tick(end_ms), self.tick)
        tick = first + (container.node.rank - first) % len(self.nodes)
        ending = Ending(container, end_ms)
        others = self.endings.get(tick)
        if others is None:
            self.endings[tick] = [ending]
            heappush(self.ending_ticks, tick)
        else:
            others.append(ending)

    def _notice_endings(self, tick: int) -> list[Master]:
        left: list[Master] = []
        endings = self.endings.pop(tick)
        if len(endings) > 1:
            endings.sort(key=_ending_order)
        for ending in endings:
            container = ending.container
            if container in container.node.containers:
                self.placer.release(container)
                self.advanced_ms = max(self.advanced_ms, self.cluster.now_ms)
                self._note_end(container, "done", left, self.cluster.now_ms)
        return left

    # What the scheduler decided.

    def _wake_monitors(self) -> None:
        if self.placer.wake():
            self._settle([], self.cluster.now_ms + 1)

    def _settle(self, left: list[Master], tell_ms: int) -> None:
        """Acts on the placer's news. `left` are the masters that ended; others are told from `tell_ms` on."""
        self._note_change()
        if self.placer.granted:
            for container in self.placer.granted:
                self._note_grant(container)
            self.placer.granted.clear()
            self.busy_until_ms = max(self.busy_until_ms, self.cluster.now_ms)
        if self.placer.preempted:
            for container in self.placer.preempted:
                self._note_end(container, "preempted", left, tell_ms)
            self.placer.preempted.clear()
        for master in left:
            self._close(master)
        for master in left:
            if master.job.finish_ms is None:
                self._open(master.job, master.app.serial, master.done)

    def _note_grant(self, container: NodeContainer) -> None:
        ask, now_ms = container.ask, self.cluster.now_ms
        master = self.masters[container.app.serial]
        size = self.sizes.get(ask)
        if size is None:
            size = self.sizes[ask] = container.size.frozen()
        kind = "am" if ask.for_master else master.demands[ask.request].kind
        container.task = len(self.rows)
        self.rows.append(ContainerRow(master.job, MASTER, kind, container.node.name, size, now_ms))
        if ask.for_master:
            self.placer.collect(container)
            master.container = container
            self._launch(master)
        else:
            master.granted.append(container)
            self._schedule_heartbeat(master, now_ms)

    def _note_end(self, container: NodeContainer, outcome: str, left: list[Master], tell_ms: int) -> None:
        row = self.rows[container.task]
        row.released_ms, row.outcome = self.cluster.now_ms, outcome
        master = self.masters[container.app.serial]
        if container is master.container:
            left.append(master)
        elif row.task == MASTER:
            master.granted.remove(container)
        else:
            master.ended.append((container.ask.request, row.task, outcome == "done"))
            self._schedule_heartbeat(master, tell_ms)

    # Jobs and their masters.

    def _submit(self) -> None:
        job = self.jobs[self.submitted]
        self.submitted += 1
        self._advance(self.cluster.now_ms)
        self._note_change()
        try:
            job.queue = self.placer.policy.route(job.recorded.spec)
        except Refused as refusal:
            job.state, job.message = "rejected", str(refusal)
            self.progress(self.submitted - len(self.masters))
        else:
            self._open(job, self.submitted, set())

    def _open(self, job: JobRow, serial: int, done: set[int]) -> None:
        spec = job.recorded.spec
        app = self.placer.open(spec, job.queue, serial)
        master = self.masters[serial] = Master(self.placer, job, app, done, self.resources)
        if spec.master is None:
            self._launch(master)
            return
        try:
            master.ask_for_own_container(spec.master)
        except Refused as refusal:
            job.state, job.message = "rejected", str(refusal)
            self._close(master)

    def _close(self, master: Master) -> None:
        for container in master.app.containers:
            row = self.rows[container.task]
            row.released_ms, row.outcome = self.cluster.now_ms, "killed"
        self.placer.close(master.app)
        del self.masters[master.app.serial]
        if master.job.state != "stuck":
            self.progress(self.submitted - len(self.masters))

    def _launch(self, master: Master) -> None:
        master.start_ms = self.cluster.now_ms
        if master.job.start_ms is None:
            master.job.start_ms = master.start_ms
        self._schedule_heartbeat(master, master.start_ms + 1)

    def _schedule_heartbeat(self, master: Master, at_ms: int) -> None:
        """Has the master play its first heartbeat at this moment or after it."""
        heartbeat_ms = at_ms + (master.start_ms - at_ms) % self.master_heartbeat_ms
        if heartbeat_ms < master.next_heartbeat_ms:
            master.next_heartbeat_ms = heartbeat_ms
            heappush(self.master_heartbeats, (heartbeat_ms, master.app.serial))

    def _master_heartbeat(self, serial: int) -> None:
        master, now_ms = self.masters.get(serial), self.cluster.now_ms
        if master is None or master.next_heartbeat_ms != now_ms or master.job.finish_ms is not None:
            return
        master.next_heartbeat_ms = NEVER
        self._note_change()
        durations_ms = master.job.recorded.durations_ms
        for container in master.granted:
            self.placer.collect(container)
            task = master.demands[container.ask.request].take(container.node)
            self.rows[container.task].task = task
            self._end_after(container, durations_ms[task])
        master.granted.clear()
        if now_ms >= master.expiry_ms:
            self._expire(master)
            return
        master.process_ends()
        try:
            master.ask(now_ms)
        except Refused as refusal:
            master.job.message = str(refusal)
            self._finish(master, "failed")
            return
        if not master.unfinished and now_ms < master.stay_until_ms:
            self._advance(master.stay_until_ms)
            self._schedule_heartbeat(master, master.stay_until_ms)
        elif not master.unfinished:
            self._finish(master, "finished")
        elif master.delayed:
            self._advance(master.delayed[-1][0])
            self._schedule_heartbeat(master, master.delayed[-1][0])
        if master.expiry_ms < NEVER and master.job.finish_ms is None:
            self._advance(master.expiry_ms)
            self._schedule_heartbeat(master, master.expiry_ms)

    def _expire(self, master: Master) -> None:
        """As in native mode, reaching its lifetime is success for a service, and the end for any other job."""
        spec = master.app.spec
        if spec.service and master.start_ms < master.expiry_ms:
            self._finish(master, "finished")
        else:
            master.job.message = f"it reached its lifetime of {duration(spec.lifetime_ms or 0)}"
            self._finish(master, "failed")

    def _finish(self, master: Master, state: str) -> None:
        master.job.state, master.job.finish_ms = state, self.cluster.now_ms
        self.placer.unregister(master.app)
        if master.container is None:
            self._close(master)
        else:
            self._end_after(master.container, 0)

    def _why_stuck(self, app: Application) -> str:
        if self.cluster.now_ms < self.busy_until_ms + PATIENCE_MS:
            return "preemption lets no task finish"
        return "; ".join([explain(reason, {}) for reason in why_waiting(self.placer, app)])
