"""Why one job waits, and what would start it. `treadle why --json` prints it under these names."""

from itertools import groupby
from typing import Literal

from msgspec import Struct

from treadle.model.reasons import IdleHolder, Reason
from treadle.words.amounts import duration
from treadle.words.idleness import idle_holder
from treadle.words.text import counted, printable

DRAFT = "(new)"  # the id of a job that has not been submitted
MOST_IDLE_HOLDERS = 5  # in words


class Finding(Struct, frozen=True):
    """One thing that blocks the job."""

    text: str
    reason: Reason
    setting: str = ""
    file: str = ""  # empty where the setting has its default
    line: int = 0
    behind: bool = False  # it shows only once another blocker is lifted


class Waited(Struct, frozen=True):
    cause: str
    ms: int


class RemedyStep(Struct, frozen=True):
    """A `change` is key=value as in compare; an `option` is for submitting the job again; an `action` is in words."""

    kind: Literal["change", "command", "option", "action"]
    text: str
    admin: bool = False  # the job's owner may not do it


class Delay(Struct, frozen=True):
    job: str
    user: str
    ms: int | None  # how much later it would end, or where that is unknown, start; None if it would not be seen to
    preempted: bool


class Remedy(Struct, frozen=True):
    """Steps that were tried together, and made the job start sooner."""

    text: str
    steps: tuple[RemedyStep, ...]
    start_ms: int
    delayed_jobs: int
    delayed: list[Delay]  # the worst few
    cost: str  # the same, in words
    admin: bool = False  # some step needs one


class Answer(Struct, frozen=True):
    job: str
    at_ms: int
    headline: str
    blockers: list[Finding] = []
    waited: list[Waited] = []
    start_ms: int | None = None  # of its next task; None where none can be foreseen
    estimate: str = ""
    remedies: list[Remedy] = []
    notes: list[str] = []
    user: str = ""  # the job's owner, where it waits
    idle_holders: list[IdleHolder] = []  # of GPUs that it could use, longest idle first

    def remedies_by_title(self) -> dict[str, list[Remedy]]:
        titles = {False: f"What {self.user} can do, each tried", True: "What needs an admin, each tried"}
        return {titles[admin]: list(alike) for admin, alike in groupby(self.remedies, lambda each: each.admin)}

    def idle_lines(self) -> list[str]:
        more = len(self.idle_holders) - MOST_IDLE_HOLDERS
        lines = [idle_holder(each, self.at_ms) for each in self.idle_holders[:MOST_IDLE_HOLDERS]]
        return lines + [f"and {counted(more, 'more job')}"] * (more > 0)

    def __str__(self) -> str:
        width = max((len(duration(each.ms)) for each in self.waited), default=0)
        sections = {
            "Blocked by": [f"{'behind that, ' * each.behind}{each.text}" for each in self.blockers],
            "Idle GPUs that it could use": self.idle_lines(),
            "Time waited": [f"{duration(each.ms):>{width}}  {each.cause}" for each in self.waited],
            "As things are": [self.estimate] * bool(self.estimate),
        }
        for title, remedies in self.remedies_by_title().items():
            sections[title] = [line for each in remedies for line in (each.text, f"  {each.cost}")]
        blocks = [[title, *(f"  {line}" for line in lines)] for title, lines in sections.items() if lines]
        return "\n\n".join(
            "\n".join(map(printable, block)) for block in ([self.headline], *blocks, self.notes) if block
        )
