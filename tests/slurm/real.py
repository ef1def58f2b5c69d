"""Debian's real Slurm, with three nodes. `python -m tests.slurm.real [COMMAND...]` runs a command or a shell there."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.live.rig import until
from tests.slurm.lab import CPUS, DEFAULT_MIB_PER_CPU, GPUS, MEMORY_MIB, NODES, Lab, main, on_host, outside_any_job

INSTALLED = all(Path(path).exists() for path in ("/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/bin/sbatch"))
CONFIGURATION = """\
ClusterName=lab
SlurmctldHost=login
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU={default_mib_per_cpu}
GresTypes=gpu
EnforcePartLimits=ALL
ReturnToService=2
KillWait=2
MinJobAge=3600
# These three make it start jobs without waiting for a timer.
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
Epilog=/bin/true
# A requeued job waits this long.
AuthInfo=cred_expire=5
{nodes}
PartitionName=main Nodes=ALL Default=YES
PartitionName=short Nodes=n[2-3] MaxTime=10
"""


class RealSlurm(Lab):
    """It has no accounting database, so `sacct` does not work. Its logs are in `folder`."""

    def __init__(self, settings=""):
        """`settings` are more lines of slurm.conf."""
        super().__init__()
        self._settings = settings

    def start(self):
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.env = outside_any_job(os.environ) | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self._configure()
        # The daemons live in a PID namespace, so they and every job end when its first process does.
        daemons = [["/usr/sbin/slurmctld", "-D"]]
        daemons += [[*on_host(node.name), "/usr/sbin/slurmd", "-D", "-N", node.name] for node in NODES]
        script = "umount -lR /sys/fs/cgroup; " + "".join(f"{shlex.join(words)} & " for words in daemons) + "read _"
        command = ["unshare", "--pid", "--mount-proc", "--kill-child", "bash", "-c", script]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.enter_context(self.popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet))
        until(lambda: self.run("sinfo -h -p main -o '%D %t'").stdout == "3 idle\n", "Slurm's nodes")

    def _configure(self):
        nodes = "\n".join(
            f"NodeName={node.name} Port={22401 + index} CPUs={CPUS} RealMemory={MEMORY_MIB} "
            f"Gres=gpu:{node.gpu_type}:{GPUS} Features={','.join(node.features)}"
            for index, node in enumerate(NODES)
        )
        text = CONFIGURATION.format(folder=self.folder, nodes=nodes, default_mib_per_cpu=DEFAULT_MIB_PER_CPU)
        (self.folder / "slurm.conf").write_text(f"{text}{self._settings}\n")
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
        for index in range(GPUS):
            (self.folder / f"gpu{index}").symlink_to("/dev/null")
        files = f"File={self.folder}/gpu[0-{GPUS - 1}] Flags=nvidia_gpu_env"
        lines = [f"NodeName={node.name} Name=gpu Type={node.gpu_type} {files}\n" for node in NODES]
        (self.folder / "gres.conf").write_text("".join(lines))


if __name__ == "__main__":
    main(RealSlurm())
