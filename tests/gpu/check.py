"""Tries Treadle on this machine's NVIDIA GPUs, under each isolation that it allows, or those named as arguments.

It starts a manager and an agent of its own, on loopback. It uses only free GPUs, and changes no setting of any.
"""

import csv
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from treadle import Client, TreadleError
from treadle.agent.isolation.choice import KINDS, probe_isolation
from treadle.client.homes import in_cluster

TREADLE = (sys.executable, "-m", "treadle")
PROBE = (sys.executable, str(Path(__file__).with_name("probe.py")))
PATIENCE_S = 60
SETTINGS = """
manager.listen = "127.0.0.1:{port}"
manager.allow_root = true
manager.lease = "10s"  # use is reported five times in a lease
node.isolation = "{kind}"
node.sample_interval = "200ms"
node.devices.interval = "200ms"
"""
TASK = {"cpus": 0.1, "memory": "1G"}
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def expect(holds, complaint):
    if not holds:
        raise Failed(complaint)


def until(condition, what):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        expect(time.monotonic() < deadline_s, f"waited {PATIENCE_S} s in vain for {what}")
        time.sleep(0.1)
    return value


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    expect(not done.returncode, f"{' '.join(command)}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def listed():
    return [each for each in json.loads(output(*TREADLE, "devices", "--json")) if each["kind"] == "nvidia.com/gpu"]


def discovery_agrees_with_nvidia_smi():
    query = "--query-gpu=uuid,index,name,pci.bus_id,memory.total,mig.mode.current"
    rows = csv.reader(output("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines(), skipinitialspace=True)
    wholes = {uuid: facts for uuid, *facts, mig in rows if mig != "Enabled"}
    theirs = {*wholes, *re.findall(r"UUID: (MIG-[\w-]+)", output("nvidia-smi", "-L"))}
    ours = {gpu["id"]: gpu for gpu in listed()}
    some = "CUDA_VISIBLE_DEVICES" in os.environ
    expect(ours and (set(ours) <= theirs if some else set(ours) == theirs), f"found {[*ours]}, not {sorted(theirs)}")
    for uuid, gpu in ours.items():
        expect(gpu["healthy"], f"{uuid} is unhealthy: {gpu['status']}")
        if uuid in wholes:
            index, name, bus, memory_mib = wholes[uuid]
            want = (index, name, bus.lower()[-12:], memory_mib if memory_mib.isdigit() else str(gpu["memory_mib"]))
            got = (gpu["attributes"]["index"], gpu["model"], gpu["bus_id"], str(gpu["memory_mib"]))
            expect(got == want, f"{uuid} is {got}, not {want}")


class Trial:
    """The checks under one manager."""

    def __init__(self, client, folder, filters):
        self.client, self.folder, self.filters = client, folder, filters
        until(client.nodes, "the agent")

    def gpus(self, state):
        return [gpu for gpu in self.client.nodes()[0].devices if gpu.kind == "nvidia.com/gpu" and gpu.state() == state]

    def free_gpus(self):
        return until(lambda: self.gpus("free"), "a GPU that nobody else uses")

    def submit(self, *command, gpus=0):
        return self.client.submit(command, **TASK, **({"gpus": gpus} if gpus else {}))

    def seen_by(self, job):
        def line():
            ended = self.client.job(job).state not in ("waiting", "running")
            found = re.search(r"^{.*}\n", text := self.client.logs(job), re.MULTILINE)
            expect(found or not ended, f"job {job.id} ended with: {text}")
            return found

        return json.loads(until(line, f"job {job.id} to call CUDA")[0])

    @contextmanager
    def signals(self):
        """A folder for probes, which stop when it goes. Then their GPUs must come free."""
        count = len(self.free_gpus())
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)
        until(lambda: len(self.gpus("free")) >= count, "the GPUs to be free again")

    def each_task_computes_on_the_gpu_that_it_was_granted(self):
        with self.signals() as folder:
            (folder / "rest").touch()
            for job in [self.submit(*PROBE, folder, gpus=1) for _ in self.free_gpus()]:
                seen = self.seen_by(job)
                kind, _, uuid = seen["TREADLE_DEVICES"].removeprefix("nvidia.com/gpu=").partition("-")
                expect(seen.get("uuids") == [uuid] and seen["right"], f"a task saw {seen}")
                sure = self.filters or not any(gpu["id"].startswith("MIG") for gpu in listed())
                expect(seen["CUDA_VISIBLE_DEVICES"].isdigit() or kind == "MIG" or not sure, f"no index in {seen}")

    def cuda_fails_in_a_task_with_no_gpu(self):
        seen = self.seen_by(self.submit(*PROBE))
        expect(seen.get("code") == NO_DEVICE, f"it saw {seen}")

    def cuda_fails_there_even_without_the_variable(self):
        if not self.filters:
            raise Skipped("this isolation only advises")
        seen = self.seen_by(self.submit("env", "-u", "CUDA_VISIBLE_DEVICES", *PROBE))
        expect(seen.get("failed") == "cuInit", f"it saw {seen}")

    def use_and_idleness_are_measured(self):
        if any(gpu.id.startswith("MIG") for gpu in self.free_gpus()):
            raise Skipped("NVML does not say how busy a MIG slice is")
        with self.signals() as folder:
            job = self.submit(*PROBE, folder, gpus=1)
            expect(self.seen_by(job).get("right"), "the task could not compute")
            until(lambda: (self.client.runs(job)[0].usage.gpu_percent or 0) > 10, "its use to show")
            (folder / "rest").touch()
            until(lambda: self.client.runs(job)[0].usage.gpu_idle_ms > 1000, "its idleness to show")

    def a_gpu_that_an_outsider_uses_is_not_granted(self):
        free = self.free_gpus()
        env = os.environ | {"CUDA_VISIBLE_DEVICES": free[0].id}
        with self.signals() as folder:
            (folder / "rest").touch()
            with subprocess.Popen([*PROBE, folder], env=env, stdout=subprocess.DEVNULL):
                try:
                    until(lambda: free[0].id in [gpu.id for gpu in self.gpus("busy")], "the outsider to show")
                    job = self.submit("true", gpus=len(free))
                    self.client.wait(self.submit("true"), PATIENCE_S)  # so the scheduler has had its chance
                    expect(self.client.job(job).state == "waiting", "a job got the outsider's GPU")
                finally:
                    (folder / "stop").touch()
            expect(self.client.wait(job, PATIENCE_S).exit_code == 0, "the job failed once the outsider had gone")

    CHECKS = (
        each_task_computes_on_the_gpu_that_it_was_granted,
        cuda_fails_in_a_task_with_no_gpu,
        cuda_fails_there_even_without_the_variable,
        use_and_idleness_are_measured,
        a_gpu_that_an_outsider_uses_is_not_granted,
    )


def passes(where, check, *arguments):
    verdict, detail = "ok", ""
    try:
        check(*arguments)
    except Skipped as reason:
        verdict, detail = "skip", f": {reason}"
    except (Failed, TreadleError, TimeoutError, subprocess.TimeoutExpired) as error:
        verdict, detail = "FAIL", f": {error}"
    print(f"{verdict:5}{where:11}{check.__name__.replace('_', ' ')}{detail}", flush=True)
    return verdict != "FAIL"


@contextmanager
def daemon(name, home):
    with (home / f"{name}.log").open("w") as log, subprocess.Popen([*TREADLE, name], stdout=log, stderr=log) as process:
        try:
            until(lambda: process.poll() is not None or in_cluster(home), "the manager")
            yield
        except (Failed, TreadleError) as error:
            raise Failed(f"{error}\nThe {name} said: {Path(log.name).read_text()}") from None
        finally:
            process.terminate()


def try_isolation(kind, home):
    home.mkdir()
    try:
        with closing(probe_isolation(kind, home)) as isolation:
            filters = "devices" in isolation.enforces and not Path("/dev/dxg").exists()
    except TreadleError as error:
        print(f"skip {kind:11}{error}")
        return []
    with socket.create_server(("127.0.0.1", 0)) as spare:
        (home / "treadle.toml").write_text(SETTINGS.format(kind=kind, port=spare.getsockname()[1]))
    os.environ["TREADLE_HOME"] = str(home)
    with daemon("manager", home), daemon("agent", home), Client() as client:
        trial = Trial(client, home.parent, filters)
        try:
            return [passes(kind, check, trial) for check in Trial.CHECKS]
        finally:
            for job in client.jobs(states=("waiting", "running")):
                client.kill(job)
                client.wait(job, PATIENCE_S)


def main(kinds):
    with tempfile.TemporaryDirectory(prefix="treadle-gpu-") as folder:
        for name in ("TREADLE_MANAGER", "TREADLE_CONF", "TREADLE_JOIN"):
            os.environ.pop(name, None)
        os.environ.update(TREADLE_HOME=f"{folder}/empty", XDG_CONFIG_HOME=folder)
        print(output("nvidia-smi", "-L"), end="", flush=True)
        results = [passes("", discovery_agrees_with_nvidia_smi)]
        for kind in kinds if all(results) else ():
            results += try_isolation(kind, Path(folder, kind))
    expect(all(results), f"{results.count(False)} of {len(results)} checks failed")
    print("No check failed.")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or KINDS)
    except (Failed, TreadleError, FileNotFoundError) as error:
        sys.exit(f"test-gpu: {error}")
