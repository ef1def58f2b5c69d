"""Where Treadle differs from Slurm on purpose. Each key of the table is quoted from docs/slurm-differences.md."""

import re
from typing import NamedTuple


class Rewrite(NamedTuple):
    """Replaces `pattern` in the transcripts of `sides`, for the cases whose name or text matches `cases`."""

    pattern: str
    replacement: str = ""
    cases: str = ""
    sides: tuple[str, ...] = ("slurm",)


OURS, BOTH = ("treadle",), ("slurm", "treadle")


def unset(*names, **more):
    return Rewrite(rf"^( *\d+: )?({'|'.join(names)})=.*\n", **more)


def any_message(case, *commands):
    """Each command must still say something, and exit with the same code."""
    typed = "|".join(map(re.escape, commands))
    return Rewrite(rf"^(\$ (?:{typed}).*\n)(?:(?!exit \d).+\n)+", r"\1<message>\n", case, BOTH)


DIFFERENCES = {
    "The cluster's name is treadle": [Rewrite(r"\blab\b", "treadle")],
    "Variables about Slurm's own workings are not set": [
        unset("SLURM_(CONF|NODE_ALIASES|PRIO_PROCESS|TOPOLOGY_ADDR|TOPOLOGY_ADDR_PATTERN|WORKING_CLUSTER)"),
        unset("SLURM_(SRUN_COMM_HOST|SRUN_COMM_PORT|STEP_LAUNCHER_PORT|TASK_PID|GET_USER_ENV)"),
        unset("SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0"),
        unset("SLURMD_TRES_BIND", "SRUN_DEBUG"),
    ],
    "A job without --account or --qos shows none": [unset("SLURM_JOB_ACCOUNT", "SLURM_JOB_QOS")],
    "A job without GPUs has an empty CUDA_VISIBLE_DEVICES": [
        Rewrite(r"^( *\d+: )?CUDA_VISIBLE_DEVICES=\n", sides=OURS)
    ],
    "A waiting job's reason is Treadle's": [
        Rewrite("JobHeldUser", "held"),
        Rewrite("JobArrayTaskLimit", "array-limit"),
        Rewrite("PD Dependency", "PD dependency"),
        Rewrite("BeginTime", "begin-time"),
    ],
    "A job whose dependency can never be met is cancelled": [Rewrite("^PENDING$", "CANCELLED", "can never be met")],
    "A dependency on a job that the manager does not know is refused": [
        Rewrite(r"Submitted batch job <id01>\nexit 0", "<message>\nexit 1", "make no sense"),
        Rewrite(r"sbatch: error: .*no job 999999", "<message>", "make no sense", OURS),
    ],
    "All of a job's nodes give it the same. Tasks are spread evenly": [
        Rewrite("=3,1$", "=2(x2)", "do not divide evenly"),
        Rewrite("CPUS_PER_NODE=8,3$", "CPUS_PER_NODE=6(x2)", "do not divide evenly"),
        Rewrite("TASKS_PER_NODE=8,3$", "TASKS_PER_NODE=6,5", "do not divide evenly"),
    ],
    "A missing folder of an output file is made": [
        Rewrite("^FAILED$", "COMPLETED", "missing folder"),
        Rewrite(r"\Z", "--- file missing/out\n--- file ran\n", "missing folder"),
    ],
    "A script from standard input has SLURM_JOB_NAME too": [Rewrite("^SLURM_JOB_NAME=sbatch\n", sides=OURS)],
    "The tasks of a lone srun have SLURM_DISTRIBUTION too": [
        unset("SLURM_DISTRIBUTION", cases="srun outside a job", sides=OURS)
    ],
    "No line in a job's output says that it was cancelled or requeued": [
        Rewrite(r"^slurmstepd-n\d: error: \*\*\* JOB .*\n", sides=BOTH)
    ],
    "sbatch --wait gives the exit code of an array's first element that failed": [
        Rewrite("exit 2", "exit 1", "waiting for an array")
    ],
    "A step claims no memory": [Rewrite(r".*Memory required by task is not available\nexit 1", "exit 0")],
    "With --mem-per-gpu, squeue shows the memory of each node, and not 0": [
        Rewrite(r"^(\w+\|[^|]*\|\d+\|\d+\|)(0|\dG)\|", r"\1<memory>|", "mem-per-gpu", BOTH)
    ],
    "An array's only waiting element is shown as 12_3": [Rewrite(r"_\[3\]", "_3", "ways to write")],
    "sacct prints CANCELLED without by UID": [Rewrite("CANCELLED by 0", "CANCELLED")],
    "Messages that no client parses are in Treadle's words": [
        Rewrite(r"^sbatch: error: (?!invalid partition).*\n(?=sbatch: error: Batch job sub)", sides=BOTH),
        Rewrite("^sbatch: error: (?=Invalid generic)", r"\g<0>Batch job submission failed: "),
        any_message("are refused", "sbatch bare.sh", "sbatch dos.sh"),
        any_message("make no sense", "sbatch -N x", "sbatch --mem=1G --mem-per-cpu"),
        any_message("errors", "scontrol hold", "scontrol nonsense", "scancel abc", "sacct -j abc"),
        any_message("may not be requeued", "scontrol requeue"),
        Rewrite(r"^srun: (Force Terminated|error: Step requested gres).*\n"),
        Rewrite("srun: fatal: No command", "srun: error: No command"),
        Rewrite(r"has expired\nsrun: Check .*", "has expired; check SLURM_JOB_ID"),
        Rewrite(r"execve\(\): <folder>/", "execve(): "),
    ],
    "scontrol show hostnames fails if it has no hosts": [Rewrite("empty\nexit 0", "empty\nexit 1")],
    "--version prints slurm 22.05.8": [Rewrite("^slurm-wlm ", "slurm ")],
}


def reconciled(case, slurm, treadle):
    """Both transcripts without the declared differences, and the rewrites that changed either."""
    texts, used = {"slurm": slurm, "treadle": treadle}, set()
    for rewrite in (each for rewrites in DIFFERENCES.values() for each in rewrites if re.search(each.cases, case)):
        for side in rewrite.sides:
            texts[side], count = re.subn(rewrite.pattern, rewrite.replacement, texts[side], flags=re.M)
            used |= {rewrite} if count else set()
    return texts["slurm"], texts["treadle"], used
