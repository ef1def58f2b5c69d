"""The life of applications: their ids, their start, their containers' launches, and their end."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.api import Allocation, Caller, ManagedJob, ManagerApi, Verdict
from treadle.model.errors import Refused, TreadleError
from treadle.model.job import MASTER
from treadle.protocol.agent import Exit
from treadle.protocol.client import Submit
from treadle.protocol.program import Program
from treadle.yarn.manager.application import YarnApplication, main_step
from treadle.yarn.manager.contexts import GRACE_MS, check_context, job_spec, max_attempts
from treadle.yarn.manager.identity import Tokens
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.manager.records import ApplicationRecord, EndedApplication, FailureLimit, IssuedId, MasterState
from treadle.yarn.wire.containers import FinishApplicationMasterRequest
from treadle.yarn.wire.errors import YarnError
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.submission import ApplicationSubmissionContext, ContainerLaunchContext

PATIENCE_S = 600  # with a silent master, and with a container that is not started
ISSUED_ID_MS = 3_600_000
MOST_ISSUED_IDS = 10_000
MOST_ENDED = 1000


class Applications:
    """Every application, live or ended, and the ids that have been issued for new ones."""

    def __init__(
        self, manager: ManagerApi, hosts: YarnNodes, tokens: Tokens, cluster: int, env: Callable[[], Mapping[str, str]]
    ) -> None:
        """`env` gives the variables that the admin has set for every container."""
        self._env = env
        self._manager = manager
        self._hosts = hosts
        self._tokens = tokens
        self._cluster = cluster
        self._began_ms = manager.now_ms()
        self._issued_ids = manager.records("ticket", IssuedId)
        self._records = manager.records("session", ApplicationRecord)
        # By job/task: of each master, for its later attempts too, and of containers that have yet to be launched.
        self._contexts = manager.records("context", ContainerLaunchContext)
        self.past = manager.records("past", EndedApplication)
        self.live = {
            job: YarnApplication(self.id_of(job), manager.jobs[job], record) for job, record in self._records.items()
        }

    def id_of(self, job: str) -> ApplicationId:
        return ApplicationId(int(job), self._cluster)

    def find(self, id: ApplicationId) -> YarnApplication | EndedApplication:
        job = str(id.number) if id.cluster == self._cluster else ""
        if found := self.live.get(job) or self.past.get(job):
            return found
        raise YarnError("ApplicationNotFound", f"Application with id '{id}' doesn't exist in RM.")

    def newest_first(self) -> list[YarnApplication | EndedApplication]:
        every: dict[str, YarnApplication | EndedApplication] = {**self.live, **dict(self.past.items())}
        return [every[job] for job in sorted(every, key=int, reverse=True)]

    def save(self, application: YarnApplication) -> None:
        if application.job.id in self.live:
            self._records.put(application.job.id, application.record)

    def new_id(self, caller: Caller) -> ApplicationId:
        """Its number is the id that the job will have."""
        manager = self._manager
        if len(self._issued_ids) >= MOST_ISSUED_IDS:
            self._issued_ids.drop(self._issued_ids.items()[0][0])
        job = manager.new_job_id()
        self._issued_ids.put(job, IssuedId(caller.user, manager.now_ms()))
        return self.id_of(job)

    def submit(self, caller: Caller, submission: ApplicationSubmissionContext) -> None:
        """Sending one twice does no harm."""
        manager, job_id = self._manager, str(submission.id.number)
        issued = self._issued_ids.get(job_id) if submission.id.cluster == self._cluster else None
        if not issued or issued.user != caller.user:
            with suppress(YarnError):
                if user_of(self.find(submission.id)) == caller.user:
                    return
            raise Refused(f"{submission.id} was not given to {caller.user} within the last hour; ask for a new id")
        spec = job_spec(manager, caller, submission)
        for label in (spec.label, spec.master_label):
            self._hosts.check_label(label)
        check_context(submission.master, self._env(), self._hosts.aux_services())
        request = Submit(Program(("yarn",)), name=spec.name, queue=spec.queue, priority=spec.priority)
        self._contexts.put(f"{job_id}/{MASTER}", submission.master)
        try:
            job = manager.submit(caller, spec, request)
        except TreadleError:
            self._contexts.drop(f"{job_id}/{MASTER}")
            raise
        record = ApplicationRecord(sorted({tag.lower() for tag in submission.tags}))
        if submission.failure_window_ms > 0:
            record.failure_limit = FailureLimit(max_attempts(manager, submission), submission.failure_window_ms)
        self.live[job_id] = application = YarnApplication(submission.id, job, record)
        self.save(application)
        self._issued_ids.drop(job_id)
        for allocation in job.running():
            self._launch(application, allocation)

    def is_started(self, application: YarnApplication, allocation: Allocation) -> bool:
        return bool(application.job.main_step(allocation) or self._contexts.get(_key(allocation)))

    def start(self, application: YarnApplication, allocation: Allocation, context: ContainerLaunchContext) -> None:
        self._contexts.put(_key(allocation), context)
        self._launch(application, allocation)

    def launch_on(self, node: str) -> None:
        for allocation in list(self._manager.allocations_on(node)):
            if application := self.live.get(allocation.attempt.job):
                self._launch(application, allocation)

    def _launch(self, application: YarnApplication, allocation: Allocation) -> None:
        """A container is told its node's ports, so it waits until the node has said what they are."""
        context = self._contexts.get(_key(allocation))
        if context and self._hosts.ports.get(allocation.node) and not application.job.main_step(allocation):
            main = main_step(application, allocation, context, self._hosts, self._tokens, self._env())
            self._manager.launch(allocation, main)
            if allocation.attempt.task != MASTER:
                self._contexts.drop(_key(allocation))

    def granted(self, allocation: Allocation) -> None:
        if application := self.live.get(allocation.attempt.job):  # or it is being submitted just now
            application.nodes.add(allocation.node)
            if allocation.attempt.task == MASTER:
                application.heard = time.monotonic()
                self._launch(application, allocation)
            else:
                application.record.master_state.undelivered.append(allocation.attempt.task)
                self.save(application)

    def ended(self, allocation: Allocation, exit: Exit) -> Verdict:
        """What a container's end means. For a master, the status that it reported counts over its exit code."""
        if allocation.attempt.task != MASTER:
            self._contexts.drop(_key(allocation))
            return Verdict(exit)
        application = self.live[allocation.attempt.job]
        record = application.record
        if record.finish_request and not record.finish_request.status.is_failure:
            return Verdict(Exit(0), "finished")
        if record.finish_request:
            exit = replace(exit, code=exit.code or None, message=f"reported: {final_message(record.finish_request)}")
            return Verdict(exit, "failed", f"its master {exit.message}")
        if record.master_state.registration and exit.code == 0:
            exit = replace(exit, code=None, message="exited without unregistering")
        exit = replace(exit, message=exit.message or allocation.message)
        unused = self._begin_next_attempt(application, allocation.attempt.number + 2)
        if exit.code != 0 and application.has_failed_too_often():
            return Verdict(exit, "failed", f"its master {exit.message or f'exited with code {exit.code}'}")
        return Verdict(exit, released=unused)

    def _begin_next_attempt(self, application: YarnApplication, number: int) -> list[int]:
        """Where containers are kept, the next master inherits those that were started. Returns the others."""
        record, unused = application.record, []
        before, record.master_state = record.master_state, MasterState()
        record.attempt, application.progress = number, 0.0
        if application.job.fact.spec.keeps_tasks:
            latest = application.job.latest
            kept = {task for task in before.delivered if self.is_started(application, latest[task])}
            record.master_state = MasterState(delivered=kept, stopped=before.stopped & kept)
            unused = sorted({*before.undelivered, *before.delivered} - kept)
        self.save(application)
        return unused

    def retire(self, job: ManagedJob, past: EndedApplication) -> None:
        del self.live[job.id]
        self._records.drop(job.id)
        self._contexts.drop(f"{job.id}/{MASTER}")
        self.past.put(job.id, past)
        if len(self.past) > MOST_ENDED:
            self.past.drop(min(self.past.items(), key=lambda item: item[1].report.finish_ms)[0])

    def end_attempt(self, application: YarnApplication, why: str) -> None:
        """Stops the master; another attempt follows if any is left. `why` completes 'its master ...'."""
        if not application.job.fact.spec.master:
            self._manager.finish(application.job, "failed", f"its master {why}")
        elif application.master:
            self._manager.stop(application.master, why, GRACE_MS)

    def node_connected(self, node: str) -> None:
        """Restarts the silence timers of its masters, which were cut off or frozen meanwhile."""
        for application in self.live.values():
            if application.master and application.master.node == node:
                application.heard = time.monotonic()

    def sweep(self) -> None:
        """Ends what has been left waiting for too long."""
        now_ms = self._manager.now_ms()
        for job, issued in self._issued_ids.items():
            if issued.issued_ms + ISSUED_ID_MS < now_ms:
                self._issued_ids.drop(job)
        for application in list(self.live.values()):
            in_reach = not application.master or application.master.node in self._manager.connected_nodes()
            if in_reach and min(time.monotonic() - application.heard, self._manager.listening_s()) > PATIENCE_S:
                self.end_attempt(application, f"was silent for {PATIENCE_S // 60} minutes")
            unused = [
                allocation.attempt.task
                for allocation in application.job.running()
                if not self.is_started(application, allocation)
                and max(allocation.start_ms, self._began_ms) + PATIENCE_S * 1000 < now_ms
            ]
            self._manager.resize(application.job, released=unused)


def _key(allocation: Allocation) -> str:
    return f"{allocation.attempt.job}/{allocation.attempt.task}"


def user_of(application: YarnApplication | EndedApplication) -> str:
    return application.report.user if isinstance(application, EndedApplication) else application.job.fact.spec.user


def final_message(request: FinishApplicationMasterRequest) -> str:
    return request.diagnostics.strip().partition("\n")[0][:500] or request.status.name.lower()
