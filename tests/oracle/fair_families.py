"""Scenarios for the features of the Fair scheduler that the plain families lack."""

from functools import partial

from tests.oracle.scenarios import GPU, SCHEDULERS, hadoop_xml, hosts_of, workload_files

FAIR = "yarn.scheduler.fair."
USERS = ("ann", "bob", "cy.d", "ml")
GROUPS = "ann: ann etl\nbob: staff ml adhoc\ncy.d: ml\nml: etl staff\n"


def some(dice, chance, choices):
    """Each key, by this chance, with one of its values."""
    return {key: dice.choice(values) for key, values in choices.items() if dice.random() < chance}


def elements(settings):
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in settings.items())


def branches(dice):
    tree = {"root": dice.sample(["etl", "adhoc", "ml", "default", "staff"], dice.randint(2, 5))}
    for name in tree["root"][: dice.randint(0, 2)]:
        tree[f"root.{name}"] = dice.sample(["ann", "daily", "hourly"], dice.randint(0, 3))
    return tree


def queue_settings(dice, traits, is_leaf):
    amounts = ["8192 mb, 4 vcores", "24576mb,20vcores", "12 vcores 30000 mb", "memory-mb=16384", "vcores=10"]
    ceilings = [*amounts[:3], "vcores=10", "50%", "70% cpu, 40.5% memory", "memory-mb=60%"] * 2 + ["memory-mb=16384"]
    if "gpu" in traits:
        amounts += [f"memory-mb=8192, vcores=4, {GPU}=2"] * 3
        ceilings = ["50%", "memory-mb=60%", f"{GPU}=3, vcores=30", f"vcores=70%, {GPU}=50%", "vcores=12"]
    own = some(dice, 0.4, {"weight": [0, 0.3, 2, 3.5, 10], "minResources": amounts})
    own |= some(dice, 0.25, {"maxResources": ceilings, "maxChildResources": ceilings})
    if is_leaf:
        own |= some(dice, 0.3, {"maxAMShare": [-1, 0.1, 0.3, 1.5], "schedulingPolicy": ["fifo", "fair", "FAIR"]})
    own |= some(dice, 0.04, {"schedulingPolicy": ["drf", "fair", "fifo"]})
    if "limits" in traits:
        own |= some(dice, 0.5, {"maxRunningApps": [1, 2, 3]})
        own |= some(dice, 0.1, {"maxContainerAllocation": ["5000 mb, 2 vcores", "memory-mb=4096, vcores=3"]})
    if "placement" in traits:
        acls = ["ann,bob", " ml", "cy.d staff", " ", "*"]
        own |= some(dice, 0.4, {"aclSubmitApps": acls, "aclAdministerApps": acls})
    if "preemption" in traits:
        timeouts = {"minSharePreemptionTimeout": [0, 3, 20], "fairSharePreemptionTimeout": [0, 7, 30]}
        own |= some(dice, 0.4, timeouts | {"fairSharePreemptionThreshold": [0.2, 0.9, 1]})
        own |= some(dice, 0.15, {"allowPreemptionFrom": ["false"]})
    if "edges" in traits:
        tiny = ["0 mb, 0 vcores", "2048 mb, 0 vcores", "3000 mb, 3 vcores", "0%", "120%"]
        own |= some(dice, 0.08, {"maxResources": tiny, "maxChildResources": tiny, "maxRunningApps": [0]})
        own |= some(dice, 0.1, {"minResources": ["900000 mb, 900 vcores", "1 mb, 0 vcores"], "weight": [0.001, 1e6]})
        own |= some(dice, 0.3, {"maxContainerAllocation": ["3000 mb, 4 vcores", "memory-mb=8192, vcores=2"]})
    return own


def queue(dice, traits, tree, path):
    inside = elements(queue_settings(dice, traits, path not in tree))
    inside += "".join(queue(dice, traits, tree, f"{path}.{name}") for name in tree.get(path, []))
    kind = ' type="parent"' if path in tree else ""
    return f'<queue name="{path.rpartition(".")[2]}"{kind}>\n{inside}</queue>\n'


def rule(dice, name, inside=""):
    create = dice.choice(["", ' create="false"', ' create="false"'])
    return f'<rule name="{name}"{create}>{inside}</rule>\n'


def placement_policy(dice):
    """Now and then one that Hadoop refuses."""
    parents = [rule(dice, "primaryGroup"), rule(dice, "secondaryGroupExistingQueue"), rule(dice, "specified")]
    passing = [
        rule(dice, "specified"),
        rule(dice, "secondaryGroupExistingQueue"),
        rule(dice, "nestedUserQueue", dice.choice(parents)),
        '<rule name="user" create="false"/>',
        '<rule name="primaryGroup" create="false"/>',
    ]
    final = [
        '<rule name="default" queue="adhoc"/>',
        '<rule name="default"/>',
        '<rule name="reject"/>',
        '<rule name="primaryGroup"/>',
        '<rule name="nestedUserQueue"><rule name="default" queue="root.people"/></rule>',
    ]
    rules = [*dice.sample(passing, dice.randint(1, 3)), dice.choice(final)]
    return f"<queuePlacementPolicy>\n{''.join(rules)}</queuePlacementPolicy>\n"


def allocations(dice, traits, tree):
    defaults = {"defaultQueueSchedulingPolicy": dice.choice(["fair", "drf", "drf" if "gpu" in traits else "fair"])}
    defaults |= some(dice, 0.2, {"queueMaxAMShareDefault": [-1, 0.2], "queueMaxResourcesDefault": ["80%"]})
    text = "".join(queue(dice, traits, tree, f"root.{name}") for name in tree["root"])
    if "limits" in traits:
        defaults |= some(dice, 0.5, {"userMaxAppsDefault": [1, 2, 3], "queueMaxAppsDefault": [2, 4, 6]})
        defaults['user name="ann"'] = f"<maxRunningApps>{dice.choice([0, 1, 2, 5])}</maxRunningApps>"
    if "preemption" in traits:
        timeouts = {"defaultMinSharePreemptionTimeout": [1, 10], "defaultFairSharePreemptionTimeout": [2, 15]}
        defaults |= some(dice, 0.8, timeouts | {"defaultFairSharePreemptionThreshold": [0.5, 0.8, 1]})
    if "placement" in traits:
        closed = some(dice, 0.6, {"aclSubmitApps": [" ", "ann etl"]}) | some(dice, 0.8, {"aclAdministerApps": [" "]})
        text = f'<queue name="root">\n{elements(closed)}{text}</queue>\n'
        text += placement_policy(dice) if dice.random() < 0.7 else ""
    text += elements(defaults).replace('</user name="ann">', "</user>")
    return f"<allocations>\n{text}</allocations>\n"


def site(dice, traits):
    keys = {"assignmultiple": dice.choice(["false", "true", "true"])}
    keys |= some(dice, 0.3, {"dynamic.max.assign": ["false"], "max.assign": [2, 3], "sizebasedweight": ["true"]})
    keys |= some(dice, 0.3, {"reservable-nodes": [0, 0.3, 1], "update-interval-ms": [130, 1000, 3000]})
    if dice.random() < 0.4:
        keys |= {f"locality.threshold.{level}": dice.choice([0, 0.3, 0.7, 2]) for level in ("node", "rack")}
    if "placement" in traits:
        keys |= some(dice, 0.5, {"allow-undeclared-pools": ["false"], "user-as-default-queue": ["false"]})
    if "preemption" in traits:
        keys["preemption"] = "true"
        keys |= some(dice, 0.5, {"waitTimeBeforeKill": [0, 700, 4000], "waitTimeBeforeNextStarvationCheck": [0, 2500]})
        keys |= some(dice, 0.5, {"preemption.cluster-utilization-threshold": [0, 0.5]})
        keys |= some(dice, 0.2, {"am.preemption": ["false"], "am.preemption.root.ml": ["false", "true"]})
    shared = {
        "yarn.scheduler.minimum-allocation-mb": [512, 2048],
        "yarn.scheduler.increment-allocation-mb": [128, 512],
        "yarn.scheduler.increment-allocation-vcores": [2],
        "yarn.scheduler.maximum-allocation-mb": [4096, 32768],
        "yarn.scheduler.reservation-threshold.increment-multiple": [1, 3.5],
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": [700, 3000],
        "yarn.sls.am.heartbeat.interval.ms": [800, 2500],
        "yarn.acl.enable": ["true"],
    }
    if "edges" in traits:
        shared |= {
            "yarn.scheduler.minimum-allocation-mb": [0, 100, 1500],
            "yarn.scheduler.minimum-allocation-vcores": [0, 2],
            "yarn.scheduler.maximum-allocation-mb": [7100, 10**6],
            "yarn.scheduler.maximum-allocation-vcores": [3, 100],
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": [333, 1001],
        }
    own = {FAIR + key: value for key, value in keys.items()}
    return {"yarn.resourcemanager.scheduler.class": SCHEDULERS + "fair.FairScheduler"} | own | some(dice, 0.2, shared)


def cluster(dice, traits, scale):
    by_rack = {}
    for number in range(dice.randint(4, 10) * scale):
        node = {"node": f"n{number}", "memory-mb": dice.choice([6144, 12288, 20000]), "vcores": dice.choice([6, 12])}
        if "gpu" in traits:
            node[GPU] = (4, 0, 2)[number % 3]
        by_rack.setdefault(f"rack{number // 3}", []).append(node)
    return [{"rack": rack, "nodes": nodes} for rack, nodes in by_rack.items()]


def tasks(dice, traits, kind, count, hosts):
    memory_mb = dice.choice([600, 1024, 1024, 1500, 2048, 2048, 4096, 4096, 7000])
    size = {"container.memory-mb": memory_mb, "container.vcores": dice.choice([1, 1, 2, 3])}
    if "gpu" in traits and dice.random() < 0.4:
        size[f"container.{GPU}"] = dice.randint(1, 2)
    typical_ms = dice.choice([20_000, 70_000] if "preemption" in traits else [3_000, 10_000, 30_000])
    for _ in range(count):
        task = {"container.type": kind, "container.duration.ms": int(typical_ms * dice.uniform(0.5, 1.5)), **size}
        yield task | ({"container.host": dice.choice(hosts)} if hosts and dice.random() < 0.9 else {})


def jobs(dice, traits, queues, hosts, scale):
    step_ms = dice.choice([1, 1, 20_000])  # so that jobs also arrive together
    for number in range(dice.randint(10, 20) * scale):
        places = hosts if dice.random() < 0.5 else None
        maps = [tasks(dice, traits, "map", dice.choice([1, 6, 15, 40]), places) for _ in range(dice.choice([1, 1, 2]))]
        yield {
            "am.type": "mapreduce",
            "job.id": f"job_{number}",
            "job.start.ms": dice.randrange(0, 120_000, step_ms),
            "job.user": dice.choice(USERS),
            "job.queue.name": dice.choice(queues),
            "am.memory-mb": dice.choice([1024, 1024, 2048] + [300, 3500, 8192, 15_000] * ("edges" in traits)),
            "am.vcores": dice.choice([1, 1, 2]),
            "job.tasks": [*(task for each in maps for task in each), *tasks(dice, traits, "reduce", number % 3, None)],
        }


def scenario(traits, dice, scale):
    tree = branches(dice)
    queues = [f"{parent}.{name}" for parent, names in tree.items() for name in names or ["new"]]
    queues = [path for path in queues if path not in tree]
    if "placement" in traits:
        queues = queues * 3 + ["default"] * 5 + ["etl", "ml.daily", "other", "root.a.b", "etl.", "root"]
    if "edges" in traits:
        queues += ["a", "a.b", "a.c", "a.b.c", "staff.x.y", "ml.z", "root.root", "Etl"] * 2
    files = {
        "yarn-site.xml": hadoop_xml(site(dice, traits)),
        "fair-scheduler.xml": allocations(dice, traits, tree),
        "groups.txt": GROUPS,
    }
    if "gpu" in traits:
        files["resource-types.xml"] = hadoop_xml({"yarn.resource-types": GPU})
    racks = cluster(dice, traits, scale)
    return files | workload_files(racks, jobs(dice, traits, queues, hosts_of(racks), scale))


FAMILIES = {
    "fair-limits": partial(scenario, {"limits"}),
    "fair-placement": partial(scenario, {"placement"}),
    "fair-gpu": partial(scenario, {"gpu"}),
    "fair-starvation": partial(scenario, {"preemption"}),
    "fair-everything": partial(scenario, {"limits", "placement", "gpu", "preemption"}),
    "fair-edges": partial(scenario, {"placement", "preemption", "edges"}),
}
