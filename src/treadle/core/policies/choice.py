"""The policy that the settings call for."""

from treadle.core.policies.share.overlay import Overlay
from treadle.core.policies.share.policy import SharePolicy
from treadle.core.scheduler.policy import ClusterTotals, Policy
from treadle.model.settings import Settings


def make_policy(settings: Settings, cluster: ClusterTotals) -> Policy:
    hadoops = _hadoops(settings, cluster)
    if hadoops is None:
        return SharePolicy(settings, cluster)
    if settings.queues or settings.scheduler.half_life_ms:
        return Overlay(hadoops, SharePolicy(settings, cluster))
    return hadoops


def _hadoops(settings: Settings, cluster: ClusterTotals) -> Policy | None:
    if settings.capacity:
        from treadle.core.policies.capacity.policy import CapacityPolicy

        return CapacityPolicy(settings, cluster)
    if settings.fair:
        from treadle.core.policies.fair.policy import FairPolicy

        return FairPolicy(settings, cluster)
    return None
