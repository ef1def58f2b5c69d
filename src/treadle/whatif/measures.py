"""The figures by which replays are told apart, and goals set on them."""

import operator
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from treadle.model.errors import InputError, blaming, nearest_hint
from treadle.model.summary import JobStats, Summary
from treadle.model.units import parse_amount, parse_duration_ms
from treadle.whatif.queues import leaves, queue_named, queues_named
from treadle.words.amounts import duration
from treadle.words.summary import percent, resource_word

Figures = dict[str, float | None]  # by a measure's key; None where no job gives one
STATISTICS = ("mean", "median", "p95", "max")

_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WORDS = {"under": "<", "below": "<", "at most": "<=", "over": ">", "above": ">", "at least": ">="}
_GOAL = re.compile(
    rf"""(?: (?P<statistic>{"|".join(STATISTICS)})[ _](?P<time>wait|turnaround)
           | (?P<total>makespan|preempted)(?:[ ]work)?
           | use[ ]of[ ](?P<resource>[^ <>]+) )
        (?: [ ]in[ ](?:queue[ ])?(?P<queue>[^<>]+?) | [ ]for[ ](?:user[ ])?(?P<user>[^<>]+?) )?
        (?: [ ]?(?P<sign>[<>]=?)[ ]? | [ ](?P<word>{"|".join(_WORDS).replace(" ", "[ ]")})[ ] )
        (?P<bound>.+)""",
    re.VERBOSE | re.IGNORECASE,
)


def figures(group: JobStats) -> Figures:
    finished = group.states["finished"]
    spreads = [("wait", group.wait, finished or group.wait.max_ms), ("turnaround", group.turnaround, finished)]
    return {
        **{
            f"{statistic}_{time}_ms": getattr(spread, f"{statistic}_ms") if known else None
            for time, spread, known in spreads
            for statistic in STATISTICS
        },
        **{f"use_of_{resource}": part for resource, part in group.use.items()},
        "preempted_ms": round(group.preempted_seconds * 1000),
    }


def overall_figures(summary: Summary) -> Figures:
    return figures(summary.overall) | {"makespan_ms": summary.makespan_ms}


def title(key: str) -> str:
    if key.startswith("use_of_"):
        return f"use of {resource_word(key.removeprefix('use_of_'))}"
    return "preempted work" if key == "preempted_ms" else key.removesuffix("_ms").replace("_", " ")


def shown(key: str, value: float | None) -> str:
    return "-" if value is None else percent(value) if key.startswith("use_of_") else duration(value)


class Goal(Struct, frozen=True):
    """A bound on one measure, such as 'p95 wait in lab < 5m'."""

    text: str
    key: str
    queue: str | None  # stands for the jobs that it has in the baseline; "each queue" is every leaf, one by one
    user: str | None  # and so is "each user"
    sign: str
    amount: float  # the bound is this, plus the baseline's figure times `factor`
    factor: float | None = None  # None where the bound does not depend on the baseline

    def misses(self, summary: Summary, baseline: Summary) -> Iterator[str]:
        relative = self.factor is not None
        before = self.figures(baseline) if relative else {}
        after = self.figures(summary)
        pairs = {whose: (before.get(whose) if relative else 0, value) for whose, value in after.items()}
        if all(None in pair for pair in pairs.values()):
            yield f"no job gives a figure for {self.text}"
        for whose, (was, value) in pairs.items():
            if value is not None and was is not None:
                bound = self.amount + was * (self.factor or 0)
                met = _TESTS[self.sign](value, bound)
                if relative and value == was == 0 and not self.amount:  # within a margin of 10%, but no cut of 10%
                    met = self.factor == 1 or _TESTS[self.sign](1, self.factor or 0)
                if not met:
                    figure, wanted = shown(self.key, value), shown(self.key, max(0, bound))
                    yield f"{title(self.key)}{whose} is {figure}, not {self.sign} {wanted}"

    def check(self, summary: Summary) -> None:
        """Refuses a goal about a queue, a user or a resource that the replay does not have."""
        with blaming(self.text):
            if self.key not in overall_figures(summary):
                raise InputError(f"the cluster has no {self.key.removeprefix('use_of_')}")
            if self.queue not in (None, "each queue"):
                queue_named(str(self.queue), summary.cohorts)
            if self.user not in (None, "each user", *summary.users):
                raise InputError(f"no job is {self.user}'s{nearest_hint(str(self.user), summary.users)}")

    def figures(self, summary: Summary) -> Figures:
        """The figures that it bounds, by labels such as ' in root.lab' or ' for ann'."""
        if self.queue is not None:
            cohorts = summary.cohorts
            names = leaves(cohorts) if self.queue == "each queue" else queues_named(self.queue, cohorts)
            return {f" in {name}": figures(cohorts[name]).get(self.key) for name in names}
        if self.user is not None:
            users = [name for name in summary.users if self.user in (name, "each user")]
            return {f" for {name}": figures(summary.users[name]).get(self.key) for name in users}
        return {"": overall_figures(summary).get(self.key)}


def read_goals(texts: str | Sequence[str]) -> list[Goal]:
    return [_read_goal(text) for text in ([texts] if isinstance(texts, str) else texts)]


def _read_goal(text: str) -> Goal:
    """'p95 wait in lab < 5m', 'mean turnaround for each user <= +10%', 'use of gpu over 60%'."""
    text = " ".join(text.split()).replace("≤", "<=").replace("≥", ">=")
    match = _GOAL.fullmatch(text)
    if not match:
        measures = f"{', '.join(STATISTICS)} of wait or turnaround; makespan; preempted work; use of a resource"
        raise InputError(f"{text!r} is not a goal; write it like 'p95 wait in QUEUE < 5m'. Measures: {measures}")
    with blaming(text):
        if match["resource"]:
            key = f"use_of_{parse_amount(match['resource'], '0')[0]}"
        else:
            key = f"{match['total'] or match['statistic'] + '_' + match['time']}_ms".lower()
        if key == "makespan_ms" and (match["queue"] or match["user"]):
            raise InputError("the makespan is the whole cluster's")
        sign = match["sign"] or _WORDS[match["word"].lower()]
        return Goal(text, key, match["queue"], match["user"], sign, *_bound(match["bound"], bool(match["resource"])))


def _bound(text: str, of_use: bool) -> tuple[float, float | None]:
    """A sign makes it a change from the baseline."""
    direction = {"+": 1, "-": -1}.get(text[0], 0)
    size = text[abs(direction) :].strip()
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", size):
        if direction:
            return 0, 1 + direction * float(match[1]) / 100
        if of_use:
            return float(match[1]) / 100, None
        raise InputError(f"write a duration, or a change from the baseline such as +{size}")
    if of_use:
        raise InputError("write use as a percentage, such as 60%")
    return (direction or 1) * parse_duration_ms(size), abs(direction) or None
