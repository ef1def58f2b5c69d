"""The life of applications: their ids, their start, their containers' launches, and their end."""

import re
import time
from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.api import Allocation, Caller, ManagedJob, ManagerApi, Verdict
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.job import MASTER, JobSpec
from treadle.protocol.agent import Exit
from treadle.protocol.client import Submit
from treadle.protocol.program import Program
from treadle.yarn.manager.application import YarnApplication, main_step
from treadle.yarn.manager.identity import Tokens
from treadle.yarn.manager.nodes import YarnNodes
from treadle.yarn.manager.records import ApplicationRecord, EndedApplication, IssuedId, MasterState
from treadle.yarn.manager.sizes import ResourceConverter
from treadle.yarn.wire.containers import FinishApplicationMasterRequest
from treadle.yarn.wire.credentials import read_credentials
from treadle.yarn.wire.errors import MalformedMessage, YarnError
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.submission import ANYWHERE, LIFETIME, ApplicationSubmissionContext, ContainerLaunchContext

NOTICE_MS = 15_000  # between telling a master of a preemption, and carrying it out
GRACE_MS = 2000
PATIENCE_S = 600  # with a silent master, and with a container that is not started
ISSUED_ID_MS = 3_600_000
MOST_ISSUED_IDS = 10_000
MOST_ENDED = 1000
MOST_TAGS = 100
MOST_ATTEMPTS = 100


class Applications:
    """Every application, live or ended, and the ids that have been issued for new ones."""

    def __init__(self, manager: ManagerApi, hosts: YarnNodes, tokens: Tokens, cluster: int) -> None:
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
        spec = _spec(manager, caller, submission)
        for label in (spec.label, spec.master_label):
            self._hosts.check_label(label)
        check_context(submission.master)
        request = Submit(Program(("yarn",)), name=spec.name, queue=spec.queue, priority=spec.priority)
        self._contexts.put(f"{job_id}/{MASTER}", submission.master)
        try:
            job = manager.submit(caller, spec, request)
        except TreadleError:
            self._contexts.drop(f"{job_id}/{MASTER}")
            raise
        record = ApplicationRecord(sorted({tag.lower() for tag in submission.tags}))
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
            self._manager.launch(allocation, main_step(application, allocation, context, self._hosts, self._tokens))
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
        record.attempt, record.master_state, application.progress = allocation.attempt.number + 2, MasterState(), 0.0
        self.save(application)
        return Verdict(replace(exit, message=exit.message or allocation.message))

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


def check_context(context: ContainerLaunchContext) -> None:
    for link, file in context.files.items():
        if link.startswith("/") or {"", ".."} & {*link.split("/")} or link == ".":
            raise InputError(f"{link!r} cannot name a file inside the container's folder")
        if file.url.scheme not in ("file", "hdfs", "viewfs") or not file.url.path.startswith("/"):
            raise InputError(f"{link}: only whole paths in file: and hdfs: can be localized, and not {file.url}")
    if (runtime := context.env.get("YARN_CONTAINER_RUNTIME_TYPE", "default")) not in ("", "default"):
        raise InputError(f"a container cannot run under {runtime}, as YARN_CONTAINER_RUNTIME_TYPE asks")
    for name in context.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"{name!r} is not the name of a variable")
    if any("\0" in text for text in (*context.files, *context.env.values(), *context.command)):
        raise InputError("no name, variable or command can hold a NUL")
    try:
        read_credentials(context.credentials)
    except MalformedMessage as error:
        raise InputError(str(error), place="the container's credentials") from None


def _spec(manager: ManagerApi, caller: Caller, submission: ApplicationSubmissionContext) -> JobSpec:
    ask = next((each for each in submission.master_asks if each.place == ANYWHERE), None)
    size = ask.size if ask else submission.size
    label = ask.label if ask else ""
    texts = (submission.name[:255], submission.type, submission.queue, submission.label, label, *submission.tags)
    if len(submission.tags) > MOST_TAGS or any(len(text) > 255 or "\0" in text for text in texts):
        raise InputError(f"an application has at most {MOST_TAGS} tags, and no name of over 255 characters")
    if not submission.unmanaged and not (size and submission.master.command):
        raise YarnError("InvalidResourceRequest", "the application's master needs a size and a command")
    attempts = submission.max_attempts if submission.max_attempts > 0 else manager.settings.yarn.max_attempts
    lifetime_s = submission.timeouts_s.get(LIFETIME, 0)
    priority = submission.priority.value if submission.priority else 0
    return JobSpec(
        str(submission.id.number),
        ((),),
        user=caller.user,
        groups=caller.groups,
        queue="" if submission.queue == "default" else submission.queue,
        name=submission.name[:255],
        type=submission.type,
        priority=min(priority, 2**31 - 1) if priority > 0 else None,
        label=submission.label.strip(),
        master=ResourceConverter(manager).from_yarn(size) if size and not submission.unmanaged else None,
        master_label=label.strip(),
        retries=min(attempts, MOST_ATTEMPTS) - 1,
        lifetime_ms=min(lifetime_s, 10**10) * 1000 if lifetime_s > 0 else None,
        notice_ms=NOTICE_MS,
        grace_ms=min(GRACE_MS, manager.settings.scheduler.max_notice_ms),
        open=True,
    )
