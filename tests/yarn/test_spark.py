"""PyPI's pyspark, as it comes. Each run is slow to start, so each tries several things."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.live.rig import until
from tests.yarn.hadoop import spark_submit
from tests.yarn.rig import job_of

pytestmark = [pytest.mark.usefixtures("jdk"), pytest.mark.timeout(900)]

STEPS = Path(__file__).parent / "spark/steps.py"
SUMS = [[rest, sum(range(rest, 1000, 3))] for rest in range(3)]


@contextmanager
def spark(yarn, folder, steps, *options, **settings):
    """Yields a function that has the job take its next step on so many executors, and returns where they were."""
    command, env = spark_submit(yarn.conf, STEPS, *options, **settings)
    taken = iter(range(steps))

    def step(executors):
        number = next(taken)
        (folder / "draft").write_text(str(executors))
        (folder / "draft").rename(folder / f"step-{number}")
        answer = folder / f"answer-{number}"
        while not (answer.exists() and answer.read_text()):
            with pytest.raises(subprocess.TimeoutExpired):
                driver.wait(0.1)
        assert json.loads(answer.read_text())["sums"] == SUMS
        return dict(json.loads(answer.read_text())["places"])

    driver = subprocess.Popen([*command, folder, str(steps)], env=env, start_new_session=True)
    try:
        yield step
        assert driver.wait(300) == 0
    finally:
        if driver.poll() is None:
            os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()


def the_application(yarn):
    (application,) = yarn.get("apps?states=RUNNING&applicationTypes=spark")["apps"]["app"]
    return application


def test_client_mode_with_gpus_outlives_an_executor_and_the_manager(yarn, tmp_path):
    discovery = tmp_path / "gpus.sh"
    discovery.write_text('#!/bin/sh\nprintf \'{"name": "gpu", "addresses": ["%s"]}\' "$GPUS"\n')
    discovery.chmod(0o755)
    gpus = {"executor_resource_gpu_amount": 1, "task_resource_gpu_amount": 1}
    with spark(yarn, tmp_path, 2, "--num-executors=2", executor_resource_gpu_discoveryScript=discovery, **gpus) as step:
        assert step(2) == {"left": "left-gpu", "right": "right-gpu"}
        application = the_application(yarn)
        job = job_of(application["id"])
        status, page = yarn.http("GET", application["trackingUrl"])
        assert status == 200 and "Spark Jobs" in page

        yarn.cluster.head.stop("manager", signal.SIGKILL)
        kill_executor(application["id"], "1")
        yarn.cluster.start()
        assert step(2) == {"left": "left-gpu", "right": "right-gpu"}
    assert yarn.client.wait(job).state == "finished"
    tasks = yarn.cluster.head.json("tasks", job)
    assert len(tasks) == 4 and [task["exit_code"] for task in tasks].count(137) == 1
    assert "Successfully registered with driver" in yarn.logs(job, "--task=2")


def test_cluster_mode_takes_executors_and_gives_them_back(yarn, tmp_path):
    dynamic = {"enabled": "true", "maxExecutors": 1, "executorIdleTimeout": "2s", "shuffleTracking_timeout": "1s"}
    settings = {f"dynamicAllocation_{name}": value for name, value in dynamic.items()}
    with spark(yarn, tmp_path, 2, "--deploy-mode=cluster", "--driver-memory=600m", **settings) as step:
        step(1)
        application = the_application(yarn)["id"]
        until(lambda: the_application(yarn)["runningContainers"] == 1, "the idle executor to be given back")
        step(1)
    assert yarn.get(f"apps/{application}")["app"]["finalStatus"] == "SUCCEEDED"
    assert yarn.client.wait(job_of(application)).tasks["done"] >= 2
    until(lambda: not [*yarn.cluster.folder.glob(f"*/yarn/applications/{application}")], "its folders to go")


def kill_executor(application, number):
    wanted = f"--executor-id {number} "
    for process in psutil.process_iter(["name", "cmdline"]):
        line = " ".join(process.info["cmdline"] or ())
        if process.info["name"] == "java" and wanted in line and f"--app-id {application}" in line:
            return process.kill()
    raise AssertionError("there is no such executor")
