"""Why a job waits: each reason in a few words and in full, and the other sentences of `treadle why`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from treadle.model.reasons import (
    GPU_MEMORY,
    JOBS,
    FailedOn,
    KeptFor,
    Limited,
    NoMatch,
    NoNodes,
    NoRoom,
    OverBudget,
    Pending,
    Reason,
    ResourceShortage,
    Unfit,
)
from treadle.model.resources import CPU, GPU, MEMORY, MILLI
from treadle.model.settings import Origin
from treadle.model.settings.capacity import PREFIX
from treadle.words.amounts import amount, duration, memory
from treadle.words.answer import Delay, Finding, RemedyStep
from treadle.words.text import counted

_PENDING = {
    "held": "held",
    "restored": "held for an admin, as it is from a backup and may have run since",
    "delay": "its tasks are not due yet",
    "backoff": "it keeps failing, so its next attempt waits a little",
    "max_running": "at its own cap on running tasks",
    "preempting": "others are being stopped to make room",
    "stopping": "its last attempt is still stopping",
    "turn": "an earlier job goes first",
    "heartbeat": "waits for a node's heartbeat, or for a node near its data",
}
_UNFIT = {  # of one node, and of several
    "label": ("has another label", "have other labels"),
    "constraint": ("fails its constraint", "fail its constraint"),
    "size": ("is too small", "are too small"),
    "owner": ("is another user's", "are other users'"),
    "down": ("is down", "are down"),
    "drained": ("is drained", "are drained"),
    "devices": ("has devices out of use", "have devices out of use"),
}
_NOUNS = {CPU: "CPUs", GPU: "GPUs", GPU_MEMORY: "GPU memory"}
_LABELS = {"after": "dependency", "delay": "begin time", "max_running": "array limit", "turn": "its turn"}
_KEPT = {"job": "another job", "booking": "a booking", "tasks": "the tasks of running masters"}


def brief(reason: Reason) -> str:
    if isinstance(reason, Limited):
        return f"{_limited(reason)} at the limit of {_figure(reason.resource, reason.limit)}"
    if isinstance(reason, NoRoom):
        return _no_room(reason)
    if isinstance(reason, NoNodes):
        if not reason.known:
            return "no node has joined yet"
        if reason.but_for_devices:
            return "devices that it needs are out of use"
        return f"no node {f'labelled {reason.label} ' if reason.label else ''}that could run it takes work"
    if isinstance(reason, NoMatch):
        clauses = [f"{clause} rules out {count:,}" for clause, count in reason.ruled_out]
        clauses += [_lack(each, "", reason.where) for each in reason.short]
        return f"of {counted(reason.nodes, 'node')}, {_listed(clauses)}"
    if isinstance(reason, FailedOn):
        cause = f" (it {reason.message})" * bool(reason.message)
        return f"it failed on {_listed(reason.nodes)}{cause}, and waits for another node"
    if isinstance(reason, KeptFor):
        whom = "the tasks of running masters" if reason.what == "tasks" else f"{reason.what} {reason.name}"
        return f"room is kept for {whom}"
    if isinstance(reason, OverBudget):
        return f"project {reason.project} is over its budget{', so it is preemptible' * reason.preemptible}"
    if reason.cause == "after":
        return f"after job{'s' * (len(reason.jobs) > 1)} {', '.join(reason.jobs)}"
    return _PENDING[reason.cause]


def explain(reason: Reason, origins: Mapping[str, Origin], now_ms: int | None = None) -> str:
    """With the figures, and the setting behind it by file and line."""
    if isinstance(reason, Limited):
        used, asked, limit = (_figure(reason.resource, each) for each in (reason.used, reason.asked, reason.limit))
        if reason.resource == GPU and reason.asked == 1:  # for GPU memory, with no node to settle the share
            asked = "a share of one"
        source = _source(origins.get(reason.setting))
        if reason.resource == JOBS:
            return f"{_limited(reason)} at {used}, and the limit is {reason.limit:,} ({reason.setting}, {source})"
        return f"{_limited(reason)} at {used} of {limit}, and this needs {asked} more ({reason.setting}, {source})"
    if isinstance(reason, OverBudget):
        return _over_budget(reason, origins, now_ms)
    if isinstance(reason, NoRoom):
        return _no_room_in_full(reason)
    if isinstance(reason, NoNodes) and reason.known:
        counts = _listed(_unfit(why, count, reason.drained_for) for why, count in reason.ruled_out)
        lacks = [_lack(each, " usable" if reason.but_for_devices else "") for each in reason.short]
        advice = "; `treadle nodes --devices` shows which" * reason.but_for_devices
        figures = f"; {_listed(lacks)}" * bool(lacks)
        return f"{brief(reason)}: of {counted(reason.known, 'node')}, {counts}{figures}{advice}"
    if isinstance(reason, KeptFor) and reason.until_ms is not None and now_ms is not None:
        wait = duration(max(0, reason.until_ms - now_ms))
        if reason.from_ms is not None and reason.from_ms > now_ms:
            begins = f"begins in {duration(reason.from_ms - now_ms)} and ends in {wait}"
            return f"{brief(reason)}, which {begins}; a job whose time limit and grace end before it begins may use it"
        if reason.what == "booking":
            return f"{brief(reason)}, which ends in {wait}"
        start = f"may start within {wait} (a guess, unless time limits say so)"
        return f"{brief(reason)}, which {start}; a job that is expected to end sooner may use it"
    return brief(reason)


def _source(origin: Origin | None) -> str:
    return "at its default" if not origin else f"{origin.file}:{origin.line}" if origin.line else origin.file


def _over_budget(reason: OverBudget, origins: Mapping[str, Origin], now_ms: int | None) -> str:
    spent, budget = (f"{round(hours, 2):,.12g}" for hours in (reason.spent_hours, reason.budget_hours))
    source = f"{reason.setting}, {_source(origins.get(reason.setting))}"
    text = f"project {reason.project} has used {spent} of its {budget} GPU-hours ({source})"
    text += ", so this job goes last and may be preempted" * reason.preemptible
    if reason.until_ms is None or now_ms is None:
        return text
    return f"{text}; the budget renews in {duration(max(0, reason.until_ms - now_ms))}"


def _limited(reason: Limited) -> str:
    if reason.scope in ("queue", "user"):
        return f"{reason.scope} {reason.name} is"
    return f"the masters of {reason.name} are"


def _figure(resource: str, value: int) -> str:
    return counted(value, "running job") if resource == JOBS else amount(resource, value)


def _unfit(why: Unfit, count: int, drained_for: str) -> str:
    text = f"{count:,} {_UNFIT[why][count > 1]}"
    return f"{text} ({'the first: ' * (count > 1)}{drained_for})" if why == "drained" and drained_for else text


def _no_room(reason: NoRoom) -> str:
    if reason.count > 1:
        return f"no room for {reason.count:,} tasks at once"
    everywhere = [each for each in reason.short if each.nodes == reason.nodes]
    wanted = _listed(_needed(each, reason.where) for each in everywhere or reason.short)
    return f"no {'suitable ' * bool(reason.other_nodes)}node has {wanted} free{'' if everywhere else ' together'}"


def _no_room_in_full(reason: NoRoom) -> str:
    sizes = [amount(name, value) for name, value in reason.size.amounts().items() if value]
    size = ", ".join(sizes + [f"{memory(reason.gpu_memory_mib)} on one GPU"] * bool(reason.gpu_memory_mib))
    nodes = f"the {counted(reason.nodes, 'node')} that could run it"
    if reason.count == 1:
        return f"it needs {size}; of {nodes}, {_listed(_lack(each, ' free', reason.where) for each in reason.short)}"
    wanted = f"it needs {reason.count:,} tasks of {size} at once"
    if reason.most_slots < reason.count:
        return f"{wanted}, and {nodes} would hold only {reason.most_slots:,} even if empty"
    if reason.slots >= reason.count:
        return f"{wanted}, and no choice of the nodes with room keeps to its rules of placement"
    lacks = (f"{_NOUNS.get(each.resource, each.resource)} on {counted(each.nodes, 'node')}" for each in reason.short)
    return f"{wanted}, and there is room for {reason.slots:,}; it runs out of {_listed(lacks)}"


def _needed(short: ResourceShortage, where: str) -> str:
    """Such as '16 CPUs', '0.5 of one GPU' or '3 GPUs where gpu.model = T4'."""
    if short.resource == GPU_MEMORY:
        text = f"{memory(short.needed)} on one GPU"
    elif short.resource not in (MEMORY, CPU) and short.needed < MILLI:
        text = f"{short.needed / MILLI:g} of one {'GPU' if short.resource == GPU else short.resource}"
    else:
        text = amount(short.resource, short.needed)
    return f"{text} where {where}" if short.constrained and where else text


def _lack(short: ResourceShortage, state: str, where: str = "") -> str:
    """Such as '2 have under 4 GPUs free (at most 1)'."""
    most = memory(short.free) if short.resource in (MEMORY, GPU_MEMORY) else f"{short.free / MILLI:g}"
    whole = " whole" * (short.resource not in (MEMORY, GPU_MEMORY, CPU) and short.needed >= MILLI and bool(state))
    found = f"{'at most' if short.nodes > 1 else 'only'} {most}{whole}" if short.free else f"none{whole}"
    flag = "--cpus" if short.resource == CPU else "--memory"
    origin = (
        f"; without {flag}, a task takes its {'CPU' if short.by_cpus else 'GPU'}s' part of the node" * short.implied
    )
    return (
        f"{short.nodes:,} {'have' if short.nodes > 1 else 'has'} under {_needed(short, where)}{state} ({found}{origin})"
    )


def _listed(parts: Iterable[str]) -> str:
    *first, last = [*parts] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def headline(job: str, user: str, queue: str, age_ms: int, started: bool) -> str:
    if started:
        return f"{job} of {user} is running in queue {queue}, and has more tasks waiting."
    waits = f"has waited {duration(age_ms)}" if age_ms else "begins to wait"
    return f"{job} of {user} {waits} in queue {queue}."


def finding(reason: Reason, origins: Mapping[str, Origin], now_ms: int, behind: bool = False) -> Finding:
    setting = reason.setting if isinstance(reason, Limited | OverBudget) else ""
    origin = origins.get(setting, Origin("", 0))
    return Finding(explain(reason, origins, now_ms), reason, setting, origin.file, origin.line, behind)


def starts(start_ms: int, now_ms: int, guess: bool = False) -> str:
    if start_ms < now_ms:
        return f"would have started {duration(now_ms - start_ms)} ago"
    if guess:
        return f"may start {_in_minutes(start_ms - now_ms, 'in about')}"
    return "starts now" if start_ms == now_ms else f"starts in {duration(start_ms - now_ms)}"


def expected(start_ms: int | None, end_ms: int | None, now_ms: int, guess: bool) -> str:
    """Such as 'starts in 12 min, ends in 3 h' by time limits, or 'may start in 12 min, end in 3 h (a guess)'."""
    moments = {"start": start_ms, "end": end_ms}
    text = ", ".join(
        f"{verb}{'s' * (not guess)} {_in_minutes(at_ms - now_ms, 'in')}"
        for verb, at_ms in moments.items()
        if at_ms is not None
    )
    return f"may {text} (a guess)" if guess else text


def _in_minutes(ms: int, opening: str) -> str:
    minutes = round(ms / 60_000)
    return f"{opening} {duration(minutes * 60_000)}" if minutes > 0 else "soon"


def how(steps: Sequence[RemedyStep]) -> str:
    """A remedy's steps as one clause, in the order in which they are to be done."""
    return ", and ".join(
        f"{opening} {' and '.join(f'`{step.text}`' if step.kind == 'command' else step.text for step in alike)}"
        for opening, alike in groupby(steps, _opening)
    )


def _opening(step: RemedyStep) -> str:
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


def label(reasons: Sequence[Reason]) -> str:
    """The first reason, as squeue shows it. Scripts split its rows at blanks, commas or bars, so this has none."""
    match reasons[0] if reasons else None:
        case Limited(scope=scope, resource=resource):
            text = f"{scope} limit on {resource}"
        case NoRoom(short=short):
            text = f"no free {short[0].resource}" if short else "no room"
        case KeptFor(what=what, name=name):
            text = f"room kept for {what} {name}"
        case Pending(cause=waiting_on):
            text = _LABELS.get(waiting_on, waiting_on)
        case OverBudget():
            text = "account over budget"
        case NoMatch():
            text = "no matching node"
        case FailedOn():
            text = "avoiding nodes"
        case other:
            text = "no usable node" if other else "None"
    return "-".join(re.findall(r"\w+", text.replace("'", "")))


def cause(reasons: Sequence[Reason]) -> str:
    """The reasons without their figures and names, so that time waited can be summed by cause."""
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
    if isinstance(reason, OverBudget):
        return "its project's budget"
    if isinstance(reason, KeptFor):
        return f"room kept for {_KEPT[reason.what]}"
    return "jobs that it comes after" if reason.cause == "after" else brief(reason)
