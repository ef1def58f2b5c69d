"""Which jobs may come in, and on what terms."""

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.mappings import Mapper
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.tree import Tree
from treadle.core.policies.hadoop.access import allows
from treadle.core.policies.hadoop.floats import f32
from treadle.model.errors import Refused
from treadle.model.job import JobSpec
from treadle.model.resources import MEMORY, MILLI, Resources
from treadle.model.settings import Settings
from treadle.model.settings.capacity import PREFIX, CapacitySettings


class CapacityAdmission:
    """Each check raises Refused."""

    def __init__(self, settings: Settings, capacity: CapacitySettings, tree: Tree) -> None:
        self.yarn = settings.yarn
        self.groups = settings.groups
        self.capacity = capacity
        self.tree = tree
        self.largest = settings.yarn.maximum  # of one container; in YARN mode, no more than the nodes have

    def groups_of(self, spec: JobSpec) -> tuple[str, ...]:
        return self.groups.get(spec.user, (spec.user,)) if spec.groups is None else spec.groups

    def mapped(self, spec: JobSpec) -> str:
        """The path that the mappings choose, if they do."""
        if not self.capacity.mappings or (spec.queue not in ("", "default") and not self.capacity.mappings_override):
            return ""
        return Mapper(self.tree, spec, self.groups_of(spec)).choose(self.capacity.mappings)

    def check_size(self, size: Resources, most: Resources, bound: str) -> None:
        asked, allowed = size.amounts(), most.amounts()
        for kind in self.yarn.resource_types:
            unit = 1 if kind.resource == MEMORY else MILLI
            count, limit = asked.get(kind.resource, 0) / unit, allowed.get(kind.resource, 0) / unit
            if count > limit:
                raise Refused(f"a container of {count:.12g} {kind.name} is above the {limit:.12g} {bound}")

    def check_size_in(self, queue: CapacityQueueState | None, size: Resources) -> None:
        self.check_size(size, self.yarn.maximum, "of the cluster's maximum allocation")
        self.check_size(size, self.largest, "of the largest node")
        if isinstance(queue, LeafQueue):
            self.check_size(size, queue.settings.max_size, f"of the maximum allocation in {queue.path}")

    def check_label(self, label: str, queue: CapacityQueueState | None) -> None:
        if label and not self.yarn.labels_enabled:
            raise Refused(f"the job asks for the label {label}, and yarn.node-labels.enabled is false")
        if "&&" in label:
            raise Refused(f"{label!r} names several labels, and a job may have only one")
        if queue is not None and not queue.reaches(label):
            raise Refused(f"the label {label} is not in {queue.key('accessible-node-labels')}")

    def check_access(self, spec: JobSpec, queue: CapacityQueueState | None, path: str) -> None:
        if not self.yarn.acls_enabled:
            return
        chain = [each.settings for each in (queue or self.tree.nearest(path)).lineage]
        if queue is None and path:
            chain += self.tree.models(path)
        groups = self.groups_of(spec)
        if not any(allows(acl, spec.user, groups) for settings in chain for acl in settings.acls):
            raise Refused(f"no acl_submit_applications of {path or spec.queue}, or above it, names {spec.user}")
        if isinstance(queue, LeafQueue) and queue.rules.priority_grants:
            priority = self.priority(spec, queue)
            grants = [grant for grant in queue.rules.priority_grants if allows(grant.acl, spec.user, groups)]
            key = queue.key("acl_application_max_priority")
            if not grants or priority > grants[0].highest:
                raise Refused(f"{key} does not allow {spec.user} the priority {priority}")
            if spec.priority is None and grants[-1].default is None:
                raise Refused(f"the job names no priority, and {key} gives {spec.user} no default_priority")

    def check_room(self, leaf: LeafQueue, user: str, mapped: bool) -> None:
        if leaf.settings.stopped:
            raise Refused(f"the queue {leaf.path} is stopped")
        creation = leaf.lineage[1].settings.creation
        if leaf.made and creation is not None and creation.legacy:
            if not mapped:
                raise Refused(f"{leaf.path} takes only the jobs that a queue mapping sends to it")
            return
        most = self._max_jobs(leaf)
        if leaf.jobs >= most:
            raise Refused(f"{leaf.path} has {leaf.jobs} jobs, and {leaf.key('maximum-applications')} comes to {most}")
        if leaf.user_factor != -1:
            most = min(most, int(f32(f32(f32(most) * f32(leaf.user_percent / 100)) * leaf.user_factor)))
        held = leaf.users[user].jobs if user in leaf.users else 0
        if held >= most:
            key = leaf.key("maximum-applications")
            raise Refused(f"{user} has {held} jobs in {leaf.path}, and one user's part of {key} comes to {most}")

    def check_cluster_room(self) -> None:
        if self.tree.root.jobs >= self.capacity.max_jobs:
            raise Refused(f"the cluster has the {self.capacity.max_jobs} jobs that {PREFIX}maximum-applications allows")

    def _max_jobs(self, leaf: LeafQueue) -> int:
        if leaf.rules.max_jobs >= 0:
            return leaf.rules.max_jobs
        each = self.capacity.queue_max_jobs
        base = min(each, self.capacity.max_jobs) if each > 0 else self.capacity.max_jobs
        self.tree.refresh()
        follows_nodes = leaf.settings.absolute or not self.capacity.legacy
        if (each > 0 and not leaf.settings.absolute) or (follows_nodes and self.tree.whole.is_zero()):
            return base
        return max([int(f32(f32(base) * leaf.account(label).fraction)) for label in leaf.settings.capacities])

    # Terms.

    def priority(self, spec: JobSpec, leaf: LeafQueue) -> int:
        priority = leaf.rules.default_priority
        if self.yarn.acls_enabled:
            for grant in leaf.rules.priority_grants:
                if grant.default is not None and allows(grant.acl, spec.user, self.groups_of(spec)):
                    priority = grant.default
        return min(priority if spec.priority is None else spec.priority, self.yarn.max_priority)

    def settle(self, job: CapacityJob, leaf: LeafQueue) -> None:
        spec, settings = job.spec, leaf.settings
        job.priority = self.priority(spec, leaf)
        job.partition = job.master_partition = spec.label or settings.default_label
        lifetime_ms = settings.default_lifetime_ms if spec.lifetime_ms is None else spec.lifetime_ms
        limits_ms = [limit_ms for limit_ms in (lifetime_ms, settings.max_lifetime_ms) if limit_ms > 0]
        job.lifetime_ms = min(limits_ms) if limits_ms else spec.lifetime_ms
