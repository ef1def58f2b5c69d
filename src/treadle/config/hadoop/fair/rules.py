"""The rules that place a job in a queue: <queuePlacementPolicy>, or what yarn-site.xml implies without it."""

from typing import cast, get_args

from treadle.config.hadoop.fair.site import FAIR
from treadle.config.hadoop.fair.values import warn
from treadle.config.hadoop.properties import Properties
from treadle.config.hadoop.xml import Element
from treadle.model.errors import nearest_hint
from treadle.model.settings.fair import Rule, RuleName

NESTED = "nestedUserQueue"  # the `user` rule, with a parent
NAMES = (*get_args(RuleName), NESTED)


def read_rules(properties: Properties, allocations: Element) -> tuple[Rule, ...]:
    create = properties.flag(FAIR + "allow-undeclared-pools", True)
    by_user = [Rule("user", create)] if properties.flag(FAIR + "user-as-default-queue", True) else []
    policies = [child for child in allocations.children if child.tag == "queuePlacementPolicy"]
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
        warn(properties, policy, "has no <rule>, and Hadoop ignores it")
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
        warn(properties, ignored, "is ignored: only the last rule inside an outermost rule counts")
    parent = _rule(properties, inner[-1], False) if inner and outermost else None
    if name == NESTED and parent is None:
        element.refuse(f"{NESTED} needs a <rule> inside it, to give the parent queue")
    kind = cast(RuleName, "user" if name == NESTED else name)
    if parent is not None and kind in ("specified", "default", "reject", parent.name):
        element.refuse(f"{name} cannot hold the rule {parent.name}")
    queue = element.attributes.get("queue", "")
    if queue != queue.strip().strip("."):
        warn(properties, element, f"{queue!r} is not a queue's name, so root.default is used")
        queue = ""
    return Rule(kind, (element.attributes.get("create") or "true").lower() == "true", queue or "root.default", parent)


def _always_ends(rule: Rule) -> bool:
    creates = rule.create and rule.name in ("user", "primaryGroup", "default")
    return rule.name == "reject" or (creates and (rule.parent is None or _always_ends(rule.parent)))
