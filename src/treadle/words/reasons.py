"""Why a job waits, in a few words and in full."""

from collections.abc import Mapping

from treadle.model.reasons import JOBS, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Reason
from treadle.model.resources import Resources
from treadle.model.settings import Origin
from treadle.words.amounts import amount, duration, resources
from treadle.words.text import counted

_PENDING = {
    "held": "held",
    "delay": "its tasks are not due yet",
    "max_running": "at its own cap on running tasks",
    "preempting": "others are being stopped to make room",
    "stopping": "its last attempt is still stopping",
    "turn": "an earlier job goes first",
    "beat": "waits for a node's heartbeat, or for a node near its data",
}


def brief(reason: Reason) -> str:
    if isinstance(reason, Limited):
        return f"{_limited(reason)} at the limit of {_figure(reason.resource, reason.limit)}"
    if isinstance(reason, NoRoom):
        if reason.count > 1:
            return f"no room for {reason.count:,} tasks at once"
        return f"no node has {resources(_lacking(reason))} free"
    if isinstance(reason, NoNodes):
        if not reason.known:
            return "no node has joined yet"
        if reason.but_for_devices:
            return "devices that it needs have failed, or are in use from outside"
        return f"no node {f'labelled {reason.label} ' if reason.label else ''}that could run it takes work"
    if isinstance(reason, NoMatch):
        clauses = ", ".join(f"{clause} rules out {count:,}" for clause, count in reason.ruled_out)
        return f"of {counted(reason.nodes, 'node')}, {clauses}"
    if isinstance(reason, KeptFor):
        whom = "the tasks of running masters" if reason.what == "tasks" else f"{reason.what} {reason.name}"
        return f"room is kept for {whom}"
    if reason.cause == "after":
        return f"after job{'s' * (len(reason.jobs) > 1)} {', '.join(reason.jobs)}"
    return _PENDING[reason.cause]


def explain(reason: Reason, origins: Mapping[str, Origin], now_ms: int | None = None) -> str:
    """With the figures, and the setting behind it by file and line."""
    if isinstance(reason, Limited):
        used, asked, limit = (_figure(reason.resource, each) for each in (reason.used, reason.asked, reason.limit))
        origin = origins.get(reason.setting)
        source = "at its default" if not origin else f"{origin.file}:{origin.line}" if origin.line else origin.file
        if reason.resource == JOBS:
            return f"{_limited(reason)} at {used}, and the limit is {reason.limit:,} ({reason.setting}, {source})"
        return f"{_limited(reason)} at {used} of {limit}, and this needs {asked} more ({reason.setting}, {source})"
    if isinstance(reason, NoRoom):
        wanted = f"{counted(reason.count, 'task')} of " * (reason.count > 1) + resources(reason.size)
        free = reason.most_free.amounts()
        most = ", ".join(amount(name, free.get(name, 0)) for name, value in reason.size.amounts().items() if value)
        if reason.count == 1 and all(value <= free.get(name, 0) for name, value in reason.size.amounts().items()):
            most += ", but no one node can give all that it needs"
        return f"it needs {wanted}; on the {counted(reason.nodes, 'node')} that could run it, the most free is {most}"
    if isinstance(reason, NoNodes) and reason.but_for_devices:
        return f"{brief(reason)}; `treadle nodes --devices` shows which"
    if isinstance(reason, NoNodes) and reason.known:
        return f"{brief(reason)}: each of the {reason.known:,} known is down, drained, closed to it or too small"
    if isinstance(reason, KeptFor) and reason.until_ms is not None and now_ms is not None:
        wait = duration(max(0, reason.until_ms - now_ms))
        if reason.what == "booking":
            return f"{brief(reason)}, which ends in {wait}"
        return f"{brief(reason)}, which starts within {wait}; a job whose time limit and grace end sooner may use it"
    return brief(reason)


def _limited(reason: Limited) -> str:
    if reason.scope in ("queue", "user"):
        return f"{reason.scope} {reason.name} is"
    return f"the masters of {reason.name} are"


def _figure(resource: str, value: int) -> str:
    return counted(value, "running job") if resource == JOBS else amount(resource, value)


def _lacking(reason: NoRoom) -> Resources:
    free = reason.most_free.amounts()
    short = {name: value for name, value in reason.size.amounts().items() if value > free.get(name, 0)}
    return Resources.of(short) if short else reason.size
