"""Kills, pauses and cuts off the parts of a busy cluster, and then judges it by the marks that its tasks left."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from tests.live.rig import Cluster
from treadle.client.submission import submit_request

LEASE_S = 8
SETTINGS = f"""
[manager]
allow_root = true
lease = "{LEASE_S}s"
margin = "2s"
[scheduler]
free_retries = 1000
grace = "1s"
"""
GPUS = '[[node.devices.listed]]\nkind = "gpu"\ncount = 2'
OUTAGES_S = (0.1, 0.5, 1, 2, 4, LEASE_S + 4)
LIVE_JOBS = 8

# Each attempt leaves marks as it runs, and holds its GPU's lock until its last process is gone.
TASK = """
me="$TREADLE_JOB.$TREADLE_TASK $TREADLE_ATTEMPT"
exec 9> "gpu.$TREADLE_NODE.${TREADLE_DEVICES##*=}"; flock -n 9 || echo "shared $me" >> marks
echo "started $me" >> marks
for tick in $(seq $0); do sleep 0.1; echo "ran $me" >> marks; done
echo "finished $me" >> marks
"""


def run(seed, fault_count, say=lambda text: None):
    """Returns the run's figures, and all that went wrong."""
    with Cluster(SETTINGS, namespaces=True, postgres=True) as cluster, ThreadPoolExecutor(1) as pool:
        cluster.start()
        cluster.add_nodes(["a", "b", "c"], GPUS)
        calm = Event()
        load = pool.submit(_keep_busy, cluster, random.Random(seed), calm)
        try:
            _strike(_faults(cluster), random.Random(seed), fault_count, say)
        finally:
            calm.set()
        return _judge(cluster, load.result())


def _faults(cluster):
    """For each part, the ways in which it can fail: a name, how to cause it, and how to end it."""

    def of_daemon(machine, daemon, start):
        send, network = partial(machine.send, daemon), cluster.network
        return [
            ("kill", partial(machine.stop, daemon, signal.SIGKILL), start),
            ("pause", partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT)),
            ("cut off", partial(network.cut, machine.name), partial(network.mend, machine.name)),
        ]

    database = cluster.postgres
    return {
        **{each.name: of_daemon(each, "manager", partial(cluster.start_manager, each)) for each in cluster.managers},
        **{name: of_daemon(node, "agent", partial(node.start, "agent")) for name, node in cluster.nodes.items()},
        "postgres": [
            ("kill", database.crash, database.start),
            ("pause", partial(database.send, signal.SIGSTOP), partial(database.send, signal.SIGCONT)),
        ],
    }


def _strike(faults, dice, count, say):
    """Faults overlap, but each part has one at a time. The seed alone fixes the schedule."""
    steps, sound_at_s, at_s = [], dict.fromkeys(faults, 0.0), 0.0
    for _ in range(count):
        at_s = max(at_s + dice.uniform(0.5, 3.5), min(sound_at_s.values()))
        part = dice.choice([part for part in faults if sound_at_s[part] <= at_s])
        (name, cause, end), outage_s = dice.choice(faults[part]), dice.choice(OUTAGES_S)
        sound_at_s[part] = at_s + outage_s + 0.1
        steps += [(at_s, f"{name} {part} for {outage_s} s", cause), (at_s + outage_s, "", end)]
    began = time.monotonic()
    for at_s, text, act in sorted(steps, key=lambda step: step[0]):
        time.sleep(max(0, began + at_s - time.monotonic()))
        if text:
            say(f"{at_s:6.1f}  {text}")
        act()


def _keep_busy(cluster, dice, calm):
    """Returns the number of tasks of each job that was acknowledged."""
    acknowledged, live = {}, []
    while not calm.is_set():
        if len(live) == LIVE_JOBS:
            cluster.client.wait(live.pop(0))
        tasks, ticks = dice.randint(1, 3), dice.choice((0, 2, 10, 30))
        size = {"gpus": 1, "cpus": 1, "memory": "100M"}
        request = submit_request(
            ["sh", "-c", TASK, ticks], tasks=tasks, gang=dice.random() < 0.2, chdir=cluster.work, **size
        )
        job = cluster.client.connection.call(request, patient=True)
        assert job.id not in acknowledged
        acknowledged[job.id] = tasks
        live.append(job)
    for job in live:
        cluster.client.wait(job)
    return acknowledged


def _judge(cluster, acknowledged):
    marks, latest, overlaps = Counter(), {}, []
    for kind, task, attempt in map(str.split, (cluster.work / "marks").read_text().splitlines()):
        marks[f"{kind} {task}"] += 1
        latest[task] = max(latest.get(task, 0), int(attempt))
        overlaps += [f"attempt {attempt} of {task} ran after the next had begun"] * (int(attempt) < latest[task])
    states = {job.id: job.state for job in cluster.client.jobs(limit=10_000)}
    tasks = [f"{job}.{task}" for job, count in acknowledged.items() for task in range(count)]
    wrongs = [
        *overlaps,
        *(mark for mark in marks if mark.startswith("shared")),
        *(f"task {task} never finished" for task in tasks if not marks[f"finished {task}"]),
        *(f"job {job} is {states.get(job, 'lost')}" for job in acknowledged if states.get(job) != "finished"),
        *(f"job {job} was never acknowledged" for job in states if job not in acknowledged),
        *cluster.faults_logged(),
    ]
    starts = sum(marks[f"started {task}"] for task in tasks)
    return {"jobs": len(acknowledged), "tasks": len(tasks), "restarts": starts - len(tasks)}, wrongs
