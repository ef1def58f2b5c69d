"""A task's environment: what srun sent, with what only its node knows, such as the names of its GPUs."""

from treadle.slurm.stepd.frames import NodePlan, TaskPlan

THREADS = "OMP_NUM_THREADS"
_GPU_LISTS = (
    *(f"{maker}_VISIBLE_DEVICES" for maker in ("CUDA", "NVIDIA", "ROCR", "HIP")),
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)


def task_env(plan: NodePlan, task: TaskPlan, daemon_env: dict[str, str]) -> dict[str, str]:
    """The daemon's own environment is the allocation's, and names the variables that Treadle gave it."""
    names = [entry.partition(":")[0] for entry in daemon_env.get("TREADLE_SET", "").split(",")]
    given = {name: daemon_env[name] for name in (*names, "TREADLE_SET", "TREADLE_HOME") if name in daemon_env}
    env = given | ({THREADS: str(plan.threads)} if THREADS in given else {}) | plan.env | task.env
    env |= {name: value for name, value in given.items() if name.startswith("TREADLE_")} | _gpus(task.gpus, given)
    if task.gpus:
        env["SLURM_STEP_GPUS"] = _pick(given.get("SLURM_JOB_GPUS", ""), task.gpus)
    else:
        for name in ("SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"):
            env.pop(name, None)
    commands = daemon_env["PATH"].partition(":")[0]  # Slurm's, as this node has them
    if "PATH" in env and commands not in env["PATH"].split(":"):
        env["PATH"] = f"{commands}:{env['PATH']}"
    return env


def _gpus(places: list[int], given: dict[str, str]) -> dict[str, str]:
    """The variables that list the allocation's GPUs, narrowed to some of them."""
    devices = (name.partition("=") for name in given.get("TREADLE_DEVICES", "").split(","))
    ids = [id for kind, _, id in devices if kind.rpartition("/")[2] == "gpu"]
    lists = {
        name: value
        for name, value in given.items()
        if name in _GPU_LISTS or (value.split(",") == ids and not name.startswith(("SLURM", "TREADLE_", THREADS)))
    }
    if len(places) == len(ids):
        return lists
    for name, value in lists.items():
        if value not in ("", "void") and value.count(",") + 1 == len(ids):
            lists[name] = _pick(value, places)
    if lists.get("ROCR_VISIBLE_DEVICES") and "HIP_VISIBLE_DEVICES" in lists:  # HIP counts among those of ROCR
        lists["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(places))))
    return lists


def _pick(entries: str, places: list[int]) -> str:
    return ",".join(entry for place, entry in enumerate(entries.split(",")) if place in places)
