"""An ask, with all that native placement needs to know of it."""

from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.native.shapes import Shape
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.records import NEVER, Applicant, Ask
from treadle.model.expressions import Spacing
from treadle.model.jobs import Place, Tasks


class Request(Ask):
    def __init__(self, applicant: Applicant, tasks: Tasks, shape: Shape, request: int, for_master: bool) -> None:
        super().__init__(applicant, shape.need.size, tasks.priority, request, for_master)
        spec = applicant.spec
        self.shape = shape
        self.partition = shape.label
        self.placement = tasks.placement
        self.preemptible: bool = spec.preemptible
        self.led = spec.master is not None and not for_master  # its job's master is running, and waits for it
        self.gang: bool = spec.gang and not for_master
        self.together: int = tasks.count if self.gang else 1  # how many start at once
        self.per_node: int = (spec.per_node or 0) if self.gang else 0
        self.spaced = bool(tasks.placement and tasks.placement.spacing)
        self.tagged = False  # its containers are counted for spacing
        self.running = 0  # its containers
        self.user_holds = Amount()  # in the whole cluster; shared by the user's requests
        self.span_ms = NEVER  # the longest that one of its containers can hold room
        self.followers: list[Shape] = []  # of a master: its job's tasks
        self.avoided: tuple[str, ...] = ()  # nodes on which all its waiting tasks have failed
        self.common_kin = 0  # its `kin` while it avoids none
        self.wish: Place | None = None  # where its next task would rather run
        self.most_on_a_node: int = self.per_node or tasks.count
        for rule in tasks.placement.spacing if tasks.placement else ():
            if isinstance(rule, Spacing) and rule.most is not None and rule.among == "self" and not rule.tag:
                self.most_on_a_node = min(self.most_on_a_node, rule.most + 1)
        self.least = self.size.copy()  # all that starts at once
        self.least.add(self.size, self.together - 1)

    def key(self) -> str:
        return f"{self.applicant.id}/{self.request}"

    def may_use(self, site: Site) -> bool:
        return self.is_welcome_on(site) and (not self.avoided or site.node.name not in self.avoided)

    def is_welcome_on(self, site: Site) -> bool:
        return site.accepting and (not site.only_user or site.only_user == self.applicant.user)

    def bundled(self, slots: int) -> int:
        """How many of these slots on one node it can use."""
        return 0 if slots < self.per_node else min(slots, self.most_on_a_node)
