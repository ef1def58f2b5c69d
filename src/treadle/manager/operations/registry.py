"""What all operations share: who may ask, the audit trail, and answering only with what is stored."""

import logging
from collections.abc import AsyncGenerator, Callable
from inspect import isasyncgenfunction, isawaitable
from itertools import count
from typing import Any, Literal, NamedTuple, TypeVar, get_type_hints

import msgspec

from treadle.manager.identity import LOG_IN, Caller
from treadle.manager.leader import Manager
from treadle.model.errors import Refused, TreadleError
from treadle.model.nodes import Booking
from treadle.protocol import views
from treadle.protocol.client import Change, Enter, Kill, RevokeToken, SignalJob, Submit
from treadle.protocol.errors import Forbidden, NotSent
from treadle.protocol.request import Reply, Request

log = logging.getLogger("treadle.audit")

Function = TypeVar("Function", bound=Callable[..., Any])
LONGEST_AUDIT_TEXT = 2000
_UNRECORDED = ("program", "arguments", "argv", "command", "key", "patch")  # users' secrets, or bulk
_REMEDIES = (Kill, SignalJob, Change, Enter, RevokeToken)  # for which any user may spend a full disk's reserve
_audit_serials = count()


class Operation(NamedTuple):
    function: Callable[..., Any]
    who: Literal["user", "admin", "joiner"]
    changes: bool
    streams: bool


OPERATIONS: dict[type[Request[Any]], Operation] = {}


def operation(
    who: Literal["user", "admin", "joiner"] = "user", *, changes: bool = False
) -> Callable[[Function], Function]:
    """Registers a `function(manager, caller, request)` for the type of its request."""

    def register(function: Function) -> Function:
        OPERATIONS[get_type_hints(function)["request"]] = Operation(
            function, who, changes, isasyncgenfunction(function)
        )
        return function

    return register


async def perform(manager: Manager, caller: Caller, request: Request[Reply]) -> Reply:
    chosen = OPERATIONS[type(request)]
    remedy = isinstance(request, _REMEDIES) or (caller.admin and not isinstance(request, Submit))
    if chosen.changes and manager.read_only_reason:
        if remedy and manager.site.store.unlock_reserve():
            raise NotSent(f"{manager.read_only_reason}; the manager is making room for this")
        raise Refused(f"nothing can be changed just now: {manager.read_only_reason}")
    try:
        _admit(chosen, caller, request)
        if chosen.changes and not remedy:
            manager.site.store.require_room()
        reply = chosen.function(manager, caller, request)
        answer: Reply = await reply if isawaitable(reply) else reply
    except TreadleError as error:
        if chosen.changes and isinstance(error, Forbidden) and not manager.site.store.shortage():
            audit(manager, caller, request, f"refused: {error}")
        raise
    if chosen.changes:
        audit(manager, caller, request, _outcome(answer))
    await manager.journal.settled()
    return answer


def stream(manager: Manager, caller: Caller, request: Request[Reply]) -> AsyncGenerator[Reply, None]:
    chosen = OPERATIONS[type(request)]
    _admit(chosen, caller, request)
    replies: AsyncGenerator[Reply, None] = chosen.function(manager, caller, request)
    return replies


def _admit(chosen: Operation, caller: Caller, request: Request[Any]) -> None:
    if chosen.who == "joiner":
        if not caller.token or caller.token.kind != "join":
            raise Forbidden("this needs a join token, which `treadle tokens join` makes")
    elif not caller.user:
        raise Forbidden("this token is for a machine, and not for a user")
    elif chosen.who == "admin":
        caller.require_admin()
    elif caller.only_jobs is not None and chosen.changes and not {"job", "which"} & {*request.__struct_fields__}:
        raise Forbidden(f"{caller.via} may speak for {caller.user} only about the jobs that it runs; {LOG_IN}")


def _outcome(answer: object) -> str:
    """Text is left out: the answers that are text are tickets."""
    if isinstance(answer, list):
        return ", ".join(answer) or "done"
    return answer.id if isinstance(answer, views.Job | Booking) else "done"


def audit(manager: Manager, caller: Caller, request: Request[Any], outcome: str) -> None:
    asked = {name: value for name, value in msgspec.to_builtins(request).items() if name not in _UNRECORDED}
    texts = (text[:LONGEST_AUDIT_TEXT] for text in (msgspec.json.encode(asked).decode(), outcome))
    entry = views.AuditEntry(manager.now_ms(), caller.user, caller.via, request.action(), *texts)
    manager.journal.batch.put_audit(entry, next(_audit_serials))
    log.info(entry.action, extra={"fields": msgspec.structs.asdict(entry)})


class Operations:
    """The manager as a front end sees it: the operations, performed for one caller."""

    def __init__(self, manager: Manager, caller: Caller) -> None:
        self._manager = manager
        self.caller = caller
        self.now_ms = manager.now_ms

    async def perform(self, request: Request[Reply]) -> Reply:
        return await perform(self._manager, self.caller, request)
