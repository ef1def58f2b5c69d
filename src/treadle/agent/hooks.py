"""The prolog and the epilog: the admin's commands that run before and after each container of this node."""

import logging
import os
from collections.abc import Callable

from treadle.agent.folder import Folder, LaunchRecord
from treadle.agent.health import LONGEST_REASON, AdminCommand
from treadle.model.errors import Refused
from treadle.model.nodes import NodeSpec
from treadle.model.resources import GPU, resource_name
from treadle.model.settings.node import NodeSettings

log = logging.getLogger("treadle.agent")


class Hooks:
    """After either has failed, the node starts nothing until it has been drained and resumed."""

    def __init__(
        self, settings: NodeSettings, node: Callable[[], NodeSpec], report_unfit: Callable[[str], None]
    ) -> None:
        self._commands = {
            name: AdminCommand(hook.command, hook.timeout_ms, f"node.{name}.command")
            for name, hook in (("prolog", settings.prolog), ("epilog", settings.epilog))
            if hook.command
        }
        self._node = node
        self._report_unfit = report_unfit
        self._failure = ""

    def reset(self) -> None:
        self._failure = ""

    def require_sound(self) -> None:
        """Refuses a launch that the manager sent before it heard of a failure."""
        if self._failure:
            raise Refused(f"could not start: on its node, {self._failure}")

    async def prolog(self, record: LaunchRecord) -> None:
        """Raises Refused if it fails, so that the task is tried elsewhere."""
        if "prolog" in self._commands and (failure := await self._run("prolog", record)):
            self._fail(failure)
            self.require_sound()

    async def epilog(self, record: LaunchRecord, folder: Folder) -> None:
        """Leaves the task's outcome as it is. An agent that adopts the task repeats it only if it was cut off."""
        if "epilog" in self._commands:
            if (failure := folder.lines().get("epilog")) is None:
                folder.note("epilog", failure := await self._run("epilog", record))
            if failure:
                self._fail(failure)

    async def _run(self, name: str, record: LaunchRecord) -> str:
        failure, lines = await self._commands[name].run({**os.environ, **self._variables(name, record)})
        if not failure:
            return ""
        subject = f"the {name} of job {record.launch.attempt.job} failed"
        log.warning("%s, and printed: %s", subject, "\n".join(lines)[-10 * LONGEST_REASON :])
        return f"{subject}: {failure}"[:LONGEST_REASON]

    def _fail(self, failure: str) -> None:
        self._failure = self._failure or failure
        self._report_unfit(self._failure)

    def _variables(self, name: str, record: LaunchRecord) -> dict[str, str]:
        """Nothing here is the submitter's to choose, as the command may run as root."""
        launch, account, node = record.launch, record.account, self._node()
        gpus = [(device.kind, device.id) for device in node.devices if resource_name(device.kind) == GPU]
        values = {
            **dict.fromkeys(("TREADLE_JOB", "SLURM_JOB_ID", "SLURM_JOBID"), launch.attempt.job),
            **dict.fromkeys(("TREADLE_USER", "SLURM_JOB_USER"), launch.user),
            **dict.fromkeys(("TREADLE_NODE", "SLURMD_NODENAME"), node.name),
            "TREADLE_TASK": launch.attempt.task,
            "TREADLE_ATTEMPT": launch.attempt.number,
            "TREADLE_DEVICES": ",".join(map("=".join, launch.devices)),
            "SLURM_JOB_UID": account.uid,
            "SLURM_JOB_GID": account.gid,
            "SLURM_JOB_GPUS": ",".join(str(index) for index, gpu in enumerate(gpus) if gpu in launch.devices),
            "SLURM_SCRIPT_CONTEXT": f"{name}_slurmd",
            # The task's own indexes count only the GPUs that it can open, and would name others' here.
            "CUDA_VISIBLE_DEVICES": ",".join(id for kind, id in launch.devices if kind == "nvidia.com/gpu"),
        }
        return {variable: str(value) for variable, value in values.items()}
