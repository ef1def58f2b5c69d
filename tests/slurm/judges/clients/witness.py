"""What the programs in this folder share. Each uses one client as its users do, and reports what happened."""

import json
import os
import socket
import time
from pathlib import Path

LOGIN = "127.0.0.10"  # given to each client that would otherwise search the network for its own address


def place(**more):
    """Where this process runs. Each node has a host name of its own."""
    variables = {"job": "SLURM_JOB_ID", "step": "SLURM_STEP_ID", "gpus": "CUDA_VISIBLE_DEVICES"}
    return {"host": socket.gethostname()} | {key: os.environ.get(name) for key, name in variables.items()} | more


def report(name="report", **facts):
    Path(f"{name}.part").write_text(json.dumps(facts))
    Path(f"{name}.part").rename(f"{name}.json")


def until(condition):
    """The test that started this program limits the wait."""
    while not (value := condition()):
        time.sleep(0.3)
    return value


if __name__ == "__main__":
    print(json.dumps(place()))
