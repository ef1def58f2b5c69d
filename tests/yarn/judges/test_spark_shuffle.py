"""Spark's own external shuffle service, set up as the manual says."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.live.rig import BOB, Cluster, free_port, until
from tests.yarn.hadoop import QUICK_START, spark_home, spark_submit
from tests.yarn.rig import Yarn, job_of

JOB = Path(__file__).with_name("shuffle_outlives_executor.py")
SUMS = [[rest, sum(range(rest, 1000, 3))] for rest in range(3)]


def test_an_executor_leaves_while_its_shuffle_files_are_still_needed(jdk, needs, tmp_path):
    needs(os.geteuid() == 0, "root")
    port = free_port()
    with Cluster("[manager]\nallow_root = true") as cluster:
        jars = shutil.copytree(spark_home() / "jars", cluster.folder / "jars")  # where the service's user can read
        service = f"SPARK_LOCAL_DIRS=$LOCAL_DIRS exec java {QUICK_START} -cp '{jars}/*' -Dspark.local.dir=."
        service += f" -Dspark.shuffle.service.port={port} org.apache.spark.deploy.ExternalShuffleService"
        settings = f'aux_user = "{BOB}"\n[node.aux_services]\nspark_shuffle = ["sh", "-c", "{service}"]'
        node = cluster.start().add_node("node", f'address = "127.0.0.1"\n{settings}')
        yarn = Yarn(cluster)
        dynamic = {
            "enabled": "true",
            "maxExecutors": 1,
            "executorIdleTimeout": "2s",
            "shuffleTracking_enabled": "false",
        }
        options = {f"dynamicAllocation_{name}": value for name, value in dynamic.items()}
        command, env = spark_submit(
            yarn.conf, JOB, shuffle_service_enabled="true", shuffle_service_port=port, **options
        )
        driver = subprocess.Popen([*command, tmp_path], env=env, start_new_session=True)
        try:
            while not (tmp_path / "shuffled").exists():
                with pytest.raises(subprocess.TimeoutExpired):
                    driver.wait(0.1)
            application = yarn.latest_application()
            until(lambda: yarn.get(f"apps/{application}")["app"]["runningContainers"] == 1, "the executor to leave")
            node.stop("agent")  # and the service with it, which must remember the executor
            node.start("agent")
            (tmp_path / "go").touch()
            assert driver.wait(600) == 0
        finally:
            if driver.poll() is None:
                os.killpg(driver.pid, signal.SIGKILL)
                driver.wait()
        assert json.loads((tmp_path / "result").read_text()) == [SUMS, SUMS, 1000]  # no map ran twice
        assert yarn.client.wait(job_of(application)).tasks["done"] >= 2
        assert not cluster.faults_logged()
