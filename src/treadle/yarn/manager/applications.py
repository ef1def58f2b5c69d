"""The life of applications: their ids, their start, their containers' launches, and their end."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress

from treadle.core import events
from treadle.manager.identity import Caller
from treadle.manager.job import Job
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import audit
from treadle.manager.operations.submit import enter
from treadle.manager.records import Run
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.job import MASTER, JobSpec
from treadle.protocol import agent
from treadle.protocol.client import Submit
from treadle.protocol.program import Program
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.hosts import Hosts
from treadle.yarn.manager.records import ExtensionStore, Past, Session, Talk, Ticket
from treadle.yarn.manager.sizes import Sizes
from treadle.yarn.wire.containers import FinalStatus
from treadle.yarn.wire.credentials import read_credentials
from treadle.yarn.wire.errors import Garbled, YarnError
from treadle.yarn.wire.ids import ApplicationId
from treadle.yarn.wire.submission import ANYWHERE, LIFETIME, LaunchContext, Submission

NOTICE_MS = 15_000  # between telling a master of a preemption, and carrying it out
GRACE_MS = 2000
PATIENCE_S = 600  # with a silent master, and with a container that is not started
TICKET_MS = 3_600_000
MOST_TICKETS = 10_000
MOST_PAST = 1000
MOST_TAGS = 100
MOST_ATTEMPTS = 100


class Applications:
    def __init__(self, manager: Manager, hosts: Hosts, cluster: int) -> None:
        self._manager = manager
        self._hosts = hosts
        self._cluster = cluster
        self._began_ms = manager.now_ms()
        self._tickets = ExtensionStore(manager, "ticket", Ticket)
        self._sessions = ExtensionStore(manager, "session", Session)
        self._contexts = ExtensionStore(
            manager, "context", LaunchContext
        )  # by job/task, of containers that were started
        self.past = ExtensionStore(manager, "past", Past)
        self.live = {
            job: YarnApplication(self.id_of(job), manager.jobs[job], session) for job, session in self._sessions.items()
        }

    def id_of(self, job: str) -> ApplicationId:
        return ApplicationId(int(job), self._cluster)

    def find(self, id: ApplicationId) -> YarnApplication | Past:
        job = str(id.number) if id.cluster == self._cluster else ""
        if found := self.live.get(job) or self.past.get(job):
            return found
        raise YarnError("ApplicationNotFound", f"Application with id '{id}' doesn't exist in RM.")

    def save(self, application: YarnApplication) -> None:
        if application.job.id in self.live:
            self._sessions.put(application.job.id, application.session)

    def new_id(self, caller: Caller) -> ApplicationId:
        """Its number is the id that the job will have."""
        manager = self._manager
        if len(self._tickets) >= MOST_TICKETS:
            self._tickets.drop(self._tickets.items()[0][0])
        job = manager.new_id()
        manager.spend_id()
        self._tickets.put(job, Ticket(caller.user, manager.now_ms()))
        return self.id_of(job)

    def submit(self, caller: Caller, submission: Submission) -> None:
        """Sending one twice does no harm."""
        manager, job_id = self._manager, str(submission.id.number)
        ticket = self._tickets.get(job_id) if submission.id.cluster == self._cluster else None
        if not ticket or ticket.user != caller.user:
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
            job = enter(manager, spec, request)
        except TreadleError:
            self._contexts.drop(f"{job_id}/{MASTER}")
            raise
        self.live[job_id] = YarnApplication(
            submission.id, job, Session(sorted({tag.lower() for tag in submission.tags}))
        )
        self.save(self.live[job_id])
        self._tickets.drop(job_id)
        manager.journal.batch.put_submission(job, None, False)
        audit(manager, caller, request, job_id)

    def context_of(self, run: Run) -> LaunchContext | None:
        return self._contexts.get(f"{run.attempt.job}/{run.attempt.task}")

    def start(self, application: YarnApplication, run: Run, context: LaunchContext) -> None:
        self._contexts.put(f"{run.attempt.job}/{run.attempt.task}", context)
        self._manager.journal.then(lambda: self._manager.agents.launch(application.job, [run]))

    def granted(self, run: Run) -> None:
        if application := self.live.get(run.attempt.job):  # or it is being submitted just now
            application.nodes.add(run.node)
            if run.attempt.task == MASTER:
                application.heard = time.monotonic()
            else:
                application.session.talk.undelivered.append(run.attempt.task)
                self.save(application)

    def ending(self, ended: events.Ended) -> list[events.Event]:
        """A master's word on how things went counts for more than its exit code."""
        if ended.task != MASTER:
            self._contexts.drop(f"{ended.job}/{ended.task}")
            return [ended]
        application = self.live[ended.job]
        session = application.session
        if session.farewell and session.farewell.status not in (FinalStatus.FAILED, FinalStatus.KILLED):
            left = [events.ReleaseTask(ended.job, run.attempt.task) for run in application.running()]
            return [*left, events.Ended(ended.job, MASTER, ended.attempt), events.KillJob(ended.job, "", "finished")]
        if session.farewell:
            ended.exit_code, ended.message = ended.exit_code or None, f"reported: {verdict(session)}"
            return [ended, events.KillJob(ended.job, f"its master {ended.message}", "failed")]
        if session.talk.registration and ended.exit_code == 0:
            ended.exit_code, ended.message = None, "exited without unregistering"
        ended.message = ended.message or application.job.latest[MASTER].message
        session.attempt, session.talk, application.progress = ended.attempt + 2, Talk(), 0.0
        self.save(application)
        return [ended]

    def retire(self, job: Job, past: Past) -> None:
        del self.live[job.id]
        self._sessions.drop(job.id)
        self._contexts.drop(f"{job.id}/{MASTER}")
        self.past.put(job.id, past)
        if len(self.past) > MOST_PAST:
            self.past.drop(min(self.past.items(), key=lambda item: item[1].report.finish_ms)[0])

    def give_back(self, application: YarnApplication, tasks: Iterable[int]) -> None:
        self._manager.demand(*(events.ReleaseTask(application.job.id, task) for task in tasks))

    def end_attempt(self, application: YarnApplication, why: str) -> None:
        """Another follows, if any is left. `why` goes on from 'its master'."""
        manager, run = self._manager, application.master
        if not application.job.fact.spec.master:
            manager.demand(events.KillJob(application.job.id, f"its master {why}", "failed"))
        elif run and run.finish_ms is None and (link := manager.agents.links.get(run.node)):
            run.message = why
            link.send(agent.Stop(run.attempt, GRACE_MS))

    def node_is_back(self, node: str) -> None:
        """A master that was cut off or frozen, with its node or the manager, has not been silent by choice."""
        for application in self.live.values():
            if application.master and application.master.node == node:
                application.heard = time.monotonic()

    def sweep(self) -> None:
        """Ends what has been left waiting for too long."""
        now_ms = self._manager.now_ms()
        for job, ticket in self._tickets.items():
            if ticket.issued_ms + TICKET_MS < now_ms:
                self._tickets.drop(job)
        for application in list(self.live.values()):
            if time.monotonic() - max(application.heard, self._manager.agents.silences.deaf_at) > PATIENCE_S:
                self.end_attempt(application, f"was silent for {PATIENCE_S // 60} minutes")
            unstarted = (run for run in application.running() if not self.context_of(run))
            if stale := [run for run in unstarted if max(run.start_ms, self._began_ms) + PATIENCE_S * 1000 < now_ms]:
                self.give_back(application, [run.attempt.task for run in stale])


def user_of(application: YarnApplication | Past) -> str:
    return application.report.user if isinstance(application, Past) else application.job.fact.spec.user


def verdict(session: Session) -> str:
    assert session.farewell
    return session.farewell.diagnostics.strip().partition("\n")[0][:500] or session.farewell.status.name.lower()


def check_context(context: LaunchContext) -> None:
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
    except Garbled as error:
        raise InputError(str(error), place="the container's credentials") from None


def _spec(manager: Manager, caller: Caller, submission: Submission) -> JobSpec:
    ask = next((each for each in submission.master_asks if each.place == ANYWHERE), None)
    size = ask.size if ask else submission.size
    label = ask.label if ask else ""
    texts = (submission.name[:255], submission.type, submission.queue, submission.label, label, *submission.tags)
    if len(submission.tags) > MOST_TAGS or any(len(text) > 255 or "\0" in text for text in texts):
        raise InputError(f"an application has at most {MOST_TAGS} tags, and no name of over 255 characters")
    if not submission.unmanaged and not (size and submission.master.command):
        raise YarnError("InvalidResourceRequest", "the application's master needs a size and a command")
    attempts = submission.max_attempts if submission.max_attempts > 0 else manager.site.settings.yarn.max_attempts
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
        master=Sizes(manager).ours(size) if size and not submission.unmanaged else None,
        master_label=label.strip(),
        retries=min(attempts, MOST_ATTEMPTS) - 1,
        lifetime_ms=min(lifetime_s, 10**10) * 1000 if lifetime_s > 0 else None,
        notice_ms=NOTICE_MS,
        grace_ms=min(GRACE_MS, manager.site.settings.scheduler.max_notice_ms),
        open=True,
    )
