"""Takes jobs in, changes them, and brings them back from their facts."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from treadle.core.changed_facts import ChangedFacts
from treadle.core.decisions import Admitted, Decision
from treadle.core.events import ChangeJob, RequestTasks, RetryJob
from treadle.core.jobs.arrays import JobArray
from treadle.core.jobs.controller import JobController
from treadle.core.jobs.dependencies import unmet_by
from treadle.core.jobs.lifecycles import LiveJob, OpenJob, check_can_run_again, live_job
from treadle.core.jobs.projects import with_project
from treadle.core.jobs.tasks import TaskAttempt, TaskGroup
from treadle.core.jobs.termination import grace_ms
from treadle.core.jobs.validation import check_job_count, check_size, check_spec, under_queue_rules
from treadle.core.scheduler.interface import Scheduler
from treadle.core.scheduler.records import Application
from treadle.core.scheduler.requests import RoomRequest
from treadle.model.errors import Refused
from treadle.model.facts import JobFact, Room, TaskFact, TaskState
from treadle.model.job import MASTER, Dependency, JobSpec, Tasks
from treadle.model.settings import Settings
from treadle.words.amounts import duration


class Admission:
    """Every way in which a job enters the core or changes there: submit, change, retry, and rebuild."""

    def __init__(
        self,
        scheduler: Scheduler,
        controller: JobController,
        settings: Settings,
        journal: ChangedFacts,
        decisions: list[Decision],
    ) -> None:
        self._scheduler = scheduler
        self._controller = controller
        self._settings = settings
        self._journal = journal
        self._decisions = decisions
        self._next_serial = 0

    def submit(self, spec: JobSpec, succeeded: Mapping[str, bool]) -> None:
        controller = self._controller
        if spec.id in controller.jobs:
            return
        check_job_count(spec.user, controller.job_counts.get(spec.user, 0), self._settings)
        for dependency in spec.after:
            if dependency.job not in succeeded and not self._is_live(dependency.job):
                raise Refused(f"there is no job {dependency.job} to wait for")
        job = self._admit(spec)
        for group in job.groups:
            self._scheduler.learn_from(group.request, group.count)
        self.await_others(job, succeeded)
        if job.ending is None:
            controller.advance(job)

    def _admit(self, spec: JobSpec) -> LiveJob:
        check_spec(spec, self._settings, self._scheduler.layout)
        queue = self._scheduler.route(spec)
        spec = with_project(under_queue_rules(spec, queue, self._settings), self._settings)
        now_ms = self._scheduler.cluster.now_ms
        job = self.enter(
            JobFact(spec.id, spec, queue, self._next_serial, now_ms, "waiting", waiting_for=spec.after), True
        )
        self._controller.touch(job)
        self._decisions.append(Admitted(job.id, queue))
        return job

    def enter(self, fact: JobFact, new: bool) -> LiveJob:
        """Only a `new` job can be refused."""
        app, requests = self._register(fact, new)
        groups: list[TaskGroup] = []
        first = 0
        for stage, all_tasks in enumerate(fact.spec.stages):
            for tasks in all_tasks:
                groups.append(TaskGroup(tasks, first, stage, requests[len(groups)]))
                first += tasks.count
        leader = _master_tasks(fact.spec)
        master = None if leader is None else TaskGroup(leader, MASTER, -1, requests[MASTER])
        job = self._controller.jobs[fact.key] = live_job(fact, app, groups, master)
        if (element := fact.spec.element) is not None:
            array = self._controller.arrays.setdefault(job.array_name, JobArray(element.max_running))
            array.add(job, fact.state == "running")
        counts = self._controller.job_counts
        counts[fact.spec.user] = counts.get(fact.spec.user, 0) + 1
        self._next_serial = max(self._next_serial, fact.serial + 1)
        return job

    def _register(self, fact: JobFact, new: bool) -> tuple[Application, dict[int, RoomRequest]]:
        """Enters the job and its requests into the scheduler. A refusal leaves nothing behind."""
        groups = dict(enumerate([tasks for stage in fact.spec.stages for tasks in stage]))
        if (leader := _master_tasks(fact.spec)) is not None:
            groups[MASTER] = leader
        app = self._scheduler.add_job(fact)
        try:
            return app, self._add_requests(app, groups, new)
        except Refused:
            self._scheduler.remove_job(app)
            raise

    def _add_requests(self, app: Application, groups: dict[int, Tasks], new: bool) -> dict[int, RoomRequest]:
        requests = self._scheduler.add_requests(app, groups, grace_ms(app.spec, self._settings.scheduler), new)
        try:
            for request in requests.values() if new else ():
                check_size(request, requests.get(MASTER), self._scheduler.layout)
        except Refused:
            for request in requests.values():
                self._scheduler.remove_request(request)
            raise
        return requests

    def request_tasks(self, event: RequestTasks) -> None:
        """Tasks that were withdrawn are wanted again before new ones are added."""
        job = self._living(event.job)
        if not isinstance(job, OpenJob):
            raise Refused(f"job {job.id} has a fixed number of tasks")
        surplus, lacking = job.match(event.tasks)
        if lacking:
            self._extend(job, replace(event.tasks, count=lacking, places=event.tasks.places[-lacking:]))
        job.withdraw(surplus)
        self._controller.touch(job)
        self._controller.advance(job)

    def _extend(self, job: LiveJob, tasks: Tasks) -> None:
        check_spec(replace(job.spec, stages=((*job.spec.stages[0], tasks),)), self._settings, self._scheduler.layout)
        number = len(job.groups)
        group = TaskGroup(tasks, job.spec.task_count(), 0, self._add_requests(job.app, {number: tasks}, True)[number])
        job.groups.append(group)
        job.stages[0].append(group)
        job.count_left()
        self._scheduler.learn_from(group.request, group.count)

    def _living(self, name: str) -> LiveJob:
        job = self._controller.jobs.get(name)
        if job is None or job.ending is not None:
            raise Refused(f"job {name} has ended")
        return job

    def await_others(self, job: LiveJob, succeeded: Mapping[str, bool]) -> None:
        """`succeeded` has the jobs that have ended, and the arrays that have ended or have had a failure."""
        controller, now_ms = self._controller, self._scheduler.cluster.now_ms
        for other in dict.fromkeys([dependency.job for dependency in job.waiting_for]):
            if not self._is_live(other):
                controller.tell(job, other, "succeeded" if succeeded.get(other) else "failed", now_ms)
                continue
            controller.dependants.setdefault(other, []).append(job)
            array = controller.arrays.get(other)
            if array is not None and other in succeeded and not succeeded[other]:
                controller.tell(job, other, "element failed", now_ms)
            if array is None or not array.unstarted:
                starts_ms = [each.start_ms for each in ([controller.jobs[other]] if array is None else array.elements)]
                if None not in starts_ms:
                    controller.tell(job, other, "started", max([start_ms or 0 for start_ms in starts_ms]))

    def _is_live(self, name: str) -> bool:
        return name in self._controller.jobs or name in self._controller.arrays

    def restore_task(self, job: LiveJob, fact: TaskFact) -> None:
        group = job.group_of(fact.task)
        group.failures += fact.failures
        job.last_end_ms = max(job.last_end_ms, fact.finish_ms or 0)
        deferred = fact.state == "waiting" and bool(fact.retry_ms or fact.failed_on)
        if fact.state != "waiting" or deferred:
            group.take(fact.task)
        if fact.state == "failed":
            job.failed += 1
        if fact.state != "running" and not job.may_run_again(fact.state):
            return
        attempt = TaskAttempt(fact.task, group)
        attempt.restore(fact)
        if deferred:
            self._controller.retrier.put_back(job, attempt)
        if fact.state != "running":
            job.past[fact.task] = attempt
            return
        job.running[fact.task] = attempt
        group.running += 1
        self._hold(job, attempt, fact.room, fact.serial, fact.start_ms, fact.expected_ms)

    def resume(self, job: LiveJob, tasks: Sequence[TaskFact]) -> None:
        """Goes on from the first stage that is not wholly done."""
        for group in job.groups:
            self._controller.redo(job, group)
        failed_in = [job.group_of(fact.task).stage for fact in tasks if fact.state == "failed"]
        if failed_in:
            job.stage = max(failed_in)
            job.count_left()
        self._controller.advance(job)

    def _hold(
        self, job: LiveJob, attempt: TaskAttempt, room: Room, serial: int, granted_ms: int, expected_ms: int
    ) -> None:
        request = attempt.group.request
        attempt.container = self._scheduler.restore_container(request, room, serial, granted_ms, expected_ms)
        attempt.container.task = attempt.task
        if job.project:
            self._controller.budgets.hold(job.project, attempt.container)
        self._controller.termination.schedule(job, attempt)

    def retry(self, event: RetryJob) -> None:
        spec = event.job.spec
        if spec.id in self._controller.jobs:
            raise Refused(f"job {spec.id} has not ended")
        check_can_run_again(spec)
        done = {fact.task for fact in event.tasks if event.failed_only and fact.state == "done" and fact.task != MASTER}
        if event.failed_only and len(done) == spec.task_count():
            raise Refused(f"no task of job {spec.id} failed")
        after = tuple([each for each in spec.after if self._still_binds(each, event)])
        job = self._admit(replace(spec, after=after, held=False))
        for fact in event.tasks:
            state: TaskState = "done" if fact.task in done else "waiting"
            afresh = replace(
                fact,
                state=state,
                failures=0,
                node_failures=0,
                failed_on=(),
                unstarted_on=(),
                avoid_until_ms=0,
                retry_ms=0,
            )
            self._journal.write(afresh)
            self.restore_task(job, afresh)
        self.await_others(job, event.succeeded)
        for other in list(self._controller.jobs.values()):  # those that have yet to start wait for its new outcome
            again = [each for each in other.spec.after if each.job == job.id and each.on != "start" and not each.any_of]
            if again and other.start_ms is None and other.ending is None:
                other.waiting_for += tuple(again)
                self._controller.dependants.setdefault(job.id, []).append(other)
                self._controller.touch(other)
                self._controller.advance(other)
        self.resume(job, ())

    def _still_binds(self, dependency: Dependency, event: RetryJob) -> bool:
        """Refuses a retry that could only be killed. A job that history has forgotten counts as it did before."""
        other, waits = dependency.job, f"job {event.job.key} waits for job {dependency.job}"
        if event.job.start_ms is not None and (dependency.on == "start" or dependency.any_of):
            return False
        if self._is_live(other) or (dependency.any_of and other in event.succeeded):
            return True
        if other not in event.succeeded:
            if event.job.start_ms is None:
                raise Refused(f"{waits}, which is no longer known; submit it again")
            return False
        if unmet := unmet_by(dependency, event.succeeded[other]):
            raise Refused(f"{waits} to {unmet}; retry {other} first, or submit it again without --after")
        return True

    def change(self, event: ChangeJob) -> None:
        job = self._living(event.job)
        changes = {"priority": event.priority, "queue": event.queue, "time_limit_ms": event.time_limit_ms}
        changes["idle_limit_ms"] = event.idle_limit_ms
        spec = replace(job.spec, **{key: value for key, value in changes.items() if value is not None})
        if event.priority is not None:
            spec = replace(spec, priority_granted=event.by_admin)
        if event.time_limit_ms is not None and event.time_limit_ms > job.limit_ms and not event.by_admin:
            self._check_extension(job, event.time_limit_ms)
        if event.project is not None:
            spec = with_project(replace(spec, project=event.project), self._settings)
            if job.running and spec.project != job.project:
                raise Refused(f"job {spec.shown_id} is running; only a waiting job can change its project")
        if spec != job.spec:
            check_spec(spec, self._settings, self._scheduler.layout)
            queue = job.app.queue if event.queue is None else self._scheduler.route(spec)
            self._register_again(
                job, replace(job.fact(), spec=under_queue_rules(spec, queue, self._settings), queue=queue)
            )
        if event.held is not None:
            job.respecify(replace(job.spec, held=event.held))
        self._controller.touch(job)
        self._controller.advance(job)

    def _check_extension(self, job: LiveJob, limit_ms: int) -> None:
        """Holds a job that was backfilled to the time limit on which it was let in, if more would delay another."""
        slack = self._scheduler.least_slack(job.app)
        if slack is not None and limit_ms > job.limit_ms + slack[0]:
            raise Refused(
                f"job {job.id} started while job {slack[1]} waited, and would now delay it; its limit may be at most"
                f" {duration(job.limit_ms + slack[0])}, unless an admin changes it"
            )

    def _register_again(self, job: LiveJob, fact: JobFact) -> None:
        """Moves the job, with all that it holds, to a new account."""
        app, requests = self._register(fact, True)
        held = [(each.container.serial, each, each.container) for each in job.running.values() if each.container]
        for _, _, container in sorted(held):
            self._scheduler.withdraw(container)
        self._controller.unregister(job)
        limit_changed = fact.spec.time_limit_ms != job.spec.time_limit_ms
        job.app = app
        job.out_of_budget = False  # until `advance` has looked at the budget, which may now be another's
        job.respecify(fact.spec)
        for group in job.all_groups():
            group.request = requests[group.request.request]
            group.point_to_next()
        for serial, attempt, container in sorted(held):
            if limit_changed:
                self._controller.termination.cancel_timeout(attempt)
            devices = tuple([(unit.device.kind, unit.device.id) for unit in container.units])
            room = Room(container.node.name, container.size.frozen(), devices)
            self._hold(job, attempt, room, serial, container.granted_ms, container.expected_ms)


def _master_tasks(spec: JobSpec) -> Tasks | None:
    return None if spec.master is None else Tasks(1, spec.master, "am", 0, task_label=spec.master_label)
