"""Makes a batch job of a script with #SBATCH lines. Treadle's own options win over those lines."""

import os
from math import ceil
from typing import Any

from msgspec.structs import replace

from treadle.client.connection import ManagerConnection
from treadle.model.errors import InputError, blaming
from treadle.model.hostlist import ranges
from treadle.model.job import OPTIONS
from treadle.model.resources import GPU, MILLI
from treadle.protocol.client import Submit
from treadle.protocol.partitions import ListPartitions
from treadle.slurm.directives import script_options
from treadle.slurm.options import Options, input_options, layered
from treadle.slurm.submission import script_submission

# By the client's keywords. Any other option is put into Slurm's terms, or goes with the program or the placing.
_REFUSED = ("each", "gpu_memory", "max_per_node", "hadoop_spec", "port")
_AS_THEY_ARE = (
    *("spread", "name", "priority", "time", "retries", "hold", "preemptible", "grace", "requeue"),
    *("idle_limit", "account", "notify", "mail_to"),
)
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")


def batch_request(connection: ManagerConnection, plain: Submit, given: dict[str, Any]) -> Submit:
    """`plain` is the job that Treadle's options alone would make, and `given` has those options."""
    for keyword in filter(given.__contains__, _REFUSED):
        raise InputError("a script with #SBATCH lines cannot have this option", place=OPTIONS[keyword].long_flag)
    script, variables = plain.program.script or b"", input_options("sbatch", os.environ)
    with blaming(plain.program.argv[0]):
        options = layered(script_options(script, ignore_pbs="ignore-pbs" in variables), variables)
    if options.keys() & {"wait", "test-only"}:
        raise InputError("--wait and --test-only are for sbatch; here, use `treadle wait` or --dry-run")
    options = layered(options, _counts(plain, options), _surroundings(plain, given, options))
    options = _with_sizes(plain, options)
    if plain.queue and connection.call(ListPartitions())[0].implied:
        options["partition"] = plain.queue

    named = {text.partition("=")[0] for text in given.get("env", ())}
    program = replace(plain.program, env={name: plain.program.env[name] for name in named})
    request = script_submission(connection, options, program, plain.placing.where)
    kept = {OPTIONS[keyword].sets for keyword in _AS_THEY_ARE if keyword in given}
    changes: dict[str, Any] = {name: getattr(plain, name) for name in kept}
    if "signal" in given:
        warning = {"warn_signal": plain.program.warn_signal, "warn_target": plain.program.warn_target}
        changes |= {"notice_ms": plain.notice_ms, "program": replace(request.program, **warning)}
    placing = replace(plain.placing, where=request.placing.where, prefer=request.placing.prefer + plain.placing.prefer)
    after = request.after + plain.after
    return replace(request, queue=plain.queue or request.queue, after=after, placing=placing, **changes)


def _counts(plain: Submit, options: Options) -> Options:
    counts = {
        "ntasks": plain.tasks,
        "ntasks-per-node": plain.per_node,
        "cpus-per-task": _whole("--cpus", plain.cpu_milli),
    }
    own = {name: str(count) for name, count in counts.items() if count}
    if plain.indexes or plain.max_running:
        indexes = ranges(map(str, plain.indexes)) or options.get("array", "").partition("%")[0]
        if not indexes:
            raise InputError("a batch job's tasks run together, so only an array can have it", place="--max-running")
        own["array"] = f"{indexes}%{plain.max_running or 0}"
    return own


def _surroundings(plain: Submit, given: dict[str, Any], options: Options) -> Options:
    own = {"time": f"0:{ceil(plain.time_limit_ms / 1000)}"} if plain.time_limit_ms else {}
    for name, pattern in (("output", plain.stdout), ("error", plain.stderr)):
        if pattern:
            is_array = plain.indexes or "array" in options
            own[name] = "%%".join(part.replace("%t", "%a") for part in pattern.split("%%")) if is_array else pattern
            own["open-mode"] = "append"
    others = {"chdir": {"chdir": plain.program.cwd}, "inherit_env": {"export": "NIL"}, "requeue": {"requeue": ""}}
    return layered(own, *(option for keyword, option in others.items() if keyword in given))


def _with_sizes(plain: Submit, options: Options) -> Options:
    """Memory and GPUs are for each of Slurm's tasks, and other devices for each node."""
    several = int(options.get("ntasks-per-node") or options.get("ntasks") or 1) > 1
    if plain.memory_mib:
        per_cpu_mib = ceil(plain.memory_mib / int(options.get("cpus-per-task", 1)))
        options = layered(options, {"mem-per-cpu": str(per_cpu_mib)} if several else {"mem": str(plain.memory_mib)})
    counts = {
        kind.rpartition("/")[2]: _whole("--gpus or --device", milli) for kind, milli in plain.devices_milli.items()
    }
    gres = [item for item in options.get("gres", "").split(",") if item and item.partition(":")[0] not in counts]
    if GPU in counts:
        options = {name: value for name, value in options.items() if name not in _GPU_OPTIONS}
        options["gpus-per-task" if several else "gpus-per-node"] = str(counts.pop(GPU))
    gres += (f"{name}:{count}" for name, count in counts.items())
    return options | {"gres": ",".join(gres)} if plain.devices_milli else options


def _whole(flag: str, milli: int | None) -> int:
    if (milli or 0) % MILLI:
        raise InputError("a script with #SBATCH lines needs a whole number", place=flag)
    return (milli or 0) // MILLI
