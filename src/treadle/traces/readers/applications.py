"""From what a ResourceManager's log says of each application and container, to jobs."""

import re
from array import array
from collections import defaultdict
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple

from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.traces import demand
from treadle.traces.demand import Grant, Level, Room
from treadle.traces.draft import Draft, application_key
from treadle.traces.intake import MAX_TIME_MS, Detail, Intake
from treadle.traces.rows import Row, natural

WIND_UP_MS = 3000  # a container that is killed this near its application's end went down with it


class Fact(IntEnum):
    """About a container. SIZED and PLACED have a number from `Known`, and all from GRANTED on have a time."""

    SIZED = 0
    PLACED = 1
    MASTER = 2
    GRANTED = 3
    ENDED = 4  # with no word of how
    COMPLETED = 5
    RELEASED = 6
    KILLED = 7
    UNUSED = 8


class Known(NamedTuple):
    """What holds for the whole log."""

    sizes: list[Resources]
    hosts: list[str]
    last_ms: int
    skew_ms: int  # of its times from the true clock


class RecordedApplication:
    def __init__(self, id: str) -> None:
        self.id = id
        self.spec: dict[str, Any] = {}
        self.first_ms = MAX_TIME_MS
        self.ready_ms = self.finish_ms = 0
        self.accepted = False  # by the scheduler, into a queue
        self.local = False  # some container went where it was asked for, so the application names hosts
        self.summary_ms = (0, 0, 0)  # submitted, launched and finished, by the true clock
        self.work_ms: dict[str, int] = {}
        self.facts = array("q")  # in pairs: a container with a kind of fact, then its value

    def record(self, epoch: int, attempt: int, serial: int, fact: Fact, value: int) -> None:
        self.facts.extend(((epoch << 40 | attempt << 30 | serial) << 4 | fact, value))

    def sum_up(self, fields: dict[str, str]) -> None:
        row = Row({key: value for key, value in fields.items() if value not in ("", "null", "N/A")}, {})
        names = {"user": "user", "queue": "queue", "name": "name", "label": "applicationNodeLabel"}
        self.spec |= {name: row.text(key) for name, key in names.items() if key in row}
        self.spec["type"] = row.text("applicationType").lower()
        start_ms, launch_ms, finish_ms = (row.get(f"{name}Time", natural, 0) for name in ("start", "launch", "finish"))
        self.summary_ms = row.get("submitTime", natural, 0) or start_ms, launch_ms, finish_ms
        gpus = re.search(r"(\d{1,15}) \S+/gpu-seconds", row.text("resourceSeconds"))
        self.work_ms = {
            MEMORY: row.get("memorySeconds", natural, 0) * 1000,
            CPU: row.get("vcoreSeconds", natural, 0) * MILLI * 1000,
            GPU: int(gpus[1]) * MILLI * 1000 if gpus else 0,
        }


class _Containers:
    """One application's, in order of granting, on the true clock."""

    def __init__(self, app: RecordedApplication, known: Known, intake: Intake) -> None:
        sizes, hosts, last_ms, skew_ms = known
        by_container: dict[int, dict[int, int]] = defaultdict(dict)
        for key, value in zip(app.facts[::2], app.facts[1::2], strict=True):
            facts = by_container[key >> 4]
            facts[key & 15] = min(value, facts.get(key & 15, value))
        self.masters: list[Grant] = []
        self.tasks: list[tuple[Grant, int]] = []  # with how each ended
        self.earlier = self.unsized = 0  # granted before the log begins; with no size in it
        self.end_ms = app.summary_ms[2] or (app.finish_ms or last_ms) - skew_ms
        for number, facts in sorted(by_container.items(), key=lambda item: (item[1].get(Fact.GRANTED, 0), item[0])):
            if Fact.GRANTED not in facts:
                self.earlier += 1
                continue
            ending, start_ms = max(facts), facts[Fact.GRANTED] - skew_ms
            end_ms = max(start_ms, facts[ending] - skew_ms if ending > Fact.GRANTED else self.end_ms)
            size = sizes[facts[Fact.SIZED]] if Fact.SIZED in facts else None
            if Fact.MASTER in facts or (number % (1 << 30) == 1 and number >> 40 == 0):
                self.masters.append(Grant(start_ms, end_ms, size or intake.settings.master_size))
            else:
                self.unsized += size is None
                place = intake.place(hosts[facts[Fact.PLACED]] if app.local and Fact.PLACED in facts else None)
                self.tasks.append((Grant(start_ms, end_ms, size or intake.settings.container_size, place), ending))
        if self.unsized == len(self.tasks) > 0 and not self.earlier and app.work_ms.get(MEMORY):
            self._size_by_totals(app.work_ms)

    def all(self) -> list[Grant]:
        return self.masters + [grant for grant, _ in self.tasks]

    def _size_by_totals(self, work_ms: dict[str, int]) -> None:
        """The Fair scheduler logs no task's size, but the summary gives their mean."""
        held_ms = max(1, sum(grant.end_ms - grant.start_ms for grant, _ in self.tasks))
        amounts = {}
        for resource, step in ((MEMORY, 512), (CPU, MILLI), (GPU, MILLI)):
            rest = work_ms[resource] - sum(_work_ms(grant, resource) for grant in self.masters)
            amounts[resource] = max(resource != GPU, round(rest / held_ms / step)) * step
        self.tasks = [(grant._replace(size=Resources.of(amounts)), ending) for grant, ending in self.tasks]


def add_applications(apps: list[RecordedApplication], known: Known, intake: Intake) -> None:
    """Containers are unpacked twice, for the crowding and for the jobs, so that only one application's are held."""
    levels: dict[tuple[str, ...], Level] = defaultdict(Level)
    for app in apps:
        for grant in _Containers(app, known, intake).all():
            for scope in _scopes(app):
                levels[scope].add(grant)
    crowded = {scope: level.crowded() for scope, level in levels.items()}
    for scopes, alike in groupby(sorted(apps, key=_scopes), _scopes):
        room = Room(span for scope in scopes for span in crowded.get(scope, ()))
        for app in alike:
            _add(app, _Containers(app, known, intake), room, known.skew_ms, intake)
            del app.facts[:]


def _scopes(app: RecordedApplication) -> list[tuple[str, ...]]:
    queue, user = app.spec.get("queue", "").rpartition(".")[2], app.spec.get("user", "")
    return [(), (queue,), (queue, user)]


def _add(app: RecordedApplication, containers: _Containers, room: Room, skew_ms: int, intake: Intake) -> None:
    submit_ms, launch_ms, finish_ms = app.summary_ms
    draft = Draft(app.id, min(submit_ms or MAX_TIME_MS, app.first_ms - skew_ms), **app.spec)
    draft.finish_ms, key = max(draft.submit_ms, containers.end_ms), application_key(app.id)
    grants = containers.all()
    if app.work_ms.get(MEMORY) and (containers.earlier or not grants):
        draft.start_ms = min(max(draft.submit_ms, launch_ms), draft.finish_ms)
        demand.add_totals(draft, app.work_ms, intake.settings)
        intake.add_job(draft.job(), Detail.TOTALS, key, demand.TOTALS_NOTE)
        return
    if app.accepted and not (grants or containers.earlier):
        demand.add_unstarted(draft, intake.settings.master_size)
        intake.add_job(draft.job(), Detail.TOTALS, key, demand.UNSTARTED_NOTE)
        return
    if containers.earlier:
        intake.leave_out("granted before the log begins", app.id, "0", containers.earlier)
    model = intake.settings.demand
    if model == "auto":
        model = "stages" if app.spec.get("type") == "mapreduce" else "elastic"
    if grants:
        draft.start_ms, draft.beats_included = min(grant.start_ms for grant in grants), True
        draft.mib_ms = app.work_ms.get(MEMORY) or sum(_work_ms(grant, MEMORY) for grant in grants)
        draft.spec["master"] = containers.masters[-1].size if containers.masters else None
        ready_ms = max(draft.start_ms, app.ready_ms - skew_ms)
        demand.add_grants(draft, _wanted(containers, model, intake), model, ready_ms, room, intake.settings)
        if not (finish_ms or app.finish_ms):
            intake.note("Applications still running where the log ends, which last until then: {}.")
        if containers.unsized:
            intake.note(_UNSIZED)
    intake.add_job(draft.job(), Detail.CONTAINERS, key, demand.NOTES[model])


_UNSIZED = (
    "Applications whose tasks have no size in the log, and get the mean of their summary or else"
    " replay.container_size: {}. RMAuditLogger's lines have the sizes."
)


def _wanted(containers: _Containers, model: str, intake: Intake) -> list[Grant]:
    """A task that was preempted ran again later, whereas an executor had done some of the work."""
    grants = []
    for grant, ending in containers.tasks:
        if ending == Fact.UNUSED:
            intake.pass_over("handed back unused")
        elif ending == Fact.KILLED and model != "elastic" and grant.end_ms < containers.end_ms - WIND_UP_MS:
            intake.pass_over("preempted and run again")
        else:
            grants.append(grant)
    return grants


def _work_ms(grant: Grant, resource: str) -> int:
    return grant.size.amounts().get(resource, 0) * (grant.end_ms - grant.start_ms)
