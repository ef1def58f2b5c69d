"""ResourceManager logs, in any order and from any number of managers. Only what is said of each container is kept."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import starmap

from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK, NodeSpec
from treadle.model.resources import Resources
from treadle.model.units import parse_amount
from treadle.traces.intake import Intake
from treadle.traces.readers.applications import Fact, Known, RecordedApplication, add_applications
from treadle.traces.source import Source

_STAMP = re.compile(r"(\d{4}-\d\d-\d\d|\d\d/\d\d/\d\d)[ T](\d\d:\d\d):(\d\d)(?:[,.](\d{3})\d*)?(Z|[+-]\d\d:?\d\d)? ")
_APP = r"application_(\d{1,18}_\d{1,9})\b"
_CONTAINER = r"container_((?:e\d{1,5}_)?\d{1,18}_\d{1,9}_\d{1,3}_\d{1,9})\b"
_SIZE = r"<(memory:[^>\n]{1,999})>"
_ZONE_STEP_MS = 900_000
_CLOCK_CHANGE_MS = 1_800_000  # a step back of this much is the end of summer time
_ENDS = {"COMPLETED": Fact.COMPLETED, "RELEASED": Fact.RELEASED, "KILLED": Fact.KILLED, "EXPIRED": Fact.UNUSED}


@lru_cache(maxsize=4096)
def _size(text: str) -> Resources:
    """'memory:1024, vCores:1, yarn.io/gpu: 1'."""
    pairs = (part.rpartition(":") for part in text.split(","))
    plain = ((name, "0" if "-" in value else value.rstrip("KMGTPkmunpi")) for name, _, value in pairs)
    return Resources.of(dict(starmap(parse_amount, plain)))


class _Log:
    def __init__(self, intake: Intake) -> None:
        self.intake = intake
        self.applications: dict[str, RecordedApplication] = {}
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
            found = [(match, act) for pattern, act in _LINES for match in pattern.finditer(block)]
            for match, act in sorted(found, key=lambda each: each[0].start()):
                try:
                    if stamp := _STAMP.match(block, block.rfind("\n", 0, match.start()) + 1):
                        self._tick(stamp)
                        act(self, *match.groups())
                    else:
                        self.intake.warn(f"{source.path.name}: lines passed over, as they start with no time: {{}}")
                except (InputError, ValueError) as error:
                    line = lines + block.count("\n", 0, match.start())
                    raise InputError(getattr(error, "cause", str(error)), place=f"line {line}") from None
            lines += block.count("\n")
            if stamp := _STAMP.match(block, block.rstrip("\n").rfind("\n") + 1):
                with suppress(ValueError):
                    self._tick(stamp)  # what still runs has lasted until the last line, whatever that is about
        if not block.endswith("\n"):
            self.intake.warn(f"{source.path.name}: line {lines} has no end, so the file may be cut off")

    def _tick(self, stamp: re.Match[str]) -> None:
        if (minute := stamp.group(1, 2, 5)) != self.minute:
            day = stamp[1] if "-" in stamp[1] else "20" + stamp[1].replace("/", "-")
            moment = datetime.fromisoformat(f"{day}T{stamp[2]}{stamp[5] or ''}")
            self.minute, self.minute_ms = minute, self.intake.calendar.epoch_ms(moment)
            if self.minute_ms < self.now_ms - _CLOCK_CHANGE_MS:
                self.minute_ms = self.intake.calendar.epoch_ms(moment.replace(fold=1))
        self.now_ms = self.minute_ms + int(stamp[3]) * 1000 + int(stamp[4] or 0)
        self.last_ms = max(self.last_ms, self.now_ms)

    def _application(self, id: str) -> RecordedApplication:
        app = self.applications.get(id) or self.applications.setdefault(id, RecordedApplication(f"application_{id}"))
        app.first_ms = min(app.first_ms, self.now_ms)
        return app

    def _record(self, container: str, fact: Fact, value: int) -> None:
        *epoch, cluster, number, attempt, serial = container.split("_")
        app = self._application(f"{cluster}_{number}")
        app.record(int(epoch[0][1:]) if epoch else 0, int(attempt), int(serial), fact, value)

    def moved(self, container: str, before: str, state: str) -> None:
        if state == "ALLOCATED":
            self._record(container, Fact.GRANTED, self.now_ms)
        elif before not in ("NEW", "RESERVED"):
            unused = state == "RELEASED" and before != "RUNNING"
            self._record(container, Fact.UNUSED if unused else _ENDS[state], self.now_ms)

    def sized(self, container: str, size: str) -> None:
        self._record(container, Fact.SIZED, self.sizes.setdefault(_size(size), len(self.sizes)))

    def assigned(self, container: str, size: str, node: str, used: str | None, free: str | None) -> None:
        self.sized(container, size)
        self._record(container, Fact.GRANTED, self.now_ms)
        host = node.rpartition(":")[0]  # a port may change when a node restarts, so a host counts once
        self._record(container, Fact.PLACED, self.hosts.setdefault(host, len(self.hosts)))
        if used and free and host not in self.nodes:
            self.nodes[host] = Resources.of(Counter(_size(used).amounts()) + Counter(_size(free).amounts()))

    def audited(self, verb: str, container: str, size: str | None) -> None:
        self._record(container, Fact.GRANTED if verb == "Allocated" else Fact.ENDED, self.now_ms)
        if size:
            self.sized(container, size)

    def seated(self, container: str, size: str) -> None:
        self.sized(container, size)
        self._record(container, Fact.MASTER, 1)

    def changed(self, id: str, change: str) -> None:
        app = self._application(id)
        if change.startswith("ACCEPTED"):
            app.ready_ms = min(app.ready_ms or self.now_ms, self.now_ms)
        elif change.endswith("FINAL_SAVING"):
            app.finish_ms = max(app.finish_ms, self.now_ms)

    def accepted(self, id: str, user: str, queue: str) -> None:
        app = self._application(id)
        app.accepted, spec = True, app.spec
        spec["user"], spec["queue"] = user, max(queue, spec.get("queue", ""), key=len)  # the whole path, if one has it

    def suited(self, id: str) -> None:
        self._application(id).local = True

    def prioritised(self, priority: str, id: str) -> None:
        self._application(id).spec["priority"] = int(priority) or None

    def summed_up(self, id: str, text: str) -> None:
        pairs = (field.replace("\\,", ",").partition("=") for field in re.split(r"(?<!\\),", text))
        app = self._application(id)
        app.sum_up({key: value for key, _, value in pairs})
        if abs((skew_ms := self.now_ms - app.summary_ms[2]) - (zone_ms := _nearest_zone_ms(skew_ms))) < 120_000:
            self.skews_ms[zone_ms] += abs(zone_ms) <= 14 * 3_600_000

    def registered(self, size: str, node: str) -> None:
        self.nodes[node.rpartition(":")[0]] = _size(size)

    def racked(self, host: str, rack: str) -> None:
        self.racks[host] = rack

    def finish(self) -> None:
        for host, size in self.nodes.items():
            self.intake.seen_nodes[host] = NodeSpec(host, size, self.racks.get(host, DEFAULT_RACK))
        self.intake.nodes_note = "The nodes are those that the log names, all up from the start."
        known = Known(list(self.sizes), list(self.hosts), self.last_ms, self._skew_ms())
        add_applications(list(self.applications.values()), known, self.intake)

    def _skew_ms(self) -> int:
        """With no zone given, the log's own summaries tell it."""
        skews_ms = [skew_ms for skew_ms, count in self.skews_ms.most_common() if count] or [0]
        given = self.intake.settings.time_zone
        if len(skews_ms) > 1 or (given and skews_ms[0]):
            fix = f"is its zone really {given}?" if given else "name its zone, as in --time-zone Europe/Oslo"
            self.intake.warn(f"the log's times and its summaries disagree; {fix}")
        if given or not skews_ms[0]:
            return 0
        self.intake.calendar.zone = timezone(timedelta(milliseconds=skews_ms[0]))
        self.intake.note(f"The log's summaries show that its times are in {self.intake.calendar.zone}.")
        return skews_ms[0]


def _nearest_zone_ms(skew_ms: int) -> int:
    return round(skew_ms / _ZONE_STEP_MS) * _ZONE_STEP_MS


# Each begins with plain text, which is what makes the search quick.
_PATTERNS: dict[str, Callable[..., None]] = {
    rf"{_CONTAINER} Container Transitioned from (\w+) to (ALLOCATED|{'|'.join(_ENDS)})\b": _Log.moved,
    rf"Assigned container {_CONTAINER} of capacity {_SIZE} on host ([^\s,]+),"
    rf"(?: which (?:currently )?has \d+ containers, {_SIZE} used and {_SIZE} available)?": _Log.assigned,
    rf"OPERATION=AM (Allocated|Released) Container\t[^\n]{{0,200}}?"
    rf"CONTAINERID={_CONTAINER}(?:\tRESOURCE={_SIZE})?": _Log.audited,
    rf"MasterContainer: Container: \[ContainerId: {_CONTAINER},[^<\n]{{0,999}}{_SIZE}": _Log.seated,
    rf"{_APP} State change from (NEW to|ACCEPTED to RUNNING|\w+ to FINAL_SAVING)": _Log.changed,
    rf"Accepted application {_APP} from user: ([^\s,]+), in queue: ([^\s,]+)": _Log.accepted,
    rf"Application {_APP} from user: (\S+) activated in queue: (\S+)": _Log.accepted,
    rf"Priority '(\d{{1,9}})' is acceptable in queue : \S+ for application: {_APP}": _Log.prioritised,
    r"assignedContainer application "
    r"attempt=appattempt_(\d{1,18}_\d{1,9})_.{0,999} type=(?:NODE|RACK)_LOCAL": _Log.suited,
    rf"appId={_APP},(name=.*)": _Log.summed_up,
    rf"registered with capability: {_SIZE}, assigned nodeId ([^\s,]+)": _Log.registered,
    r"Resolved (\S+) to (/\S+)": _Log.racked,
}
_LINES = [(re.compile(pattern), act) for pattern, act in _PATTERNS.items()]


def read(source: Source, intake: Intake) -> None:
    intake.gatherer(_Log).read(source)
