"""Each user's choice of notifications, and what a submitter should know of them."""

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.notifications.subscriptions import destinations, subscription_of
from treadle.manager.operations.registry import operation
from treadle.model.errors import InputError, Refused, blaming
from treadle.model.notifications import NONE, parse_addresses, parse_events
from treadle.protocol.client import Submit
from treadle.protocol.notifications import ReadSubscription, Subscribe, Subscription
from treadle.words.idleness import idle_gpus
from treadle.words.notifications import NOTHING_SET_UP, trial


@operation()
def read_subscription(manager: Manager, caller: Caller, request: ReadSubscription) -> Subscription:
    settings, chosen = manager.site.settings.notifications, subscription_of(manager, caller.user)
    addresses, chat = destinations(manager, caller.user)
    return Subscription(
        *(caller.user, chosen.events, chosen.mail_to, chosen.chat),
        (*addresses, *[f"chat {chat}"] * bool(chat)),
        tuple(settings.chats),
        bool(settings.mail.server),
        *manager.notifier.outbox.status(caller.user),
    )


@operation(changes=True)
def subscribe(manager: Manager, caller: Caller, request: Subscribe) -> Subscription:
    settings, chosen = manager.site.settings.notifications, subscription_of(manager, caller.user)
    if request.test and not settings.sends_any():
        raise Refused(NOTHING_SET_UP)
    if request.events is not None:
        chosen = replace(chosen, events=parse_events(request.events))
    if request.mail_to is not None:
        chosen = replace(chosen, mail_to=",".join(parse_addresses(request.mail_to)))
    if request.chat is not None:
        if request.chat not in ("", NONE, *settings.chats):
            known = f"there are {', '.join(settings.chats)}" if settings.chats else "no admin has set one up"
            raise InputError(f"there is no chat {request.chat!r}; {known}")
        chosen = replace(chosen, chat=request.chat)
    manager.keep(chosen)
    if request.test and not manager.notifier.tell_user(caller.user, trial(caller.user)):
        raise Refused(f"no test was sent, as you have had {settings.per_hour:,} in an hour (notifications.per_hour)")
    return read_subscription(manager, caller, ReadSubscription())


def notification_warnings(manager: Manager, user: str, request: Submit) -> list[str]:
    """Refuses a bad address, unless Slurm would take it. Programs read what sbatch prints, so it is told little."""
    settings, warnings = manager.site.settings.notifications, []
    try:
        with blaming("--mail-user" if request.batch else "--mail-to"):
            parse_addresses(request.mail_to)
    except InputError as error:
        if not request.batch:
            raise
        warnings += [f"{error}; your own is used"] * bool(request.notify and settings.mail.server)
    if request.notify and not settings.sends_any() and not request.batch:
        warnings.append(f"you will not be told, as {NOTHING_SET_UP}")
    if (holder := manager.notifier.long_idle.get(user)) and holder.job in manager.jobs and not request.batch:
        warnings.append(f"your job {manager.jobs[holder.job].fact.spec.shown_id} {idle_gpus(holder, manager.now_ms())}")
    return warnings
