"""Seeded random scenarios. A scenario is the text of each of its files, by name.

A family is a function from dice and a scale, which multiplies the number of nodes and jobs, to a scenario.
"""

import json
from functools import partial
from itertools import pairwise
from xml.sax.saxutils import escape

CAPACITY = "yarn.scheduler.capacity."
SCHEDULERS = "org.apache.hadoop.yarn.server.resourcemanager.scheduler."
GPU = "yarn.io/gpu"


def hadoop_xml(settings):
    rows = (f"  <property><name>{key}</name><value>{value}</value></property>\n" for key, value in settings.items())
    return f"<configuration>\n{''.join(rows)}</configuration>\n"


def percentages(dice, count):
    cuts = [0, *sorted(dice.sample(range(10, 100, 5), count - 1)), 100]
    return [high - low for low, high in pairwise(cuts)]


def queue_tree(dice):
    """Each parent's path, with its children's names."""
    tree = {"root": ["etl", "adhoc", "ml"][: dice.randint(2, 3)]}
    if dice.random() < 0.5:
        tree["root.etl"] = ["daily", "hourly"]
    return tree


def leaves(tree):
    return [f"{parent}.{name}" for parent, names in tree.items() for name in names if f"{parent}.{name}" not in tree]


def capacity_files(dice, family, tree):
    site = {"yarn.cluster.max-application-priority": 5}
    keys = {"maximum-am-resource-percent": dice.choice([0.1, 0.2, 0.5])}
    for parent, names in tree.items():
        keys[f"{parent}.queues"] = ",".join(names)
        by_weight = dice.random() < 0.25 and family != "capacity-labels"
        for name, share in zip(names, percentages(dice, len(names)), strict=True):
            keys[f"{parent}.{name}.capacity"] = f"{share // 5}w" if by_weight else share
            keys[f"{parent}.{name}.maximum-capacity"] = dice.choice([100, 100, max(share, 70)])
    for leaf in leaves(tree):
        keys[f"{leaf}.user-limit-factor"] = dice.choice([10, -1] if "preemption" in family else [1, 1.5, 4, -1])
        keys[f"{leaf}.minimum-user-limit-percent"] = dice.choice([100, 50, 25])
        keys[f"{leaf}.ordering-policy"] = dice.choice(["fifo", "fair"])
        if dice.random() < 0.2:
            keys[f"{leaf}.max-parallel-apps"] = dice.randint(1, 3)
    keys["node-locality-delay"] = dice.choice([40, 3, -1])
    keys["per-node-heartbeat.maximum-offswitch-assignments"] = dice.choice([1, 1, 4])
    files = {}
    if family == "capacity-gpu":
        keys["resource-calculator"] = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
        files["resource-types.xml"] = hadoop_xml({"yarn.resource-types": GPU})
    if family == "capacity-labels":
        site["yarn.node-labels.enabled"] = "true"
        keys["root.accessible-node-labels.fast.capacity"] = 100
        for parent, names in tree.items():
            for name, share in zip(names, percentages(dice, len(names)), strict=True):
                keys[f"{parent}.{name}.accessible-node-labels"] = "fast"
                keys[f"{parent}.{name}.accessible-node-labels.fast.capacity"] = share
    if family == "capacity-preemption":
        site["yarn.resourcemanager.scheduler.monitor.enable"] = "true"
        site["yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill"] = dice.choice([15000, 5000])
        site["yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor"] = dice.choice([0.2, 1.0])
    files["yarn-site.xml"] = hadoop_xml(site)
    files["capacity-scheduler.xml"] = hadoop_xml({CAPACITY + key: value for key, value in keys.items()})
    return files


def fair_queue(dice, tree, path):
    parts = [f"<weight>{dice.choice([1, 1, 2, 3.5])}</weight>"]
    if dice.random() < 0.4:
        parts.append(f"<minResources>{dice.choice([4, 8, 16]) * 1024} mb, 4 vcores</minResources>")
    if dice.random() < 0.3:
        parts.append(f"<maxResources>{dice.choice([60, 80])}%</maxResources>")
    if dice.random() < 0.2:
        parts.append(f"<maxRunningApps>{dice.randint(1, 3)}</maxRunningApps>")
    if path not in tree and dice.random() < 0.2:
        parts.append("<schedulingPolicy>fifo</schedulingPolicy>")
    parts += [fair_queue(dice, tree, f"{path}.{name}") for name in tree.get(path, [])]
    return f'<queue name="{path.rpartition(".")[2]}">\n' + "\n".join(parts) + "\n</queue>"


def fair_files(dice, family, tree):
    site = {
        "yarn.resourcemanager.scheduler.class": SCHEDULERS + "fair.FairScheduler",
        "yarn.scheduler.fair.assignmultiple": dice.choice(["false", "true"]),
    }
    if dice.random() < 0.3:
        site["yarn.scheduler.fair.locality.threshold.node"] = site["yarn.scheduler.fair.locality.threshold.rack"] = 0.5
    parts = [
        f"<defaultQueueSchedulingPolicy>{'drf' if family == 'fair-drf' else 'fair'}</defaultQueueSchedulingPolicy>"
    ]
    if family == "fair-preemption":
        site["yarn.scheduler.fair.preemption"] = "true"
        parts.append("<defaultFairSharePreemptionTimeout>10</defaultFairSharePreemptionTimeout>")
        parts.append("<defaultMinSharePreemptionTimeout>5</defaultMinSharePreemptionTimeout>")
    parts += [fair_queue(dice, tree, f"root.{name}") for name in tree["root"]]
    allocations = "<allocations>\n" + "\n".join(parts) + "\n</allocations>\n"
    return {"yarn-site.xml": hadoop_xml(site), "fair-scheduler.xml": allocations}


def racks(dice, family, scale):
    label = dice.choice(["fast", "fast(exclusive=false)"])
    by_rack = {}
    for number in range(dice.randint(6, 14) * scale):
        node = {"node": f"n{number}", "memory-mb": dice.choice([8192, 16384, 24576]), "vcores": dice.choice([8, 16])}
        if family == "capacity-gpu":
            node[GPU] = (4, 0, 2)[number % 3]
        if family == "capacity-labels" and number % 3 == 0:
            node["labels"] = label
        by_rack.setdefault(f"rack{number // 5}", []).append(node)
    return [{"rack": rack, "nodes": nodes} for rack, nodes in by_rack.items()]


def tasks(dice, family, kind, count, hosts):
    size = {"container.memory-mb": dice.choice([1024, 1024, 1500, 2048, 4096]), "container.vcores": dice.randint(1, 3)}
    if family == "capacity-gpu" and dice.random() < 0.3:
        size[f"container.{GPU}"] = dice.randint(1, 2)
    typical_ms = dice.choice([60_000, 200_000] if "preemption" in family else [4_000, 20_000, 60_000])
    for _ in range(count):
        task = {"container.type": kind, "container.duration.ms": int(typical_ms * dice.uniform(0.5, 1.5)), **size}
        yield {**task, "container.host": dice.choice(hosts)} if hosts else task


def jobs(dice, family, queues, hosts, scale):
    for number in range(dice.randint(8, 20) * scale):
        job = {
            "am.type": "mapreduce",
            "job.id": f"job_{number}",
            "job.start.ms": dice.randrange(300_000) if number else 0,
            "job.user": f"user{dice.randrange(4)}",
            "job.queue.name": dice.choice(queues),
            "am.memory-mb": dice.choice([1024, 2048]),
        }
        if family.startswith("capacity") and dice.random() < 0.3:
            job["job.priority"] = dice.randint(0, 7)
        if family == "capacity-labels" and dice.random() < 0.4:
            job["job.label.expression"] = "fast"
        count = dice.choice([2, 10, 40, 120]) if number else 200
        maps = tasks(dice, family, "map", count, hosts if dice.random() < 0.5 else None)
        job["job.tasks"] = [*maps, *tasks(dice, family, "reduce", dice.choice([0, 1, 6]), None)]
        yield job


def json_lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def hosts_of(cluster):
    return [f"/{rack['rack']}/{node['node']}" for rack in cluster for node in rack["nodes"]]


def workload_files(cluster, arrivals):
    arrivals = sorted(arrivals, key=lambda job: job["job.start.ms"])
    return {"nodes.json": json_lines(cluster), "jobs.json": json_lines(arrivals)}


def plain_workload(dice, family, queues, scale):
    cluster = racks(dice, family, scale)
    return workload_files(cluster, jobs(dice, family, queues, hosts_of(cluster), scale))


def plain(family, dice, scale):
    tree = queue_tree(dice)
    files = (fair_files if family.startswith("fair") else capacity_files)(dice, family, tree)
    return files | plain_workload(dice, family, leaves(tree), scale)


def borrowed_files(path):
    """Someone's Capacity or Fair scheduler file, as a configuration folder."""
    text = path.read_text(encoding="latin-1")
    if path.suffix == ".json":
        text = hadoop_xml({entry["name"]: escape(entry["value"]) for entry in json.loads(text)["property"]})
    if "<allocations" in text:
        site = {"yarn.resourcemanager.scheduler.class": SCHEDULERS + "fair.FairScheduler"}
        return {"yarn-site.xml": hadoop_xml(site), "fair-scheduler.xml": text}
    return {"capacity-scheduler.xml": text}


PLAIN = ("capacity", "capacity-gpu", "capacity-labels", "capacity-preemption", "fair", "fair-drf", "fair-preemption")
FAMILIES = {family: partial(plain, family) for family in PLAIN}
