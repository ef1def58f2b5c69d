"""YARN's own clients against Treadle, and against a real Hadoop 3.4.1, in one run on one machine.

    python benchmarks/yarn_clients.py [SPARK_RUNS] [ASKS]

Each has one manager and one node of 16 GiB and 16 CPUs, as two processes. Hadoop is at its defaults, except that it
does not check virtual memory, by which it kills Spark on Java 17. The two take turns, and figures are medians.

- Ask to running: from AMRMClient's ask until the container's command has made a file. The client calls every 10 ms.
- Spark: all of spark-submit, in client mode, for a shuffle on two executors.
- Memory: the resident size of both daemons and their helpers, after all that work.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.live.rig import Cluster, free_port, until
from tests.yarn.hadoop import Commands, Jvm, java, spark_submit
from tests.yarn.rig import Yarn

STEPS = Path(__file__).parents[1] / "tests/yarn/spark/steps.py"
BEAT_MS = 10


def start_treadle(stack):
    cluster = stack.enter_context(Cluster("[manager]\nallow_root = true")).start()
    node = cluster.add_node("node", resources="16G, 16 cpus")
    return Yarn(cluster).conf, [cluster.head.daemons["manager"], node.daemons["agent"]]


def start_hadoop(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hadoop-")))
    servers = [f"resourcemanager.{name}" for name in ("", "scheduler.", "admin.", "resource-tracker.", "webapp.")]
    servers += [f"nodemanager.{name}" for name in ("", "localizer.", "webapp.")]
    site = {f"{server}address": f"127.0.0.1:{free_port()}" for server in servers} | {
        "resourcemanager.connect.retry-interval.ms": 1000,  # these two matter only while it starts, or if it fails to
        "resourcemanager.connect.max-wait.ms": 60_000,
        "nodemanager.resource.memory-mb": 16_384,
        "nodemanager.resource.cpu-vcores": 16,
        "nodemanager.local-dirs": folder / "local",
        "nodemanager.log-dirs": folder / "logs",
        "nodemanager.vmem-check-enabled": "false",
        "node-attribute.fs-store.root-dir": f"file://{folder}/attributes",
    }
    conf = folder / "conf"
    conf.mkdir()
    write_xml(conf / "yarn-site.xml", "yarn.", site)
    queues = {"root.queues": "default", "root.default.capacity": 100}
    write_xml(conf / "capacity-scheduler.xml", "yarn.scheduler.capacity.", queues)
    env = {"JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1]), "PATH": os.environ["PATH"]}
    daemons = []
    for name in ("resourcemanager.ResourceManager", "nodemanager.NodeManager"):
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        command = java(conf, f"org.apache.hadoop.yarn.server.{name}", flags=())
        daemons.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, env=env)))
        stack.callback(daemons[-1].terminate)
    with Commands(java(conf, "Commands"), folder / "commands.log") as yarn:
        until(lambda: "RUNNING" in yarn("node", "-list"), "Hadoop's node")
    return conf, daemons


def write_xml(path, prefix, values):
    lines = [
        f"<property><name>{prefix}{name}</name><value>{value}</value></property>" for name, value in values.items()
    ]
    path.write_text("\n".join(["<configuration>", *lines, "</configuration>"]))


def ask_to_running_ms(conf, scratch, asks):
    with Jvm(java(conf, "Master"), scratch / "master.log") as master:
        master("begin", "default", "")
        samples = []
        for number in range(asks + 1):
            time.sleep(random.random())  # so that an ask may come anywhere between a node's heartbeats
            samples.append(float(master("time", scratch / f"ran-{number}", BEAT_MS)))
        master("finish", "SUCCEEDED")
    return samples[1:]  # the first loads the client's classes


def spark_s(conf, scratch):
    (scratch / "step-0").write_text("1")
    command, env = spark_submit(conf, STEPS, "--num-executors=2")
    began = time.monotonic()
    done = subprocess.run([*command, scratch, "1"], env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Spark failed with {conf}:\n{done.stderr}")
    return [time.monotonic() - began]


def resident_mib(daemons):
    processes = [psutil.Process(daemon.pid) for daemon in daemons]
    family = [each for process in processes for each in (process, *process.children(recursive=True))]
    return [sum(each.memory_info().rss for each in family) / 2**20]


def main(spark_runs=3, asks=20):
    with ExitStack() as stack:
        systems = {"Treadle": start_treadle(stack), "Hadoop": start_hadoop(stack)}

        def compare(title, measure, rounds=1):
            samples = {name: [] for name in systems}
            for name in [*systems] * rounds:
                samples[name] += measure(*systems[name], Path(stack.enter_context(tempfile.TemporaryDirectory())))
            ours, theirs = map(statistics.median, samples.values())
            ranges = (f"{min(each):,.1f} to {max(each):,.1f}" for each in samples.values())
            print(f"{title:<20}{ours:>9,.1f}{theirs:>9,.1f}{ours / theirs:>7.2f}   {'; '.join(ranges)}", flush=True)

        print(f"{'':<20}{'Treadle':>9}{'Hadoop':>9}{'Ratio':>7}   Ranges")
        compare("Ask to running, ms", lambda conf, _, scratch: ask_to_running_ms(conf, scratch, asks))
        compare("Spark job, s", lambda conf, _, scratch: spark_s(conf, scratch), spark_runs)
        time.sleep(5)  # for the last containers to go
        compare("Daemons, MiB", lambda _, daemons, __: resident_mib(daemons))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
