"""Settings of the `fair` policy. Fractions and weights are rounded as Hadoop holds them."""

from typing import Literal

from msgspec import Struct

from treadle.model.resources import Resources

ROOT = "root"
Ordering = Literal["fair", "drf", "fifo"]
RuleName = Literal["specified", "user", "primaryGroup", "secondaryGroupExistingQueue", "default", "reject"]


def may_hold(parent: Ordering, child: Ordering, child_is_leaf: bool) -> bool:
    """Whether Hadoop makes such a queue under such a parent."""
    return parent != "fifo" and (parent, child) != ("fair", "drf") and (child_is_leaf or child != "fifo")


class FairMaximum(Struct, frozen=True):
    """The most of each resource, as an amount or as a fraction of the cluster. One that neither names is unlimited."""

    amounts: dict[str, int] = {}
    fractions: dict[str, float] = {}


class FairQueueSettings(Struct, frozen=True):
    leaf: bool = True
    reservable: bool = False  # jobs sent here go to the child NAME-default, as those with no reservation do
    weight: float = 1.0
    minimum: dict[str, int] = {}
    child_maximum: FairMaximum | None = None  # for each child that is not declared
    preemptable: bool = True
    submitters: str | None = None  # as Hadoop writes an ACL; None is everyone on the root, and nobody below it
    admins: str | None = None

    # None takes the default in FairSettings.
    ordering: Ordering | None = None
    maximum: FairMaximum | None = None
    max_running_jobs: int | None = None
    master_share: float | None = None

    # None takes the parent's.
    container_maximum: dict[str, int] | None = None
    min_share_timeout_ms: int | None = None
    fair_share_timeout_ms: int | None = None
    fair_share_threshold: float | None = None


class Rule(Struct, frozen=True):
    name: RuleName
    create: bool = True
    queue: str = "root.default"  # of the `default` rule
    parent: "Rule | None" = None  # gives the queue under which this rule looks


class FairPreemption(Struct, frozen=True):
    enabled: bool = False
    utilization: float = 0.800000011920929  # nothing is preempted until more of the cluster than this is in use
    kill_after_ms: int = 15_000
    rest_ms: int = 10_000  # before a job that has been served is looked at again
    masters: bool = True
    masters_by_queue: dict[str, bool] = {}


class FairSettings(Struct, frozen=True):
    queues: dict[str, FairQueueSettings] = {}  # by whole path, in the order of the file
    rules: tuple[Rule, ...] = (Rule("specified"), Rule("user"))
    user_max_running_jobs: dict[str, int] = {}
    size_based_weight: bool = False
    preemption: FairPreemption = FairPreemption()

    # Defaults for every queue, the root included, and for every user.
    ordering: Ordering = "fair"
    maximum: FairMaximum | None = None
    max_running_jobs: int | None = None
    master_share: float | None = None  # None is a half; -1 is no limit
    any_user_max_running_jobs: int | None = None

    # YARN mode's.
    update_ms: int = 500
    assign_multiple: bool = False
    assign_half: bool = True  # stop once half of the node's free room is gone, rather than at `max_assign`
    max_assign: int = -1
    host_patience: float = -1.0  # offers to decline, as a fraction of the nodes; either below 0 means none
    rack_patience: float = -1.0
    reservable_nodes: float = 0.05000000074505806
    smallest_reservation: Resources = Resources(2048, 2000)
