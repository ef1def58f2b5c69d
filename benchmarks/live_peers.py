"""Treadle beside Slurm and HyperQueue, on one node of 16 slots:  python -m benchmarks.live_peers --help"""

import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import psutil

from tests.live.rig import TREADLE, Cluster, Private
from treadle.agent.relay_starter import LINGER_S

SLOTS = 16
IDLE_S = 10
STAMP = ["date", "+%s%N"]
SLURM_CONF = """
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MinJobAge=5
SlurmctldDebug=error
SlurmdDebug=error
Epilog=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=main Nodes=ALL Default=YES State=UP
"""
START_UP, RATE = "nothing to a finished job, s", "tasks a second"
COMMAND, PYTHON = "command to start, ms", "Python to start, ms"
MEMORY, WAKES = "idle memory, MiB", "idle wakes a second"


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def latency_ms(stamp):
    """From just before the submission until the time that the job itself reads."""
    samples = []
    for _ in range(15):
        time.sleep(random.uniform(0.1, 0.3))
        began_ns = time.time_ns()
        samples.append((int(stamp()) - began_ns) / 1e6)
    return median(samples)


def idling(daemons):
    def wakes(processes):
        return sum(
            psutil.Process(thread.id).num_ctx_switches().voluntary for each in processes for thread in each.threads()
        )

    time.sleep(LINGER_S + 1)  # for which the starter of relays stays after a launch
    processes = [each for daemon in daemons for each in (daemon, *daemon.children(recursive=True))]
    before = wakes(processes)
    time.sleep(IDLE_S)
    memory_mib = sum(each.memory_info().rss for each in processes) / 2**20
    return {MEMORY: memory_mib, WAKES: (wakes(processes) - before) / IDLE_S}


def poll(done, pause_s=0.005):
    while not done():
        time.sleep(pause_s)


def treadle(folder, tasks, isolation):
    """A manager, and an agent that joins it over TLS. Every change is on disk before it is acted on."""
    began = time.perf_counter()
    with Cluster("[manager]\nallow_root = true") as cluster:
        client = cluster.start().client
        node = cluster.add_node("n", f'isolation = "{isolation}"', resources=f"{SLOTS}G, {SLOTS} cpus", wait=False)

        def finish(command, **options):
            job = client.wait(client.submit(command, **options))
            assert job.state == "finished", job.message
            return job

        finish(["/bin/true"])
        figures = {START_UP: time.perf_counter() - began}
        assert (isolation == "none") != client.nodes()[0].isolation.startswith("cgroup")
        figures |= idling(
            [psutil.Process(each.pid) for each in (cluster.head.daemons["manager"], node.daemons["agent"])]
        )
        figures[PYTHON] = latency_ms(lambda: client.logs(finish(STAMP)))
        run = [*TREADLE, "run", *STAMP]
        figures[COMMAND] = latency_ms(
            lambda: subprocess.check_output(run, env=cluster.head.env, stdin=subprocess.DEVNULL)
        )
        return figures | {RATE: tasks / seconds(lambda: finish(["/bin/true"], tasks=tasks))}


def treadle_private(folder, tasks):
    machine = Private(folder / "home", folder)
    try:
        figures = {START_UP: seconds(lambda: machine.treadle("run", "/bin/true"))}
        return figures | idling([psutil.Process(machine.pid())])
    finally:
        machine.close()


def slurm(folder, tasks):
    """As tuned as we know how, and with no cgroups. It is slow enough to be given a quarter of the tasks."""
    subprocess.run(["umount", "--lazy", "/sys/fs/cgroup"], check=True)  # in this mount namespace only
    folder.chmod(0o755)
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, slots=SLOTS))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"socket": "munge.sock", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    munge = ["munged", "--foreground", "--num-threads=10", *(f"--{key}={folder / name}" for key, name in files.items())]

    def say(*words):
        return subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=folder).stdout

    def array():
        assert say("sbatch", f"--array=1-{tasks // 4}", "--output=/dev/null", "--wrap=/bin/true")
        poll(lambda: not say("squeue", "--noheader"), 0.2)

    began = time.perf_counter()
    daemons = [psutil.Popen(munge, stderr=subprocess.DEVNULL)]  # all end with this namespace
    poll((folder / "munge.sock").exists)
    daemons += [psutil.Popen([name, "-D"], stderr=subprocess.DEVNULL) for name in ("slurmctld", "slurmd")]
    poll(lambda: "idle" in say("sinfo", "--noheader"))
    assert say("srun", *STAMP)
    figures = {START_UP: time.perf_counter() - began} | idling(daemons)
    return figures | {COMMAND: latency_ms(lambda: say("srun", *STAMP)), RATE: tasks // 4 / seconds(array)}


def hyperqueue(folder, tasks):
    """Its server and worker run in this process. It stores nothing, isolates nothing and here keeps no output."""
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def finish(command, count=1, stdout=None):
        job = Job(default_workdir=str(folder))
        for _ in range(count):
            job.program(command, stdout=stdout and str(stdout), stderr=None)
        submitted = client.submit(job)

        def ended():  # its own wait looks only once a second
            with suppress(Exception):
                client.forget(submitted)
                return True
            return False

        poll(ended, 0.025)
        return stdout and stdout.read_text()

    with LocalCluster(server_dir=str(folder), worker_config=WorkerConfig(cores=SLOTS)) as cluster:
        client = cluster.client()
        finish(["/bin/true"])
        figures = {PYTHON: latency_ms(lambda: finish(STAMP, stdout=folder / "stamp"))}
        return figures | {RATE: tasks / seconds(lambda: finish(["/bin/true"], tasks))}


def bare_spawning(folder, tasks):
    """The most that Python can start on this machine: `posix_spawn` and `wait`, with as many at once."""

    def spawn_all():
        for number in range(tasks + SLOTS):
            if number >= SLOTS:
                os.wait()
            if number < tasks:
                os.posix_spawn("/bin/true", ["true"], os.environ)

    return {RATE: tasks / seconds(spawn_all)}


SYSTEMS = {
    "treadle-cgroups": lambda folder, tasks: treadle(folder, tasks, "auto"),
    "treadle-bare": lambda folder, tasks: treadle(folder, tasks, "none"),
    "treadle-private": treadle_private,
    "slurm": slurm,
    "hyperqueue": hyperqueue,
    "spawning": bare_spawning,
}
COMPARISONS = (
    (RATE, "treadle-cgroups", "spawning"),
    (RATE, "treadle-bare", "hyperqueue"),
    (RATE, "treadle-cgroups", "slurm"),
    (PYTHON, "treadle-bare", "hyperqueue"),
    (COMMAND, "treadle-cgroups", "slurm"),
    (START_UP, "treadle-cgroups", "slurm"),
    (START_UP, "treadle-private", "slurm"),
)


def in_namespaces(system, tasks):
    """Each system gets a network of loopback alone, and leaves no process behind."""
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    set_up = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && "$@"; exit $?'
    command = [sys.executable, "-m", "benchmarks.live_peers", "--inside", f"--tasks={tasks}", system]
    return json.loads(subprocess.check_output([*unshare, "sh", "-c", set_up, "sh", *command]).splitlines()[-1])


@click.command()
@click.argument("systems", nargs=-1, type=click.Choice(SYSTEMS))
@click.option("--rounds", default=3, show_default=True, help="Fresh starts of each system, in turn.")
@click.option("--tasks", default=2000, show_default=True, help="In the array of /bin/true.")
@click.option("--inside", is_flag=True, hidden=True)
def main(systems, rounds, tasks, inside):
    """Needs root, Debian's slurmctld, slurmd, slurm-client and munge, and `pip install hyperqueue`."""
    if inside:
        with TemporaryDirectory() as folder:
            return print(json.dumps(SYSTEMS[systems[0]](Path(folder), tasks)))
    samples = defaultdict(list)
    for _ in range(rounds):
        for system in systems or SYSTEMS:
            for figure, value in in_namespaces(system, tasks).items():
                samples[figure, system].append(value)
    for (figure, system), values in sorted(samples.items()):
        print(f"{figure:30}{system:17}{median(values):9.2f}  ({min(values):.2f} to {max(values):.2f})")
    for figure, ours, theirs in COMPARISONS:
        if samples[figure, ours] and samples[figure, theirs]:
            print(
                f"{figure}: {ours} / {theirs} = {median(samples[figure, ours]) / median(samples[figure, theirs]):.2f}"
            )
    return None


if __name__ == "__main__":
    main()
