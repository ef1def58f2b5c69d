"""What someone could do about a waiting job: in the words that are printed, and as the scheduler would see it."""

import shlex
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from treadle.core.events import Event
from treadle.model.facts import NodeFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.settings import Settings
from treadle.words.answer import RemedyStep

Edit = Callable[[JobSpec], JobSpec]


class Permissions(Struct, frozen=True):
    """What the manager would allow, beyond the rules that the core applies in a trial."""

    owner_is_admin: bool = False
    releaser: Literal["owner", "admin", "nobody"] = "owner"  # of its hold; not the owner's if it is from a backup
    depleted: tuple[str, ...] = ()  # nodes that have lost devices, and resume only with --force


class PlanContext(Struct):
    """The waiting job and its cluster, from which plans are made."""

    kind: Literal["live", "draft", "replay", "yarn"]  # a draft is a dry run; the last is a replay in YARN mode
    settings: Settings
    spec: JobSpec
    queue: str
    now_ms: int
    nodes: list[NodeFact]
    queues: list[str]  # the leaves
    top_priority: int  # of the other jobs
    started: bool  # if so, it is not submitted again
    longest_ms: int = 0  # of its tasks, where that is known
    permissions: Permissions = Permissions()

    @property
    def tasks(self) -> list[Tasks]:
        return [tasks for stage in self.spec.stages for tasks in stage]


class Action(Struct, frozen=True):
    """A command, or something done to the machines."""

    step: RemedyStep
    events: tuple[Event, ...] = ()


class OptionChange(Struct, frozen=True):
    """Another way to submit the job."""

    flag: str
    words: str
    edit: Edit
    in_place: Action | None = None  # does the same to a live job, which keeps its turn


class Plan(Struct, frozen=True):
    """Settings are changed first, then the actions are taken in order, and the job is changed last."""

    changes: tuple[str, ...] = ()  # key=value
    actions: tuple[Action, ...] = ()
    options: tuple[OptionChange, ...] = ()
    reloads: bool = False  # reads the files again, even with no change

    def __add__(self, other: "Plan") -> "Plan":
        """Of two values for one setting or flag, the later stands."""
        return Plan(
            tuple({change.partition("=")[0]: change for change in self.changes + other.changes}.values()),
            tuple({action.step: action for action in self.actions + other.actions}.values()),
            tuple({option.flag: option for option in self.options + other.options}.values()),
            self.reloads or other.reloads,
        )

    @property
    def resubmits(self) -> bool:
        return any(option.in_place is None for option in self.options)

    @property
    def parts(self) -> frozenset[str]:
        """What it asks of anyone. If one plan's parts are a subset of another's, it asks for less."""
        words = [option.words for option in self.options]
        words += [f"admin: {action.step.text}" for action in self._all_actions() if action.step.admin]
        words += ["admin: treadle reload"] * bool(self.changes)  # which takes in any other edit too
        return frozenset((*self.changes, *words))

    @property
    def steps(self) -> tuple[RemedyStep, ...]:
        return (
            *(RemedyStep("change", change, admin=True) for change in self.changes),
            *(action.step for action in self._all_actions()),
            *(RemedyStep("option", option.words) for option in self.options if self.resubmits),
        )

    @property
    def events(self) -> list[Event]:
        return [event for action in self._all_actions() for event in action.events]

    def edited(self, spec: JobSpec) -> JobSpec:
        for option in self.options:
            spec = option.edit(spec)
        return spec

    def _all_actions(self) -> list[Action]:
        return [*self.actions, *(option.in_place for option in self.options if option.in_place and not self.resubmits)]


Ladder = list[Plan]  # one kind of change, from its mildest form to its strongest; each plan is a rung


def setting(*changes: str) -> Plan:
    return Plan(changes)


def admin_command(words: list[str], *events: Event) -> Plan:
    return Plan(actions=(Action(RemedyStep("command", shlex.join(["treadle", *words]), admin=True), events),))


def machine_action(words: str, *events: Event) -> Plan:
    return Plan(actions=(Action(RemedyStep("action", words, admin=True), events),))


def option(flag: str, words: str, edit: Edit, in_place: Action | None = None) -> Plan:
    return Plan(options=(OptionChange(flag, words, edit, in_place),))
