"""Settings for jobs that have already run: they were let in, and given a queue, once before."""

from msgspec.structs import replace

from treadle.model.resources import Quota
from treadle.model.settings import Origin, Settings
from treadle.model.settings.capacity import CapacityQueue
from treadle.model.settings.fair import Rule
from treadle.model.settings.scheduler import QueueSettings
from treadle.model.workload import RecordedJob, SiteLimits, Workload
from treadle.whatif.partitions import in_set_partitions

UNKNOWN_GROUPS = "access lists that name groups are passed over, as users' groups are unknown; give them with --groups"
NO_SITE_LIMITS = "--site-limits changes nothing, as the recorded waits suggest no ceiling and no pause"


def for_recorded(settings: Settings, workload: Workload) -> Settings:
    if settings.replay.site_limits:
        settings = _with_site_limits(settings, workload.site_limits)
    if settings.replay.remap or workload.placed:
        settings = _routed(settings, settings.replay.remap)
    if workload.placed and not settings.groups and any(job.spec.groups is None for job in workload.jobs):
        opened = _without_group_lists(settings)
        if opened != settings:
            return replace(opened, warnings=(*settings.warnings, UNKNOWN_GROUPS))
    return settings


def as_submitted(settings: Settings, workload: Workload) -> Workload:
    """The jobs as a manager would take them: the settings' `groups` replace those that the trace gives a user."""
    workload = in_set_partitions(settings, workload)
    keeps_queues = workload.placed and (settings.capacity or settings.fair) and not settings.replay.remap

    def submitted(job: RecordedJob) -> RecordedJob:
        if keeps_queues and job.spec.queue == "default":  # given the short name, Hadoop would apply its mappings
            job = replace(job, spec=replace(job.spec, queue="root.default"))
        if job.spec.user in settings.groups:
            job = replace(job, spec=replace(job.spec, groups=settings.groups[job.spec.user]))
        return job

    return replace(workload, jobs=list(map(submitted, workload.jobs))) if keeps_queues or settings.groups else workload


def _with_site_limits(settings: Settings, found: SiteLimits | None) -> Settings:
    """Adds the ceilings and pauses that the record suggests. A user's own limit in the settings wins."""
    if found is None:
        return replace(settings, warnings=(*settings.warnings, NO_SITE_LIMITS))
    root = settings.queues.get("root", QueueSettings())
    maxima = {each.user: Quota(amounts=each.amounts) for each in found.ceilings if each.amounts}
    jobs = {each.user: each.running_jobs for each in found.ceilings if each.running_jobs}
    root = replace(
        root,
        maximum_by_user=maxima | root.maximum_by_user,
        max_running_jobs_by_user=jobs | root.max_running_jobs_by_user,
    )
    pauses = tuple(dict.fromkeys(settings.replay.pauses + found.pauses))
    keys = [f"maximum_by_user.{user}" for user in maxima] + [f"max_running_jobs_by_user.{user}" for user in jobs]
    origins = {f"queues.root.{key}": Origin("suggested by the record", 0) for key in keys} | settings.origins
    queues, replay = settings.queues | {"root": root}, replace(settings.replay, pauses=pauses)
    return replace(settings, queues=queues, replay=replay, origins=origins)


def _routed(settings: Settings, remap: bool) -> Settings:
    """A job's own queue comes before the mappings, or with `remap` after those that look at who sent it."""
    if settings.capacity:
        return replace(settings, capacity=replace(settings.capacity, mappings_override=remap))
    if settings.fair and (not remap or any(rule.name == "specified" for rule in settings.fair.rules)):
        others = [rule for rule in settings.fair.rules if rule.name != "specified" or rule.parent]
        ahead = [rule for rule in others if remap and rule.name not in ("default", "reject")]
        rules = (*ahead, Rule("specified"), *(rule for rule in others if rule not in ahead))
        return replace(settings, fair=replace(settings.fair, rules=rules))
    return settings


def _without_group_lists(settings: Settings) -> Settings:
    capacity, fair = settings.capacity, settings.fair
    if fair:
        queues = {
            path: replace(queue, submitters="*") if _names_groups(queue.submitters, queue.admins) else queue
            for path, queue in fair.queues.items()
        }
        fair = replace(fair, queues=queues)
    own = {
        path: replace(queue, users=None) if any(user.startswith("@") for user in queue.users or ()) else queue
        for path, queue in settings.queues.items()
    }
    return replace(
        settings, queues=own, fair=fair, capacity=capacity and replace(capacity, root=_opened(capacity.root))
    )


def _opened(queue: CapacityQueue) -> CapacityQueue:
    creation = queue.creation and replace(
        queue.creation,
        leaves={name: _opened(model) for name, model in queue.creation.leaves.items()},
        parents={name: _opened(model) for name, model in queue.creation.parents.items()},
    )
    acls = ("*",) if _names_groups(*queue.acls) else queue.acls
    return replace(queue, acls=acls, children=tuple(map(_opened, queue.children)), creation=creation)


def _names_groups(*acls: str | None) -> bool:
    return any(acl and acl.partition(" ")[2].strip() not in ("", "*") for acl in acls)
