"""Reports, as the JSON of YARN's REST API."""

from functools import cached_property
from typing import Any

from treadle import __version__
from treadle.config.hadoop.snapshot import values_by_key, without_access_lists
from treadle.manager.api import Caller, ManagedJob
from treadle.model.job import MASTER
from treadle.model.resources import MILLI, Resources
from treadle.model.settings.capacity import PREFIX
from treadle.model.status import QueueStatus
from treadle.yarn.manager.application import YarnApplication
from treadle.yarn.manager.metrics import Metrics, count_tasks
from treadle.yarn.manager.records import EndedApplication
from treadle.yarn.manager.resource_manager import ResourceManager
from treadle.yarn.manager.sizes import fraction, less, total_of
from treadle.yarn.wire.reports import ApplicationReport, ApplicationState, ContainerReport, NodeReport, NodeState
from treadle.yarn.wire.submission import LIFETIME, Resource

Json = dict[str, Any]
_ENDED = (ApplicationState.FINISHED, ApplicationState.FAILED, ApplicationState.KILLED)


class JsonViews:
    """Builds the JSON. It caches what it reads, so make one for each request."""

    def __init__(self, rm: ResourceManager, reader: Caller) -> None:
        self._rm = rm
        self._now_ms = rm.manager.now_ms()
        self._metrics = Metrics(rm, reader)
        self.reports = self._metrics.reports
        self._types = rm.sizes.types()

    def resource(self, size: Resource | Resources) -> Json:
        size = self._rm.sizes.to_yarn(size) if isinstance(size, Resources) else size
        values = _values(size)
        common = {"attributes": {}, "maximumAllocation": 2**63 - 1, "minimumAllocation": 0, "resourceType": "COUNTABLE"}
        each = [
            common | {"name": kind.name, "units": kind.units, "value": values.get(kind.name, 0)} for kind in self._types
        ]
        return {"memory": size.memory_mib, "vCores": size.vcores, "resourceInformations": {"resourceInformation": each}}

    def application(self, report: ApplicationReport) -> Json:
        usage, timeout = report.usage, report.timeouts[LIFETIME]
        ended = self.reports.as_ended(self._rm.applications.find(report.id))
        attempt, lost = self.attempts(ended)[-1], total_of(size for _, size in ended.preempted)
        master = {"amContainerLogs": attempt["logsLink"], "amHostHttpAddress": attempt["nodeHttpAddress"]}
        tracked = report.own_url != "N/A" or report.state != ApplicationState.ACCEPTED
        return {
            "id": str(report.id),
            "user": report.user,
            "name": report.name,
            "queue": report.queue,
            "state": report.state.name,
            "finalStatus": report.status.name,
            "progress": 100 * report.progress,
            "trackingUI": "History" if report.state in _ENDED else "ApplicationMaster" if tracked else "UNASSIGNED",
            **({"trackingUrl": report.url} if tracked else {}),
            "diagnostics": report.diagnostics,
            "clusterId": report.id.cluster,
            "applicationType": report.type,
            "applicationTags": ",".join(report.tags),
            "priority": report.priority.value,
            "startedTime": report.start_ms,
            "launchTime": report.launch_ms,
            "finishedTime": report.finish_ms,
            "elapsedTime": (report.finish_ms or self._now_ms) - report.start_ms,
            "masterNodeId": attempt["nodeId"],
            **(master if attempt["nodeId"] else {}),
            **({"amRPCAddress": f"{report.host}:{report.port}"} if report.port > 0 else {}),
            "allocatedMB": usage.used.memory_mib,
            "allocatedVCores": usage.used.vcores,
            "reservedMB": usage.reserved.memory_mib,
            "reservedVCores": usage.reserved.vcores,
            "runningContainers": usage.containers,
            "memorySeconds": usage.memory_seconds,
            "vcoreSeconds": usage.vcore_seconds,
            "queueUsagePercentage": usage.queue_percent,
            "clusterUsagePercentage": usage.cluster_percent,
            "resourceSecondsMap": _entries(usage.seconds),
            "preemptedResourceMB": lost.memory_mib,
            "preemptedResourceVCores": lost.cpu_milli // MILLI,
            "numNonAMContainerPreempted": sum(task != MASTER for task, _ in ended.preempted),
            "numAMContainerPreempted": sum(task == MASTER for task, _ in ended.preempted),
            "preemptedMemorySeconds": usage.preempted_seconds["memory-mb"],
            "preemptedVcoreSeconds": usage.preempted_seconds["vcores"],
            "preemptedResourceSecondsMap": _entries(
                {name: spent for name, spent in usage.preempted_seconds.items() if spent}
            ),
            "logAggregationStatus": "SUCCEEDED" if report.finish_ms else "NOT_START",
            "unmanagedApplication": report.unmanaged,
            "appNodeLabelExpression": report.label.replace("<DEFAULT_PARTITION>", ""),
            "amNodeLabelExpression": report.master_label.replace("<DEFAULT_PARTITION>", ""),
            "timeouts": {
                "timeout": [
                    {"type": "LIFETIME", "expiryTime": timeout.expiry, "remainingTimeInSeconds": timeout.remaining_s}
                ]
            },
        }

    def attempts(self, application: YarnApplication | EndedApplication) -> list[Json]:
        hosts, ended = self._rm.hosts, self.reports.as_ended(application)
        blacklist = (
            () if isinstance(application, EndedApplication) else sorted(application.record.master_state.blacklist)
        )
        return [
            {
                "id": report.id.number,
                "startTime": report.start_ms,
                "finishedTime": report.finish_ms,
                "containerId": str(report.container or ""),
                "nodeHttpAddress": self.reports.logs_address if node else "",
                "nodeId": str(hosts.id_of(node)) if node else "",
                "logsLink": self._rm.logs_url(report.container) if report.container else "",
                "blacklistedNodes": "" if report.finish_ms else ", ".join(blacklist),
                "nodesBlacklistedBySystem": "",
                "appAttemptId": str(report.id),
                "exportPorts": "null",
                "appAttemptState": report.state.name,
            }
            for report, node in zip(ended.attempts, [*ended.master_nodes, ""], strict=False)
        ]

    def container(self, report: ContainerReport) -> Json:
        texts = {
            "containerId": report.id,
            "allocatedMB": report.size.memory_mib,
            "allocatedVCores": report.size.vcores,
            "assignedNodeId": report.node,
            "priority": report.priority.value,
            "startedTime": report.start_ms,
            "finishedTime": report.finish_ms,
            "elapsedTime": (report.finish_ms or self._now_ms) - report.start_ms,
            "logUrl": report.log_url,
            "containerExitStatus": int(report.exit_status),
            "containerState": report.state.name,
            "nodeHttpAddress": report.http_address,
            "nodeId": report.node,
            "exposedPorts": "",
        }
        return {name: str(value) for name, value in texts.items()} | {
            "allocatedResources": _entries(_values(report.size))
        }

    def node(self, name: str, report: NodeReport) -> Json:
        used, total = report.used, report.total
        free = less(*map(self._rm.sizes.exact, (total, used)))
        attributes = [
            {"prefix": each.key.prefix, "name": each.key.name, "type": "STRING", "value": each.value}
            for each in report.attributes
        ]
        return {
            "rack": report.rack,
            "state": report.state.name,
            "id": str(report.id),
            "nodeHostName": name,
            "nodeHTTPAddress": report.http_address,
            "lastHealthUpdate": report.heard_ms,
            "version": __version__,
            "healthReport": report.health,
            "numContainers": report.containers,
            "usedMemoryMB": used.memory_mib,
            "availMemoryMB": free.memory_mib,
            "usedVirtualCores": used.vcores,
            "availableVirtualCores": free.cpu_milli // MILLI,
            **({"nodeLabels": report.labels} if report.labels else {}),
            "usedResource": self.resource(used),
            "availableResource": self.resource(free),
            "totalResource": self.resource(total),
            "nodeAttributesInfo": {"nodeAttributeInfo": attributes} if attributes else {},
        }

    def metrics(self) -> Json:
        metrics, root = self._metrics, self.reports.queues["root"]
        figures, nodes, total = metrics.statistics("root"), metrics.node_states, metrics.total
        sizes = {
            "available": metrics.available["root"],
            "allocated": root.used,
            "pending": root.waiting,
            "total": total,
        }
        return {
            "appsSubmitted": figures.submitted,
            "appsCompleted": figures.finished,
            "appsPending": figures.waiting,
            "appsRunning": figures.running,
            "appsFailed": figures.failed,
            "appsKilled": figures.killed,
            **{f"{name}MB": size.memory_mib for name, size in sizes.items()},
            **{f"{name}VirtualCores": size.cpu_milli // MILLI for name, size in sizes.items()},
            **dict.fromkeys(("reservedMB", "reservedVirtualCores", "containersReserved"), 0),
            "containersAllocated": figures.containers,
            "containersPending": figures.waiting_containers,
            "totalNodes": nodes.total(),
            **{f"{state.name.lower()}Nodes": nodes[state] for state in NodeState if state > NodeState.RUNNING},
            "activeNodes": nodes[NodeState.RUNNING],
            "totalUsedResourcesAcrossPartition": self.resource(root.used),
            "totalClusterResourcesAcrossPartition": self.resource(total),
            "totalAllocatedContainersAcrossPartition": figures.containers,
        }

    def queue(self, path: str = "root") -> Json:
        """In the Capacity scheduler's terms, whatever the policy."""
        queues = self.reports.queues
        status, whole = queues[path], queues["root"].maximum
        guarantee, maximum, used = self.reports.capacities(path)
        children = list(map(self.queue, self.reports.child_queues(path)))
        jobs = self._metrics.jobs(path)
        percents = {
            "capacity": 100 * guarantee,
            "maxCapacity": 100 * maximum,
            "usedCapacity": 100 * used,
            "absoluteCapacity": 100 * fraction(status.guarantee, whole),
            "absoluteMaxCapacity": 100 * fraction(status.maximum, whole),
            "absoluteUsedCapacity": 100 * fraction(status.used, whole),
        }
        least, most = self.resource(status.guarantee), self.resource(status.maximum)
        partition = {"partitionName": "", **percents, "effectiveMinResource": least, "effectiveMaxResource": most}
        return {
            **({"queues": {"queue": children}} if children else self._leaf(status, jobs)),
            **percents,
            "queueName": path.rpartition(".")[2],
            "queuePath": path,
            "queueType": "parent" if children else "leaf",
            "state": "RUNNING",
            "numApplications": status.running_jobs + status.waiting_jobs,
            "allocatedContainers": count_tasks(jobs, "running"),
            "pendingContainers": count_tasks(jobs, "waiting"),
            "reservedContainers": 0,
            "resourcesUsed": self.resource(status.used),
            "resources": self._usages(jobs, status.waiting),
            "capacities": {"queueCapacitiesByPartition": [partition]},
            "minEffectiveCapacity": least,
            "maxEffectiveCapacity": most,
            "maximumAllocation": self._largest,
        }

    def scheduler_conf(self, *, for_admin: bool) -> Json:
        """The Capacity scheduler's properties as the files give them; without those, the queues in its terms."""
        snapshot = self._rm.manager.settings.source.snapshot
        given = values_by_key(snapshot if for_admin else without_access_lists(snapshot))
        values = {key: value for key, value in given.items() if key.startswith(PREFIX)}
        if not (self._rm.manager.settings.capacity and f"{PREFIX}root.queues" in values):
            values = {}
            for path in self.reports.queues:
                guarantee, maximum, _ = self.reports.capacities(path)
                values[f"{PREFIX}{path}.capacity"] = f"{100 * guarantee:g}"
                values[f"{PREFIX}{path}.maximum-capacity"] = f"{100 * maximum:g}"
                if children := self.reports.child_queues(path):
                    values[f"{PREFIX}{path}.queues"] = ",".join(child.rpartition(".")[2] for child in children)
        return {"property": [{"name": name, "value": value} for name, value in values.items()]}

    def _leaf(self, status: QueueStatus, jobs: list[ManagedJob]) -> Json:
        by_user: dict[str, list[ManagedJob]] = {}
        for job in jobs:
            by_user.setdefault(job.fact.spec.user, []).append(job)
        return {
            "type": "capacitySchedulerLeafQueueInfo",
            "numActiveApplications": status.running_jobs,
            "numPendingApplications": status.waiting_jobs,
            "numContainers": count_tasks(jobs, "running"),
            "usedAMResource": self._held(jobs, masters=True),
            "users": {"user": [self._user(*each) for each in sorted(by_user.items())]} if jobs else {},
        }

    def _user(self, name: str, jobs: list[ManagedJob]) -> Json:
        active = sum(bool(count_tasks([job], "running")) for job in jobs)
        return {
            "username": name,
            "resourcesUsed": self._held(jobs),
            "AMResourceUsed": self._held(jobs, masters=True),
            "numActiveApplications": active,
            "numPendingApplications": len(jobs) - active,
            "isActive": bool(count_tasks(jobs, "waiting")),
        }

    def _usages(self, jobs: list[ManagedJob], waiting: Resources) -> Json:
        held = {"used": self._held(jobs), "amUsed": self._held(jobs, masters=True)}
        rest = {"pending": self.resource(waiting), "reserved": self.resource(Resources())}
        return {"resourceUsagesByPartition": [{"partitionName": "", **held, **rest}]}

    def _held(self, jobs: list[ManagedJob], *, masters: bool = False) -> Json:
        held = (allocation for job in jobs for allocation in job.running())
        return self.resource(total_of(each.size for each in held if not masters or each.attempt.task == MASTER))

    @cached_property
    def _largest(self) -> Json:
        return self.resource(self._rm.sizes.largest())


def _values(size: Resource) -> dict[str, int]:
    return {"memory-mb": size.memory_mib, "vcores": size.vcores} | {each.name: each.value for each in size.amounts}


def _entries(values: dict[str, int]) -> Json:
    return {"entry": [{"key": key, "value": str(value)} for key, value in values.items()]} if values else {}
