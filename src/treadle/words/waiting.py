"""The sentences that make up an answer to "why does this job wait?"."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from treadle.model.reasons import FailedOn, KeptFor, Limited, NoMatch, NoNodes, NoRoom, Reason
from treadle.model.settings import Origin
from treadle.model.settings.capacity import PREFIX
from treadle.words.amounts import duration
from treadle.words.answer import Delay, Finding, Step
from treadle.words.reasons import brief, explain
from treadle.words.text import counted

_KEPT = {"job": "another job", "booking": "a booking", "tasks": "the tasks of running masters"}


def headline(job: str, user: str, queue: str, age_ms: int, started: bool) -> str:
    if started:
        return f"{job} of {user} is running in queue {queue}, and has more tasks waiting."
    waits = f"has waited {duration(age_ms)}" if age_ms else "begins to wait"
    return f"{job} of {user} {waits} in queue {queue}."


def finding(reason: Reason, origins: Mapping[str, Origin], now_ms: int, behind: bool = False) -> Finding:
    setting = reason.setting if isinstance(reason, Limited) else ""
    origin = origins.get(setting, Origin("", 0))
    return Finding(explain(reason, origins, now_ms), reason, setting, origin.file, origin.line, behind)


def starts(start_ms: int, now_ms: int) -> str:
    if start_ms < now_ms:
        return f"would have started {duration(now_ms - start_ms)} ago"
    return "starts now" if start_ms == now_ms else f"starts in {duration(start_ms - now_ms)}"


def means(steps: Sequence[Step]) -> str:
    """In the order in which they are to be done."""
    return ", and ".join(
        f"{opening} {' and '.join(f'`{step.text}`' if step.kind == 'command' else step.text for step in alike)}"
        for opening, alike in groupby(steps, _opening)
    )


def _opening(step: Step) -> str:
    if step.kind == "command":
        return "after an admin runs" if step.admin else "after"
    return {"change": "with", "action": "if", "option": "if submitted with"}[step.kind]


def cost(worst: Sequence[Delay], count: int) -> str:
    if not worst:
        return "no other job is seen to be delayed"
    named = [
        f"{'preempts' if each.preempted else 'delays'} job {each.job} of {each.user}"
        + (f"{', delaying it by' if each.preempted else ' by'} {duration(each.ms)}" if each.ms else "")
        for each in worst
    ]
    return "; ".join(named + [f"sets back {counted(count - len(worst), 'more job')}"] * (count > len(worst)))


def cause(reasons: Sequence[Reason]) -> str:
    """Without the figures and names that change from one moment to the next."""
    return " and ".join(dict.fromkeys(map(_cause, reasons)))


def _cause(reason: Reason) -> str:
    if isinstance(reason, Limited):
        return f"the limit set by {reason.setting.removeprefix(PREFIX)}"
    if isinstance(reason, NoRoom):
        return "no room"
    if isinstance(reason, NoNodes):
        return "no usable node"
    if isinstance(reason, NoMatch):
        return "its constraints"
    if isinstance(reason, FailedOn):
        return "keeping off the nodes where it failed"
    if isinstance(reason, KeptFor):
        return f"room kept for {_KEPT[reason.what]}"
    return "jobs that it comes after" if reason.cause == "after" else brief(reason)
