"""Polls a ResourceManager and saves what it reports. A collector that is stopped resumes after its last whole poll."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field, json

from treadle.model.errors import InputError
from treadle.model.settings.capacity import PREFIX
from treadle.traces.collect import settings
from treadle.traces.collect.fetch import API, Fetcher, FetchError
from treadle.traces.readers.collected import VERSION, UseRecord
from treadle.traces.source import check_version
from treadle.words.text import counted

STATE_VERSION = 1
STATE = "collect.json"


class _CollectorState(Struct):
    version: int = STATE_VERSION
    cluster: int = 0  # the manager's start, which is part of each new application's id
    last_number: int = 0  # of the applications seen under it
    polled_ms: int = 0
    ended: set[str] = set()  # the applications that are saved, and that the manager still remembered
    running: dict[str, Raw] = {}
    lengths: dict[str, int] = {}  # of the files that only grow


class CollectFolder:
    """The collector's files, and its saved state between polls."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / STATE).exists():
            try:
                self.state = msgspec.json.decode((path / STATE).read_bytes(), type=_CollectorState)
                check_version(self.state.version, STATE_VERSION)
            except (msgspec.DecodeError, InputError) as error:
                raise InputError(str(error), path / STATE) from None
        elif any(not each.name.startswith(".") for each in path.iterdir()):
            raise InputError("this folder holds other files; name a new one, or one that collect has filled", path)
        else:
            self.state = _CollectorState()
            self.commit()

    def append(self, name: str, lines: list[bytes]) -> None:
        """What an unfinished poll left at the end is cut away first, as this poll writes it again."""
        if not lines:
            return
        with (self.path / name).open("ab") as file:
            file.truncate(min(file.tell(), self.state.lengths.get(name, 0)))
            file.write(b"".join(line + b"\n" for line in lines))
            file.flush()
            os.fsync(file.fileno())
            self.state.lengths[name] = os.fstat(file.fileno()).st_size

    def replace(self, name: str, content: bytes) -> None:
        with (fresh := self.path / f".{name}.new").open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(self.path / name)

    def commit(self) -> None:
        self.replace(STATE, msgspec.json.encode(self.state))


class _ClusterInfo(Struct):
    id: int


class _InfoReply(Struct, rename="camel"):
    cluster_info: _ClusterInfo


class _AppsReply(Struct):
    apps: dict[str, list[Raw]] | None


class _PolledApplication(Struct, rename="camel"):
    id: str
    queue: str = ""
    started_time: int = 0
    elapsed_time: int = 0
    state: str = ""
    allocated_mib: int = field(default=0, name="allocatedMB")


class _NodesReply(Struct):
    nodes: dict[str, list[Raw]] | None


class Collector:
    """Each poll saves the manager's applications, nodes, labels and configuration in the folder."""

    def __init__(self, fetcher: Fetcher, folder: CollectFolder, every_ms: int, warn: Callable[[str], object]) -> None:
        self.fetcher = fetcher
        self.folder = folder
        self.every_ms = every_ms
        self.warn = warn
        self.warned: set[str] = set()

    def poll(self) -> str:
        """Returns a line that says what is new."""
        cluster = self.fetcher.get(f"{API}/info", _InfoReply).cluster_info.id
        listed = self.fetcher.get(f"{API}/apps?deSelects=resourceRequests", _AppsReply).apps or {}
        news = self._save_applications(cluster, listed.get("app", []))
        for save in (self._save_nodes, self._save_labels, self._save_configuration):
            try:
                save()
            except FetchError as error:
                self._warn_once(str(error))
        return news

    def _save_applications(self, cluster: int, raws: list[Raw]) -> str:
        state, now_ms = self.folder.state, time.time_ns() // 1_000_000
        apps = [(json.decode(raw, type=_PolledApplication, strict=False), raw) for raw in raws]
        ended = {app.id: raw for app, raw in apps if app.state in ("FINISHED", "FAILED", "KILLED")}
        running = {app.id: raw for app, raw in apps if app.id not in ended}
        lost = [raw for id, raw in state.running.items() if id not in ended and id not in running]
        fresh = [raw for id, raw in ended.items() if id not in state.ended]
        numbers = {int(id.rpartition("_")[2]) for id in ended | running if re.fullmatch(rf"\w+_{cluster}_\d+", id)}
        entries = [UseRecord(VERSION, gap=gap) for gap in self._gaps(cluster, set(ended), numbers, len(lost))]
        entries += self._use([app for app, _ in apps if app.allocated_mib > 0], now_ms)
        self.folder.append("apps.json", [json.encode({"app": raw}) for raw in fresh + lost])
        self.folder.append("use.json", list(map(json.encode, entries)))
        self.folder.replace("running.json", json.encode({"apps": {"app": list(running.values())}}))
        state.last_number = max(numbers | {state.last_number if cluster == state.cluster else 0})
        state.cluster, state.polled_ms, state.ended, state.running = cluster, now_ms, set(ended), running
        self.folder.commit()
        return f"{counted(len(fresh), 'application')} newly ended, {len(running):,} running or waiting"

    def _gaps(self, cluster: int, ended: set[str], numbers: set[int], lost: int) -> list[str]:
        """Warns of applications that were missed. The manager forgets its oldest first."""
        state, causes = self.folder.state, []
        if state.polled_ms and not ended & state.ended:
            if cluster != state.cluster:
                causes.append("the manager restarted, and any application that ended just before is missing")
            last = state.last_number if cluster == state.cluster else 0
            newer = [number for number in numbers if number > last]
            if ended and (missing := max(newer, default=last) - last - len(newer)):
                causes.append(f"the manager may have forgotten {counted(missing, 'application')}; poll more often")
        if lost:
            causes.append(f"the end of {counted(lost, 'application')} was missed, so the last look at each is kept")
        since = datetime.fromtimestamp(state.polled_ms // 1000, UTC)
        gaps = [f"a gap after {since:%Y-%m-%d %H:%M:%S} UTC: {cause}" for cause in causes]
        for gap in gaps:
            self.warn(gap)
        return gaps

    def _use(self, holders: list[_PolledApplication], now_ms: int) -> list[UseRecord]:
        """Each queue's memory, taken to hold since the last poll, and dated by the manager's clock."""
        if not holders:
            return []
        held: Counter[str] = Counter()
        for app in holders:
            held[app.queue] += app.allocated_mib
        end_ms = max(app.started_time + app.elapsed_time for app in holders)
        span_ms = max(0, now_ms - self.folder.state.polled_ms)
        return [UseRecord(VERSION, end_ms - (span_ms if span_ms < 2 * self.every_ms else self.every_ms), end_ms, held)]

    def _save_nodes(self) -> None:
        reply = self.fetcher.get(f"{API}/nodes", _NodesReply)
        if reply.nodes:  # a manager that has just started knows none
            self.folder.replace("nodes.json", json.encode(reply))

    def _save_labels(self) -> None:
        labels = self.fetcher.get(f"{API}/get-node-labels", Raw)
        if b'"nodeLabelInfo"' in bytes(labels):
            self.folder.replace("labels.json", json.encode(labels))

    def _save_configuration(self) -> None:
        site = settings.site_properties(self.fetcher)
        queues = {key: site.pop(key) for key in list(site) if key.startswith(PREFIX)}
        if self._is_ours("yarn-site.xml"):
            self.folder.replace("yarn-site.xml", settings.as_xml(site))
        if "fair" in site.get("yarn.resourcemanager.scheduler.class", "").lower():
            if not (self.folder.path / "fair-scheduler.xml").exists():
                self._warn_once("the manager does not serve fair-scheduler.xml; copy it into the folder")
        elif self._is_ours("capacity-scheduler.xml"):
            if site.get("yarn.scheduler.configuration.store.class", "file") != "file":
                queues = settings.stored_queues(self.fetcher)
            elif f"{PREFIX}root.queues" not in queues:
                queues = settings.rebuilt_queues(self.fetcher)
                self._warn_once(settings.REBUILT)
            self.folder.replace("capacity-scheduler.xml", settings.as_xml(queues))

    def _is_ours(self, name: str) -> bool:
        path = self.folder.path / name
        return not path.exists() or path.read_bytes().startswith(settings.MARK)

    def _warn_once(self, text: str) -> None:
        if text not in self.warned:
            self.warned.add(text)
            self.warn(text)
