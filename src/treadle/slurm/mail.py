"""Slurm's mail types, as Treadle's events."""

from collections.abc import Collection

from treadle.model.notifications import JobEvent, parse_events

_TYPES: dict[str, JobEvent] = {
    "INVALID_DEPEND": "dependency",
    "BEGIN": "start",
    "END": "end",
    "FAIL": "failure",
    "REQUEUE": "requeue",
    "TIME_LIMIT": "timeout",
    "TIME_LIMIT_90": "limit",
    "TIME_LIMIT_80": "limit-80",
    "TIME_LIMIT_50": "limit-50",
    "ARRAY_TASKS": "elements",
}
_ALL = {"INVALID_DEPEND", "BEGIN", "END", "FAIL", "REQUEUE"}


def mail_events(text: str) -> tuple[JobEvent, ...]:
    """As in Slurm, a word that is no type is passed over if another is one. Nothing is ever staged out."""
    words = {word.strip() for word in text.upper().split(",")}
    if not words & {*_TYPES, "ALL", "NONE", "STAGE_OUT"}:
        raise ValueError(text)
    return parse_events(_TYPES[word] for word in (words | _ALL if "ALL" in words else words) & _TYPES.keys())


def mail_types(events: Collection[JobEvent]) -> str:
    return ",".join(word for word, event in _TYPES.items() if event in events)
