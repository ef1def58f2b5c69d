"""`srun`: runs a step in the job that SLURM_JOB_ID names, or else in a job of its own."""

import math
import os
import re
import shlex

from treadle.client.connection import ManagerConnection
from treadle.client.homes import find_manager
from treadle.model.errors import InputError, Refused
from treadle.model.facts import ENDED
from treadle.protocol.errors import NotFound
from treadle.protocol.program import program_name
from treadle.protocol.steps import FindHoldings, Holdings, RunStep
from treadle.slurm.install import STEP_DAEMON
from treadle.slurm.options import Options, help_text, input_options, layered, parse_options, report_bad_input, with_tres
from treadle.slurm.steps.channel import StepChannel
from treadle.slurm.steps.plans import Planner
from treadle.slurm.steps.running import Conduct, RunningStep, say
from treadle.slurm.steps.shapes import GPU_OPTIONS, step_shape

MPI_TYPES = ("none", "pmi2")
LONGEST_COMMAND = 2000  # that the manager keeps
# These size and place a job. Its step has all that it holds.
_FOR_THE_JOB = (
    *("nodes", "nodelist", "nodefile", "exclude", "relative", "exclusive", "time", "immediate", "ntasks-per-node"),
    *("gres", "gpus", "gpus-per-node", "gpus-per-socket", "cpus-per-gpu"),
)


def main(words: list[str]) -> int:
    _fill_standard_streams()
    try:
        given, argv = parse_options("srun", words)
        given = with_tres(given)
        if given.keys() & {"help", "usage"}:
            print(help_text("srun", "[OPTIONS] COMMAND [ARGUMENTS]"))
            return 0
        options = _with_inherited(given)
        if options.get("mpi") == "list":
            print("MPI plugin types are...", *MPI_TYPES, sep="\n\t")
            return 0
        _check(options, argv)
        if "pty" in options and not os.isatty(0):
            say("srun: error: Not using a pseudo-terminal, disregarding --pty option")
            del options["pty"]
        if "jobid" not in options:
            return _run_in_own_job(options, argv)
        connection = ManagerConnection(*find_manager())
        return _run_step(connection, _find_job(connection, options["jobid"]), options, argv, dict(os.environ))
    except InputError as error:
        return report_bad_input("srun", error)


def _fill_standard_streams() -> None:
    """Or a connection could take the number of one that is closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _with_inherited(given: Options) -> Options:
    """A step inherits its job's options from the variables, but for its name, and GPUs that are not by task."""
    inherited = input_options("srun", os.environ)
    if "jobid" in inherited:
        unwanted = {"job-name", *GPU_OPTIONS} - (set() if given.keys() & GPU_OPTIONS else {"gpus-per-task"})
        if given.get("jobid", inherited["jobid"]) != inherited["jobid"]:
            unwanted |= {"nodes", "ntasks", "ntasks-per-node", "gpus-per-task"}
        inherited = {name: value for name, value in inherited.items() if name not in unwanted}
    return layered(inherited, given)


def _check(options: Options, argv: list[str]) -> None:
    if options.get("mpi", "none") not in MPI_TYPES:
        raise InputError(f"Invalid MPI type '{options['mpi']}', --mpi=list for acceptable types")
    for name in ("jobid", "wait", "kill-on-bad-exit"):
        if not re.fullmatch(r"[0-9]{0,18}(_[0-9]+)?" if name == "jobid" else "[0-9]{0,9}", options.get(name, "")):
            raise InputError(f'Invalid numeric value "{options[name]}" for --{name}.')
    if not argv:
        raise InputError("No command given to execute.")


def _find_job(connection: ManagerConnection, job_id: str) -> Holdings:
    try:
        job = connection.call(FindHoldings(job_id), patient=True)
    except NotFound:
        raise Refused(f"Unable to confirm allocation for job {job_id}: Invalid job id specified") from None
    if job.state in ENDED:
        raise Refused(f"Slurm job {job_id} has expired; check SLURM_JOB_ID")
    if not job.nodes:
        why = "Job is pending execution" if job.state == "waiting" else "Job/step already completing or completed"
        raise Refused(f"Unable to create step for job {job_id}: {why}")
    return job


def _run_in_own_job(options: Options, argv: list[str]) -> int:
    from treadle.client import Client  # a step in a running job, which must start quickly, needs none of these
    from treadle.slurm.allocation import HeldJob
    from treadle.slurm.geometry import JobRejected

    notes: list[str] = []

    def wait() -> None:
        _note(options, f"job {held.id} queued and waiting for resources")
        notes.append(f"job {held.id} has been allocated resources")

    client, exit_code = Client(), 1
    try:
        held = HeldJob(client, options, program_name(argv[0]))
        if "test-only" in options:
            say(f"srun: {held.dry_run()}")
            return 0
        job = held.acquire(wait, lambda _: None)
    except JobRejected as error:
        say(f"srun: error: {error.detail}")
        raise Refused(f"Unable to allocate resources: {error.phrase}") from None
    try:
        for note in notes:
            _note(options, note)
        own = {name: value for name, value in options.items() if name not in _FOR_THE_JOB}
        own |= {"nodes": str(len(job.nodes)), "ntasks": str(sum(job.batch.tasks_per_node))}
        exit_code = _run_step(client.connection, job, own, argv, held.variables(job))
    finally:
        held.release(exit_code)
    return exit_code


def _run_step(
    connection: ManagerConnection, job: Holdings, options: Options, argv: list[str], env: dict[str, str]
) -> int:
    if job.in_image:
        raise Refused("a job in an image cannot run steps; run the command without srun, or the job without --image")
    shape = step_shape(options, job, lambda text: _note(options, text))
    planner = Planner(options, argv, env, job, shape)
    if "test-only" in options:
        return 0
    name = _text(options.get("job-name") or program_name(argv[0]))[:255]
    command = _text(shlex.join(argv)[:LONGEST_COMMAND])
    request = RunStep(job.job, job.attempt, os.urandom(12).hex(), name, command, (STEP_DAEMON,), shape)
    conduct = Conduct(
        patience_s=int(options["immediate"] or 0) if "immediate" in options else math.inf,
        kill_on_bad_exit=bool(int(options.get("kill-on-bad-exit", "0") or 1)),
        wait_s=int(options.get("wait") or 0) or math.inf,
        quiet="quiet" in options,
        passes_interrupts="disable-status" in options,
        quits_on_interrupt="quit-on-interrupt" in options,
        has_terminal="pty" in options,
    )
    return RunningStep(StepChannel(connection, request), job.job, conduct, planner.prepare).run()


def _text(word: str) -> str:
    return word.encode(errors="replace").decode()


def _note(options: Options, text: str) -> None:
    if "quiet" not in options:
        say(f"srun: {text}")
