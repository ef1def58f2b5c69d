"""What each node's daemon is to start: the tasks' commands, variables, files and limits."""

import os
import resource
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import join

from treadle.model.errors import InputError
from treadle.model.filenames import NO_INDEX, expand_filename, fields_of
from treadle.model.hostlist import compress, repeats
from treadle.model.steps import Claim, StepShape
from treadle.protocol.program import set_by_treadle
from treadle.protocol.steps import Holdings, StepPlaced
from treadle.slurm import values
from treadle.slurm.options import Options
from treadle.slurm.stepd.frames import NodePlan, TaskPlan
from treadle.slurm.steps.binding import Binding
from treadle.slurm.steps.programs import commands_by_rank
from treadle.slurm.steps.running import ReadyStep
from treadle.slurm.steps.terminal import window

_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
_STREAMS = {"input": "stdin", "output": "stdout", "error": "stderr"}
# Options that leave a variable for the tasks, and so for any srun among them.
_AS_GIVEN = {"cpus-per-task": "CPUS_PER_TASK", "job-name": "JOB_NAME", "mpi": "MPI_TYPE"}
_FLAGS = {"label": "LABELIO", "overcommit": "OVERCOMMIT"}


class Planner:
    """Checks the options at once, and makes the plans when the step has been placed. `env` is what srun has."""

    def __init__(self, options: Options, argv: list[str], env: dict[str, str], job: Holdings, shape: StepShape) -> None:
        self._options = options
        self._job = job
        self._shape = shape
        self._binding = Binding(options)
        self._path = env.get("PATH", os.defpath)
        self._env = _exported(options.get("export") or "ALL", env)
        self._limits = _limits(options.get("propagate") or "ALL")
        self._cwd = _working_folder(options.get("chdir", ""))
        self._append = options.get("open-mode", job.batch.open_mode)[0].lower() == "a"
        is_listed = "multi-prog" in options
        self._commands = commands_by_rank(argv[0], argv[1:], shape.tasks) if is_listed else [argv] * shape.tasks
        self._patterns = {name: options.get(name) or "all" for name in ("input", "output")}
        self._patterns["error"] = options.get("error") or self._patterns["output"]
        if "pty" in options:
            self._patterns = dict.fromkeys(_STREAMS, "0")
        self._step_id = 0

    def prepare(self, placed: StepPlaced) -> ReadyStep:
        self._step_id, claims = placed.id, placed.claims
        ranks = self._binding.ranks(claims)
        stdin, stdout, stderr = self._own_files(self._job.nodes[claims[0].node].name)
        env = self._env | self._step_variables(claims)
        node_by_rank = {rank: place for place, own in enumerate(ranks) for rank in own}
        pmi_nodes = [place for _, place in sorted(node_by_rank.items())] if self._options.get("mpi") == "pmi2" else []
        plans = {
            claim.node: self._node_plan(claim, place, ranks[place], env, pmi_nodes)
            for place, claim in enumerate(claims)
        }
        return ReadyStep(plans, stdin, stdout, stderr)

    def _node_plan(
        self, claim: Claim, place: int, ranks: list[int], env: dict[str, str], pmi_nodes: list[int]
    ) -> NodePlan:
        options, node = self._options, self._job.nodes[claim.node]
        own = {"NODEID": place, "GTIDS": ",".join(map(str, ranks)), "CPUS_ON_NODE": len(claim.cpus)}
        return NodePlan(
            step=f"{self._job.job}.{self._step_id}",
            node=node.name,
            tasks=[self._task_plan(claim, place, local, rank) for local, rank in enumerate(ranks)],
            env=env | _prefixed(own | {"GPUS_ON_NODE": len(claim.gpus)}) | {"SLURMD_NODENAME": node.name},
            path=self._path,
            cwd=self._cwd,
            umask=_umask(),
            limits=self._limits,
            threads=max(1, len(claim.cpus) // claim.tasks),
            pinned_cpus=node.cpus if self._binding.binds_to_own_cpus else 0,
            append=self._append,
            unbuffered="unbuffered" in options,
            time_limit_s=(values.time_limit_ms(options.get("time", "0")) or 0) // 1000,
            window=window() if "pty" in options else 0,
            pmi_nodes=pmi_nodes,
        )

    def _task_plan(self, claim: Claim, node_place: int, local: int, rank: int) -> TaskPlan:
        options, tasks = self._options, self._shape.tasks
        env = _prefixed({"PROCID": rank, "LOCALID": local})
        if options.get("mpi") == "pmi2":
            env |= {"PMI_RANK": str(rank), "PMI_SIZE": str(tasks), "PMI_JOBID": f"{self._job.job}.{self._step_id}"}
        node = self._job.nodes[claim.node].name
        stdin, stdout, stderr = (self._path_on_node(name, rank, node, node_place) for name in _STREAMS)
        return TaskPlan(
            rank=rank,
            argv=self._commands[rank],
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            label=f"{rank:{len(str(tasks - 1))}}: " if "label" in options else "",
            gpus=self._binding.gpus(claim, local),
            cpus=self._binding.cpus(claim, local),
            has_terminal="pty" in options and not rank,
        )

    def _step_variables(self, claims: tuple[Claim, ...]) -> dict[str, str]:
        options, tasks, umask = self._options, self._shape.tasks, _umask()
        own: dict[str, object] = {
            **dict.fromkeys(("STEP_ID", "STEPID"), self._step_id),
            **dict.fromkeys(("STEP_TASKS_PER_NODE", "TASKS_PER_NODE"), repeats(claim.tasks for claim in claims)),
            "STEP_NODELIST": compress(self._job.nodes[claim.node].name for claim in claims),
            "STEP_NUM_NODES": len(claims),
            "STEP_NUM_TASKS": tasks,
            "DISTRIBUTION": self._binding.named_distribution(claims),
            "LAUNCH_NODE_IPADDR": self._own_address(),
            "UMASK": f"{umask:04o}",
        }
        counts = {"NNODES": len(claims), "NTASKS": tasks, "NPROCS": tasks}
        own |= {
            name: n for name, n in counts.items() if "preserve-env" not in options or f"SLURM_{name}" not in self._env
        }
        own |= {variable: options[name] for name, variable in _AS_GIVEN.items() if name in options}
        if "ntasks-per-node" in options and values.count(options["ntasks-per-node"]) == self._shape.most_per_node:
            own["NTASKS_PER_NODE"] = self._shape.most_per_node
        own |= {variable: 1 for name, variable in _FLAGS.items() if name in options}
        return _prefixed(own)

    def _own_address(self) -> str:
        """Its node's, if srun is on one. Otherwise that from which the first node would be reached; nothing is sent."""
        name = os.environ.get("SLURMD_NODENAME")
        address = next((node.address for node in self._job.nodes if node.name == name), "")
        with suppress(OSError, UnicodeError):
            family, kind, _, _, place = socket.getaddrinfo(
                address or self._job.nodes[0].address, 9, type=socket.SOCK_DGRAM
            )[0]
            if address:
                return str(place[0])
            with socket.socket(family, kind) as probe:
                probe.connect(place)
                return str(probe.getsockname()[0])
        return address or "127.0.0.1"

    # Files. A name that differs by task or by node is opened on the nodes, and any other by srun.

    def _path_on_node(self, stream: str, rank: int, node: str, node_place: int) -> str:
        """Empty if the stream goes through srun."""
        pattern = self._patterns[stream]
        if pattern.isdecimal() and int(pattern) < self._shape.tasks:
            return "" if int(pattern) == rank else os.devnull
        if (
            pattern.lower() == "none"
            or pattern == os.devnull
            or (stream == "input" and pattern == "all" and _is_null(0))
        ):
            return os.devnull
        return self._expanded(pattern, rank, node, node_place) if fields_of(pattern) & set("tnN") else ""

    def _own_files(self, first_node: str) -> tuple[int | None, int, int]:
        opened: dict[str, int] = {}
        descriptors = []
        for usual, (stream, pattern) in enumerate(self._patterns.items()):
            is_rank = pattern.isdecimal() and int(pattern) < self._shape.tasks
            if is_rank or pattern.lower() in ("all", "-") or self._path_on_node(stream, 0, first_node, 0):
                descriptors.append(usual)
                continue
            path = self._expanded(pattern, 0, first_node, 0)
            writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._append else os.O_TRUNC)
            try:
                descriptors.append(opened.get(path) or os.open(path, writing if usual else os.O_RDONLY, 0o666))
            except OSError as error:
                raise InputError(f"Could not open {_STREAMS[stream]} file: {error.strerror}") from None
            opened |= {path: descriptors[-1]} if usual else {}
        is_read = self._patterns["input"].isdecimal() or not self._path_on_node("input", 0, first_node, 0)
        return descriptors[0] if is_read else None, descriptors[1], descriptors[2]

    def _expanded(self, pattern: str, rank: int, node: str, node_place: int) -> str:
        job = self._job
        array, index = job.array or (job.job, NO_INDEX)
        fields: dict[str, int | str] = {"j": int(job.job), "J": f"{job.job}.{self._step_id}", "s": self._step_id}
        fields |= {
            "A": int(array),
            "a": index,
            "b": index % 10,
            "u": job.user,
            "x": self._options.get("job-name", job.name),
        }
        return join(self._cwd, expand_filename(pattern, fields | {"t": rank, "n": node_place, "N": node}))


def _exported(export: str, env: dict[str, str]) -> dict[str, str]:
    """What `--export` passes on, and Slurm's own. Each node sets anew what Treadle set for this one."""
    of_node = set_by_treadle(env)
    own = {name: value for name, value in env.items() if name not in of_node and not name.startswith("PMI_")}
    return {name: value for name, value in own.items() if name.startswith("SLURM_")} | values.exported(export, own)


def _limits(propagate: str) -> dict[int, int]:
    names = {"ALL": _LIMITS, "NONE": ()}.get(propagate.upper(), propagate.upper().split(","))
    if not set(names).issubset(_LIMITS):
        raise InputError(f"--propagate={propagate} is not valid.")
    return {limit: resource.getrlimit(limit)[0] for limit in (getattr(resource, f"RLIMIT_{name}") for name in names)}


def _working_folder(chdir: str) -> str:
    try:
        return chdir if chdir.startswith("/") else os.path.normpath(Path.cwd() / chdir)
    except OSError as error:
        raise InputError(f"getcwd failed: {error.strerror}") from None


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _is_null(descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), Path(os.devnull).stat())
    except OSError:  # it is closed
        return True


def _prefixed(variables: Mapping[str, object]) -> dict[str, str]:
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}
