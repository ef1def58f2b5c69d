"""Dates and times as people and programs write them, in milliseconds since 1970."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from treadle.model.errors import InputError
from treadle.model.settings.replay import ReplaySettings
from treadle.traces.rows import milliseconds
from treadle.words.amounts import duration

FIRST_DATE_MS = 10**11  # in 1973; an earlier time counts from its trace's start, not from 1970
LAST_DATE_MS = 10**13  # in 2286
_SPAN = re.compile(r"\+?(?:[\d.]+\s*(?:[a-z]+\s*)?|(?:\d+-)?\d+:\d\d:\d\d)", re.IGNORECASE)
_NO_DATE = datetime(1, 1, 1)


class TimeParser:
    """Parses times in the settings' time zone and order of day and month."""

    def __init__(self, settings: ReplaySettings) -> None:
        self.settings = settings

    @cached_property
    def zone(self) -> tzinfo:
        return zone_named(self.settings.time_zone)

    def parse_ms(self, text: str) -> int:
        """A date with its time, or the time since the start of a trace or of 1970, such as '90' or '2h'."""
        if re.fullmatch(r"\d{12,}", text):
            raise InputError(f"{text!r} is too late in seconds; if it is in milliseconds, write ms after it")
        if text.count(".") < 2 and (_SPAN.fullmatch(text) or re.fullmatch(r"\+?(?:\d+ ?(?:ms|[wdhms]) ?)+", text)):
            return milliseconds(text.removeprefix("+"))
        try:
            return self.epoch_ms(datetime.fromisoformat(text))
        except ValueError:
            return self.epoch_ms(self._written(text))

    def in_order(self, times_ms: Iterable[int | None]) -> list[int | None]:
        """Corrects times in the hour that repeats when clocks go back: one that is out of order is in the second."""
        ordered, last_ms = [], 0
        for time_ms in times_ms:
            if time_ms and FIRST_DATE_MS < time_ms < last_ms < LAST_DATE_MS:
                time_ms = self.epoch_ms(datetime.fromtimestamp(time_ms / 1000, self.zone).replace(fold=1))
            ordered.append(time_ms)
            last_ms = time_ms or last_ms
        return ordered

    def epoch_ms(self, time: datetime) -> int:
        return round((time if time.tzinfo else time.replace(tzinfo=self.zone)).timestamp() * 1000)

    def text(self, time_ms: int) -> str:
        if time_ms < FIRST_DATE_MS:
            return duration(time_ms)
        return f"{datetime.fromtimestamp(time_ms / 1000, self.zone):%Y-%m-%d %H:%M:%S}"

    def _written(self, text: str) -> datetime:
        from dateutil import parser

        text = re.sub(r"(?<=/\d\d)-(?=\d\d:)", " ", text)  # or the time would pass for an offset
        if re.match(r"\d{4}\D", text):
            orders = ["month-first"]
        elif re.match(r"\d\d?\.\d\d?\.", text):
            orders = [self.settings.date_order or "day-first"]
        else:
            orders = [self.settings.date_order] if self.settings.date_order else ["day-first", "month-first"]
        try:
            with warnings.catch_warnings(action="error"):  # it only warns of a zone that it does not know
                first, *others = (
                    parser.parse(text, default=_NO_DATE, dayfirst=order == "day-first") for order in orders
                )
            first.utcoffset()  # raises for one of a day or more
        except (ValueError, ArithmeticError, Warning):
            first, others = _NO_DATE, []
        if first.year < 1973:
            raise InputError(f"{text!r} is not a time; write it like 2024-03-01 14:30:00, or as seconds from the start")
        if others and others[0] != first:
            raise InputError(f"{text!r} can be read two ways; add --set replay.date_order=day-first or month-first")
        return first


def zone_named(name: str) -> tzinfo:
    name = name.strip()
    if name.upper() in ("", "UTC", "Z"):
        return UTC
    from zoneinfo import ZoneInfo

    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?", name.upper()):
            return datetime.strptime(f"{offset[1]}{offset[2]:0>2}{offset[3] or '00'}", "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone; write it like Europe/Oslo or +02:00") from None
