"""The parameters of a page's address."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from treadle.model.bounds import Name
from treadle.model.errors import InputError
from treadle.model.usage import UsageKey

Period = Literal["hour", "day", "week", "month"]
State = Literal["running", "waiting", "deferred", "held", "finished", "failed", "killed"]


class Query(Struct, frozen=True):
    """From the address's path and its query."""

    job: Name = ""
    node: Name = ""
    q: Name = ""
    user: Name = ""
    queue: Name = ""
    state: State | None = None
    where: str = ""
    changes: Annotated[str, Meta(max_length=2000)] = ""
    nodes: Name = ""
    task: Annotated[int, Meta(ge=-1, le=10**15)] | None = None  # a master is task -1
    period: Period | None = None
    start: date | None = None
    end: date | None = None
    by: UsageKey = "user"
    resource: Name = ""
    first_look: bool = False
    page: Annotated[int, Meta(ge=1, le=10**6)] = 1


_CHOICES = {"state": State, "period": Period, "by": UsageKey}
_EXPECTED = {
    **{name: f"one of {', '.join(get_args(kind))}" for name, kind in _CHOICES.items()},
    **dict.fromkeys(("start", "end"), "a date such as 2026-01-31"),
    "changes": "at most 2,000 characters",
    "task": "a task's number",
    "first_look": "true or false",
    "page": "a number from 1 to 1,000,000",
}


def read_query(given: Mapping[str, str]) -> Query:
    for name, text in given.items():  # one at a time, to know which is wrong
        try:
            msgspec.convert({name: text}, Query, strict=False)
        except msgspec.ValidationError:
            expected = _EXPECTED.get(name, "plain text of at most 255 characters")
            raise InputError(f"in this address, `{name}` must be {expected}, and not {text[:40]!r}") from None
    return msgspec.convert(given, Query, strict=False)
