"""The ResourceManager's beans that dashboards read from /jmx. There is no JVM, so there are none of Java's own."""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from treadle import __version__
from treadle.model.errors import InputError
from treadle.model.job import MASTER
from treadle.model.resources import MILLI, Resources
from treadle.protocol.errors import NotFound
from treadle.yarn.manager.metrics import Metrics
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.rest_views import Json
from treadle.yarn.manager.sizes import fraction, total_of
from treadle.yarn.wire.reports import ApplicationState, NodeState

_PREFIX = "Hadoop:service=ResourceManager,name="
_AGES_MINUTES = (0, 60, 300, 1440)  # at which the buckets of running applications begin
_GONE = (NodeState.LOST, NodeState.DECOMMISSIONED)


class Beans:
    """Make one for each request."""

    def __init__(self, rm: ResourceManager) -> None:
        self._rm = rm
        self._metrics = Metrics(rm)
        self._other_types = [kind.name for kind in rm.sizes.types()[2:]]

    def query(self, pattern: str) -> Iterator[Json]:
        makers = {"ClusterMetrics": self._cluster, "RMNMInfo": self._nodes}
        for path in self._metrics.reports.queues:
            levels = "".join(f",q{depth}={name}" for depth, name in enumerate(path.split(".")))
            makers[f"QueueMetrics{levels}"] = partial(self._queue, path)
        for name, make in makers.items():
            if _matches(pattern, _PREFIX + name):
                yield {"name": _PREFIX + name, "modelerType": name, **make()}

    def attribute(self, wanted: str) -> Iterator[Json]:
        pattern, separator, attribute = wanted.partition("::")
        if not separator:
            raise InputError("write it as NAME::ATTRIBUTE", place="get")
        for bean in self.query(pattern):
            if attribute not in bean:
                raise NotFound(f"{bean['name']} has no attribute {attribute}")
            yield {key: bean[key] for key in ("name", "modelerType", attribute)}

    def _cluster(self) -> Json:
        states = self._metrics.node_states
        return {
            **self._tags("ClusterMetrics", "ResourceManager"),
            "NumActiveNMs": states[NodeState.RUNNING],
            **{f"Num{state.name.title()}NMs": states[state] for state in NodeState if state > NodeState.RUNNING},
            **_amounts("Capability", self._metrics.total, "VirtualCores"),
        }

    def _nodes(self) -> Json:
        live = [
            {
                "HostName": name,
                "Rack": node.rack,
                "State": node.state.name,
                "NodeId": str(node.id),
                "NodeHTTPAddress": node.http_address,
                "LastHealthUpdate": node.heard_ms,
                "HealthReport": node.health,
                "NodeManagerVersion": __version__,
                "NumContainers": node.containers,
                "UsedMemoryMB": node.used.memory_mib,
                "AvailableMemoryMB": node.total.memory_mib - node.used.memory_mib,
            }
            for name, node in self._metrics.reports.nodes().items()
            if node.state not in _GONE
        ]
        return {"LiveNodeManagers": json.dumps(live)}

    def _queue(self, path: str) -> Json:
        metrics, reports = self._metrics, self._metrics.reports
        status, figures, whole = reports.queues[path], metrics.statistics(path), reports.queues["root"].maximum
        guarantee, maximum, used = reports.capacities(path)
        masters = (each.size for job in metrics.jobs(path) for each in job.running() if each.attempt.task == MASTER)
        sizes = {
            "Allocated": status.used,
            "Available": metrics.available[path],
            "Pending": status.waiting,
            "Reserved": Resources(),
        }
        return {
            **self._tags("Queue", path),
            **self._ages(path),
            "AppsSubmitted": figures.submitted,
            "AppsRunning": figures.running,
            "AppsPending": figures.waiting,
            "AppsCompleted": figures.finished,
            "AppsKilled": figures.killed,
            "AppsFailed": figures.failed,
            "ActiveUsers": figures.users,
            "ActiveApplications": figures.running,
            "AllocatedContainers": figures.containers,
            "PendingContainers": figures.waiting_containers,
            "ReservedContainers": figures.reserved_containers,
            **{key: value for name, size in sizes.items() for key, value in self._every_amount(name, size).items()},
            **_amounts("UsedAMResource", total_of(masters)),
            **_amounts("Guaranteed", status.guarantee),
            **_amounts("MaxCapacity", status.maximum),
            "GuaranteedCapacity": guarantee,
            "MaxCapacity": maximum,
            "UsedCapacity": used,
            "GuaranteedAbsoluteCapacity": fraction(status.guarantee, whole),
            "MaxAbsoluteCapacity": fraction(status.maximum, whole),
            "AbsoluteUsedCapacity": fraction(status.used, whole),
        }

    def _tags(self, name: str, value: str) -> Json:
        return {f"tag.{name}": value, "tag.Context": "yarn", "tag.Hostname": self._rm.manager.host}

    def _ages(self, path: str) -> Json:
        running = (each for each in self._metrics.applications(path) if each.state == ApplicationState.RUNNING)
        minutes = (max(0, self._rm.manager.now_ms() - report.launch_ms) // 60_000 for report in running)
        counts = Counter(_AGES_MINUTES[bisect_right(_AGES_MINUTES, age) - 1] for age in minutes)
        return {f"running_{age}": counts[age] for age in _AGES_MINUTES}

    def _every_amount(self, name: str, size: Resources) -> Json:
        others = {each.name: each.value for each in self._rm.sizes.to_yarn(size).amounts}
        return _amounts(name, size) | {f"{name}Resource.{kind}": others.get(kind, 0) for kind in self._other_types}


def _amounts(name: str, size: Resources, cores: str = "VCores") -> Json:
    return {f"{name}MB": size.memory_mib, f"{name}{cores}": size.cpu_milli // MILLI}


def _matches(pattern: str, name: str) -> bool:
    """As Java's ObjectName: keys come in any order, a value may have * and ?, and a lone * allows more keys."""
    (wanted_domain, colon, wanted), (domain, _, keys) = pattern.partition(":"), name.partition(":")
    parts = wanted.split(",")
    if not colon or not all(part == "*" or "=" in part for part in parts):
        raise InputError(f"{pattern[:200]!r} is not like Hadoop:service=ResourceManager,*", place="qry")
    values, patterns = (dict(each.split("=", 1) for each in side if each != "*") for side in (keys.split(","), parts))
    return (
        fnmatchcase(domain, wanted_domain)
        and ("*" in parts or patterns.keys() == values.keys())
        and all(key in values and fnmatchcase(values[key], value) for key, value in patterns.items())
    )
