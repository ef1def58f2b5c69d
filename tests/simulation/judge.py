"""The invariants of docs/simulation.md. They hold the manager's word against what was asked, and what tasks did."""

import math
from collections import Counter, defaultdict
from itertools import combinations, pairwise
from signal import SIGKILL, SIGTERM, SIGUSR1

from msgspec.structs import replace

from tests.simulation.clock import timeline
from tests.simulation.cluster import LEASE_S, MARGIN_S, NODE_CPUS
from tests.simulation.history import Period
from tests.simulation.machines import EPOCH_S
from treadle.manager.identity import digest
from treadle.manager.records import TokenRecord
from treadle.model.facts import ENDED, AttributesFact, BookingFact, NodeFact
from treadle.protocol import client

SLACK_S = 2  # for messages and commits
LAUNCH_S = 1
REDIAL_S = 8  # in which an agent finds a manager that is there
TRUSTED_STEP_S = 900  # a clock that is out by no more is followed
LONGEST_POWER_CUT_S = 30 * 86_400
UNNOTICED_S = 3 * LEASE_S / 5  # three pings, after which a silent link is closed
SAFE_ABSENCE_S = LEASE_S / 2  # a node that is away no longer than this loses nothing


def token_id(secret):
    return digest(secret)[:10]


# While the scenario runs.


def standing_orders(cluster):
    """What only a request can change, from inside the manager: through requests it would cost five for each."""
    manager = cluster.favourite.daemon and cluster.favourite.daemon.manager
    if not manager:
        return None, {}
    orders = {f"job {job.id}": (job.fact.spec, job.fact.queue) for job in manager.jobs.values()}
    for kind in (TokenRecord, BookingFact, AttributesFact):
        for key, record in manager.records(kind).items():
            orders[f"{kind.__name__} {key}"] = record.booking if kind is BookingFact else record
    for name, fact in manager.records(NodeFact).items():
        orders[f"node {name}"] = fact.drain in ("mine", "typo")
    return manager, orders


def refusal(history, request, error, before, after):
    (manager, was), (same_manager, now) = before, after
    for key in sorted({*was, *now}) if manager is same_manager else ():
        ran_its_course = key not in now and key.startswith(("job", "Booking"))
        arrived = key not in was and key.startswith(("node", "Attributes"))
        if was.get(key) != now.get(key) and not ran_its_course and not arrived:
            history.violation("refusal", f"{request.action()} changed {key}, and answered: {error}")


def listing(history, listed):
    by_name = {view.name: view for view in listed}
    if len(by_name) < len(listed):
        history.violation("memory", "one submission has become two jobs")
    for job in history.jobs.values():
        if not (view := by_name.get(job.name)):
            if job.id and not job.restored:
                history.violation("memory", f"{job} has vanished")
            continue
        job.id = job.id or view.id
        last_seen, last = job.ends[-1] if job.ends else (0, None)
        may_differ = not last or job.restored or any(sent >= last_seen for sent in job.retries)
        outcome, known = ((each.state, each.finish_ms, each.exit_code) if each else None for each in (view, last))
        if outcome != known and not may_differ:
            history.violation("verdict", f"{job} had ended as {known}, and is now {outcome}")
        elif outcome != known and view.state in ENDED:
            job.ends.append((timeline.now, view))


class Usage:
    def __init__(self, cluster, history):
        self._cluster = cluster
        self._history = history
        self._past_s = {}  # of one CPU, by user and queue
        self._complete = set()

    async def look(self, ask, listed):
        """A task that has ended unheard is charged until the news comes. With none such, all usage is in the past."""
        began, history = timeline.now, self._history
        spent_s = {(each.user, each.queue): each.cpu_hours * 3600 for each in await ask(client.SumUsage())}
        for key, past_s in self._past_s.items():
            if spent_s.get(key, 0) < past_s - SLACK_S:
                history.violation(
                    "usage", f"{key} had used {past_s:.0f} CPU-seconds, and now {spent_s.get(key, 0):.0f}"
                )
                self._past_s = {}
        # A lone machine has no other to ask, and takes a clock that has gone ahead while it was off for a power cut.
        agents = self._cluster.agents
        misled = len(agents) == 1 and agents[0].machine.boots > 1 and history.wrong_clocks
        allowed_s = LONGEST_POWER_CUT_S if misled else TRUSTED_STEP_S if history.wrong_clocks else SLACK_S
        if sum(spent_s.values()) > (timeline.now + allowed_s) * NODE_CPUS * len(agents):
            history.violation("usage", "more CPU time is charged than the cluster has had")
        running = Counter(task.job_id for task in self._cluster.tasks() if task.running)
        all_heard = running == Counter({view.id: view.tasks.get("running", 0) for view in listed})
        if all_heard and not _during(history.faults, began - REDIAL_S, timeline.now):
            self._past_s = spent_s
        for view in listed:
            if view.state in ENDED and (view.id, view.finish_ms) not in self._complete:
                self._complete.add((view.id, view.finish_ms))
                self._compare(history.jobs[view.name], await ask(client.ListRuns(view.id)))

    def _compare(self, job, runs):
        ended = [replace(run, endpoint="") for run in runs if run.finish_ms is not None]  # a node's address may change
        known, job.runs = job.runs, {(run.task, run.attempt): run for run in ended}
        if not job.restored and any(job.runs.get(key) != run for key, run in known.items()):
            self._history.violation("usage", f"a past attempt of {job} has changed")


# Afterwards.


class Trial:
    """Judges one job."""

    def __init__(self, history, job, tasks):
        self._history = history
        self._job, self._request = job, job.request
        self._all_tasks = tasks
        self._tasks = [task for task in tasks if task.job_name == job.name]
        self._attempts = defaultdict(list)  # by index, in order of beginning
        for task in self._tasks:
            self._attempts[task.index].append(task)

    def __call__(self):
        checks = {"once": self.once, "restore": self.restore}
        if not self._job.restored:  # or the manager has rightly forgotten what happened
            checks |= {
                name: getattr(self, name)
                for name in ("verdict", "survival", "takeover", "dependencies", "warning", "times")
            }
        for invariant, check in checks.items():
            for text in check():
                self._history.violation(invariant, text)

    def once(self):
        for attempts in self._attempts.values():
            for earlier, later in combinations(attempts, 2):
                # A restored manager may thaw a task whose later attempt it never heard of, but not beside that one.
                until = later.ended or math.inf if self._job.restored else math.inf
                if any(start < until and (end is None or end > later.began) for start, end in earlier.spans):
                    yield f"{earlier} ran after {later} had begun"
                elif earlier.attempt == later.attempt and not self._job.restored and earlier.code is not None:
                    yield f"{earlier} had run, and began again as {later}"

    def restore(self):
        job = self._job
        for restored in self._history.restores:
            had_ended = any(seen <= restored and not _between(job.retries, seen, restored) for seen, _ in job.ends)
            for task in self._tasks if had_ended and restored == job.restored else ():
                if task.began > restored and not _between(job.releases + job.retries, restored, task.began):
                    yield f"{job} had ended, and {task} began after a restore"

    def verdict(self):
        job = self._job
        for task in self._tasks:
            if self._request.program.stdin == "pipe" and not task.has_input and not job.retries:
                yield f"{task} ran without its input"
        for seen, view in job.ends:
            attempts = [[task for task in self._attempts[n] if task.began < seen] for n in range(self._request.tasks)]
            if (view.exit_code == 0) != (view.state == "finished"):
                yield f"{job} is {view.state}, with exit code {view.exit_code}"
            if view.state == "finished":
                for index, tasks in enumerate(attempts):
                    if not tasks or not _succeeded(tasks[-1]):
                        yield f"{job} is finished, and its task {index} did not succeed"
            elif view.state == "failed" and not self._may_fail(attempts):
                yield f"{job} has not used up its retries, and is failed: {view.message}"
            elif view.state == "killed" and not _between(job.kills, 0, seen) and not self._may_lose_hope():
                yield f"nobody killed {job}, and it is killed: {view.message}"

    def _may_fail(self, attempts):
        failures = [sum(self._failed(task) or self._out_of_time(task) for task in tasks) for tasks in attempts]
        if "n1" in self._history.closed or self._history.absences["n1"]:
            # With the one sound node out, a folder that is missing on the others may as well be a slip of the user's.
            for run in self._job.runs.values():
                failures[run.task] += "no such folder" in run.message
        if (sum(failures) if self._request.gang else max(failures)) > self._request.retries:
            return True
        # One that holds no lease may yet be running on a node that was removed, so no retry is free.
        unseen = any(run.exit_code is None for run in self._job.runs.values())
        return self._request.program.keep_running and unseen and self._history.removals

    def _may_lose_hope(self):
        for dependency in self._request.after:
            other = self._history.by_id(dependency.job)
            outcomes = {"success" if view.state == "finished" else "failure" for _, view in other.ends}
            return other.restored or other.retries or (dependency.on != "either" and outcomes - {dependency.on})
        return False

    def survival(self):
        for task in self._tasks:
            stops = [when for when, number in task.signals if number in (SIGTERM, SIGKILL)]
            if stops and not self._has_cause(task, stops[0]):
                yield f"{task} was stopped for no cause, after running for {task.ran_s(stops[0]):.0f} s"
        for attempts in self._attempts.values():
            for earlier, later in pairwise(attempts):
                if _succeeded(earlier) and not self._has_cause(earlier, later.began):
                    yield f"{earlier} had succeeded, and was run again"
            # A failure soon after a thaw may be the freeze's doing.
            failures = [task for task in attempts[:-1] if self._failed(task) and len(task.spans) == 1]
            failures = [task for task in failures if not self._has_cause(task, math.inf)]
            if len(failures) > self._request.retries:
                yield f"{attempts[-1]} is one attempt more than its retries allow"

    def _has_cause(self, task, when):
        """Whether anything until then entitled the manager to end this attempt, or to set its result aside."""
        job, request = self._job, self._request
        peers = [peer for peer in self._tasks if peer.attempt == task.attempt] if request.gang else [task]
        nodes = {peer.node for peer in peers}
        if request.gang:  # some of its tasks may never have begun
            nodes |= {run.node for run in job.runs.values()}
        since = job.submitted if request.gang or not self._began_on_time(task) else task.began
        # An agent that dies in the middle of a launch loses that task, so a gang that was never whole starts afresh.
        half_launched = request.gang and len(peers) < request.tasks
        return (
            request.preemptible
            or (half_launched and any(self._absences(node, task.began, task.began + LAUNCH_S) for node in nodes))
            or _between(job.kills, 0, when)
            or _between(job.retries, task.began, when)
            or any(self._out_of_time(peer) or (peer is not task and self._failed(peer)) for peer in peers)
            or (request.gang and _during(self._history.defects, since, when))
            or any(_during(self._history.upheavals[node], since, when) for node in nodes)
            or any(
                period.end - period.start > SAFE_ABSENCE_S
                for node in nodes
                for period in self._absences(node, since, when)
            )
        )

    def _absences(self, node, start, end):
        """Those that follow closely on one another count as one."""
        merged = []
        for period in sorted(self._history.absences[node], key=lambda period: period.start):
            if merged and period.start < merged[-1].end + REDIAL_S:
                merged[-1].end = max(merged[-1].end, period.end)
            else:
                merged.append(Period(period.start, period.end))
        return _during(merged, start - REDIAL_S, end)

    def _began_on_time(self, task):
        return not self._absences(task.node, task.began, task.began)

    def _failed(self, task):
        return task.completed and task.code != 0

    def _out_of_time(self, task):
        """Or so near to it that it was warned."""
        notice_s = (self._request.notice_ms or 0) / 1000 if self._request.requeue_on_timeout else 0
        # The limit counts from the grant, so a launch that is held up on a link which seems sound loses that time.
        late_s = 0 if self._began_on_time(task) else UNNOTICED_S
        return any(task.ran_s() >= limit_s - notice_s - late_s - SLACK_S for _, limit_s in self._job.limits)

    def takeover(self):
        """Judged where the node's death is the only fault."""
        history, allowed_s = self._history, LEASE_S + MARGIN_S + SLACK_S
        for task in self._tasks if not self._request.program.keep_running else ():
            run = self._job.runs.get((task.index, task.attempt))
            if task.alive or task.code is not None or not run or len(task.machine.services) > 1:
                continue
            absences = [period for periods in history.absences.values() for period in periods]
            troubles = _during(history.faults + absences, task.began - REDIAL_S, task.ended + allowed_s)
            if all(period.start == task.ended for period in troubles) and not history.wrong_clocks:
                waited_s = (run.finish_ms - run.start_ms) / 1000 - task.ran_s()
                if waited_s > allowed_s:
                    yield f"{task} was given up {waited_s:.0f} s after its machine had died"

    def dependencies(self):
        for dependency in self._request.after:
            other = self._history.by_id(dependency.job)
            others = [task for task in self._all_tasks if task.job_name == other.name]
            for task in self._tasks:
                done = {each.index for each in others if _succeeded(each) and each.ended < task.began}
                if dependency.on == "success" and len(done) < other.request.tasks:
                    yield f"{task} began before {other} had succeeded"
                elif other.retries or other.restored:
                    continue
                elif any(each.began > task.began for each in others):
                    yield f"{task} began before {other} had ended"
                elif dependency.on == "failure" and any(view.state == "finished" for _, view in other.ends):
                    yield f"{task} began though {other} succeeded"

    def warning(self):
        job = self._job
        for task in self._tasks if self._request.notice_ms and not job.kills and not self._request.gang else ():
            stopped = next((when for when, number in task.signals if number == SIGTERM), None)
            limits = [(sent, limit_s) for sent, limit_s in job.limits if stopped and sent < stopped]
            if not limits or self._troubled(task, stopped) or abs(task.ran_s(stopped) - limits[-1][1]) > SLACK_S:
                continue
            due = stopped - self._request.notice_ms / 1000
            warned = any(number == SIGUSR1 and when > due - SLACK_S for when, number in task.signals)
            if limits[-1][0] < due and not warned:
                yield f"{task} was not warned of its limit of {limits[-1][1]:.0f} s"

    def _troubled(self, task, until):
        periods = self._history.faults + self._history.upheavals[task.node]
        return self._request.preemptible or _during(periods, task.began - REDIAL_S, until)

    def times(self):
        """From submission to end, as the manager has it, is no longer than it was. With a right clock, no shorter."""
        job = self._job
        if not job.ends or job.retries or job.ends[0][1].state != "finished" or not self._tasks:
            return
        view, ended = job.ends[0][1], max(task.ended or math.inf for task in self._tasks)
        if any(self._absences(task.node, job.submitted, ended) for task in self._tasks):
            return
        told_s, least_s, most_s = (view.finish_ms - view.submit_ms) / 1000, ended - job.accepted, ended - job.submitted
        if _during(self._history.wrong_clocks, 0, job.ends[0][0]) or _during(self._history.pauses, ended, ended):
            least_s, most_s = 0, job.ends[0][0]  # the cluster's time may have fallen behind, and caught up
        if not least_s - SLACK_S <= told_s <= most_s + SLACK_S:
            yield f"{job} is said to have ended {told_s:,.0f} s after its submission, and it was {most_s:.0f} s"


def true_time(history, told_ms):
    if abs(error_s := told_ms / 1000 - EPOCH_S - timeline.now) > 600:
        history.violation("times", f"all clocks are right again, and the manager's is out by {error_s:,.0f} s")


def _succeeded(task):
    return task.completed and task.code == 0


def _between(moments, start, end):
    return any(start <= moment <= end for moment in moments)


def _during(periods, start, end):
    return [period for period in periods if period.overlaps(start, end)]
