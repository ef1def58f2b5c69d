"""Tells the log, and the admin's hook, what happens to jobs and nodes."""

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from treadle.manager.job import ManagedJob
from treadle.model.facts import JobFact, NodeFact
from treadle.model.reasons import IdleHolder
from treadle.words.idleness import idle_gpus

log = logging.getLogger("treadle.manager")

HOOK_TIMEOUT_S = 30
MOST_WAITING_HOOKS = 10_000

Notice = dict[str, object]


def of_job(job: ManagedJob, before: JobFact) -> list[Notice]:
    fact = job.fact
    about = _about(fact)
    notices: list[Notice] = [] if before.queue else [{"event": "job.submitted", **about}]
    if fact.state != before.state:
        outcome = {"exit_code": job.tally.exit_code, "reason": fact.message} if job.ended else {}
        notices.append({"event": f"job.{fact.state}", **about, **outcome})
    return notices


def of_idleness(job: ManagedJob, holder: IdleHolder, now_ms: int) -> Notice:
    return {"event": "job.idle", **_about(job.fact), "reason": f"it {idle_gpus(holder, now_ms)}"}


def _about(fact: JobFact) -> Notice:
    return {"job": fact.key, "name": fact.spec.name, "user": fact.spec.user, "queue": fact.queue}


def of_node(fact: NodeFact, before: NodeFact | None) -> list[Notice]:
    notices: list[Notice] = []
    if not before or fact.up != before.up:
        notices.append({"event": "node.up" if fact.up else "node.down", "node": fact.key})
    if fact.drain != (before.drain if before else None):
        event = "node.resumed" if fact.drain is None else "node.drained"
        notices.append({"event": event, "node": fact.key, "reason": fact.drain or ""})
    return notices


class Notices:
    """Hooks run one at a time and in order. Nothing waits for them."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[Sequence[str], Notice]] = asyncio.Queue(MOST_WAITING_HOOKS)

    def post(self, hook: Sequence[str], notice: Notice) -> None:
        log.info(notice["event"], extra={"fields": notice})
        if hook and self._waiting.full():
            log.warning("the hook is too far behind to be told of this", extra={"fields": notice})
        elif hook:
            self._waiting.put_nowait((hook, notice))

    async def run_hooks(self) -> None:
        while True:
            hook, notice = await self._waiting.get()
            if fault := await _run(hook, notice):
                log.warning("the hook %s", fault, extra={"fields": notice})


async def _run(hook: Sequence[str], notice: Notice) -> str:
    try:
        process = await asyncio.create_subprocess_exec(*hook, stdin=asyncio.subprocess.PIPE, start_new_session=True)
    except OSError as error:
        return f"cannot start: {error}"
    try:
        await asyncio.wait_for(process.communicate(msgspec.json.encode(notice) + b"\n"), HOOK_TIMEOUT_S)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return f"was killed after {HOOK_TIMEOUT_S} s"
    return f"exited with {process.returncode}" if process.returncode else ""
