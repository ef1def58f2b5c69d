"""The queues, users and defaults of fair-scheduler.xml."""

from collections.abc import Callable
from typing import Any

from treadle.config.hadoop.fair import values
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import QUEUE_TAGS, Element
from treadle.model.errors import nearest_hint
from treadle.model.resources import CPU
from treadle.model.settings.fair import ROOT, FairMaximum, FairQueueSettings, Ordering, may_hold
from treadle.model.settings.yarn import YarnSettings

Fields = dict[str, Any]
Readers = dict[str, tuple[str, Callable[[Element], object]]]  # by tag: the field that it sets, and how

OTHER_TAGS = ("user", "queuePlacementPolicy")
RESERVATION_TAGS = (
    *("reservation", "aclAdministerReservations", "aclListReservations", "aclSubmitReservations"),
    *("reservation-planner", "reservation-agent", "reservation-policy"),
)
# Defaults that are really the root's settings, which every queue inherits. Of two for one field, the first wins.
ROOT_DEFAULTS: Readers = {
    "defaultMinSharePreemptionTimeout": ("min_share_timeout_ms", values.timeout_ms),
    "defaultFairSharePreemptionTimeout": ("fair_share_timeout_ms", values.timeout_ms),
    "fairSharePreemptionTimeout": ("fair_share_timeout_ms", values.timeout_ms),
    "defaultFairSharePreemptionThreshold": ("fair_share_threshold", values.fraction),
}


def _default_ordering(element: Element) -> Ordering:
    if element.text.strip().lower() == "fifo":
        element.refuse("cannot be fifo; set <schedulingPolicy> on each leaf queue instead")
    return values.ordering(element)


class AllocationReader:
    """Reads the allocation file's elements into the fields of the settings."""

    def __init__(self, properties: Properties, yarn: YarnSettings) -> None:
        self.properties = properties
        self.yarn = yarn
        self.queues: dict[str, Fields] = {}
        self.elements: dict[str, Element] = {}
        self.default_readers: Readers = {
            "queueMaxResourcesDefault": ("maximum", self.ceiling),
            "queueMaxAppsDefault": ("max_running_jobs", values.whole),
            "queueMaxAMShareDefault": ("master_share", values.at_most_one),
            "userMaxAppsDefault": ("any_user_max_running_jobs", values.whole),
            "defaultQueueSchedulingPolicy": ("ordering", _default_ordering),
            "defaultQueueSchedulingMode": ("ordering", _default_ordering),
        }
        self.queue_readers: Readers = {
            "weight": ("weight", values.real),
            "minResources": ("minimum", lambda e: self.amounts(e, values.ceiling(yarn, e))),
            "maxResources": ("maximum", self.ceiling),
            "maxChildResources": ("child_maximum", self.ceiling),
            "maxContainerAllocation": ("container_maximum", lambda e: self.amounts(e, self.ceiling(e)) or None),
            "maxRunningApps": ("max_running_jobs", values.whole),
            "maxAMShare": ("master_share", values.at_most_one),
            "schedulingPolicy": ("ordering", values.ordering),
            "schedulingMode": ("ordering", values.ordering),
            "minSharePreemptionTimeout": ("min_share_timeout_ms", values.timeout_ms),
            "fairSharePreemptionTimeout": ("fair_share_timeout_ms", values.timeout_ms),
            "fairSharePreemptionThreshold": ("fair_share_threshold", values.fraction),
            "allowPreemptionFrom": ("preemptable", values.truth),
            "aclSubmitApps": ("submitters", values.text),
            "aclAdministerApps": ("admins", values.text),
        }

    def allocations(self, allocations: Element) -> Fields:
        """Fields of FairSettings."""
        if allocations.tag != "allocations":
            allocations.refuse("should be <allocations>")
        fields = self.read(allocations, "", self.default_readers, (*QUEUE_TAGS, *ROOT_DEFAULTS, *OTHER_TAGS))
        users: dict[str, int] = {}
        for user in allocations.tagged("user"):
            name = user.attributes.get("name", "")
            users |= self.read(user, f"user.{name}.", {"maxRunningApps": (name, values.whole)}, ())
        tops = allocations.tagged(*QUEUE_TAGS)
        for top in tops:
            is_root = top.attributes.get("name", "").lower() == ROOT
            if is_root and len(tops) > 1:
                top.refuse("is the root, and has queues beside it; move them inside it")
            self.queue(top, "" if is_root else f"{ROOT}.")
        root = self.queues.setdefault(ROOT, {})
        root["leaf"] = False
        for tag, (field, reader) in ROOT_DEFAULTS.items():
            for element in allocations.tagged(tag)[-1:]:
                self.properties.origins[tag] = element.origin
                root.setdefault(field, reader(element))
        queues = {path: FairQueueSettings(**own) for path, own in self.queues.items()}
        self.check_orderings(queues, fields.get("ordering", "fair"))
        return fields | {"queues": queues, "user_max_running_jobs": users}

    def queue(self, element: Element, prefix: str) -> None:
        name = element.attributes.get("name", "").strip()
        if not name or "." in name:
            element.refuse(f"{name!r} is not a queue's name; give it a name with no dot, and nest queues instead")
        # Hadoop takes Root for the root, and then makes it a queue under the real one.
        path = prefix + name if prefix or name == ROOT else f"{ROOT}.{name}"
        if path in self.queues:
            self.properties.warn_of(element, f"{path} is declared twice; the later settings win")
        self.elements[path], self.properties.origins[path] = element, element.origin
        own = self.queues.setdefault(path, {"leaf": True})
        own |= self.read(element, f"{path}.", self.queue_readers, QUEUE_TAGS)
        children = element.tagged(*QUEUE_TAGS)
        is_parent = bool(children) or element.attributes.get("type") == "parent"
        for misplaced in element.tagged("reservation", "maxAMShare") if is_parent else ():
            misplaced.refuse(f"is only for leaf queues, and {path} is a parent; take it out")
        own["reservable"] = bool(element.tagged("reservation"))
        own["leaf"] = own["leaf"] and not is_parent and not own["reservable"]
        for child in children:
            self.queue(child, f"{path}.")

    def read(self, element: Element, prefix: str, readers: Readers, others: tuple[str, ...]) -> Fields:
        """The fields that an element's children set. Children with the `others` tags are left to the caller."""
        fields = {}
        for child in element.children:
            if child.tag in readers:
                field, reader = readers[child.tag]
                fields[field] = reader(child)
                self.properties.origins[prefix + child.tag] = child.origin
            elif child.tag in RESERVATION_TAGS:
                self.properties.warn_of(child, "is for Hadoop's reservation system, which is not modelled")
            elif child.tag not in others:
                hint = nearest_hint(child.tag, [*readers, *others])
                self.properties.warn_of(child, f"means nothing here, and Hadoop ignores it{hint}")
        return fields

    def ceiling(self, element: Element) -> FairMaximum:
        ceiling = values.ceiling(self.yarn, element)
        if ceiling.fractions or CPU in ceiling.amounts:
            return ceiling
        # Hadoop means to leave them unlimited, and the figure overflows.
        self.properties.warn_of(element, "names no vcores, and Hadoop then allows none; add vcores=N")
        return FairMaximum(ceiling.amounts | {CPU: 0})

    def amounts(self, element: Element, ceiling: FairMaximum) -> dict[str, int]:
        if ceiling.fractions:
            self.properties.warn_of(element, "is a percentage, which Hadoop ignores here; write amounts")
        return ceiling.amounts

    def check_orderings(self, queues: dict[str, FairQueueSettings], default: Ordering) -> None:
        for path, element in self.elements.items():
            parent = path.rpartition(".")[0]
            if parent:
                above, ordering = queues[parent].ordering or default, queues[path].ordering or default
                if not may_hold(above, ordering, queues[path].leaf):
                    cause = f"{path} is not made: its schedulingPolicy is {ordering}, and that of {parent} is {above}"
                    self.properties.warn_of(element, f"{cause}; only leaves can be fifo, and drf needs drf above")
