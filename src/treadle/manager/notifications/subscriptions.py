"""Which events a job's owner wants to hear of, and where: as the job says, or else the user, or else the site."""

from contextlib import suppress

from treadle.manager.job import ManagedJob
from treadle.manager.records import SubscriptionRecord
from treadle.manager.state_machine import StateMachine
from treadle.model.errors import InputError
from treadle.model.notifications import NONE, JobEvent, is_address, parse_addresses
from treadle.protocol.client import Submit


def subscription_of(state: StateMachine, user: str) -> SubscriptionRecord:
    return state.records(SubscriptionRecord).get(user) or SubscriptionRecord(user)


def events_of(state: StateMachine, job: ManagedJob) -> set[JobEvent]:
    """A job cannot turn `idle` off, or every script with a --mail-type would."""
    own, usual = _asked(job).notify, subscription_of(state, job.fact.spec.user).events
    return set(usual) if own is None else {*own, *(event for event in usual if event == "idle")}


def destinations(state: StateMachine, user: str, job: ManagedJob | None = None) -> tuple[list[str], str]:
    """The mail addresses, and the chat."""
    settings, chosen = state.site.settings.notifications, subscription_of(state, user)
    names = parse_addresses(chosen.mail_to) or [user] * is_address(user)
    with suppress(InputError):  # sbatch takes any --mail-user
        names = parse_addresses(_asked(job).mail_to if job else "") or names
    addresses = [name if "@" in name else f"{name}@{settings.mail.domain}" for name in names if name != NONE]
    chat = chosen.chat or settings.default_chat
    return addresses if settings.mail.server else [], chat if chat in settings.chats else ""


def _asked(job: ManagedJob) -> Submit:
    """A job that has started has its whole submission at hand."""
    return job.submission if job.allocations else job.outline()
