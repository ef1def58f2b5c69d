"""From the options of sbatch, salloc or srun, to a batch job for the manager."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from treadle.client.connection import ManagerConnection
from treadle.client.submission import current_umask, whole_path
from treadle.model.errors import InputError
from treadle.model.expressions import Compare
from treadle.model.job import Placing
from treadle.model.resources import MILLI
from treadle.protocol.batch import MOST_ELEMENTS, BatchJob
from treadle.protocol.client import Describe, ListBookings, Submit
from treadle.protocol.program import Program
from treadle.slurm import values
from treadle.slurm.geometry import JobRejected
from treadle.slurm.mail import mail_events
from treadle.slurm.options import Options, with_tres
from treadle.slurm.placement import Destination, choose_destination, features, wishes_of
from treadle.slurm.variables import batch_variables, job_variables

_HIGHEST_PRIORITY = 2**31 - 1
_UNRECORDED = ("wrap", "export")  # a command and variables, which may be secret
_FOR_ONE_NODE = {"contiguous": "nodes have no order", "no-kill": "a job that loses a node is queued again, or ends"}


def script_submission(
    connection: ManagerConnection, options: Options, program: Program, where: Sequence[str] = ()
) -> Submit:
    """As `submission`, for a script. Its output goes to files, and it gets the variables that `--export` says."""
    request = submission(connection, options, replace(program, env=batch_variables(options) | program.env), where)
    stdout = options.get("output") or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")
    files = options.get("input", ""), stdout, options.get("error", "")
    stdin, stdout, stderr = (os.devnull if each.lower() == "none" else each for each in files)
    return replace(request, stdout=stdout, stderr=stderr, batch=request.batch and replace(request.batch, stdin=stdin))


def submission(connection: ManagerConnection, options: Options, program: Program, where: Sequence[str] = ()) -> Submit:
    """The job that these options ask for, with no output files. `where` has more expressions for its nodes.

    The program gains its folder, umask and warning signal, and the SLURM_ variables that follow from the options.
    What Slurm's controller would refuse raises JobRejected.
    """
    options = with_tres(options)
    _check_site(options)
    elements, max_running = _array(options)
    waits = _dependencies(options)
    booked, begin_ms = _reservation(connection, options)
    destination = choose_destination(connection, options, wishes_of(options, [*where, *booked]))
    shape, partition = destination.shape, destination.partitions[0]
    for name, reason in _FOR_ONE_NODE.items():
        if options.get(name, "off") not in ("off", "no") and len(shape.tasks_per_node) > 1:
            raise InputError(f"--{name} cannot be honoured: {reason}")

    by_policy = partition.implied and "partition" not in options
    batch = BatchJob(
        shape.tasks_per_node,
        shape.whole,
        "" if by_policy else ",".join(each.name for each in destination.partitions)[:255],
        _recorded(options, destination),
        elements=elements,
        max_running=max_running,
        begin_ms=max(begin_ms, values.moment_ms(options["begin"]) if "begin" in options else 0) or None,
        singleton=waits.singleton,
        after_corresponding=waits.corresponding,
        no_requeue="no-requeue" in options,
        open_mode="append" if options.get("open-mode", "t")[0] in "aA" else "truncate",
    )
    notice = values.notice(options["signal"]) if "signal" in options else None
    return Submit(
        _placed(
            program, options, notice, job_variables(options, destination, elements, for_script=bool(program.script))
        ),
        os.urandom(12).hex(),
        batch=batch,
        name=options.get("job-name", "")[:255],
        queue="" if by_policy else partition.settings.queue,
        project=options.get("account", ""),
        priority=_priority(options),
        cpu_milli=shape.cpus * MILLI,
        memory_mib=shape.memory_mib,
        devices_milli={name: count * MILLI for name, count in shape.devices.items()},
        placing=Placing(tuple(destination.where), _preferred(options)),
        after=waits.after,
        held="hold" in options or options.get("priority") == "0",
        time_limit_ms=destination.time_limit_ms,
        notice_ms=notice.notice_ms if notice else None,
        notify=mail_events(options["mail-type"]) if "mail-type" in options else None,
        mail_to=options.get("mail-user", "")[:255],
    )


def _recorded(options: Options, destination: Destination) -> dict[str, str]:
    """A default memory for each CPU is recorded as if it had been given, and so is listed."""
    name, amount_mib = destination.memory_option(options)
    default = {name: str(amount_mib)} if name == "mem-per-cpu" else {}
    return default | {name: value for name, value in options.items() if name not in _UNRECORDED}


def _check_site(options: Options) -> None:
    """Refuses what no cluster of Treadle's can give."""
    if options.get("propagate", "NONE").upper() != "NONE":
        raise InputError("--propagate cannot be honoured: a job has its node's limits; use ulimit in the script")
    if options.get("distribution", "").lower().startswith("arbitrary"):
        raise InputError("--distribution=arbitrary cannot be honoured: a job's nodes are all alike")


def _array(options: Options) -> tuple[tuple[int, ...], int | None]:
    try:
        return values.array(options["array"]) if "array" in options else ((), None)
    except ValueError:
        detail = f"write --array like 0-99, 1,5,10-20:2 or 0-99%4, with at most {MOST_ELEMENTS:,} indexes"
        raise JobRejected("Invalid job array specification", detail) from None


def _dependencies(options: Options) -> values.Dependencies:
    try:
        return values.dependencies(options.get("dependency", ""))
    except ValueError:
        detail = "write --dependency like afterok:12:13,singleton; singleton and aftercorr cannot go with a '?'"
        raise JobRejected("Job dependency problem", detail) from None


def _reservation(connection: ManagerConnection, options: Options) -> tuple[list[str], int]:
    """A reservation is one of the user's bookings, by its id or its note. Gives where, and from when, it holds."""
    if not (name := options.get("reservation")):
        return [], 0
    user = connection.call(Describe()).user
    for booking in connection.call(ListBookings()):
        if booking.user == user and {booking.id, booking.note} & set(name.split(",")):
            return [str(Compare("node.name", "in", booking.nodes))] if booking.nodes else [], booking.start_ms
    raise JobRejected("Requested reservation is invalid", f"no booking of yours has the id or the note {name}")


def _priority(options: Options) -> int | None:
    if given := options.get("priority", "").lower().lstrip("0"):
        return _HIGHEST_PRIORITY if given == "top" else min(int(given), _HIGHEST_PRIORITY)
    return -int(options["nice"] or 100) or None if "nice" in options else None


def _preferred(options: Options) -> tuple[str, ...]:
    choices = features(options.get("prefer", ""))
    return (" or ".join(choices),) if choices else ()


def _placed(program: Program, options: Options, notice: values.Notice | None, env: dict[str, str]) -> Program:
    warning: dict[str, Any] = {}
    if notice:
        warning = {"warn_signal": notice.number, "warn_target": "shell" if notice.shell_only else "steps"}
    cwd = whole_path(options.get("chdir", ""))
    return replace(program, cwd=cwd, env=program.env | env, umask=current_umask(), **warning)
