"""Writes a run of the oracle down as a ResourceManager would have, and predicts other runs from that alone."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from statistics import mean

from tests.oracle import harness, scenarios
from treadle import replay_trace

T0_MS = 1_700_000_000_000
CHANGES = {"fewer": 0.8, "same": 1.0, "more": 1.2}
_LOGGER = "org.apache.hadoop.yarn.server.resourcemanager."


def line(ms, logger, text):
    stamp = datetime.fromtimestamp((T0_MS + ms) // 1000, UTC)
    return f"{stamp:%Y-%m-%d %H:%M:%S},{ms % 1000:03} INFO {_LOGGER}{logger}: {text}\n"


def container_lines(id, granted_ms, ended_ms, size="memory:1024, vCores:1", host="n1", ending="COMPLETED"):
    moved = f"container_{id} Container Transitioned from"
    assigned = f"Assigned container container_{id} of capacity <{size}> on host {host}:8041, which has 1 containers"
    return [
        line(granted_ms, "rmcontainer.RMContainerImpl", f"{moved} NEW to ALLOCATED"),
        line(granted_ms, "scheduler.common.fica.FiCaSchedulerNode", assigned),
        line(ended_ms, "rmcontainer.RMContainerImpl", f"{moved} RUNNING to {ending}"),
    ]


def application_lines(id, submit_ms, finish_ms, user="ann", queue="root.a", type="MAPREDUCE", **more):
    fields = {"name": "job", "user": user, "queue": queue, "applicationType": type}
    fields |= {"submitTime": T0_MS + submit_ms, "finishTime": T0_MS + finish_ms, **more}
    summary = f"appId=application_{id}," + ",".join(f"{key}={value}" for key, value in fields.items())
    return [
        line(submit_ms, "rmapp.RMAppImpl", f"application_{id} State change from NEW to NEW_SAVING on event = START"),
        line(finish_ms, "RMAppManager$ApplicationSummary", summary),
    ]


def _finished(folder):
    """Each finished job with what was submitted, and its containers."""
    asked = {job["job.id"]: job for job in map(json.loads, (folder / "jobs.json").read_text().splitlines())}
    containers = defaultdict(list)
    for row in harness.read_table(folder / "hadoop/containers.csv"):
        containers[row["job_id"]].append(row)
    for number, job in enumerate(harness.read_table(folder / "hadoop/jobs.csv"), 1):
        if job["state"] == "finished":
            yield f"{T0_MS}_{number:04}", job | asked[job["job_id"]], containers[job["job_id"]]


def _seconds(containers):
    def total(column):
        return sum(int(row[column]) * (int(row["released_ms"]) - int(row["allocated_ms"])) for row in containers)

    return {"memorySeconds": total("memory_mib") // 1000, "vcoreSeconds": total("vcores") // 1000}


def as_log(folder):
    """It has no kinds of task, no asks, no preferred hosts and no true durations."""
    lines = []
    for id, job, containers in _finished(folder):
        submit_ms, label = int(job["submit_ms"]), job.get("job.label.expression", "")
        lines += application_lines(
            id,
            submit_ms,
            int(job["finish_ms"]),
            job["user"],
            job["queue"],
            applicationNodeLabel=label,
            **_seconds(containers),
        )
        if priority := job.get("job.priority"):
            accepted = (
                f"Priority '{priority}' is acceptable in queue : {job['queue']} for application: application_{id}"
            )
            lines.append(line(submit_ms, "scheduler.capacity.CapacityScheduler", accepted))
        attempt = serial = 0
        preferred = {task.get("container.host", "").rpartition("/")[2] for task in job["job.tasks"]}
        for row in containers:
            if row["kind"] == "map" and row["node"] in preferred and (folder / "capacity-scheduler.xml").exists():
                assigned = f"assignedContainer application attempt=appattempt_{id}_000001 queue=a type=NODE_LOCAL"
                lines.append(line(int(row["allocated_ms"]), "AbstractContainerAllocator", assigned))
            attempt, serial = (attempt + 1, 1) if row["kind"] == "am" else (attempt, serial + 1)
            size = f"memory:{row['memory_mib']}, vCores:{row['vcores']}"
            times_ms = int(row["allocated_ms"]), int(row["released_ms"])
            if serial == 1:
                master = f"Container: [ContainerId: container_{id}_{attempt:02}_000001, Resource: <{size}>]"
                lines.append(line(times_ms[0], "RMAppAttemptImpl", f"Storing attempt: MasterContainer: {master}"))
            ending = "COMPLETED" if row["outcome"] == "done" else "KILLED"
            lines += container_lines(f"{id}_{attempt:02}_{serial:06}", *times_ms, size, row["node"], ending)
    return "".join(sorted(lines, key=lambda text: text[:23]))


def as_sparse_log(folder):
    """With no task's size or host, as the Fair scheduler's is by default."""
    return "".join(text for text in as_log(folder).splitlines(keepends=True) if "Assigned container" not in text)


def as_reply(folder):
    """Of /ws/v1/cluster/apps, which has only totals."""
    moments = {"startedTime": "submit_ms", "launchTime": "start_ms", "finishedTime": "finish_ms"}
    apps = [
        {"id": f"application_{id}", "user": job["user"], "queue": job["queue"], "priority": job.get("job.priority", 0)}
        | {key: T0_MS + int(job[column]) for key, column in moments.items()}
        | _seconds(containers)
        for id, job, containers in _finished(folder)
    ]
    return json.dumps({"apps": {"app": apps}})


def resized(folder, change):
    """The same scenario with a part of its nodes taken away, or there twice."""
    racks = [json.loads(text) for text in (folder / "nodes.json").read_text().splitlines()]
    nodes = [(rack["rack"], node) for rack in racks for node in rack["nodes"]]
    twins = [(rack, node | {"node": f"{node['node']}b"}) for rack, node in nodes]
    kept = (nodes + twins)[: round(len(nodes) * CHANGES[change])]
    files = {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
    files["nodes.json"] = scenarios.json_lines({"rack": rack, "nodes": [node]} for rack, node in kept)
    return harness.save(folder / change, files)


def trial(root, family, seed, scale):
    """The folders of one scenario on fewer, the same and more nodes, not yet put to the oracle."""
    folder = harness.generate(root, family, seed, scale)
    return {change: resized(folder, change) for change in CHANGES}


def true_turnarounds_ms(folders):
    return {
        change: _mean_turnaround_ms(harness.read_table(each / "hadoop/jobs.csv")) for change, each in folders.items()
    }


def predicted_turnarounds_ms(folders, write=as_log, demand="auto"):
    record = folders["same"].parent / "record"
    record.write_text(write(folders["same"]))
    options = {"overrides": [f"replay.demand={demand}"], "mode": "yarn"}
    return {
        change: _mean_turnaround_ms(replay_trace(record, nodes=each / "nodes.json", conf=each, **options).jobs())
        for change, each in folders.items()
    }


def _mean_turnaround_ms(jobs):
    return mean(int(job["finish_ms"]) - int(job["submit_ms"]) for job in jobs if job["state"] == "finished")
