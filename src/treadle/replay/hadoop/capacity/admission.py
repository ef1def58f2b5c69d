"""The two gates before a job's asks are served: the limits on running jobs, and then those on masters."""

from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.policies.capacity.queues import CapacityQueueState
from treadle.core.policies.capacity.vector import Vector
from treadle.replay.hadoop.capacity.figures import Figures


def activate_masters(figures: Figures, cluster: Vector) -> None:
    """Lets in every job whose master fits. The first user's limit is applied to all of them."""
    leaf, calculator = figures.leaf, figures.calculator
    user_limits: dict[str, Vector] = {}
    for job in figures.inactive.jobs.copy():
        account = leaf.account(job.master_partition)
        first = not account.masters.memory
        most = leaf.masters_limit(account, figures.reach)
        if not first and not calculator.fits(account.masters.plus(job.master_size), most):
            continue
        if job.master_partition not in user_limits:
            users = len(leaf.asking_jobs) + figures.noticed_idle_users
            own = leaf.user_masters_limit(account, job.owner, users)
            user_limits[job.master_partition] = calculator.lesser(cluster, own, most)
        held = job.owner.holding(job.master_partition).masters
        if first or calculator.fits(held.plus(job.master_size), user_limits[job.master_partition]):
            figures.inactive.discard(job)
            leaf.activate(job)
            leaf.count_master(job, 1)
    figures.count_idle_users()


def leaves_with_room(freed: LeafQueue) -> list[LeafQueue]:
    """Those where a job may have been waiting for the one that has just left."""
    opened = [queue for queue in freed.lineage if queue.running == queue.max_running - 1]
    return _open_leaves(opened[-1]) if opened else []


def _open_leaves(queue: CapacityQueueState) -> list[LeafQueue]:
    if queue.running >= queue.max_running:
        return []
    if isinstance(queue, LeafQueue):
        return [queue]
    return [leaf for child in queue.children for leaf in _open_leaves(child)]
