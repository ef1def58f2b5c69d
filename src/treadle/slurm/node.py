"""The agent's side of a batch job: gives its script Slurm's commands, and the variables that follow from its grant."""

import os
import re
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from treadle.agent.accounts import UnixAccount
from treadle.model.hostlist import compress, repeats
from treadle.protocol.agent import Launch
from treadle.protocol.batch import CLUSTER_NAME, BatchLaunch
from treadle.slurm.install import AFTER_LOGIN, write_after_login, write_commands, write_step_daemon
from treadle.slurm.values import task_slots

_LOGIN_BASH = re.compile(rb"#!.*\bbash[ \t](.*[ \t])?(--login|-[a-zA-Z]*l)")


class BatchAgentExtension:
    """An extension of the agent whose home is `home`."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._commands = home / "slurm"
        self._written = False  # by this agent, whose Python they are to run

    async def receive(self, body: bytes) -> bytes:
        return b""

    def prepare(self, launch: Launch, account: UnixAccount) -> Launch:
        if not self._written:
            self._commands.mkdir(exist_ok=True)
            self._commands.chmod(0o755)
            write_commands(self._commands)
            write_step_daemon(self._commands)
            write_after_login(self._commands)
            self._written = True
        own = _variables(launch, account, msgpack.decode(launch.extension_data, type=BatchLaunch))
        program = launch.program
        if not program.image:
            folders = [each for each in os.get_exec_path(program.env) if each != str(self._commands)]
            reaching = {"PATH": os.pathsep.join([str(self._commands), *folders]), "TREADLE_HOME": str(self._home)}
            if _LOGIN_BASH.match(program.script or b""):
                reaching |= {"BASH_ENV": str(self._commands / AFTER_LOGIN)}
                reaching |= {"TREADLE_BASH_ENV": program.env.get("BASH_ENV", "")}
            program = replace(program, env=program.env | reaching)
        return replace(launch, program=program, env=launch.env | own, extension_data=b"")


def _variables(launch: Launch, account: UnixAccount, batch: BatchLaunch) -> dict[str, str]:
    job, node, attempt = launch.attempt.job, launch.attempt.task, launch.attempt.number
    values: dict[str, object] = {
        **dict.fromkeys(("JOB_ID", "JOBID"), job),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), compress(batch.nodes)),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(batch.nodes)),
        "JOB_NAME": batch.name,
        "JOB_USER": launch.user,
        "JOB_UID": account.uid,
        "JOB_GID": account.gid,
        "JOB_PARTITION": batch.partition,
        "CLUSTER_NAME": CLUSTER_NAME,
        "TASKS_PER_NODE": repeats(task_slots(batch.tasks_per_node, batch.cpus_per_node, launch.program.env)),
        "JOB_CPUS_PER_NODE": repeats(batch.cpus_per_node),
        "CPUS_ON_NODE": batch.cpus_per_node[node],
        "NODEID": node,
        **dict.fromkeys(("PROCID", "LOCALID", "GTIDS"), 0),
    }
    if attempt:
        values["RESTART_COUNT"] = attempt
    if batch.project:
        values["JOB_ACCOUNT"] = batch.project
    if batch.array:
        values |= dict(zip(("ARRAY_JOB_ID", "ARRAY_TASK_ID"), batch.array, strict=True))
    if batch.gpu_indexes:
        values |= {"GPUS_ON_NODE": len(batch.gpu_indexes), "JOB_GPUS": ",".join(map(str, batch.gpu_indexes))}
    return {"SLURMD_NODENAME": batch.nodes[node]} | {f"SLURM_{name}": str(value) for name, value in values.items()}
