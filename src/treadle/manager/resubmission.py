"""A stored submission: spelt as the options that made it, and changed into a new one."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from signal import Signals
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.model.hostlist import ranges
from treadle.model.job import OPTIONS
from treadle.model.resources import GPU, MILLI
from treadle.protocol.client import Submit
from treadle.protocol.job_report import Resubmit
from treadle.protocol.program import Program
from treadle.words.amounts import duration

_FLAGS = {path: option.long_flag for option in OPTIONS.values() for path in option.sets.split()}
_BLANK = Submit(Program(()))
_COUNTS = ("tasks", "indexes", "arguments")  # each by itself says how many tasks there are
_UNSPELT = ("program.env", "program.cwd", "program.script", "notice_ms")

_NOT_FOR_BATCH: tuple[str, ...] = (*_COUNTS, "max_running", "gang", "per_node", "gpu_memory_mib", "port")
_NOT_FOR_BATCH += ("placing.hadoop_spec", "placing.max_per_node")
_OF_ONE_SUBMISSION = ("dependency", "begin", "hold", "wait")
_SBATCH_OPTIONS = {  # that a change to each field makes untrue
    "memory_mib": "mem mem-per-cpu mem-per-gpu",
    "cpu_milli": "cpus-per-task cpus-per-gpu",
    "devices_milli": "gpus gpus-per-node gpus-per-socket gpus-per-task",
    "time_limit_ms": "time",
    "name": "job-name",
    "queue": "partition",
    "priority": "priority nice",
    "stdout": "output",
    "stderr": "error",
    "program.cwd": "chdir",
    "project": "account",
    "notify": "mail-type",
    "mail_to": "mail-user",
}
_ALSO_SBATCH = ("placing.where", "placing.prefer", "after", "held", "program.warn_signal")
# The other variables are named as their options.
_VARIABLES = {"mem": "SLURM_MEM_PER_NODE", "dependency": "SLURM_JOB_DEPENDENCY", "account": "SLURM_JOB_ACCOUNT"}


def option_words(asked: Submit) -> Iterator[str]:
    """A batch job has sbatch's, and then any of Treadle's own that sbatch lacks."""
    if asked.batch:
        yield from (f"--{name}={value}".removesuffix("=") for name, value in asked.batch.options.items())
    for path, flag in _FLAGS.items():
        value, default = map(attrgetter(path), (asked, _BLANK))
        if value == default or path in _UNSPELT or (asked.batch and path in (*_SBATCH_OPTIONS, *_ALSO_SBATCH)):
            continue
        if path == "devices_milli":
            for kind, milli in value.items():
                yield from ("--gpus", _count(milli)) if kind == GPU else ("--device", f"{kind}={_count(milli)}")
        elif value is True:
            yield flag
        else:
            for text in _texts(asked, path, value):
                yield from (flag, text)


def _texts(asked: Submit, path: str, value: Any) -> Sequence[str]:
    if path == "indexes":
        return [ranges(map(str, value))]
    if path == "notify":
        return [",".join(value) or "none"]
    if path == "arguments":
        return [f"({len(value):,} lines)"]
    if path == "program.warn_signal":
        name = next((each.name.removeprefix("SIG") for each in Signals if each == value), value)
        return [f"{name}@{(asked.notice_ms or 0) / 1000:g}"]
    if path.endswith("_mib"):
        return [f"{value}M" if value % 1024 else f"{value // 1024}G"]
    if path.endswith("_ms"):
        return [duration(value).replace(" ", "")]
    if path.endswith("_milli"):
        return [_count(value)]
    return list(map(str, value)) if isinstance(value, tuple) else [str(value)]


def _count(milli: int) -> str:
    return f"{milli / MILLI:.3f}".rstrip("0").rstrip(".")


def changed(stored: Submit, elements: tuple[int, ...], request: Resubmit) -> Submit:
    """What it waited for, a hold and a client belonged to the first submission alone."""
    program, patch = stored.program, request.patch
    kept = {name: value for name, value in program.env.items() if request.inherit_env or name.startswith("SLURM_")}
    program = replace(program, argv=program.argv + request.arguments, env=kept, stdin="none", window=None)
    base = replace(stored, program=program, key=request.key, after=(), held=False, attached=False, keyboard=False)
    if not stored.batch:
        return _patched(base, patch)
    for path in filter(patch.get, _NOT_FOR_BATCH):
        advice = f"edit what `treadle show {request.job} --script` prints, and submit that"
        raise InputError(f"this cannot be changed for a batch job; {advice}", place=_FLAGS[path])
    batch = replace(stored.batch, elements=elements, begin_ms=None, after_corresponding=())
    return _as_batch(stored, _patched(replace(base, batch=batch), patch), patch)


def _patched(base: Submit, patch: Mapping[str, Any]) -> Submit:
    fields = msgspec.to_builtins(base)
    if patch.keys() & _COUNTS:
        fields = {name: value for name, value in fields.items() if name not in _COUNTS}
    if patch.get("gpu_memory_mib"):
        fields.get("devices_milli", {}).pop(GPU, None)
    if isinstance(devices := patch.get("devices_milli"), dict) and GPU in devices:
        fields.pop("gpu_memory_mib", None)
    for path, value in patch.items():
        if path not in _FLAGS:
            raise InputError("no option of a job sets this", place=path)
        part, _, name = path.rpartition(".")
        holder = fields.setdefault(part, {}) if part else fields
        merges = isinstance(value, dict) and isinstance(holder.get(name), dict)
        holder[name] = holder[name] | value if merges else value
    try:
        return msgspec.json.decode(msgspec.json.encode(fields), type=Submit)
    except msgspec.ValidationError as error:
        raise InputError(str(error), place="patch") from None


def _as_batch(stored: Submit, new: Submit, patch: Mapping[str, Any]) -> Submit:
    """Its recorded options and SLURM_ variables follow the changes, since `srun` and its script read them."""
    assert stored.batch
    untrue = {*_OF_ONE_SUBMISSION, *(name for path in patch for name in _SBATCH_OPTIONS.get(path, "").split())}
    options = {name: value for name, value in stored.batch.options.items() if name not in untrue}
    new, given = _resized(stored, new, patch, options)
    batch = new.batch
    assert batch
    if "devices_milli" in patch:
        others = [each for each in options.pop("gres", "").split(",") if each and each.partition(":")[0] != GPU]
        options |= {"gres": ",".join(others)} if others else {}
    if "time_limit_ms" in patch and new.time_limit_ms:
        options["time"] = str(-(-new.time_limit_ms // 60_000))
    if "array" in options:
        options["array"] = ranges(map(str, batch.elements)) + "".join(options["array"].partition("%")[1:])
    if "project" in patch and new.project:
        given["account"] = new.project
    if "placing.where" in patch:  # what it had keeps it to its partition
        new = replace(new, placing=replace(new.placing, where=stored.placing.where + new.placing.where))
    stale = set(map(_variable, untrue))
    env = {name: value for name, value in new.program.env.items() if name not in stale}
    env |= {_variable(name): value for name, value in given.items()}
    whole = tuple(name for name in batch.whole if name != "memory" or "mem" not in given)
    partition = "" if "queue" in patch else batch.partition
    batch = replace(batch, options=options | given, whole=whole, partition=partition)
    return replace(new, program=replace(new.program, env=env), batch=batch)


def _resized(
    stored: Submit, new: Submit, patch: Mapping[str, Any], options: Mapping[str, str]
) -> tuple[Submit, dict[str, str]]:
    """Sizes are given for each of Slurm's tasks, and stored for each node. Also returns them as sbatch's options."""
    assert new.batch
    tasks, sizes = max(new.batch.tasks_per_node), dict[str, str]()
    cpu_milli, memory_mib, gpu_milli = new.cpu_milli or MILLI, new.memory_mib, new.devices_milli.get(GPU, 0)
    if cpu_milli % MILLI or gpu_milli % MILLI:
        raise InputError("a batch job needs whole numbers of CPUs and GPUs")
    if "devices_milli" in patch:
        if set(patch["devices_milli"]) != {GPU} or "ntasks-per-gpu" in options:
            raise InputError("only a batch job's number of GPUs can be changed, and not with --ntasks-per-gpu")
        sizes |= {"gpus-per-task" if tasks > 1 else "gpus-per-node": str(gpu_milli // MILLI)} if gpu_milli else {}
        gpu_milli *= tasks
    if "cpu_milli" in patch:
        sizes["cpus-per-task"] = str(cpu_milli // MILLI)
        cpu_milli *= tasks
    elif "cpus-per-gpu" in options and gpu_milli and stored.devices_milli.get(GPU):
        cpu_milli = max(tasks, cpu_milli * gpu_milli // stored.devices_milli[GPU] // MILLI) * MILLI
    if memory_mib and "memory_mib" in patch:
        sizes["mem"] = str(memory_mib := memory_mib * tasks)
    elif memory_mib and "mem-per-cpu" in options and stored.cpu_milli:
        memory_mib = memory_mib * cpu_milli // stored.cpu_milli
    elif memory_mib and "mem-per-gpu" in options and gpu_milli and stored.devices_milli.get(GPU):
        memory_mib = memory_mib * gpu_milli // stored.devices_milli[GPU]
    devices = {kind: milli for kind, milli in (new.devices_milli | {GPU: gpu_milli}).items() if milli}
    return replace(new, cpu_milli=cpu_milli, memory_mib=memory_mib, devices_milli=devices), sizes


def _variable(option: str) -> str:
    return _VARIABLES.get(option) or f"SLURM_{option.upper().replace('-', '_')}"
