"""From srun's options, to what its step needs of the job's allocations."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from treadle.model.devices import model_words
from treadle.model.errors import InputError, Refused
from treadle.model.hostlist import expand
from treadle.model.resources import GPU
from treadle.model.steps import MOST_TASKS_PER_NODE, StepRoom, StepShape, fit
from treadle.protocol.steps import HeldNode, Holdings
from treadle.slurm import values
from treadle.slurm.options import Options

GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
NO_SUCH_NODES = "Requested node configuration is not available"
TOO_FEW_CPUS = "More processors requested than permitted"
BAD_GRES = "Invalid generic resource (gres) specification"


def step_shape(options: Options, job: Holdings, warn: Callable[[str], None]) -> StepShape:
    """Refuses, in Slurm's words, a step that could never have room."""
    if options.get("constraint") not in (None, job.batch.options.get("constraint")):
        raise InputError("--constraint cannot be honoured for a step; give it to the job, or use --nodelist")
    shape = _with_cpus(_with_gpus(_nodes_and_tasks(options, job, warn), options, job), options)
    rooms = [StepRoom.unclaimed(node.cpus, node.gpus) for node in job.nodes]
    if shape.tasks > MOST_TASKS_PER_NODE * shape.most_nodes:
        raise Refused(f"Task count specification invalid: a step has at most {MOST_TASKS_PER_NODE} on a node")
    if not fit(shape, rooms):
        without_gpus = replace(shape, gpus_per_task=0, gpus=None)
        why = BAD_GRES if fit(without_gpus, rooms) and not shape.gpus_per_task else TOO_FEW_CPUS
        raise Refused(f"Unable to create step for job {job.job}: {why}")
    return shape


def _nodes_and_tasks(options: Options, job: Holdings, warn: Callable[[str], None]) -> StepShape:
    required, excluded = _chosen_nodes(options, job)
    usable = len(job.nodes) - len(excluded)
    tasks, per_node = _number(options, "ntasks"), _number(options, "ntasks-per-node")
    if "nodes" in options:
        least, most = values.node_range(options["nodes"])
        least = max(1, least)
    elif required:
        least = most = len(required)
    else:
        least, most = (1 if tasks else usable), usable
    if 0 < tasks < least:
        warn(f"Warning: can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
        least = most = tasks
    if least > usable:
        raise Refused(f"Only allocated {usable} nodes asked for {least}")
    most = max(least, min(most, usable))
    if len(required) > most:
        if not tasks or tasks > most:
            fault = f"includes more nodes than permitted by max-node count ({len(required)} > {most})"
            warn(f"error: Required nodelist {fault}. Eliminating nodes from the nodelist.")
        required = required[:most]
    if not tasks:
        least, tasks = most, most * (per_node or 1)
    elif per_node and least == most and tasks // least != per_node:
        mismatch = f"which doesn't match the requested tasks {tasks} with the number of requested nodes {least}"
        if tasks > per_node:
            warn(f"Warning: can't honor --ntasks-per-node set to {per_node} {mismatch}. Ignoring --ntasks-per-node.")
        per_node = 0
    most_per_node = min(per_node or MOST_TASKS_PER_NODE, MOST_TASKS_PER_NODE)
    return StepShape(tasks, least, most, frozenset(required), frozenset(excluded), most_per_node)


def _chosen_nodes(options: Options, job: Holdings) -> tuple[list[int], set[int]]:
    """The places of those that the step must have, and of those that it may not."""
    places = {node.name: place for place, node in enumerate(job.nodes)}
    listed = _hosts(options.get("nodelist", "")) or _hosts(options.get("nodefile", ""), is_file="nodefile" in options)
    if not places.keys() >= set(listed):
        raise Refused(f"Unable to create step for job {job.job}: {NO_SUCH_NODES}")
    excluded = {places[name] for name in _hosts(options.get("exclude", "")) if name in places}
    if "relative" in options:
        if listed or excluded or not options["relative"].isdecimal():
            raise InputError("-r,--relative takes a number, and is not allowed with -w,--nodelist or -x,--exclude.")
        excluded = set(range(min(int(options["relative"]), len(places))))
    required = [places[name] for name in dict.fromkeys(listed)]
    if excluded.intersection(required):
        raise Refused("Are required nodes explicitly excluded?")
    asked = [gres for name in GPU_OPTIONS if name in options for gres in _gres(options, name) if gres.amount]
    lacking = {place for place, node in enumerate(job.nodes) if not all(_has(node, gres) for gres in asked)}
    if lacking and (lacking.intersection(required) or len(lacking | excluded) == len(places)):
        raise Refused(f"Unable to create step for job {job.job}: {BAD_GRES}")
    return required, excluded | lacking


def _has(node: HeldNode, gres: values.Gres) -> bool:
    """Of that type. `fit` counts the GPUs."""
    if gres.name == GPU and not gres.type:
        return True
    return gres.name in node.gres and node.gres[gres.name].issuperset(model_words(gres.type))


def _hosts(text: str, *, is_file: bool = False) -> list[str]:
    """A text with a slash names a file."""
    try:
        return expand(Path(text).read_text() if is_file or "/" in text else text)
    except (OSError, UnicodeError):
        raise InputError("this list of nodes cannot be read", text) from None


def _with_gpus(shape: StepShape, options: Options, job: Holdings) -> StepShape:
    per_gpu = _number(options, "ntasks-per-gpu")
    per_node = gpu_count(options, "gres")
    per_node = gpu_count(options, "gpus-per-node") if per_node is None else per_node
    if per_socket := gpu_count(options, "gpus-per-socket"):
        per_node = per_socket * int(options.get("sockets-per-node", "1").partition("-")[0].strip("*") or 1)
    if per_task := gpu_count(options, "gpus-per-task"):
        return replace(shape, gpus_per_task=per_task)
    total = gpu_count(options, "gpus")
    shape = replace(shape, gpus_per_node=0 if total == 0 else per_node, gpus=None if per_node else total or None)
    if per_gpu and "ntasks" not in options:
        gpus = shape.gpus or shape.most_nodes * (per_node or job.nodes[0].gpus)
        shape = replace(shape, tasks=max(shape.tasks, gpus * per_gpu))
    return shape


def _with_cpus(shape: StepShape, options: Options) -> StepShape:
    per_task = _number(options, "cpus-per-task")
    if not per_task and (per_gpu := _number(options, "cpus-per-gpu")):
        gpus = (shape.gpus_per_task or 0) * shape.tasks or (shape.gpus_per_node or 0) * shape.least_nodes or shape.gpus
        per_task = per_gpu * (gpus or 0) // shape.tasks
    is_exact = per_task or options.keys() & {"exact", "exclusive"}
    return replace(
        shape,
        cpus_per_task=0 if "overcommit" in options else per_task or 1,
        whole="whole" in options or not is_exact,
        overlaps=bool(options.keys() & {"overlap", "external-launcher", "interactive"}),
    )


def gpu_count(options: Options, name: str) -> int | None:
    """None unless that option is given."""
    return sum(gres.amount for gres in _gres(options, name) if gres.name == GPU) if name in options else None


def _gres(options: Options, name: str) -> list[values.Gres]:
    try:
        return (values.gres_list if name == "gres" else values.gpus)(options[name])
    except ValueError:
        raise InputError(BAD_GRES) from None


def _number(options: Options, name: str) -> int:
    return values.count(options[name]) if name in options else 0
