"""Which of the submitter's variables a job inherits."""

import os
import re

from treadle.protocol.program import PROVENANCE, set_by_treadle

# What Treadle, Slurm, torchrun and MPI tell a task about itself.
_OF_ONE_TASK = re.compile(
    r"TREADLE_(JOB|TASKS?|ATTEMPT|NODES?|DEVICES|WORK|PORT|MARK)"
    r"|((LOCAL|NODE|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|MASTER_(ADDR|PORT)"
    r"|PET_(NNODES|NODE_RANK|MASTER_ADDR|MASTER_PORT)|TORCHELASTIC_.*"
    r"|SLURM_(?!(CONF|CONF_SERVER|JWT|TIME_FORMAT)$).*|SLURMD_.*|SRUN_DEBUG"
    r"|PMI_.*|PMIX_(?!MCA_).*|OMPI_COMM_WORLD_.*"
    r"|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
)
_SCRATCH = ("TMPDIR", "TMP", "TEMP")


def inherited_variables() -> dict[str, str]:
    """All but the ticket and, from inside another job, what was true only of that job's task."""
    env = {name: value for name, value in os.environ.items() if name and name != "TREADLE_MANAGER"}
    slurm_job = env.get("SLURM_JOB_ID", "")
    if not (slurm_job or env.keys() & {"TREADLE_JOB", PROVENANCE}):
        return env
    dropped = {PROVENANCE, *set_by_treadle(env), *filter(_OF_ONE_TASK.fullmatch, env)}
    # A Slurm site's prolog may give each job a scratch folder, which goes when the job does.
    dropped |= {name for name in _SCRATCH if slurm_job in re.findall("[0-9]+", env.get(name, ""))}
    return {name: value for name, value in env.items() if name not in dropped}
