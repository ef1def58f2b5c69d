"""What a user can ask to be told of, and the mail addresses that they may give."""

import re
from collections.abc import Iterable
from typing import Literal

from treadle.model.errors import InputError, nearest_hint

JobEvent = Literal[
    "start", "end", "failure", "limit", "idle", "requeue", "timeout", "dependency", "limit-80", "limit-50", "elements"
]
EVENTS: dict[JobEvent, str] = {
    "start": "It starts",
    "end": "It ends, in any way",
    "failure": "It fails",
    "limit": "A task has used 90% of its time limit",
    "idle": "Its GPUs are idle, are about to be taken back, or have been",
    "requeue": "A task is stopped or fails, and is to run again",
    "timeout": "It fails at its time limit",
    "dependency": "It is killed, as what it waits for cannot happen",
    "limit-80": "A task has used 80% of its time limit",
    "limit-50": "A task has used half of its time limit",
    "elements": "Each job of an array of Slurm's is reported alone, with no summary",
}
NONE = "none"  # in place of events, an address or a chat
MOST_ADDRESSES = 10
HOST = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
_ADDRESS = re.compile(rf"\w[\w'+-]*(?:\.[\w'+-]+)*(?:@{HOST})?", re.ASCII)  # with no % or !, which name a route


def parse_events(given: str | Iterable[str]) -> tuple[JobEvent, ...]:
    """From 'start,end', or a list. 'none' is no event."""
    words = {word.strip().lower() for word in (given.split(",") if isinstance(given, str) else given)}
    for word in sorted(words - {*EVENTS, NONE, ""}):
        hint = nearest_hint(word, EVENTS) or f"; there are {', '.join(EVENTS)} and {NONE}"
        raise InputError(f"{word!r} is not an event{hint}")
    return tuple(event for event in EVENTS if event in words)


def is_address(text: str) -> bool:
    """A user's name is one too, at the site's domain."""
    return len(text) < 255 and bool(_ADDRESS.fullmatch(text))


def parse_addresses(text: str) -> tuple[str, ...]:
    """From 'ann@example.org, bob'."""
    addresses = tuple(dict.fromkeys(filter(None, (word.strip(" ") for word in text.split(",")))))
    for address in addresses:
        if not is_address(address):
            raise InputError(f"{address!r} is not a mail address; write it like ann@example.org")
    if len(addresses) > MOST_ADDRESSES:
        raise InputError(f"mail can go to at most {MOST_ADDRESSES} addresses")
    return addresses
