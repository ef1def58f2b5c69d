"""Calendar months in UTC, by which budgets renew and usage is summed. They are numbered from January 1970."""

import re
from calendar import monthrange
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache

from treadle.model.errors import InputError

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_FIRST_DAY = date(1970, 1, 1)
LAST_MONTH = (9000 - _FIRST_DAY.year) * 12  # stands for all later times, as Python's dates end soon after


def parse_days(text: str) -> tuple[date, date]:
    """'2030-01-31', '2030-01' or '2030', as the first and the last day that it covers."""
    match = re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?", text.strip())
    year, month, day = match.groups() if match else ("", "", "")
    try:
        first = date(int(year), int(month or 1), int(day or 1))
    except ValueError:
        raise InputError(f"{text!r} is not a date; write it like 2030-01-31, or 2030-01 for a month") from None
    last_month = int(month or 12)
    return first, first if day else date(first.year, last_month, monthrange(first.year, last_month)[1])


def day_start_ms(day: date) -> int:
    return (day - _FIRST_DAY).days * DAY_MS


@lru_cache(maxsize=256)
def month_start_ms(month: int) -> int:
    return day_start_ms(date(_FIRST_DAY.year + month // 12, month % 12 + 1, 1))


def month_of(at_ms: int) -> int:
    day = _FIRST_DAY + timedelta(min(at_ms, month_start_ms(LAST_MONTH)) // DAY_MS)
    return (day.year - _FIRST_DAY.year) * 12 + day.month - 1


def month_name(month: int) -> str:
    """Such as '2030-01'."""
    return f"{_FIRST_DAY.year + month // 12}-{month % 12 + 1:02}"


def by_month(start_ms: int, end_ms: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a period at the ends of months. Gives each piece's month, start and end."""
    while start_ms < end_ms:
        month = month_of(start_ms)
        until_ms = end_ms if month == LAST_MONTH else min(end_ms, month_start_ms(month + 1))
        yield month, start_ms, until_ms
        start_ms = until_ms
