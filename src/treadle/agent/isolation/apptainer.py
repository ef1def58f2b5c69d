"""Runs a task in a .sif file, through Apptainer.

Apptainer is a plain child of the task's wrapper, and passes on the /dev that it finds. So the task's limits, devices
and /dev/shm come about as they do on the host.
"""

import os
from collections.abc import Collection, Iterable, Mapping

from treadle.agent.folder import LaunchRecord
from treadle.agent.isolation.process_tree import MARK
from treadle.model.runtime import VolumeMount

_ITS_OWN = ("APPTAINER", "SINGULARITY")
_PASSED = "APPTAINERENV_"


def engine(
    program: str, image: str, record: LaunchRecord, mounts: Iterable[VolumeMount], *, nvidia: bool
) -> tuple[str, ...]:
    words = [program, "--quiet", "exec", "--cleanenv", "--no-eval"]
    words += ["--nv"] if nvidia else []
    words += ["--userns"] if record.confinement else []  # under bubblewrap, a setuid program gains nothing
    words += [f"--bind={each.source}:{each.container_path}:{'ro' if each.read_only else 'rw'}" for each in mounts]
    return (*words, image)


def command(record: LaunchRecord, mark: str) -> list[str]:
    """The mark is set inside, so that signals for the task spare Apptainer and the process that serves its files."""
    return [*record.engine, "/bin/sh", "-c", f'export {MARK}={mark}; exec "$@"', "treadle"]


def engine_env(record: LaunchRecord, env: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """`passed` names those that the task is to see. The job's own APPTAINERENV_ ones win, except over its devices'."""
    inside = {_PASSED + name: env[name] for name in passed if not name.startswith(_ITS_OWN)}
    devices = {_PASSED + name: value for name, value in record.env.items()}
    binds = (os.path.dirname(env["TREADLE_WORK"]), env.get("APPTAINER_BIND"))  # the first also has any script
    path = f"{env['PATH']}:{os.path.dirname(record.engine[0])}"  # conda puts its helpers beside it
    return {**inside, **env, **devices, "APPTAINER_BIND": ",".join(filter(None, binds)), "PATH": path}
