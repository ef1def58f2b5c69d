"""Scenarios for the features of the Capacity scheduler that the plain families lack."""

import json
from functools import partial

from tests.oracle.fair_families import GROUPS, cluster, jobs, some
from tests.oracle.scenarios import CAPACITY, GPU, hadoop_xml, hosts_of, percentages, workload_files

PREEMPTION = "yarn.resourcemanager.monitor.capacity.preemption."
DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
LABELS = ("fast", "big")


def under(prefix, keys):
    return {prefix + key: value for key, value in keys.items()}


def branches(dice, traits):
    """Hadoop's monitor throws exceptions if two leaves have one name."""
    tree = {"root": dice.sample(["etl", "adhoc", "ml", "default", "staff"], dice.randint(2, 5))}
    for name in [name for name in tree["root"] if name != "default"][: dice.randint(0, 2)]:
        tree[f"root.{name}"] = dice.sample(["ann", "daily", "hourly"], dice.randint(1, 3))
        if "preemption" in traits:
            tree[f"root.{name}"] = [f"{name}-{child}" for child in tree[f"root.{name}"]]
    return tree


def amounts(traits, part):
    """So much of a cluster that may be larger or smaller than the real one."""
    gpus = f",{GPU}={int(part * 12)}" if "gpu" in traits else ""
    return f"[memory={int(part * 98304)},vcores={int(part * 70)}{gpus}]"


def claim(dice, traits, mode, percent, part):
    """A capacity, and perhaps a maximum. `percent` is of the parent, and `part` of the cluster."""
    if mode == "mixed" and dice.random() < 0.6:
        mode = dice.choice(["percent", "weight", "amounts"])
    if mode == "amounts":
        return {"capacity": amounts(traits, part)} | some(dice, 0.4, {"maximum-capacity": [amounts(traits, 1)]})
    capacity = f"{percent / 10:g}w" if mode == "weight" else percent
    if mode == "mixed":
        wholes = {"memory": 98304, "vcores": 70} | ({GPU: 12} if "gpu" in traits else {})
        forms = {name: dice.choice([f"{percent}%", "2w", int(part * whole)]) for name, whole in wholes.items()}
        capacity = f"[{','.join(f'{name}={form}' for name, form in forms.items())}]"
    return {"capacity": capacity} | some(dice, 0.4, {"maximum-capacity": [100, max(percent, 33.3), max(percent, 70)]})


def claims(dice, traits, tree, modes, label=""):
    keys, parts = {}, {"root": 1}
    for parent, names in tree.items():
        shares = percentages(dice, len(names))
        if len(names) > 1 and dice.random() < 0.2 and f"{parent}.{names[-1]}" not in tree:
            shares = [*percentages(dice, len(names) - 1), 0]
        for name, percent in zip(names, shares, strict=True):
            path = f"{parent}.{name}"
            parts[path] = parts[parent] * percent / 100
            prefix = f"{path}.accessible-node-labels.{label}." if label else f"{path}."
            keys |= under(prefix, claim(dice, traits, modes[parent], percent, parts[path]))
    return keys


def leaf_keys(dice, traits):
    keys = {"user-limit-factor": dice.choice([10, -1, 2] if "preemption" in traits else [0.5, 1, 1.5, 4, -1])}
    keys |= some(dice, 0.5, {"minimum-user-limit-percent": [10, 25, 33.3], "ordering-policy": ["fair"]})
    keys |= some(dice, 0.3, {"ordering-policy.fair.enable-size-based-weight": ["true"]})
    keys |= some(dice, 0.3, {"maximum-am-resource-percent": [0.05, 0.3, 1], "default-application-priority": [2, 9]})
    if "limits" in traits:
        keys |= some(dice, 0.3, {"user-settings.ann.weight": [0.3, 1], "user-settings.bob.weight": [0.75]})
        keys |= some(dice, 0.15, {"maximum-applications": [3, 6]})
        if "minimum-user-limit-percent" in keys:
            keys |= some(dice, 0.5, {"user-settings.ml.weight": [1.5, 3]})
    if "placement" in traits:
        grants = ["[user=ann,bob max_priority=4 default_priority=1][user=* max_priority=2 default_priority=0]"]
        keys |= some(dice, 0.2, {"acl_application_max_priority": grants})
    return keys


def queue_keys(dice, traits, is_leaf):
    keys = some(dice, 0.4, {"priority": [1, 2]})
    keys |= leaf_keys(dice, traits) if is_leaf else some(dice, 0.4, {"ordering-policy": ["priority-utilization"]})
    if "limits" in traits:
        keys |= some(dice, 0.3, {"max-parallel-apps": [1, 2, 3]})
        keys |= some(dice, 0.05, {"maximum-allocation-mb": [1800, 4096], "maximum-allocation-vcores": [2]})
    if "placement" in traits:
        acls = ["ann,bob", " ml", "cy.d staff", " ", "*"]
        keys |= some(dice, 0.5, {"acl_submit_applications": acls, "acl_administer_queue": acls})
        keys |= some(dice, 0.07, {"state": ["STOPPED"]})
    if "labels" in traits:
        keys |= some(dice, 0.15, {"default-node-label-expression": LABELS})
        keys |= some(dice, 0.3, {"accessible-node-labels.fast.maximum-am-resource-percent": [0.5]})
    if "preemption" in traits:
        keys |= some(dice, 0.1, {"disable_preemption": ["true"], "intra-queue-preemption.disable_preemption": ["true"]})
    return keys


def creation(dice, traits, path, mode):
    """The keys of a queue that makes its children on demand."""
    template = leaf_keys(dice, traits)
    if dice.random() < 0.5:
        keys = some(dice, 0.2, {"max-queues": [2], "fail-on-exceeding-parent-capacity": ["true"]}) | {"enabled": "true"}
        template |= claim(dice, traits, "amounts" if mode == "amounts" else "percent", dice.choice([25, 40]), 0.04)
        # Hadoop's monitor takes such a parent for a leaf while it has no child, and fails unless it may pass it over.
        keys = under("auto-create-child-queue.", keys) | {"disable_preemption": "true"}
        return under(f"{path}.", keys | under("leaf-queue-template.", template | {"disable_preemption": "false"}))
    keys = {"enabled": "true"} | some(dice, 0.2, {"max-queues": [2], "parent-template.capacity": ["3w"]})
    template |= some(dice, 0.4, {"capacity": ["2w"], "maximum-capacity": [60]})
    keys |= under("leaf-template.", template) if dice.random() < 0.7 else {}
    return under(f"{path}.auto-queue-creation-v2.", keys)


def mappings(dice, leaves, maker):
    if dice.random() < 0.5:
        rules = [f"u:ann:{leaves[0]}", f"g:staff:{leaves[-1]}", "u:%user:%user", "u:%user:%primary_group"]
        rules += ["u:bob:%secondary_group", f"u:%user:{maker}.%user", f"g:ml:{maker}.%primary_group"]
        return {"queue-mappings": ",".join(dice.sample(rules, dice.randint(1, 4)))}
    policies = [
        *({"policy": name} for name in ("specified", "specified", "defaultQueue", "user", "reject")),
        *({"policy": name, "parentQueue": maker} for name in ("user", "primaryGroupUser", "applicationName")),
        *({"policy": name, "parentQueue": "root"} for name in ("primaryGroup", "secondaryGroup", "secondaryGroupUser")),
        {"policy": "setDefaultQueue", "value": leaves[0]},
        {"policy": "custom", "customPlacement": f"{maker}.%primary_group"},
    ]
    matches = [("user", "*"), ("user", "*"), ("user", "bob"), ("group", "etl"), ("application", "job_3")]
    rules = []
    for policy in dice.sample(policies, dice.randint(1, 5)):
        kind, match = dice.choice(matches[2:] if policy["policy"] == "reject" else matches)
        options = some(dice, 0.3, {"create": [True, False], "fallbackResult": ["skip", "placeDefault", "reject"]})
        rules.append({"type": kind, "matches": match} | policy | options)
    return {"mapping-rule-format": "json", "mapping-rule-json": json.dumps({"rules": rules})}


def general_keys(dice, traits):
    keys = {"maximum-am-resource-percent": dice.choice([0.1, 0.2, 0.5])}
    keys |= some(dice, 0.4, {"node-locality-delay": [-1, 0, 3], "rack-locality-additional-delay": [0, 2]})
    keys |= some(dice, 0.25, {"rack-locality-full-reset": ["false"], "reservations-continue-look-all-nodes": ["false"]})
    beat = some(dice, 0.4, {"maximum-offswitch-assignments": [3, 50], "maximum-container-assignments": [2, 5]})
    keys |= under("per-node-heartbeat.", beat | some(dice, 0.1, {"multiple-assignments-enabled": ["false"]}))
    if "gpu" in traits or dice.random() < 0.4:
        keys["resource-calculator"] = DOMINANT
    if "limits" in traits:
        keys |= some(dice, 0.4, {"user.max-parallel-apps": [1, 2, 3], "user.ann.max-parallel-apps": [1, 5]})
        keys |= some(dice, 0.1, {"maximum-applications": [12, 40], "global-queue-max-application": [5]})
    if "placement" in traits:
        keys |= some(dice, 0.5, {"queue-mappings-override.enable": ["true"]})
        keys |= dict.fromkeys(["root.acl_submit_applications", "root.acl_administer_queue"], dice.choice(["*", "ann"]))
    if "preemption" in traits:
        by_priority = some(dice, 0.6, {"enabled": ["true"], "reserved-container-delay-ms": [0, 5000]})
        keys |= under("ordering-policy.priority-utilization.underutilized-preemption.", by_priority)
    return keys


def preemption_keys(dice):
    keys = some(dice, 0.6, {"max_wait_before_kill": [0, 2000, 6000], "natural_termination_factor": [0.5, 1]})
    keys |= some(dice, 0.4, {"total_preemption_per_round": [0.3, 1], "max_ignored_over_capacity": [0, 0.3]})
    keys |= some(dice, 0.25, {"monitoring_interval": [1000, 1700], "conservative-drf": ["true"]})
    for switch in ("select_based_on_reserved_containers", "additional_res_balance_based_on_reserved_containers"):
        keys |= some(dice, 0.3, {switch: ["true"]})
    balance = some(dice, 0.4, {"enabled": ["true"]}) | some(dice, 0.8, {"max-wait-before-kill": [0, 9000]})
    within = some(dice, 0.6, {"enabled": ["true"], "max-allowable-limit": [0.5, 1], "minimum-threshold": [0, 0.9]})
    within |= some(dice, 0.5, {"preemption-order-policy": ["priority_first"], "conservative-drf": ["false"]})
    keys |= under("preemption-to-balance-queue-after-satisfied.", balance) | under("intra-queue-preemption.", within)
    return {"yarn.resourcemanager.scheduler.monitor.enable": "true"} | under(PREEMPTION, keys)


def site(dice, traits):
    shared = {
        "yarn.scheduler.minimum-allocation-mb": [512, 2048],
        "yarn.scheduler.minimum-allocation-vcores": [2],
        "yarn.scheduler.maximum-allocation-mb": [7100, 32768],
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": [700, 3000],
        "yarn.sls.am.heartbeat.interval.ms": [800, 2500],
    }
    keys = some(dice, 0.2, shared) | {"yarn.cluster.max-application-priority": dice.choice([0, 5, 5])}
    if "placement" in traits:
        keys |= some(dice, 0.6, {"yarn.acl.enable": ["true"]})
    if "labels" in traits:
        keys["yarn.node-labels.enabled"] = "true"
        masters = {"default-node-label-expression": LABELS, "allow-non-exclusive-allocation": ["true"]}
        keys |= under("yarn.resourcemanager.node-labels.am.", some(dice, 0.2, masters))
    return keys | (preemption_keys(dice) if "preemption" in traits else {})


def scheduler_keys(dice, traits):
    """With the queues that jobs may name."""
    tree, keys = branches(dice, traits), general_keys(dice, traits)
    modes = {parent: dice.choice(["percent", "percent", "weight"]) for parent in tree}
    if "amounts" in traits and dice.random() < 0.8:
        modes = dict.fromkeys(tree, dice.choice(["amounts", "amounts", "mixed"]))
        if modes["root"] == "mixed" or dice.random() < 0.3:
            keys["legacy-queue-mode.enabled"] = "false"
    paths = ["root"] + [f"{parent}.{name}" for parent, names in tree.items() for name in names]
    queues = [path for path in paths if path not in tree]
    keys |= {f"{parent}.queues": ",".join(names) for parent, names in tree.items()} | claims(dice, traits, tree, modes)
    for label in LABELS if "labels" in traits else ():
        keys |= {f"root.accessible-node-labels.{label}.capacity": 100} | claims(dice, traits, tree, modes, label)
    if "labels" in traits:
        keys |= some(dice, 0.3, {f"{queues[0]}.accessible-node-labels": ["fast", "fast,big", " "]})
    maker = queues.pop() if "placement" in traits else ""
    for path in paths:
        own = queue_keys(dice, traits, path in queues)
        keys |= under(f"{path}.", {key: value for key, value in own.items() if path != "root" or "ordering" in key})
    if maker:
        keys |= creation(dice, traits, maker, modes[maker.rpartition(".")[0]]) | mappings(dice, queues, maker)
        if modes["root"] == "weight":
            keys |= some(dice, 0.5, {"root.auto-queue-creation-v2.enabled": ["true"]})
        odd = [maker, f"{maker}.a.b", "daily", "root.other", "other", "etl.ann"]
        queues = queues * 3 + ["default", f"{maker}.a", f"{maker}.c"] * 3 + odd
    return keys, queues


def scenario(traits, dice, scale):
    if "gpu" in traits and dice.random() < 0.5:
        traits = traits - {"gpu"}
    keys, queues = scheduler_keys(dice, traits)
    files = {
        "yarn-site.xml": hadoop_xml(site(dice, traits)),
        "capacity-scheduler.xml": hadoop_xml(under(CAPACITY, keys)),
        "groups.txt": GROUPS,
    }
    if "gpu" in traits:
        files["resource-types.xml"] = hadoop_xml({"yarn.resource-types": GPU})
    racks = cluster(dice, traits, scale)
    arrivals = list(jobs(dice, traits, queues, hosts_of(racks), scale))
    for job in arrivals:
        job |= some(dice, 0.4, {"job.priority": range(7)})
    if "labels" in traits:
        nodes = [node for rack in racks for node in rack["nodes"]]
        for first, label in enumerate(LABELS):
            written = dice.choice([label, f"{label}(exclusive=false)"])
            for node in nodes[first::4]:
                node["labels"] = written
        for job in arrivals:
            job |= some(dice, 0.35, {"job.label.expression": LABELS})
    return files | workload_files(racks, arrivals)


FAMILIES = {
    "capacity-limits": partial(scenario, {"limits", "gpu"}),
    "capacity-amounts": partial(scenario, {"amounts", "gpu"}),
    "capacity-placement": partial(scenario, {"placement"}),
    "capacity-partitions": partial(scenario, {"labels"}),
    "capacity-starvation": partial(scenario, {"preemption", "gpu"}),
    "capacity-everything": partial(scenario, {"limits", "amounts", "placement", "labels", "preemption", "gpu"}),
}
