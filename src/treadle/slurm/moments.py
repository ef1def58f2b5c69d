"""Reads a moment as Slurm's commands do."""

import re
from datetime import datetime, timedelta

from treadle.model.errors import InputError

_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
_HOURS = {"midnight": "00:00", "today": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DATES = ("%Y-%m-%d", "%m%d%y", "%m/%d/%y", "%m.%d.%y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p", "%I%p")


def parse_past_ms(text: str) -> int:
    """'now-2days', 'noon', '13:30', '2026-01-31', '01/31/26-13:30' or '2026-01-31T13:30:00', in the local zone."""
    now, clean = datetime.now(), text.strip().lower()
    try:
        if shift := re.fullmatch(r"now(?:([+-][0-9]{1,9}) ?([a-z]*))?", clean):
            (unit, *_) = (unit for unit in _UNITS if unit.startswith(shift[2] or "s"))
            return int((now.timestamp() + timedelta(**{unit: int(shift[1] or 0)}).total_seconds()) * 1000)
        return int(_on_the_calendar(_HOURS.get(clean, clean), now).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise InputError(f"Invalid time specification: {text!r}; write it like 2026-01-31T09:00 or now-2days") from None


def _on_the_calendar(text: str, now: datetime) -> datetime:
    parts = re.fullmatch(r"(\d{4}-\d\d?-\d\d?|\d\d[/.]?\d\d(?:[/.]?\d\d)?)?[t -]?(\d\d?[: ap].*)?", text)
    if not parts or not text:
        raise ValueError(text)
    date = parts[1] or f"{now:%Y-%m-%d}"
    date += f"{date[2:-2]}{now:%y}" if len(date) <= 5 else ""
    return datetime.combine(_read(date, _DATES), _read((parts[2] or "0:00").replace(" ", ""), _CLOCKS).time())


def _read(text: str, forms: tuple[str, ...]) -> datetime:
    for form in forms:
        try:
            return datetime.strptime(text, form)
        except ValueError:
            continue
    raise ValueError(text)
