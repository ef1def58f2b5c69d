"""From a period and keys as people write them, to a request for usage."""

from datetime import date
from typing import get_args

from treadle.client.submission import duration_ms, texts
from treadle.model.errors import InputError, blaming
from treadle.model.job import Quantity, Texts
from treadle.model.months import parse_days
from treadle.model.usage import UsageKey
from treadle.protocol.client import SumUsage

Day = date | str | None
_KEYS: dict[str, UsageKey] = {key: key for key in get_args(UsageKey)}
_KEYS |= {"account": "project", "model": "gpu_model", "gpu": "gpu_model"}


def usage_request(period: Quantity, start: Day, end: Day, by: Texts) -> SumUsage:
    names = [word.lower().replace("-", "_") for text in texts(by) for word in text.replace(",", " ").split()]
    for name in names:
        if name not in _KEYS:
            raise InputError(f"{name!r} is not one of month, user, queue, project and gpu-model", place="--by")
    keys = tuple(dict.fromkeys(_KEYS[name] for name in names)) or SumUsage().by
    return SumUsage(duration_ms("--last", period), _day("--from", start, 0), _day("--to", end, 1), keys)


def _day(flag: str, given: Day, end: int) -> date | None:
    """The first or the last day of what was given."""
    with blaming(flag):
        return parse_days(f"{given:%Y-%m-%d}" if isinstance(given, date) else str(given))[end] if given else None
