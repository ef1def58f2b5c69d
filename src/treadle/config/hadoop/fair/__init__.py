"""The Fair scheduler's settings: its keys in yarn-site.xml, and the rules that place a job in a queue."""

from typing import cast, get_args

from treadle.config.hadoop.fair.allocations import AllocationReader
from treadle.config.hadoop.properties import FAIR, Properties
from treadle.config.hadoop.xml import Element
from treadle.model.errors import nearest_hint
from treadle.model.resources import CPU, MEMORY, MILLI, Resources
from treadle.model.settings.fair import FairPreemption, FairSettings, Rule, RuleName
from treadle.model.settings.yarn import YarnSettings

_STANDARD = FairSettings()
NESTED = "nestedUserQueue"  # the `user` rule, with a parent
NAMES = (*get_args(RuleName), NESTED)


def read_fair(properties: Properties, yarn: YarnSettings, allocations: Element) -> FairSettings:
    declared = AllocationReader(properties, yarn).allocations(allocations)
    update_ms = properties.integer(FAIR + "update-interval-ms", _STANDARD.update_ms, bits=64)
    if update_ms == 0:
        properties.refuse(FAIR + "update-interval-ms", "is 0; make it 1 or more")
    return FairSettings(
        **declared,
        update_ms=update_ms if update_ms > 0 else _STANDARD.update_ms,
        size_based_weight=properties.flag(FAIR + "sizebasedweight", _STANDARD.size_based_weight),
        assign_multiple=properties.flag(FAIR + "assignmultiple", _STANDARD.assign_multiple),
        assign_half=properties.flag(FAIR + "dynamic.max.assign", _STANDARD.assign_half),
        max_assign=properties.integer(FAIR + "max.assign", _STANDARD.max_assign),
        host_patience=properties.real(FAIR + "locality.threshold.node", _STANDARD.host_patience),
        rack_patience=properties.real(FAIR + "locality.threshold.rack", _STANDARD.rack_patience),
        reservable_nodes=properties.real(FAIR + "reservable-nodes", _STANDARD.reservable_nodes),
        smallest_reservation=_smallest_reservation(properties, yarn),
        preemption=_preemption(properties),
        rules=_read_rules(properties, allocations),
    )


def _smallest_reservation(properties: Properties, yarn: YarnSettings) -> Resources:
    multiple = properties.real("yarn.scheduler.reservation-threshold.increment-multiple", 2.0)
    amounts = {}
    for kind in yarn.resource_types:
        if kind.resource in (MEMORY, CPU) or f"yarn.resource-types.{kind.name}.increment-allocation" in properties:
            unit = 1 if kind.resource == MEMORY else MILLI
            amounts[kind.resource] = int(yarn.increment.amounts()[kind.resource] // unit * multiple) * unit
    return Resources.of(amounts)


def _preemption(properties: Properties) -> FairPreemption:
    standard, by_queue = _STANDARD.preemption, FAIR + "am.preemption."
    return FairPreemption(
        enabled=properties.flag(FAIR + "preemption", standard.enabled),
        utilization=properties.real(FAIR + "preemption.cluster-utilization-threshold", standard.utilization),
        kill_after_ms=properties.integer(FAIR + "waitTimeBeforeKill", standard.kill_after_ms, least=0),
        rest_ms=properties.integer(FAIR + "waitTimeBeforeNextStarvationCheck", standard.rest_ms, bits=64),
        masters=properties.flag(FAIR + "am.preemption", standard.masters),
        masters_by_queue={key.removeprefix(by_queue): properties.flag(key, True) for key in properties.under(by_queue)},
    )


def _read_rules(properties: Properties, allocations: Element) -> tuple[Rule, ...]:
    create = properties.flag(FAIR + "allow-undeclared-pools", True)
    by_user = [Rule("user", create)] if properties.flag(FAIR + "user-as-default-queue", True) else []
    policies = allocations.tagged("queuePlacementPolicy")
    implied = (Rule("specified", create), *by_user, Rule("default"))
    if not policies:
        return implied
    policy = policies[-1]
    properties.origins[policy.tag] = policy.origin
    if not policy.children and not policy.text:
        policy.refuse("is empty; give it rules, or take it out")
    elements = _rule_elements(policy)
    rules = tuple(_rule(properties, element) for element in elements)
    if not rules:
        properties.warn_of(policy, "has no <rule>, and Hadoop ignores it")
        return implied
    for element, rule in zip(elements[:-1], rules, strict=False):
        if _always_ends(rule):
            element.refuse("settles every job, so the rules after it are never reached; move it to the end")
    if not _always_ends(rules[-1]):
        elements[-1].refuse('is the last, and may pass a job on; end with <rule name="default"/> or "reject"')
    return rules


def _rule_elements(element: Element) -> list[Element]:
    return [child for child in element.children if child.tag.lower() == "rule"]


def _rule(properties: Properties, element: Element, outermost: bool = True) -> Rule:
    name = element.attributes.get("name", "")
    if name not in NAMES:
        element.refuse(f"{name!r} is not one of {', '.join(NAMES)}{nearest_hint(name, NAMES)}")
    if not outermost and name in ("reject", NESTED):
        element.refuse(f"{name} cannot give another rule its parent queue")
    inner = _rule_elements(element)
    for ignored in inner[:-1] if outermost else inner:
        properties.warn_of(ignored, "is ignored: only the last rule inside an outermost rule counts")
    parent = _rule(properties, inner[-1], False) if inner and outermost else None
    if name == NESTED and parent is None:
        element.refuse(f"{NESTED} needs a <rule> inside it, to give the parent queue")
    kind = cast(RuleName, "user" if name == NESTED else name)
    if parent is not None and kind in ("specified", "default", "reject", parent.name):
        element.refuse(f"{name} cannot hold the rule {parent.name}")
    queue = element.attributes.get("queue", "")
    if queue != queue.strip().strip("."):
        properties.warn_of(element, f"{queue!r} is not a queue's name, so root.default is used")
        queue = ""
    return Rule(kind, (element.attributes.get("create") or "true").lower() == "true", queue or "root.default", parent)


def _always_ends(rule: Rule) -> bool:
    creates = rule.create and rule.name in ("user", "primaryGroup", "default")
    return rule.name == "reject" or (creates and (rule.parent is None or _always_ends(rule.parent)))
