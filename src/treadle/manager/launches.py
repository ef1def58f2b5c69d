"""Builds each task's `Launch` message: its command, environment variables and output files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from posixpath import join

from msgspec.structs import replace

from treadle.manager.batch_launches import batch_launches, output_path
from treadle.manager.job import ManagedJob
from treadle.manager.limits import LONGEST_PATH_BYTES, require_within
from treadle.manager.records import Allocation, NodeRecord
from treadle.manager.state_machine import StateMachine
from treadle.model.errors import InputError
from treadle.model.facts import NodeFact
from treadle.model.job import JobSpec
from treadle.protocol.agent import Launch

_FIELD = re.compile(r"%(\d?)(.?)", re.DOTALL)
_LETTERS = "jAatxuN%"
_GANG_PORT = ("MASTER_PORT", "PET_MASTER_PORT")


def check_pattern(option: str, pattern: str, cwd: str, spec: JobSpec) -> None:
    for field in () if spec.batch_script else _FIELD.finditer(pattern):
        if not field[2] or field[2] not in _LETTERS:
            known = "%j job, %t task, %x name, %u user, %N node, %% percent"
            raise InputError(f"{field[0]} means nothing in {pattern!r}; there are {known}")
    if spec.batch_script:
        longest = output_path(pattern, cwd, replace(spec, id="9" * 18), node="n" * 64)
    else:
        longest = _expanded(pattern, cwd, spec, job_id="9" * 18, index=10**15, node="n" * 64)
    require_within(f"the path that {option} can expand to", len(longest.encode()), LONGEST_PATH_BYTES)


def launches(
    state: StateMachine, job: ManagedJob, allocations: Sequence[Allocation]
) -> Iterator[tuple[Allocation, Launch]]:
    """Those whose main step can start now."""
    if job.extension:
        return _by_extension(job, allocations, state.counters.epoch)
    if job.fact.spec.batch_script:
        return batch_launches(job, allocations, state.records(NodeFact), state.counters.epoch)
    return _as_submitted(job, allocations, state.records(NodeRecord), state.counters.epoch)


def _by_extension(
    job: ManagedJob, allocations: Sequence[Allocation], epoch: int
) -> Iterator[tuple[Allocation, Launch]]:
    for allocation in allocations:
        if (step := job.main_step(allocation)) and (main := step.main):
            launch = Launch(
                *(allocation.attempt, epoch, job.fact.spec.user, main.program, allocation.size, allocation.devices),
                env=main.env,
                extension=job.extension if main.extension_data else "",
                extension_data=main.extension_data,
            )
            yield allocation, launch


def _as_submitted(
    job: ManagedJob, allocations: Sequence[Allocation], nodes: Mapping[str, NodeRecord], epoch: int
) -> Iterator[tuple[Allocation, Launch]]:
    """A gang's first task goes alone, as the others must be told the port that its node finds."""
    asked = job.submission
    gang = Gang(job, nodes) if asked.gang else None
    for allocation in allocations:
        task = allocation.attempt.task
        if gang and task and gang.leader.port is None:
            continue
        env = _own_variables(job, allocation) | (gang.variables(allocation) if gang else {})
        if asked.slurm:
            env |= _slurm_variables(job, allocation, env)
        ports = ("TREADLE_PORT",) if asked.port else ()
        stdout, stderr = output_files(job, allocation)
        files = {stdout: asked.stdout, stderr: asked.stderr or asked.stdout} if job.fact.spec.task_count() > 1 else {}
        yield (
            allocation,
            Launch(
                allocation.attempt,
                epoch,
                job.fact.spec.user,
                replace(asked.program, stdin="none") if asked.keyboard and not job.attached else asked.program,
                allocation.size,
                allocation.devices,
                gang_devices=gang.devices(allocation) if gang else (),
                arguments=asked.arguments[task] if asked.arguments else (),
                env=env,
                port_variables=_GANG_PORT if gang and not task else ports,
                stdout=stdout,
                stderr=stderr,
                shared_files=tuple(path for path, pattern in files.items() if path and not _names_task(pattern)),
            ),
        )


class Gang:
    """Where a gang's tasks are, in the terms of `torch.distributed`."""

    def __init__(self, job: ManagedJob, nodes: Mapping[str, NodeRecord]) -> None:
        self.leader = job.latest[0]
        self._size = len(job.latest)
        self._by_node: dict[str, list[Allocation]] = {}
        for _, allocation in sorted(job.latest.items()):
            self._by_node.setdefault(allocation.node, []).append(allocation)
        self._node_ranks = {node: rank for rank, node in enumerate(self._by_node)}
        self._address = nodes[self.leader.node].address if self.leader.node in nodes else self.leader.node

    def devices(self, allocation: Allocation) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys(device for peer in self._by_node[allocation.node] for device in peer.devices))

    def variables(self, allocation: Allocation) -> dict[str, str]:
        rank, peers = allocation.attempt.task, self._by_node[allocation.node]
        values = {
            "RANK": rank,
            "WORLD_SIZE": self._size,
            "LOCAL_RANK": peers.index(allocation),
            "LOCAL_WORLD_SIZE": len(peers),
            "NODE_RANK": self._node_ranks[allocation.node],
            "MASTER_ADDR": self._address,
            "TREADLE_NODES": ",".join(self._by_node),
            # For a task that is itself a `torchrun`, which takes these for its options.
            "PET_NNODES": self._size,
            "PET_NODE_RANK": rank,
            "PET_MASTER_ADDR": self._address,
            **(dict.fromkeys(_GANG_PORT, self.leader.port) if rank else {}),
        }
        return {name: str(value) for name, value in values.items()}


def _own_variables(job: ManagedJob, allocation: Allocation) -> dict[str, str]:
    return {
        "TREADLE_JOB": job.id,
        "TREADLE_TASK": str(job.index_of(allocation.attempt.task)),
        "TREADLE_TASKS": str(job.fact.spec.task_count()),
        "TREADLE_ATTEMPT": str(allocation.attempt.number),
        "TREADLE_NODE": allocation.node,
    }


def _slurm_variables(job: ManagedJob, allocation: Allocation, env: Mapping[str, str]) -> dict[str, str]:
    """For a script with #SBATCH lines that release 0.1.0 stored, which runs once for each task."""
    spec, indexes = job.fact.spec, job.submission.indexes
    nodes = env.get("TREADLE_NODES", allocation.node)
    values = {
        **dict.fromkeys(("JOB_ID", "JOBID"), job.id),
        "JOB_NAME": spec.name,
        "JOB_USER": spec.user,
        "JOB_PARTITION": job.fact.queue.removeprefix("root."),
        "SUBMIT_DIR": job.submission.program.cwd,
        "RESTART_COUNT": allocation.attempt.number,
        "CPUS_PER_TASK": allocation.whole_cpus,
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), nodes),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), nodes.count(",") + 1),
        "NTASKS": 1 if indexes else spec.task_count(),
        "PROCID": 0 if indexes else allocation.attempt.task,
        "LOCALID": env.get("LOCAL_RANK", 0),
        "NODEID": env.get("NODE_RANK", 0),
    }
    if indexes:
        values |= {
            "ARRAY_JOB_ID": job.id,
            "ARRAY_TASK_ID": env["TREADLE_TASK"],
            "ARRAY_TASK_COUNT": len(indexes),
            "ARRAY_TASK_MIN": indexes[0],
            "ARRAY_TASK_MAX": indexes[-1],
        }
    return {"SLURMD_NODENAME": allocation.node} | {f"SLURM_{name}": str(value) for name, value in values.items()}


def output_files(job: ManagedJob, allocation: Allocation) -> tuple[str, str]:
    """The submitter's files that take its output and its errors. Each is empty if the node keeps that."""
    asked = job.submission
    if not (asked.stdout or asked.stderr) or (asked.batch and allocation.attempt.task):
        return "", ""
    stdout, stderr = (
        output_path(pattern, asked.program.cwd, job.fact.spec, allocation.node)
        if asked.batch
        else _file(pattern, job, allocation)
        for pattern in (asked.stdout, asked.stderr)
    )
    return stdout, stderr or stdout


def _names_task(pattern: str) -> bool:
    return any(field[2] in ("t", "a") for field in _FIELD.finditer(pattern))


def _file(pattern: str, job: ManagedJob, allocation: Allocation) -> str:
    """A path that is too long, from a job stored before there was a limit, stays just too long: the task fails."""
    cut = LONGEST_PATH_BYTES + 1
    index = job.index_of(allocation.attempt.task)
    path = _expanded(pattern[: 16 * cut], job.submission.program.cwd, job.fact.spec, job.id, index, allocation.node)
    return path[:cut]


def _expanded(pattern: str, cwd: str, spec: JobSpec, job_id: str, index: int, node: str) -> str:
    fields = (job_id, job_id, str(index), str(index), spec.name, spec.user, node, "%")
    values = dict(zip(_LETTERS, fields, strict=True))
    name = _FIELD.sub(lambda field: values.get(field[2], "").replace("/", "_").zfill(int(field[1] or 0)), pattern)
    return name and join(cwd, name)
