"""What users and the admin do. Each method that takes an `rng` is a step of a scenario."""

import asyncio
import math
from contextlib import suppress
from signal import SIGUSR1

import msgspec
from msgspec.structs import replace

from tests.simulation import judge
from tests.simulation.clock import timeline
from tests.simulation.cluster import ADMIN, LOCAL_SOCKET, NODE_CPUS, SHORT_QUEUE_S
from tests.simulation.history import Job, Period
from tests.simulation.renamed import Dependency
from treadle.manager.identity import ACCOUNT_MEMORY_S
from treadle.manager.store import backup
from treadle.model.attributes import Attribute, AttributeWrite
from treadle.model.errors import TreadleError
from treadle.model.facts import ENDED
from treadle.protocol import client, overview, views
from treadle.protocol.address import ManagerAddress
from treadle.protocol.client import Selection
from treadle.protocol.errors import NotSent, Unavailable, Unidentified
from treadle.protocol.program import Program

USERS = ("ann", "bob")
EVICTION_S = 10  # covers notice and grace
REVOCATION_S = 10  # in which what a token had opened is closed
PATIENCE_S = 600  # longer than any fault
REFUSED, UNKNOWN = object(), object()

# Operations that no step asks for, and why.
LEFT_OUT = {
    **dict.fromkeys(("describe-jobs", "count-nodes", "list-partitions"), "it changes nothing, and is for Slurm"),
    **dict.fromkeys(("why", "dry-run", "what-if"), "it changes nothing, and is answered by a worker process"),
    **dict.fromkeys(
        ("enter", "open-ssh", "read-session", "write-session"), "scripted programs have no input or output"
    ),
    **dict.fromkeys(("find-holdings", "run-step", "write-step"), "scripted programs start no steps"),
    "show-job": "it changes nothing",
    "resubmit": "release 0.1.0 lacks it, and it ends in a submission",
    "list-projects": "it changes nothing; the core's own simulation has budgets",
    **dict.fromkeys(("subscribe", "read-subscription"), "the simulated network has no mail server"),
    "signal-job": "scripted programs have no processes to signal",
    "requeue": "release 0.1.0 lacks it; the core's own simulation asks for it",
}


class NoManager(Exception):
    pass


def _in_background(work):
    asyncio.ensure_future(work).add_done_callback(lambda task: task.result())  # so that a failure is seen


class People:
    """They take turns, so that what a refused request has changed can be told from what others have."""

    STEPS = (
        *("submit", "kill", "hold", "change", "move", "retry", "look", "trespass"),
        *("drain", "resume", "remove", "book", "label", "reload", "token", "dismiss", "back_up", "restore"),
    )

    def __init__(self, cluster, history):
        self.turn = asyncio.Lock()
        self._cluster = cluster
        self._history = history
        self._usage = judge.Usage(cluster, history)
        self._tokens = {}  # by secret: whether it should work, or None if that is not known
        self._revoked = {}  # when, by secret
        self._backups = []

    async def ask(self, request, user=ADMIN, token=None):
        """Sends the request again for as long as that is safe, as the client does."""
        deadline, maybe_done = timeline.now + PATIENCE_S, False
        while timeline.now < deadline:
            before = judge.standing_orders(self._cluster)
            try:
                return await self._cluster.ask(request, user, token)
            except NotSent:
                pass
            except Unavailable:
                if not request.repeatable:
                    raise
                maybe_done = True
            except TreadleError as error:
                if maybe_done and not isinstance(error, Unidentified):
                    raise Unavailable(str(error)) from None
                judge.refusal(self._history, request, error, before, judge.standing_orders(self._cluster))
                raise
            await asyncio.sleep(2)
        raise NoManager

    async def order(self, request, user=ADMIN, token=None):
        """Gives the answer, or REFUSED, or UNKNOWN."""
        said = msgspec.json.encode(request).decode().replace('"', "").replace("argv:[work],cwd:/home,", "")
        try:
            answer = await self.ask(request, user, token)
        except TreadleError as error:
            timeline.note(f"{user}: {request.action()} {said} -> {error!r}")
            return UNKNOWN if isinstance(error, Unavailable) else REFUSED
        timeline.note(f"{user}: {request.action()} {said} -> {getattr(answer, 'id', 'done')}")
        return answer

    # Users.

    async def submit(self, rng):
        name, work_s = f"j{len(self._history.jobs)}", rng.choice((1, 3, 10, 30, 60, 100))
        tasks, limit_s = rng.choice((1, 1, 1, 2, 3, 5)), rng.choice((None, None, 8, 20, 2 * work_s + 5))
        gang, warned = 1 < tasks < 5 and rng.random() < 0.4, rng.random() < 0.3
        requeue = bool(limit_s) and rng.random() < 0.2
        env = {
            "NAME": name,
            "WORK_S": work_s,
            "SAVES": requeue or "",
            "BAD_TASK": rng.randrange(tasks),
            "BAD_ATTEMPTS": rng.choice((0, 0, 0, 1, 2, 10**6)),
            "CODE_AT_TERM": rng.choice((143, 143, 0, "")),
        }
        program = Program(
            ("work",),
            cwd="/home",
            env={name: str(value) for name, value in env.items()},
            stdin="pipe" if tasks == 1 and rng.random() < 0.1 else "none",
            warn_signal=int(SIGUSR1) if warned else None,
            keep_running=rng.random() < 0.1,
        )
        earlier = self._some_job(rng) if rng.random() < 0.35 else None
        request = client.Submit(
            program,
            key=name,
            name=name,
            queue=rng.choice(("default", "other")),
            priority=rng.choice((None, None, -1, 0, 5)),
            tasks=tasks,
            max_running=2 if tasks == 5 and rng.random() < 0.5 else None,
            gang=gang,
            cpu_milli=1000 if gang else rng.choice((1, 1, 2, NODE_CPUS)) * 1000,
            after=(Dependency(earlier.id, rng.choice(("success", "success", "failure", "either"))),) if earlier else (),
            held=rng.random() < 0.05,
            retries=rng.choice((0, 0, 1, 2)),
            time_limit_ms=limit_s and limit_s * 1000,
            preemptible=rng.random() < 0.1,
            notice_ms=4000 if warned else None,
            attached=rng.random() < 0.1,
            requeue_on_timeout=requeue,
        )
        job = self._history.jobs[name] = Job(rng.choice(USERS), request, timeline.now)
        job.limits += [(timeline.now, limit_s)] if limit_s else []
        answer = await self.order(request, job.user)
        if isinstance(answer, views.Job):
            job.id, job.accepted = answer.id, timeline.now
        if request.attached and job.id:
            _in_background(self._follow(job))
        elif request.attached:
            job.kills.append(timeline.now)  # its client has given up

    async def _follow(self, job, token=None):
        """As `run` and `logs -f` do: until the job ends or the manager refuses."""
        while True:
            try:
                async for output in self._cluster.stream(client.ReadLogs(job.id, follow=True), job.user, token):
                    if output.job:
                        return
                    if token and self._revoked.get(token, math.inf) < timeline.now - REVOCATION_S:
                        self._history.violation("tokens", f"a revoked token still follows {job}")
                        return
            except Unavailable:
                await asyncio.sleep(1)
            except TreadleError:
                return

    async def kill(self, rng):
        if job := self._some_job(rng):
            sent = timeline.now
            if await self.order(client.Kill(Selection((job.id,))), rng.choice((job.user, ADMIN))) is not REFUSED:
                job.kills.append(sent)

    async def hold(self, rng):
        await self._change([self._some_job(rng)], held=rng.random() < 0.5)

    async def change(self, rng):
        """Most often it is a longer limit, just when a task has been warned of the old one."""
        warned = [task for task in self._cluster.tasks() if task.alive and task.signals]
        job = self._history.jobs[warned[0].job_name] if warned else self._some_job(rng)
        changes = {"time_limit_ms": rng.choice((15, 25, 500)) * 1000} if rng.random() < 0.7 else {"priority": -3}
        await self._change([job], **changes)

    async def move(self, rng):
        await self._look_at_jobs()
        await self._change([self._some_job(rng), self._some_job(rng)], queue=rng.choice(("default", "other", "short")))
        await self._look_at_jobs()

    async def _change(self, jobs, **changes):
        if jobs := [job for job in jobs if job and job.id]:
            sent, request = timeline.now, client.Change(Selection(tuple(job.id for job in jobs)), **changes)
            if await self.order(request) is not REFUSED:
                for job in jobs:
                    job.releases += [sent] if request.held is False else []
                    job.limits += [(sent, request.time_limit_ms / 1000)] if request.time_limit_ms else []
                    job.limits += [(sent, SHORT_QUEUE_S)] if request.queue == "short" else []

    async def retry(self, rng):
        await self._look_at_jobs()
        if ended := [job for job in self._history.jobs.values() if job.ends]:
            job, sent = rng.choice(ended), timeline.now
            if await self.order(client.Retry(job.id, failed_only=rng.random() < 0.5), job.user) is not REFUSED:
                job.retries.append(sent)

    async def look(self, rng):
        await self._look_at_jobs()
        node, job = rng.choice(self._cluster.agents).node, self._some_job(rng)
        questions = [
            *(client.ListNodes(), client.ListQueues(), client.ListBookings(), client.ListTokens()),
            *(client.ListAttributeKeys(), client.ListAttributeValues(), client.ListHostAttributes()),
            *(client.MatchNodes("colour"), client.ListAudit(), client.ExportHistory(), client.Describe()),
            *(overview.ReadOverview(), overview.ListDevices(node), overview.ListLoad(3_600_000)),
            overview.CountWaiting(),
            *([client.Wait(job.id, 0), client.ReadLogs(job.id)] if job else []),
        ]
        for question in rng.sample(questions, 5):
            with suppress(TreadleError):
                await self.ask(question)

    async def trespass(self, rng):
        """Asks for what must be refused."""
        job, node = self._some_job(rng), rng.choice(self._cluster.agents).node
        requests = [
            (client.Drain((node,), "mine", evict=True), "ann"),
            (client.Drain((node, "nowhere"), "typo", evict=True), ADMIN),
            (client.RemoveNodes((node, "nowhere"), force=True), ADMIN),
            (client.Book(60_000, nodes=(node,), user="ann", devices_milli={"gpu": 1000}), ADMIN),
            (client.Submit(Program(("work",)), queue="nowhere"), "bob"),
            (client.CreateToken("join"), "bob"),
        ]
        if job:
            requests += [
                (client.Kill(Selection((job.id,))), "bob" if job.user == "ann" else "ann"),
                (client.Kill(Selection((job.id, "999999"))), ADMIN),
                (client.Change(Selection((job.id,)), held=True, queue="nowhere"), job.user),
            ]
        request, user = rng.choice(requests)
        if await self.order(request, user) not in (REFUSED, UNKNOWN):
            self._history.violation("refusal", f"{request.action()} was not refused")

    def _some_job(self, rng):
        recent = [job for job in self._history.jobs.values() if job.id][-4:]
        return rng.choice(recent) if recent else None

    async def _look_at_jobs(self):
        """Returns those that have not ended."""
        listed = await self.ask(client.ListJobs(limit=1000))
        judge.listing(self._history, listed)
        await self._usage.look(self.ask, listed)
        return [view for view in listed if view.state not in ENDED]

    # The admin.

    async def drain(self, rng):
        node, evict, sent = rng.choice(self._cluster.agents).node, rng.random() < 0.6, timeline.now
        self._history.closed.add(node)
        if await self.order(client.Drain((node,), "repairs", evict)) is not REFUSED and evict:
            self._history.upheavals[node].append(Period(sent, timeline.now + EVICTION_S))

    async def resume(self, rng):
        for agent in self._cluster.agents:
            await self.order(client.Resume((agent.node,)))

    async def remove(self, rng):
        """`--force` is the admin's word that a node which is out of reach is off. This admin does not lie."""
        agent, sent = rng.choice(self._cluster.agents), timeline.now
        absent = any(period.overlaps(sent - 10, sent) for period in self._history.absences[agent.node])
        untroubled = not absent and not any(period.overlaps(sent - 10, sent) for period in self._history.faults)
        is_off = not agent.machine.on and not self._has_tasks(agent)
        force = (untroubled or is_off) and rng.random() < 0.7
        if await self._remove(agent, force):
            self._history.absences[agent.node].append(absence := Period(sent))
            if rng.random() < 0.5:
                await asyncio.sleep(rng.uniform(0, 10))
                if await self.join(agent):
                    absence.end = timeline.now

    def _has_tasks(self, agent):
        return any(task.running and task.node == agent.node for task in self._cluster.tasks())

    async def _remove(self, agent, force):
        sent = timeline.now
        if done := await self.order(client.RemoveNodes((agent.node,), force)) is not REFUSED:
            self._history.upheavals[agent.node].append(Period(sent, timeline.now + EVICTION_S))
            self._history.removals.append(sent)
        return done

    async def join(self, agent):
        if agent.key == LOCAL_SOCKET:
            return True
        secret = await self._new_token(client.CreateToken("join"))
        ticket = secret and await self.order(client.Join(agent.node, root=False), token=secret)
        if isinstance(ticket, str):
            agent.key = ManagerAddress.from_ticket(ticket)
            agent.kill()
            agent.start()
        return isinstance(ticket, str)

    async def book(self, rng):
        bookings, node = await self.ask(client.ListBookings()), rng.choice(self._cluster.agents).node
        if bookings and rng.random() < 0.3:
            await self.order(client.Unbook(rng.choice(bookings).id))
            return
        start_ms = self._cluster.desk.wall_ns() // 10**6 + rng.choice((10, 60, 10_000)) * 1000
        request = client.Book(rng.choice((20, 60)) * 1000, rng.choice((None, start_ms)), (node,))
        sent = timeline.now
        if await self.order(request) is not REFUSED:
            self._history.upheavals[node].append(Period(sent, math.inf if request.start_ms else timeline.now + 60))

    async def label(self, rng):
        hosts = {rng.choice(self._cluster.agents).node: (Attribute("colour", rng.choice(("red", "blue"))),)}
        await self.order(client.WriteAttributes(AttributeWrite(rng.choice(("add", "remove", "replace")), hosts)))

    async def reload(self, rng):
        settings = self._cluster.settings
        queues = settings.queues | {"root.other": replace(settings.queues["root.other"], weight=rng.choice((1, 3)))}
        scheduler = replace(settings.scheduler, half_life_ms=rng.choice((0, 60_000)))
        self._cluster.settings = replace(settings, queues=queues, scheduler=scheduler)
        await self.order(client.Reload())

    async def token(self, rng):
        working = [secret for secret, works in self._tokens.items() if works]
        if working and rng.random() < 0.6:
            secret = rng.choice(working)
            answer = await self.order(client.RevokeToken(judge.token_id(secret)))
            self._tokens[secret] = False if answer is None else None
            self._revoked[secret] = timeline.now if answer is None else math.inf
        elif (job := self._some_job(rng)) and (secret := await self._new_token(client.CreateToken(), job.user)):
            self._tokens[secret] = True
            _in_background(self._follow(job, secret))

    async def dismiss(self, rng):
        """A guest takes a token, and then their account is deleted."""
        if "guest" in self._cluster.users and (secret := await self._new_token(client.CreateToken(), "guest")):
            del self._cluster.users["guest"]
            self._tokens[secret] = False

    async def _new_token(self, request, user=ADMIN):
        ticket = await self.order(request, user)
        return ManagerAddress.from_ticket(ticket).token if isinstance(ticket, str) else None

    async def back_up(self, rng):
        file = self._cluster.folder / f"backup-{len(self._backups)}.db"
        with suppress(TreadleError):
            await backup.back_up(self._cluster.database(), file)
            self._backups.append(file)
            timeline.note("the admin takes a backup")

    async def restore(self, rng):
        if not self._backups:
            return
        await self._look_at_jobs()
        timeline.note("the admin restores a backup")
        cluster = self._cluster
        self._history.restores.append(timeline.now)
        for job in self._history.jobs.values():
            job.restored = job.restored or timeline.now
        self._tokens = {secret: None if works else works for secret, works in self._tokens.items()}
        self._usage = judge.Usage(cluster, self._history)
        for manager in cluster.managers:
            manager.hold_down()
        for file in cluster.folder.glob(f"{cluster.store_file.name}*"):
            file.unlink()
        await backup.restore(self._backups[-1], cluster.database())
        for manager in cluster.managers:
            manager.let_up()

    # When the faults have ceased.

    async def put_right(self):
        """Does what an admin would about nodes that are out, bookings and holds. Returns the jobs that remain."""
        known = {view.name: view for view in await self.ask(client.ListNodes())}
        for agent in self._cluster.agents:
            name, view = agent.node, known.get(agent.node)
            if not view or view.state == "down":  # its key is gone, or its tasks are on a twin that is off for good
                if not view or await self._remove(agent, force=not self._has_tasks(agent)):
                    await self.join(agent)
            elif view and view.reason:
                await self.order(client.Resume((name,)))
        for booking in await self.ask(client.ListBookings()):
            await self.order(client.Unbook(booking.id))
        unfinished = await self._look_at_jobs()
        for view in unfinished:
            if view.held:
                job = next(job for job in self._history.jobs.values() if job.name == view.name)
                await self._change([job], held=False)
        return unfinished

    async def try_tokens(self):
        await asyncio.sleep(ACCOUNT_MEMORY_S if self._tokens else 0)
        for secret, should_work in self._tokens.items():
            if should_work is not None and await self._works(secret) != should_work:
                wrong = "has stopped working" if should_work else "works that was revoked, or whose user is gone"
                self._history.violation("tokens", f"a token {wrong}")

    async def _works(self, secret):
        try:
            await self._cluster.ask(client.Describe(), token=secret)
        except TreadleError as error:
            return not isinstance(error, Unidentified)
        return True
