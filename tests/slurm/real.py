"""Debian's real Slurm, with three nodes. `python -m tests.slurm.real [COMMAND...]` runs a command or a shell there."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.live.rig import until
from tests.slurm.lab import CPUS, DEFAULT_MIB_PER_CPU, GPUS, MEMORY_MIB, NODES, Lab, main, on_host, outside_any_job

INSTALLED = all(Path("/usr/sbin", name).exists() for name in ("slurmctld", "slurmd", "slurmdbd", "mariadbd"))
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
ACCOUNTING = """\
AuthType=auth/none
DbdHost=localhost
SlurmUser=root
PidFile={folder}/slurmdbd.pid
LogFile={folder}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""


class RealSlurm(Lab):
    """Its logs are in `folder`."""

    def __init__(self, settings="", *, accounting=False, first_id=1):
        """`settings` are more lines of slurm.conf. `sacct` needs `accounting`, which takes some seconds to start."""
        super().__init__()
        self._settings, self._accounting = f"FirstJobId={first_id}\n{settings}", accounting

    def start(self):
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self.env = outside_any_job(os.environ) | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self._configure()
        if self._accounting:
            self._start_accounting()
        slurmds = [[*on_host(node.name), "/usr/sbin/slurmd", "-D", "-N", node.name] for node in NODES]
        self._start_daemons(["/usr/sbin/slurmctld", "-D"], *slurmds)
        until(lambda: self.run("sinfo -h -p main -o '%D %t'").stdout == "3 idle\n", "Slurm's nodes")

    def _start_accounting(self):
        (data := self.folder / "database").mkdir()
        options = "--user=root --skip-grant-tables --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0"
        files = [f"--datadir={data}", f"--socket={data}/socket", f"--pid-file={data}/pid"]
        self._start_daemons(["/usr/sbin/mariadbd", "--no-defaults", *options.split(), *files])
        until((data / "pid").exists, "MariaDB")
        (self.folder / "slurmdbd.conf").touch(0o600)
        (self.folder / "slurmdbd.conf").write_text(ACCOUNTING.format(folder=self.folder))
        with (self.folder / "slurm.conf").open("a") as file:
            file.write("AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageTRES=gres/gpu\n")
        self._start_daemons(["/usr/sbin/slurmdbd", "-D"])
        until(lambda: self.run("sacctmgr list cluster").returncode == 0, "slurmdbd")

    def _start_daemons(self, *daemons):
        """They live in a PID namespace, so they and all that they start end with its first process."""
        # Snakemake removes SLURM_CONF inside its jobs.
        script = f"mount --bind {self.folder} /etc/slurm; umount -lR /sys/fs/cgroup; "
        script += "".join(f"{shlex.join(words)} & " for words in daemons) + "read _"
        command = ["unshare", "--pid", "--mount-proc", "--kill-child", "bash", "-c", script]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.enter_context(self.popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet))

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
    main(RealSlurm(accounting=True))
