"""What Docker is asked to do. No daemon runs here: a script answers for it."""

import asyncio
import os

import pytest

from treadle.agent.accounts import UnixAccount
from treadle.agent.folder import LaunchRecord
from treadle.agent.isolation import images
from treadle.agent.isolation.bubblewrap import Volumes
from treadle.model.errors import Refused
from treadle.model.resources import Resources
from treadle.model.runtime import RuntimeSpec
from treadle.model.settings.node import ImageSettings
from treadle.protocol.agent import Attempt, Launch
from treadle.protocol.program import Program

GPUS = ("nvidia.com/gpu=GPU-0", "nvidia.com/gpu=GPU-1")


@pytest.fixture
def command(tmp_path):
    def make(spec, *, cdi="", runtimes="runc", **fields):
        docker = tmp_path / "docker"
        docker.write_text(f'#!/bin/sh\ncase "$*" in *CDISpecDirs*) echo {cdi};; *Runtimes*) echo {runtimes};; esac')
        docker.chmod(0o755)
        launch = Launch(Attempt("1", 0, 0), 1, "ann", Program(("true",), image="box"), Resources(256, 2000))
        record = LaunchRecord(launch, UnixAccount(os.geteuid(), os.getegid()), "mark", dict(spec.env), spec, **fields)
        record = asyncio.run(images.prepare(record, ImageSettings(str(docker)), Volumes(docker.parent)))
        assert not record.warning
        return images.run_command(record, record.env, ["/work"], limit_cpu=True), record.env

    return make


def test_a_task_has_a_home_a_user_and_its_limits(command):
    words, _ = command(RuntimeSpec(), cpus=(2, 3), max_processes=99, shm="/own")
    wanted = {"--env=HOME=/work", "--env=USER=ann", "--cpuset-cpus=2,3", "--pids-limit=99", "--volume=/own:/dev/shm:rw"}
    assert wanted <= set(words)


def gpu_options(words):
    return [word for word in words if word.startswith(("--gpus", "--runtime", "--device=nvidia"))]


def test_gpus_come_through_cdi_only_where_docker_has_it(command):
    spec = RuntimeSpec(env={"NVIDIA_VISIBLE_DEVICES": "void"}, cdi_devices=GPUS)
    assert gpu_options(command(spec, cdi="cdi")[0]) == [f"--device={name}" for name in GPUS]
    words, env = command(spec)
    assert (gpu_options(words), env) == (['--gpus="device=GPU-0,GPU-1"'], {"NVIDIA_VISIBLE_DEVICES": "GPU-0,GPU-1"})
    with pytest.raises(Refused, match="Docker has it off"):
        command(RuntimeSpec(cdi_devices=("acme.example/fpga=0",)))


def test_gpus_need_no_nvidia_runtime(command):
    spec = RuntimeSpec("nvidia", {"NVIDIA_VISIBLE_DEVICES": "GPU-1"})
    assert gpu_options(command(spec, runtimes="runc nvidia")[0]) == ["--runtime=nvidia"]
    assert gpu_options(command(spec)[0]) == ['--gpus="device=GPU-1"']
    assert gpu_options(command(RuntimeSpec(env={"NVIDIA_VISIBLE_DEVICES": "void"}))[0]) == []
