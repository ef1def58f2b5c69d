"""What each user is told of their jobs, and where."""

from msgspec import Struct

from treadle.model.bounds import Name
from treadle.model.notifications import JobEvent
from treadle.protocol.request import Request


class Subscription(Struct, frozen=True):
    user: str
    events: tuple[JobEvent, ...]  # of jobs that name none
    mail_to: str  # as it was chosen: empty for the site's default, or 'none'
    chat: str  # the same
    sent_to: tuple[str, ...]  # what those come to, such as 'ann@example.org' and 'chat lab'
    chats: tuple[str, ...]  # that the admin has set up
    has_mail: bool  # whether the admin has set up a mail server
    waiting: int  # of the user's messages, which have yet to be delivered
    problem: str  # why the latest could not be


class ReadSubscription(Request[Subscription], frozen=True):
    """Says what the caller is told of, and where."""


class Subscribe(Request[Subscription], frozen=True):
    """Changes what is given of the caller's notifications. `test` sends one."""

    repeatable = False
    events: tuple[JobEvent, ...] | None = None
    mail_to: Name | None = None
    chat: Name | None = None
    test: bool = False
