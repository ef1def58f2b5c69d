"""The values of Slurm's options. Each parser raises ValueError for what Slurm would not take."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from math import ceil
from signal import Signals
from typing import NamedTuple

from treadle.model.job import Dependency
from treadle.protocol.batch import MOST_ELEMENTS

MINUTE_MS = 60_000
_N = r"[0-9]{1,9}"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_HOURS = {"midnight": "0:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y")
_OUTCOMES = {"afterok": "success", "afternotok": "failure", "afterany": "either", "afterburstbuffer": "either"}


def matched(pattern: str, text: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII)):
        raise ValueError(text)
    return match


def count(text: str) -> int:
    if not (number := int(matched(rf"\s*\+?({_N})\s*", text)[1])):
        raise ValueError(text)
    return number


def _scaled(text: str) -> int:
    """'2', or '2k' for 2048."""
    number, unit = matched(rf"\s*({_N})(?:([kmgtp])b?)?\s*", text).groups()
    return int(number) << 10 * " kmgtp".index((unit or " ").lower())


def node_range(text: str) -> tuple[int, int]:
    """'2' or '2-4', as the least and the most."""
    least, _, most = text.partition("-")
    if _scaled(least) > _scaled(most or least):
        raise ValueError(text)
    return _scaled(least), _scaled(most or least)


def memory_mib(text: str) -> int:
    number, unit = matched(r"\s*([0-9]{1,15})(?:([kmgt])b?)?", text).groups()
    return -(-(int(number) << 10 * "kmgt".index((unit or "m").lower())) // 1024)


def time_limit_ms(text: str) -> int | None:
    """'90' and '90:00' are minutes, '2-12' is days and hours. Seconds round up to a minute. None is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    days, clock = matched(rf"(?:({_N})-)?({_N}(?::{_N}){{0,2}}|(?<=-))", text).groups()
    parts = [int(part or 0) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return ceil(seconds / 60) * MINUTE_MS or None


def moment_ms(text: str, now: datetime | None = None, *, past: bool = False) -> int:
    """'now+1hour', '16:00', 'tomorrow' or '2030-01-20T12:34', in local time. With no date, the next such.

    A moment that is meant to be `past` is of today, or of this year, unless it says otherwise.
    """
    now, text = now or datetime.now(), text.strip().lower()
    if offset := re.fullmatch(rf"now(?:([+-]{_N})\s*(?:({'|'.join(_SECONDS)})s?)?)?", text):
        return max(0, int(now.timestamp()) + int(offset[1] or 0) * _SECONDS[offset[2] or "second"]) * 1000
    text = re.sub("|".join(_HOURS), lambda word: _HOURS[word[0]], text)
    clock = re.search(r"[t -]?(\d\d?):(\d\d)(?::(\d\d))?\s*([ap]m)?", text)
    date = text.replace(clock[0], "").strip() if clock else matched(".+", text)[0]
    moment = _day(date, now.replace(hour=0, minute=0, second=0, microsecond=0), past)
    if clock:
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        moment = moment.replace(hour=hour, minute=int(clock[2]), second=int(clock[3] or 0))
    if not date and not past and moment < now:
        moment += timedelta(days=1)
    return max(0, int(moment.timestamp())) * 1000


def _day(text: str, today: datetime, past: bool) -> datetime:
    if text in ("", "today", "tomorrow"):
        return today + timedelta(days=text == "tomorrow")
    if yearless := re.fullmatch(r"(\d\d)[/.]?(\d\d)", text):
        month, day = int(yearless[1]), int(yearless[2])
        return datetime(today.year + (not past and (month, day) < (today.month, today.day)), month, day)
    return datetime.strptime(text, next((form for form in _DATES if form[2] in text), _DATES[-1]))


def signal_number(text: str) -> int:
    """'USR1', 'SIGUSR1' or '10'."""
    name = "SIG" + text.strip().upper().removeprefix("SIG")
    if name in Signals.__members__:
        return Signals[name].value
    if count(text) > 64:
        raise ValueError(text)
    return count(text)


def task_slots(tasks_per_node: Sequence[int], cpus_per_node: Iterable[int], env: Mapping[str, str]) -> Sequence[int]:
    """For SLURM_TASKS_PER_NODE. A job that does not say how many tasks it has is told how many its CPUs could hold."""
    if "SLURM_NTASKS" in env or max(tasks_per_node) > 1:
        return tasks_per_node
    per_task = re.fullmatch("[1-9][0-9]{0,8}", env.get("SLURM_CPUS_PER_TASK", ""))
    return [max(1, cpus // (int(per_task[0]) if per_task else 1)) for cpus in cpus_per_node]


class Notice(NamedTuple):
    """What `--signal` asks for."""

    number: int
    notice_ms: int
    shell_only: bool


def notice(text: str) -> Notice:
    """'B:USR1@120'. R: is about reservations, and changes nothing."""
    flags, name, seconds = matched(rf"(?:([BR]{{1,2}}):)?(\w+)(?:@({_N}).*)?", text).groups()
    if int(seconds or 0) > 65_535:
        raise ValueError(text)
    return Notice(signal_number(name), int(seconds or 60) * 1000, "B" in (flags or "").upper())


def array(text: str) -> tuple[tuple[int, ...], int | None]:
    """'0-99%4' or '[1,5,10-20:2]', as rising indexes and the cap on how many run."""
    spans, cap = matched(rf"\[?([^%\]]+)\]?(?:%({_N})?)?\]?", text.replace(" ", "")).groups()
    indexes: set[int] = set()
    for span in filter(None, spans.split(",")):
        first, last, step = matched(rf"({_N})(?:-({_N})(?::({_N}))?)?", span).groups()
        numbers = range(int(first), int(last or first) + 1, count(step or "1"))
        indexes.update(numbers[: MOST_ELEMENTS + 1])
        if not numbers or len(indexes) > MOST_ELEMENTS:
            raise ValueError(text)
    if not indexes:
        raise ValueError(text)
    return tuple(sorted(indexes)), int(cap or 0) or None


class Dependencies(NamedTuple):
    after: tuple[Dependency, ...]
    singleton: bool
    corresponding: tuple[str, ...]  # arrays


def dependencies(text: str) -> Dependencies:
    """'afterok:1:2,singleton'. With a '?' anywhere, any one of them is enough."""
    after: list[Dependency] = []
    singleton, corresponding, any_of = False, [], int("?" in text)
    for clause in filter(None, re.split("[,?]", text.strip().lower()) if text != "0" else ()):
        kind, *jobs = ("afterany:" + clause if clause[0].isdigit() else clause).split(":")
        if any_of and kind in ("singleton", "aftercorr"):
            raise ValueError(text)
        if clause == "singleton":
            singleton = True
            continue
        for each in jobs or [""]:
            job, minutes = matched(rf"([0-9]{{1,18}}(?:_{_N})?)(?:_\*)?(?:\+({_N}))?", each).groups()
            if kind == "aftercorr":
                corresponding.append(job)
            elif kind == "after":
                after.append(Dependency(job, "start", int(minutes or 0) * MINUTE_MS, any_of))
            elif kind in _OUTCOMES:
                after.append(Dependency(job, _OUTCOMES[kind], any_of=any_of))  # type: ignore[arg-type]
            else:
                raise ValueError(text)
    return Dependencies(tuple(after), singleton, tuple(corresponding))


class Gres(NamedTuple):
    """Some of a generic resource."""

    name: str
    type: str  # empty is any
    amount: int


def gres_list(text: str) -> list[Gres]:
    """'gpu:a100:2,fpga'."""
    found = []
    for item in () if text.lower() in ("", "none") else filter(None, text.split(",")):
        name, *rest = re.sub("^gres[:/]", "", item.strip()).split(":")
        amount = _scaled(rest.pop()) if rest and re.fullmatch(rf"(?i){_N}(?:[kmgtp]b?)?", rest[-1]) else 1
        if len(rest) > 1 or rest == [""]:
            raise ValueError(text)
        found.append(Gres(matched(r"[\w.-]+", name)[0], "".join(rest), amount))
    return found


def gpus(text: str) -> list[Gres]:
    """'2' or 'a100:2', as for --gpus."""
    return gres_list(",".join(f"gpu:{item}" for item in text.split(",")))


def feature_attribute(feature: str) -> str:
    """The name of the node attribute that stands for a feature."""
    return re.sub(r"[^\w.-]", "_", feature, flags=re.ASCII).lstrip("_.-")


def constraint(text: str) -> list[str]:
    """Expressions of `--where`. There are several for '[a|b]', of which all the job's nodes must pass the same one."""
    text = text.replace(" ", "")
    before, choices, after = matched(r"([^\[\]]*)(?:\[([^\[\]]+)\]([^\[\]]*))?", text).groups()
    if not choices:
        return [_features(before)] if before else []
    if "*" in choices and re.search("[&,]", choices):
        raise ValueError(text)
    return [_features(f"{before}({choice}){after}") for choice in re.split(r"\|(?![^(]*\))", choices)]


def _features(text: str) -> str:
    """& and | bind alike, from left to right. A count, as in 'a*2', is met by asking the feature of every node."""
    levels, wants_feature = [""], True
    for token in re.findall(r"[&|,()]|[^&|,()]+", re.sub(r"\*[0-9]+", "", text)):
        if wants_feature == (token in "&|,)") or (token == ")" and len(levels) == 1):
            raise ValueError(text)
        if token == "(":
            levels.append("")
        elif token == ")":
            inner = levels.pop()
            levels[-1] += f"({inner})"
        elif token in "&,":
            levels[-1] = f"({levels[-1]}) and " if " or " in levels[-1] else f"{levels[-1]} and "
        elif token == "|":
            levels[-1] += " or "
        else:
            levels[-1] += "not " * token.startswith("!") + matched(".+", feature_attribute(token))[0]
        wants_feature = token in "&|,("
    if wants_feature or len(levels) > 1:
        raise ValueError(text)
    return levels[0]


def exported(export: str, own: dict[str, str]) -> dict[str, str]:
    """What `--export` passes on of these variables."""
    items = export_items(export)
    env = own.copy() if "ALL" in map(str.upper, items) else {}
    for name, equals, value in (item.partition("=") for item in items):
        if name and (equals or name in own):
            env[name] = value if equals else own[name]
    return env


def export_items(export: str) -> list[str]:
    """Split at commas, but for those in quotes."""
    return re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", export)
