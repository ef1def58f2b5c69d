"""ResourceManager logs, in any order and from any number of managers. Only what is said of each container is kept."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from enum import IntEnum
from functools import lru_cache
from itertools import groupby, starmap
from typing import Any, NamedTuple

from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import CPU, GPU, MEMORY, MILLI, Resources
from treadle.model.units import parse_amount
from treadle.traces import demand
from treadle.traces.builder import JobBuilder, application_key
from treadle.traces.demand import FreeTime, RecordedContainer, UseOverTime
from treadle.traces.rows import Row, natural
from treadle.traces.source import Source
from treadle.traces.trace import MAX_TIME_MS, Detail, Trace

WIND_UP_MS = 3000  # a container that is killed this near its application's end went down with it
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d|\d\d/\d\d/\d\d)[ T](\d\d:\d\d):(\d\d)(?:[,.](\d{3})\d*)?(Z|[+-]\d\d:?\d\d)? ")
_APP = r"application_(\d{1,18}_\d{1,9})\b"
_CONTAINER = r"container_((?:e\d{1,5}_)?\d{1,18}_\d{1,9}_\d{1,3}_\d{1,9})\b"
_SIZE = r"<(memory:[^>\n]{1,999})>"
_ZONE_STEP_MS = 900_000
_CLOCK_CHANGE_MS = 1_800_000  # a step back of this much is the end of summer time


class _ContainerEvent(IntEnum):
    """SIZED and PLACED carry an index into `_LogIndex`. GRANTED and all after it carry a time."""

    SIZED = 0
    PLACED = 1
    MASTER = 2
    GRANTED = 3
    ENDED = 4  # with no word of how
    COMPLETED = 5
    RELEASED = 6
    KILLED = 7
    UNUSED = 8


class _LogIndex(NamedTuple):
    """What holds for the whole log."""

    sizes: list[Resources]
    hosts: list[str]
    last_ms: int
    skew_ms: int  # of its times from the true clock


class _LoggedApplication:
    """What the log says of one application. Its containers' events are packed, as there may be millions."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.spec: dict[str, Any] = {}
        self.first_ms = MAX_TIME_MS
        self.ready_ms = self.finish_ms = 0
        self.accepted = False  # by the scheduler, into a queue
        self.local = False  # some container went where it was asked for, so the application names hosts
        self.summary_ms = (0, 0, 0)  # submitted, launched and finished, by the true clock
        self.work_ms: dict[str, int] = {}
        self.events = array("q")  # in pairs: a container with a kind of fact, then its value

    def record(self, epoch: int, attempt: int, serial: int, event: _ContainerEvent, value: int) -> None:
        self.events.extend(((epoch << 40 | attempt << 30 | serial) << 4 | event, value))

    def read_summary(self, fields: dict[str, str]) -> None:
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


class _LoggedContainers:
    """One application's containers, in order of granting, with the log's time zone corrected."""

    def __init__(self, app: _LoggedApplication, index: _LogIndex, trace: Trace) -> None:
        sizes, hosts, last_ms, skew_ms = index
        by_container: dict[int, dict[int, int]] = defaultdict(dict)
        for key, value in zip(app.events[::2], app.events[1::2], strict=True):
            events = by_container[key >> 4]
            events[key & 15] = min(value, events.get(key & 15, value))
        self.masters: list[RecordedContainer] = []
        self.tasks: list[tuple[RecordedContainer, int]] = []  # with how each ended
        self.earlier = self.unsized = 0  # granted before the log begins; with no size in it
        self.end_ms = app.summary_ms[2] or (app.finish_ms or last_ms) - skew_ms
        in_order = sorted(by_container.items(), key=lambda item: (item[1].get(_ContainerEvent.GRANTED, 0), item[0]))
        for number, events in in_order:
            if _ContainerEvent.GRANTED not in events:
                self.earlier += 1
                continue
            ending, start_ms = max(events), events[_ContainerEvent.GRANTED] - skew_ms
            end_ms = max(start_ms, events[ending] - skew_ms if ending > _ContainerEvent.GRANTED else self.end_ms)
            size = sizes[events[_ContainerEvent.SIZED]] if _ContainerEvent.SIZED in events else None
            if _ContainerEvent.MASTER in events or (number % (1 << 30) == 1 and number >> 40 == 0):
                self.masters.append(RecordedContainer(start_ms, end_ms, size or trace.settings.master_size))
            else:
                self.unsized += size is None
                placed = app.local and _ContainerEvent.PLACED in events
                place = trace.place(hosts[events[_ContainerEvent.PLACED]] if placed else None)
                size = size or trace.settings.container_size
                self.tasks.append((RecordedContainer(start_ms, end_ms, size, place), ending))
        if self.unsized == len(self.tasks) > 0 and not self.earlier and app.work_ms.get(MEMORY):
            self._size_by_totals(app.work_ms)

    def all(self) -> list[RecordedContainer]:
        return self.masters + [grant for grant, _ in self.tasks]

    def _size_by_totals(self, work_ms: dict[str, int]) -> None:
        """The Fair scheduler logs no task's size, but the summary gives their mean."""
        held_ms = max(1, sum(grant.end_ms - grant.start_ms for grant, _ in self.tasks))
        amounts = {}
        for resource, step in ((MEMORY, 512), (CPU, MILLI), (GPU, MILLI)):
            rest = work_ms[resource] - sum(_work_ms(grant, resource) for grant in self.masters)
            amounts[resource] = max(resource != GPU, round(rest / held_ms / step)) * step
        self.tasks = [(grant._replace(size=Resources.of(amounts)), ending) for grant, ending in self.tasks]


def _add_applications(apps: list[_LoggedApplication], index: _LogIndex, trace: Trace) -> None:
    """Containers are unpacked twice, for the peaks and then for the jobs, to hold one application's at a time."""
    uses: dict[tuple[str, ...], UseOverTime] = defaultdict(UseOverTime)
    for app in apps:
        for grant in _LoggedContainers(app, index, trace).all():
            amounts = grant.size.amounts()
            for scope in _scopes(app):
                uses[scope].add(grant.start_ms // demand.STEP_MS, grant.end_ms // demand.STEP_MS, amounts)
    crowded = {scope: demand.crowded_spans(use) for scope, use in uses.items()}
    for scopes, alike in groupby(sorted(apps, key=_scopes), _scopes):
        room = FreeTime(span for scope in scopes for span in crowded.get(scope, ()))
        for app in alike:
            _add_application(app, _LoggedContainers(app, index, trace), room, index.skew_ms, trace)
            del app.events[:]


def _scopes(app: _LoggedApplication) -> list[tuple[str, ...]]:
    queue, user = app.spec.get("queue", "").rpartition(".")[2], app.spec.get("user", "")
    return [(), (queue,), (queue, user)]


def _add_application(
    app: _LoggedApplication, containers: _LoggedContainers, room: FreeTime, skew_ms: int, trace: Trace
) -> None:
    submit_ms, launch_ms, finish_ms = app.summary_ms
    builder = JobBuilder(app.id, min(submit_ms or MAX_TIME_MS, app.first_ms - skew_ms), **app.spec)
    builder.finish_ms, key = max(builder.submit_ms, containers.end_ms), application_key(app.id)
    grants = containers.all()
    if app.work_ms.get(MEMORY) and (containers.earlier or not grants):
        builder.start_ms = min(max(builder.submit_ms, launch_ms), builder.finish_ms)
        demand.add_totals(builder, app.work_ms, trace.settings)
        trace.add_job(builder.build(), Detail.TOTALS, key, demand.TOTALS_NOTE)
        return
    if app.accepted and not (grants or containers.earlier):
        demand.add_unstarted(builder, trace.settings.master_size)
        trace.add_job(builder.build(), Detail.TOTALS, key, demand.UNSTARTED_NOTE)
        return
    if containers.earlier:
        trace.leave_out("granted before the log begins", app.id, "0", containers.earlier)
    model = trace.settings.demand
    if model == "auto":
        model = "stages" if app.spec.get("type") == "mapreduce" else "elastic"
    if grants:
        builder.start_ms, builder.heartbeats_included = min(grant.start_ms for grant in grants), True
        builder.mib_ms = app.work_ms.get(MEMORY) or sum(_work_ms(grant, MEMORY) for grant in grants)
        builder.spec["master"] = containers.masters[-1].size if containers.masters else None
        ready_ms = max(builder.start_ms, app.ready_ms - skew_ms)
        demand.add_grants(builder, _wanted(containers, model, trace), model, ready_ms, room, trace.settings)
        if not (finish_ms or app.finish_ms):
            trace.note("Applications still running where the log ends, which last until then: {}.")
        if containers.unsized:
            trace.note(_UNSIZED)
    trace.add_job(builder.build(), Detail.CONTAINERS, key, demand.NOTES[model])


_UNSIZED = (
    "Applications whose tasks have no size in the log, and get the mean of their summary or else"
    " replay.container_size: {}. RMAuditLogger's lines have the sizes."
)


def _wanted(containers: _LoggedContainers, model: str, trace: Trace) -> list[RecordedContainer]:
    """The containers to replay. A preempted task ran again later, so it is left out; a preempted executor is kept."""
    grants = []
    for grant, ending in containers.tasks:
        if ending == _ContainerEvent.UNUSED:
            trace.pass_over("handed back unused")
        elif ending == _ContainerEvent.KILLED and model != "elastic" and grant.end_ms < containers.end_ms - WIND_UP_MS:
            trace.pass_over("preempted and run again")
        else:
            grants.append(grant)
    return grants


def _work_ms(grant: RecordedContainer, resource: str) -> int:
    return grant.size.amounts().get(resource, 0) * (grant.end_ms - grant.start_ms)


_ENDS = {
    "COMPLETED": _ContainerEvent.COMPLETED,
    "RELEASED": _ContainerEvent.RELEASED,
    "KILLED": _ContainerEvent.KILLED,
    "EXPIRED": _ContainerEvent.UNUSED,
}


@lru_cache(maxsize=4096)
def _size(text: str) -> Resources:
    """'memory:1024, vCores:1, yarn.io/gpu: 1'."""
    pairs = (part.rpartition(":") for part in text.split(","))
    plain = ((name, "0" if "-" in value else value.rstrip("KMGTPkmunpi")) for name, _, value in pairs)
    return Resources.of(dict(starmap(parse_amount, plain)))


class _ManagerLog:
    """Collects the events of all log files. `_PATTERNS` maps each kind of line to its `on_` method."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.applications: dict[str, _LoggedApplication] = {}
        self.sizes: dict[Resources, int] = {}  # numbered
        self.hosts: dict[str, int] = {}  # numbered
        self.nodes: dict[str, Resources] = {}
        self.racks: dict[str, str] = {}
        self.skews_ms: Counter[int] = Counter()  # of the lines' times from the true ones that summaries give
        self.now_ms = self.last_ms = 0
        self.minute: tuple[str | None, ...] = ()
        self.minute_ms = 0

    def read(self, source: Source) -> None:
        """Each kind of line is sought through a whole block, which is far quicker than looking at each line."""
        self.now_ms, self.minute, lines, block = 0, (), 1, "\n"
        for block in source.blocks():
            found = [(match, handler) for pattern, handler in _LINES for match in pattern.finditer(block)]
            for match, handler in sorted(found, key=lambda each: each[0].start()):
                try:
                    if stamp := _STAMP.match(block, block.rfind("\n", 0, match.start()) + 1):
                        self._tick(stamp)
                        handler(self, *match.groups())
                    else:
                        self.trace.warn(f"{source.path.name}: lines passed over, as they start with no time: {{}}")
                except (InputError, ValueError) as error:
                    line = lines + block.count("\n", 0, match.start())
                    raise InputError(getattr(error, "cause", str(error)), place=f"line {line}") from None
            lines += block.count("\n")
            if stamp := _STAMP.match(block, block.rstrip("\n").rfind("\n") + 1):
                with suppress(ValueError):
                    self._tick(stamp)  # what still runs has lasted until the last line, whatever that is about
        if not block.endswith("\n"):
            self.trace.warn(f"{source.path.name}: line {lines} has no end, so the file may be cut off")

    def _tick(self, stamp: re.Match[str]) -> None:
        if (minute := stamp.group(1, 2, 5)) != self.minute:
            day = stamp[1] if "-" in stamp[1] else "20" + stamp[1].replace("/", "-")
            time = datetime.fromisoformat(f"{day}T{stamp[2]}{stamp[5] or ''}")
            self.minute, self.minute_ms = minute, self.trace.times.epoch_ms(time)
            if self.minute_ms < self.now_ms - _CLOCK_CHANGE_MS:
                self.minute_ms = self.trace.times.epoch_ms(time.replace(fold=1))
        self.now_ms = self.minute_ms + int(stamp[3]) * 1000 + int(stamp[4] or 0)
        self.last_ms = max(self.last_ms, self.now_ms)

    def _application(self, id: str) -> _LoggedApplication:
        app = self.applications.get(id) or self.applications.setdefault(id, _LoggedApplication(f"application_{id}"))
        app.first_ms = min(app.first_ms, self.now_ms)
        return app

    def _record(self, container: str, event: _ContainerEvent, value: int) -> None:
        *epoch, cluster, number, attempt, serial = container.split("_")
        app = self._application(f"{cluster}_{number}")
        app.record(int(epoch[0][1:]) if epoch else 0, int(attempt), int(serial), event, value)

    def on_transition(self, container: str, before: str, state: str) -> None:
        if state == "ALLOCATED":
            self._record(container, _ContainerEvent.GRANTED, self.now_ms)
        elif before not in ("NEW", "RESERVED"):
            unused = state == "RELEASED" and before != "RUNNING"
            self._record(container, _ContainerEvent.UNUSED if unused else _ENDS[state], self.now_ms)

    def _record_size(self, container: str, size: str) -> None:
        self._record(container, _ContainerEvent.SIZED, self.sizes.setdefault(_size(size), len(self.sizes)))

    def on_assignment(self, container: str, size: str, node: str, used: str | None, free: str | None) -> None:
        self._record_size(container, size)
        self._record(container, _ContainerEvent.GRANTED, self.now_ms)
        host = node.rpartition(":")[0]  # a port may change when a node restarts, so a host counts once
        self._record(container, _ContainerEvent.PLACED, self.hosts.setdefault(host, len(self.hosts)))
        if used and free and host not in self.nodes:
            self.nodes[host] = Resources.of(Counter(_size(used).amounts()) + Counter(_size(free).amounts()))

    def on_audit(self, verb: str, container: str, size: str | None) -> None:
        self._record(container, _ContainerEvent.GRANTED if verb == "Allocated" else _ContainerEvent.ENDED, self.now_ms)
        if size:
            self._record_size(container, size)

    def on_master(self, container: str, size: str) -> None:
        self._record_size(container, size)
        self._record(container, _ContainerEvent.MASTER, 1)

    def on_state_change(self, id: str, change: str) -> None:
        app = self._application(id)
        if change.startswith("ACCEPTED"):
            app.ready_ms = min(app.ready_ms or self.now_ms, self.now_ms)
        elif change.endswith("FINAL_SAVING"):
            app.finish_ms = max(app.finish_ms, self.now_ms)

    def on_accepted(self, id: str, user: str, queue: str) -> None:
        app = self._application(id)
        app.accepted, spec = True, app.spec
        spec["user"], spec["queue"] = user, max(queue, spec.get("queue", ""), key=len)  # the whole path, if one has it

    def on_local_assignment(self, id: str) -> None:
        self._application(id).local = True

    def on_priority(self, priority: str, id: str) -> None:
        self._application(id).spec["priority"] = int(priority) or None

    def on_summary(self, id: str, text: str) -> None:
        pairs = (field.replace("\\,", ",").partition("=") for field in re.split(r"(?<!\\),", text))
        app = self._application(id)
        app.read_summary({key: value for key, _, value in pairs})
        skew_ms = self.now_ms - app.summary_ms[2]
        zone_ms = round(skew_ms / _ZONE_STEP_MS) * _ZONE_STEP_MS
        if abs(skew_ms - zone_ms) < 120_000:
            self.skews_ms[zone_ms] += abs(zone_ms) <= 14 * 3_600_000

    def on_node(self, size: str, node: str) -> None:
        self.nodes[node.rpartition(":")[0]] = _size(size)

    def on_rack(self, host: str, rack: str) -> None:
        self.racks[host] = rack

    def finish(self) -> None:
        for host, size in self.nodes.items():
            self.trace.seen_nodes[host] = NodeSpec(host, size, self.racks.get(host, DEFAULT_RACK))
        self.trace.nodes_note = "The nodes are those that the log names, all up from the start."
        index = _LogIndex(list(self.sizes), list(self.hosts), self.last_ms, self._skew_ms())
        _add_applications(list(self.applications.values()), index, self.trace)

    def _skew_ms(self) -> int:
        """With no zone given, the log's own summaries tell it."""
        skews_ms = [skew_ms for skew_ms, count in self.skews_ms.most_common() if count] or [0]
        given = self.trace.settings.time_zone
        if len(skews_ms) > 1 or (given and skews_ms[0]):
            fix = f"is its zone really {given}?" if given else "name its zone, as in --time-zone Europe/Oslo"
            self.trace.warn(f"the log's times and its summaries disagree; {fix}")
        if given or not skews_ms[0]:
            return 0
        self.trace.times.zone = timezone(timedelta(milliseconds=skews_ms[0]))
        self.trace.note(f"The log's summaries show that its times are in {self.trace.times.zone}.")
        return skews_ms[0]


# Each begins with plain text, which is what makes the search quick.
_PATTERNS: dict[str, Callable[..., None]] = {
    rf"{_CONTAINER} Container Transitioned from (\w+) to (ALLOCATED|{'|'.join(_ENDS)})\b": _ManagerLog.on_transition,
    rf"Assigned container {_CONTAINER} of capacity {_SIZE} on host ([^\s,]+),"
    rf"(?: which (?:currently )?has \d+ containers, {_SIZE} used and {_SIZE} available)?": _ManagerLog.on_assignment,
    rf"OPERATION=AM (Allocated|Released) Container\t[^\n]{{0,200}}?"
    rf"CONTAINERID={_CONTAINER}(?:\tRESOURCE={_SIZE})?": _ManagerLog.on_audit,
    rf"MasterContainer: Container: \[ContainerId: {_CONTAINER},[^<\n]{{0,999}}{_SIZE}": _ManagerLog.on_master,
    rf"{_APP} State change from (NEW to|ACCEPTED to RUNNING|\w+ to FINAL_SAVING)": _ManagerLog.on_state_change,
    rf"Accepted application {_APP} from user: ([^\s,]+), in queue: ([^\s,]+)": _ManagerLog.on_accepted,
    rf"Application {_APP} from user: (\S+) activated in queue: (\S+)": _ManagerLog.on_accepted,
    rf"Priority '(\d{{1,9}})' is acceptable in queue : \S+ for application: {_APP}": _ManagerLog.on_priority,
    r"assignedContainer application "
    r"attempt=appattempt_(\d{1,18}_\d{1,9})_.{0,999} type=(?:NODE|RACK)_LOCAL": _ManagerLog.on_local_assignment,
    rf"appId={_APP},(name=.*)": _ManagerLog.on_summary,
    rf"registered with capability: {_SIZE}, assigned nodeId ([^\s,]+)": _ManagerLog.on_node,
    r"Resolved (\S+) to (/\S+)": _ManagerLog.on_rack,
}
_LINES = [(re.compile(pattern), handler) for pattern, handler in _PATTERNS.items()]


def read(source: Source, trace: Trace) -> None:
    trace.gatherer(_ManagerLog).read(source)
