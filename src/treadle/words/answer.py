"""The answer to "why does this job wait?", for a person to read."""

from collections.abc import Sequence

from treadle.model.reasons import KeptFor, Limited, NoMatch, NoNodes, NoRoom, Reason
from treadle.words.reasons import brief

_KEPT = {"job": "another job", "booking": "a booking", "tasks": "the tasks of running masters"}


def cause(reasons: Sequence[Reason]) -> str:
    """Without the figures and names that change from one moment to the next."""
    return " and ".join(dict.fromkeys(map(_cause, reasons)))


def short_key(setting: str) -> str:
    return setting.removeprefix("yarn.scheduler.capacity.")


def _cause(reason: Reason) -> str:
    if isinstance(reason, Limited):
        return f"the limit set by {short_key(reason.setting)}"
    if isinstance(reason, NoRoom):
        return "no room"
    if isinstance(reason, NoNodes):
        return "no usable node"
    if isinstance(reason, NoMatch):
        return "its constraints"
    if isinstance(reason, KeptFor):
        return f"room kept for {_KEPT[reason.what]}"
    return "jobs that it comes after" if reason.cause == "after" else brief(reason)
