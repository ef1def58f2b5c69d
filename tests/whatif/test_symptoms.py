"""What operators of YARN complain of. Each remedy is then written into the files, and a fresh replay starts the job."""

import csv
import io
import re
from typing import NamedTuple

import pytest

import treadle

C = "yarn.scheduler.capacity."
HOUR_MS = 3_600_000
HALVES = {f"{C}root.queues": "a,b", f"{C}root.a.capacity": 50, f"{C}root.b.capacity": 50}
ELASTIC = HALVES | {f"{C}root.a.user-limit-factor": 2, f"{C}root.b.user-limit-factor": 2}
FAIR = {
    "yarn.resourcemanager.scheduler.class": "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler"
}
LABELS = {"yarn.node-labels.enabled": "true"}
BOTH = ("native", "yarn")


class Symptom(NamedTuple):
    conf: dict[str, object]
    jobs: list[str]  # user, queue, tasks, then any other columns. The last job is the one that waits
    blocker: str
    remedy: str
    nodes: str = "2 x 8G, 16 cpus"
    modes: tuple[str, ...] = BOTH


SYMPTOMS = {
    "the queue's masters are at their limit": Symptom(
        ELASTIC | {f"{C}maximum-am-resource-percent": 0.1},
        ["ann a 1 master=2G", "bob a 1 master=2G"],
        "maximum-am-resource-percent",
        r"maximum-am-resource-percent=0\.[2-5]",
    ),
    "one user's masters are at their limit": Symptom(
        HALVES | {f"{C}root.a.maximum-am-resource-percent": 0.3, f"{C}root.a.user-limit-factor": 0.5},
        ["ann a 1 master=2G", "ann a 1 master=2G"],
        "the masters of ann",
        "user-limit-factor|maximum-am-resource-percent",
    ),
    "too many jobs run in parallel": Symptom(
        HALVES | {f"{C}root.a.max-parallel-apps": 1}, ["ann a 1", "bob a 1"], "max-parallel-apps", "max-parallel-apps=2"
    ),
    "maxAMShare": Symptom(
        FAIR | {"root.a.maxAMShare": 0.15}, ["ann a 1 master=2G", "bob a 1 master=2G"], "maxAMShare", r"maxAMShare=0\.3"
    ),
    "maxRunningApps": Symptom(
        FAIR | {"root.a.maxRunningApps": 1}, ["ann a 1", "bob a 1"], "maxRunningApps", "maxRunningApps=2"
    ),
    "one user cannot use idle capacity": Symptom(
        HALVES, ["ann a 9", "ann a 1"], "root.a.user-limit-factor", "user-limit-factor=2"
    ),
    "a second limit lies behind the first": Symptom(
        HALVES | {f"{C}root.a.maximum-capacity": 60},
        ["ann a 9", "ann a 1"],
        "user-limit-factor",
        "maximum-capacity=70 .*user-limit-factor=2",
    ),
    "rounding fills the node": Symptom(
        ELASTIC,
        ["ann a 7 memory=1025M", "bob b 1 memory=2049M"],
        "it needs 3 GiB",
        "--memory [12]G",
        "1 x 16G, 16 cpus",
    ),
    "a Capacity queue does not get its guarantee back": Symptom(
        ELASTIC, ["ann a 16", "bob b 4"], "free (none)", "scheduler.monitor.enable=true"
    ),
    "a Fair queue does not get its share back": Symptom(
        FAIR | {"root.a.weight": 1, "root.b.weight": 1},
        ["ann a 16", "bob b 4"],
        "free (none)",
        "fair.preemption=true",
    ),
    "the second job waits for the first": Symptom(
        ELASTIC, ["ann a 160 duration=20m", "ann a 1"], "free (none)", "ordering-policy=fair"
    ),
    "one user holds the whole queue": Symptom(
        ELASTIC, ["ann a 160 duration=20m", "bob a 1"], "free (none)", "minimum-user-limit-percent=50"
    ),
    "memory is free, but in fragments": Symptom(
        ELASTIC, ["ann a 2 memory=5G", "bob b 1 memory=4G"], "(at most 3 GiB)", "--memory 3G"
    ),
    "the job waits for a node near its data": Symptom(
        FAIR
        | {"root.a.weight": 1, "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 600_000}
        | {"yarn.scheduler.fair.locality.threshold.node": 1, "yarn.scheduler.fair.locality.threshold.rack": 1},
        ["ann a 1", "bob a 1 host=elsewhere"],
        "heartbeat",
        "locality.threshold.node=-1",
        "8 x 8G, 16 cpus",
        ("yarn",),
    ),
    "labelled nodes sit idle, as the job names no label": Symptom(
        ELASTIC | LABELS,
        ["ann a 8", "bob a 1"],
        "free (none)",
        r"accessible-node-labels\.big\.capacity=100.*the label big",
        "1 x 8G, 16 cpus + 1 x 8G, 16 cpus, label=big",
    ),
    "labelled nodes sit idle, as the label's capacity is 0": Symptom(
        HALVES | LABELS | {f"{C}root.a.accessible-node-labels": "big"},
        ["ann a 1", "bob a 1 label=big"],
        "accessible-node-labels.big.capacity",
        r"root\.a\.accessible-node-labels\.big\.capacity=100",
        "1 x 8G, 16 cpus + 1 x 8G, 16 cpus, label=big",
    ),
    "a priority has no effect": Symptom(
        ELASTIC,
        ["ann a 160 duration=20m", "bob a 1 priority=5"],
        "free (none)",
        "max-application-priority",
    ),
}


def rows_of(jobs):
    return [
        {"id": number, "submit": 60 * number, "user": user, "queue": queue, "tasks": tasks, "duration": "10h"}
        | {"memory": "1G", "master": "none"}
        | dict(cell.split("=") for cell in rest)
        for number, (user, queue, tasks, *rest) in enumerate(map(str.split, jobs))
    ]


def scenario(write, conf, rows, nodes, mode):
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    trace = write("jobs.csv", table.getvalue())
    for name, in_capacity in (("yarn-site.xml", False), ("capacity-scheduler.xml", True)):
        keys = [key for key in conf if key.startswith("yarn.") and key.startswith(C) == in_capacity]
        lines = [f"<property><name>{key}</name><value>{conf[key]}</value></property>" for key in keys]
        write(name, "\n".join(["<configuration>", *lines, "</configuration>"]))
    queues = {}
    for _, queue, tag, value in ((*key.split("."), conf[key]) for key in conf if key.startswith("root.")):
        queues[queue] = f"{queues.get(queue, '')}<{tag}>{value}</{tag}>\n"
    if queues:
        body = "".join(f'<queue name="{name}">\n{tags}</queue>\n' for name, tags in queues.items())
        write("fair-scheduler.xml", f"<allocations>\n{body}</allocations>")
    return treadle.load_scenario(trace, conf=trace.parent, nodes=nodes, mode=mode)


def first_grant_ms(scenario):
    job = scenario.workload.jobs[-1].spec.id
    return next((row["allocated_ms"] for row in scenario.run().containers() if row["job_id"] == job), None)


@pytest.mark.parametrize(("name", "mode"), [(name, mode) for name, each in SYMPTOMS.items() for mode in each.modes])
def test_the_remedy_starts_the_job(write, name, mode):
    symptom = SYMPTOMS[name]
    conf, rows = dict(symptom.conf), rows_of(symptom.jobs)
    ailing = scenario(write, conf, rows, symptom.nodes, mode)
    before = first_grant_ms(ailing)

    answer = treadle.why(ailing, len(rows) - 1)

    assert any(symptom.blocker in each.text for each in answer.blockers), str(answer)
    assert answer.start_ms == before
    remedies = [each for each in answer.remedies if re.search(symptom.remedy, each.text)]
    assert remedies, str(answer)
    for step in remedies[0].steps:
        if step.kind == "change":
            conf.update([step.text.split("=", 1)])
        else:
            rows[-1].update([step.text.removeprefix("--").removeprefix("the ").split()])
    after = first_grant_ms(scenario(write, conf, rows, symptom.nodes, mode))
    assert after == remedies[0].start_ms
    assert after < min(HOUR_MS, before or HOUR_MS)
