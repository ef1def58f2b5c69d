"""Launches a batch job: its script on the first node, and on each other a process that only holds the allocation."""

import time
from collections.abc import Iterator, Mapping, Sequence
from posixpath import join

from msgspec import msgpack
from msgspec.structs import replace

from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation
from treadle.model.facts import NodeFact
from treadle.model.filenames import NO_INDEX, expand_filename, fields_of
from treadle.model.job import ArrayElement, JobSpec
from treadle.model.resources import GPU, resource_name
from treadle.protocol.agent import Launch
from treadle.protocol.batch import BatchLaunch

HOLDER = ("/bin/sleep", str(2**31 - 1))
_DUE_TO = {"timeout": "TIME LIMIT", "preempted": "PREEMPTION", "drained": "A DRAIN", "node_failure": "NODE FAILURE"}
_DUE_TO["idle"] = "IDLE GPUS"


def batch_launches(
    job: ManagedJob, allocations: Sequence[Allocation], nodes: Mapping[str, NodeFact], epoch: int
) -> Iterator[tuple[Allocation, Launch]]:
    asked, spec, batch = job.submission, job.fact.spec, job.submission.batch
    assert batch
    granted = [allocation for _, allocation in sorted(job.latest.items())]
    shared = BatchLaunch(
        spec.name,
        job.partition,
        tuple(allocation.node for allocation in granted),
        tuple(allocation.whole_cpus for allocation in granted),
        batch.tasks_per_node,
        array=(spec.element.array, spec.element.index) if spec.element else None,
        project=spec.project,
    )
    for allocation in allocations:
        attempt, here = allocation.attempt, replace(shared, gpu_indexes=gpu_indexes(allocation, nodes))
        env = {
            "TREADLE_JOB": job.id,
            "TREADLE_TASK": str(spec.element.index if spec.element else attempt.task),
            "TREADLE_ATTEMPT": str(attempt.number),
            "TREADLE_NODE": allocation.node,
            "TREADLE_NODES": ",".join(shared.nodes),
        }
        launch = Launch(attempt, epoch, spec.user, asked.program, allocation.size, allocation.devices, env=env)
        launch = replace(launch, extension="slurm", extension_data=msgpack.encode(here))
        if attempt.task:
            holder = replace(asked.program, argv=HOLDER, script=None, cwd="/", image="", stdin="none", window=None)
            yield allocation, replace(launch, program=holder)
        else:
            yield allocation, _with_files(launch, job, allocation.node, batch.open_mode == "truncate")


def _with_files(launch: Launch, job: ManagedJob, node: str, truncate: bool) -> Launch:
    """Neither a requeue nor another element of an array empties a file, since that would lose output."""
    asked, spec = job.submission, job.fact.spec
    files = {each: output_path(each, asked.program.cwd, spec, node) for each in (asked.stdout, asked.stderr)}
    shared = (path for each, path in files.items() if path and spec.element and not fields_of(each) & set("jJa"))
    return replace(
        launch,
        stdin=output_path(asked.batch.stdin if asked.batch else "", asked.program.cwd, spec, node),
        stdout=files[asked.stdout],
        stderr=files[asked.stderr] or files[asked.stdout],
        shared_files=tuple(shared),
        truncate=truncate and not launch.attempt.number,
    )


def last_line(job: ManagedJob, allocation: Allocation, now_ms: int) -> str:
    """What a script's output ends with if the cluster stopped it. People and tools search for Slurm's words."""
    if allocation.attempt.task or not job.submission.batch:
        return ""
    due_to = next((_DUE_TO[each.cause] for each in job.latest.values() if each.cause in _DUE_TO), "")
    node = allocation.node
    now = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(now_ms / 1000))
    return due_to and f"slurmstepd-{node}: error: *** JOB {job.id} ON {node} CANCELLED AT {now} DUE TO {due_to} ***"


def output_path(pattern: str, cwd: str, spec: JobSpec, node: str) -> str:
    element = spec.element or ArrayElement(spec.id, NO_INDEX)
    values: dict[str, int | str] = {"j": int(spec.id), "J": int(spec.id), "A": int(element.array), "a": element.index}
    values |= {"b": element.index % 10, "t": 0, "n": 0, "s": "batch", "x": spec.name, "u": spec.user, "N": node}
    return pattern and join(cwd, expand_filename(pattern, values))


def gpu_indexes(allocation: Allocation, nodes: Mapping[str, NodeFact]) -> tuple[int, ...]:
    """Of its GPUs, among all of its node's."""
    devices = nodes[allocation.node].spec.devices if allocation.node in nodes else ()
    gpus = ((device.kind, device.id) for device in devices if resource_name(device.kind) == GPU)
    return tuple(index for index, gpu in enumerate(gpus) if gpu in allocation.devices)
