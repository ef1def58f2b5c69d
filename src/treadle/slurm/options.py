"""Every option of sbatch, salloc and srun, and what becomes of it: it is honoured, only recorded, or refused.

An option is only recorded if it would change nothing about where, when or with what a job runs here.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

from treadle.model.errors import InputError
from treadle.slurm import values
from treadle.slurm.getopt import Grammar, UsageError
from treadle.slurm.mail import mail_events

Command = Literal["sbatch", "salloc", "srun"]
Options = dict[str, str]  # by long name; one that was given without a value has ""

ALL = "sbatch salloc srun"
JOBS = "sbatch salloc"
NOT_SALLOC = "sbatch srun"
NOT_SBATCH = "salloc srun"


class BadValue(InputError):
    """An option's value is not of its form."""


class SlurmOption(NamedTuple):
    spelling: str  # as `Grammar` takes it
    commands: str
    check: Callable[[str], object] | None = None  # raises ValueError
    treatment: Literal["honoured", "recorded", "refused"] = "honoured"
    reason: str = ""  # why it is not honoured

    @property
    def name(self) -> str:
        return next(name for name in self.spelling.rstrip("=?").split(",") if len(name) > 1)


def _one_of(pattern: str) -> Callable[[str], object]:
    return partial(values.matched, pattern)


def _each(commands: str, spellings: str, check: Callable[[str], object] | None = None) -> list[SlurmOption]:
    return [SlurmOption(spelling, commands, check) for spelling in spellings.split()]


def _recorded(reason: str, *groups: list[SlurmOption]) -> list[SlurmOption]:
    return [option._replace(treatment="recorded", reason=reason) for group in groups for option in group]


def _refused(reason: str, *groups: list[SlurmOption]) -> list[SlurmOption]:
    return [option._replace(treatment="refused", reason=reason) for group in groups for option in group]


_LAYOUT = r"(\*|block|cyclic|arbitrary|plane(=\d+)?)?(:(\*|block|f?cyclic)){0,2}(,?(no)?pack)?"

TABLE: list[SlurmOption] = [
    # Size.
    *_each(ALL, "N,nodes=", values.node_range),
    *_each(ALL, "n,ntasks= c,cpus-per-task= cpus-per-gpu= mincpus=", values.count),
    *_each(ALL, "ntasks-per-node,tasks-per-node= ntasks-per-gpu,ntasks-per-tres=", values.count),
    *_each(ALL, "sockets-per-node= cores-per-socket= threads-per-core=", _one_of(r"\*|\d{1,5}(-\d+)?")),
    *_each(ALL, "B,extra-node-info=", _one_of(r"(\*|\d{1,5}(-\d+)?)(:(\*|\d{1,5}(-\d+)?)){0,2}")),
    *_each(ALL, "mem= mem-per-cpu= mem-per-gpu= tmp=", values.memory_mib),
    *_each(ALL, "gres= G,gpus= gpus-per-node= gpus-per-socket= gpus-per-task= tres-per-task="),
    *_each(ALL, "exclusive?", _one_of("|user|mcs|topo")),
    *_each(ALL, "O,overcommit spread-job use-min-nodes"),
    # Place.
    *_each(ALL, "p,partition= M,clusters,cluster= reservation= C,constraint= prefer= L,licenses="),
    *_each(ALL, "w,nodelist= F,nodefile= x,exclude= contiguous k,no-kill?"),
    *_each(ALL, "m,distribution=", _one_of(_LAYOUT)),
    *_each(ALL, "gpu-bind="),
    # Time.
    *_each(ALL, "t,time= time-min=", values.time_limit_ms),
    *_each(ALL, "b,begin=", values.moment_ms),
    *_each(ALL, "signal=", values.notice),
    *_each(ALL, "nice?", _one_of(r"([+-]?\d{1,9})?")),
    *_each(ALL, "priority=", _one_of(r"\d{1,10}|top")),
    *_each(ALL, "d,dependency= H,hold"),
    *_each(JOBS, "wait-all-nodes=", _one_of("[01]")),
    *_each("sbatch", "a,array= requeue no-requeue"),
    *_each(NOT_SBATCH, "I,immediate?", _one_of(r"\d{0,9}")),
    # Surroundings.
    *_each(ALL, "J,job-name= D,chdir="),
    *_each(NOT_SALLOC, "o,output= e,error= i,input= export= propagate?"),
    *_each(NOT_SALLOC, "open-mode=", _one_of("[at].*")),
    *_each(JOBS, "get-user-env?"),
    *_each("sbatch", "export-file= wrap= ignore-pbs"),
    *_each(ALL, "mail-type=", mail_events),
    *_each(ALL, "mail-user="),
    # The command itself.
    *_each(ALL, "h,help usage V,version Q,quiet v,verbose"),
    *_each(NOT_SALLOC, "test-only"),
    *_each(ALL, "A,account="),
    *_each("sbatch", "parsable W,wait"),
    *_each("salloc", "no-shell K,kill-command?"),
    # Steps.
    *_each("srun", "jobid= r,relative= exact whole overlap mpi= l,label u,unbuffered pty? E,preserve-env multi-prog"),
    *_each("srun", "K,kill-on-bad-exit? W,wait= X,disable-status quit-on-interrupt external-launcher interactive"),
    *_each("srun", "cpu-bind,cpu_bind="),
    *_recorded("there are no QOS; queues share the cluster", _each(ALL, "q,qos= wckey=")),
    *_recorded("it is only a label", _each(ALL, "comment= extra= mcs-label=")),
    *_recorded("use is always measured in the same way", _each(ALL, "acctg-freq= profile=")),
    *_recorded(
        "a job has CPUs of its own, and only srun's --cpu-bind binds a task to some of them",
        _each(ALL, "ntasks-per-core= ntasks-per-socket=", values.count),
        _each(ALL, "hint= mem-bind= gres-flags= tres-bind="),
        _each("srun", "accel-bind="),
    ),
    *_recorded(
        "Slurm too does nothing with it unless a site has set that up, and here none can",
        _each(ALL, "s,oversubscribe S,core-spec= thread-spec= switches= network= power= delay-boot="),
        _each(ALL, "cluster-constraint="),
    ),
    *_recorded(
        "a job whose dependency can never be met is always cancelled",
        _each("sbatch", "kill-on-invalid-dep=", _one_of("yes|no")),
    ),
    *_recorded(
        "it only tunes Slurm's own programs",
        _each(JOBS, "stepmgr"),
        _each("salloc", "bell no-bell"),
        _each("srun", "T,threads= msg-timeout= slurmd-debug= compress?"),
    ),
    *_refused("jobs cannot change or restart a node", _each(ALL, "cpu-freq= gpu-freq= reboot")),
    *_refused("there are no burst buffers", _each(ALL, "bb= bbf=")),
    *_refused("a job runs as whoever submits it", _each(ALL, "uid= gid=")),
    *_refused("give `treadle submit` its --image", _each(ALL, "container= container-id= container-image=")),
    *_refused("jobs have no deadlines; give a --time", _each(ALL, "deadline=")),
    *_refused("a job's nodes are all alike", _each("sbatch", "batch="), _each("srun", "het-group=")),
    *_refused("give `treadle submit` its --together rack", _each(ALL, "segment=")),
    *_refused("displays are not forwarded", _each(NOT_SBATCH, "x11?")),
    *_refused("no ports are set aside", _each("srun", "resv-ports?")),
    *_refused("programs are not copied to nodes", _each("srun", "bcast? bcast-exclude= send-libs?")),
    *_refused("run it in the script, or in the task", _each("srun", "prolog= epilog= task-prolog= task-epilog=")),
    *_refused("a step needs an allocation", _each("srun", "Z,no-allocate")),
]

# Input variables. Each is SBATCH_, SALLOC_ or SLURM_ and its option's name, unless it is spelt out after the '='.
_SHARED_VARIABLES = """
    account acctg-freq bb=BURST_BUFFER clusters constraint core-spec cpus-per-gpu delay-boot exclusive gpu-bind gpu-freq
    gpus gpus-per-node gpus-per-task gres gres-flags hint mem-bind mem-per-cpu mem-per-gpu mem=MEM_PER_NODE network
    no-kill overcommit partition power profile qos reservation signal spread-job switches=REQ_SWITCH thread-spec
    threads-per-core time=TIMELIMIT use-min-nodes wckey"""
_VARIABLES = {
    "sbatch": """clusters=SLURM_CLUSTERS hint=SLURM_HINT array=ARRAY_INX batch container distribution error export
        get-user-env ignore-pbs input job-name no-requeue open-mode output requeue wait wait-all-nodes""",
    "salloc": "clusters=SLURM_CLUSTERS hint=SLURM_HINT container immediate kill-command=KILL_CMD wait-all-nodes",
    "srun": """bcast cpu-bind cpu-freq=CPU_FREQ_REQ cpus-per-task=SRUN_CPUS_PER_TASK container=SRUN_CONTAINER dependency
        disable-status distribution epilog exact export=EXPORT_ENV export=SRUN_EXPORT_ENV immediate jobid=JOBID
        jobid=JOB_ID job-name kill-on-bad-exit=KILL_BAD_EXIT label=LABELIO mpi=MPI_TYPE nodes=NNODES nodes=JOB_NUM_NODES
        ntasks=NPROCS ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode overlap prolog
        chdir=REMOTE_CWD chdir=WORKING_DIR resv-ports error=STDERRMODE input=STDINMODE output=STDOUTMODE task-epilog
        task-prolog unbuffered=UNBUFFEREDIO wait""",
}
# An option from a later source puts aside the others of its group.
_RIVALS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
    ("exclusive", "oversubscribe"),
    ("nodelist", "nodefile"),
)


@cache
def options_of(command: Command) -> dict[str, SlurmOption]:
    return {option.name: option for option in TABLE if command in option.commands.split()}


@cache
def _grammar(command: Command) -> Grammar:
    return Grammar(*(option.spelling for option in options_of(command).values()))


def read_options(command: Command, words: Sequence[str]) -> tuple[Options, list[str]]:
    """The options of the input variables and of the command line, which wins, and the words after them."""
    given, rest = parse_options(command, words)
    return layered(input_options(command, os.environ), given), rest


def parse_options(command: Command, words: Sequence[str]) -> tuple[Options, list[str]]:
    """The options among these words alone, and the words after them."""
    pairs, rest = _grammar(command).parse(words)
    if rest[:1] == [":"]:
        raise InputError("a job's nodes are all alike, so submit the parts of a heterogeneous job one by one")
    return checked(command, pairs), rest


def input_options(command: Command, env: Mapping[str, str]) -> Options:
    prefix = "SLURM_" if command == "srun" else f"{command.upper()}_"
    pairs = []
    for entry in (*_VARIABLES[command].split(), *_SHARED_VARIABLES.split()):
        name, _, variable = entry.partition("=")
        variable = variable or name.upper().replace("-", "_")
        value = env.get(variable if variable.startswith(("SLURM_", "SRUN_")) else prefix + variable)
        if value is None:
            continue
        if not options_of(command)[name].spelling.endswith(("=", "?")):
            pairs += [] if value.lower() in ("0", "no") else [(name, "")]
        elif value or options_of(command)[name].spelling.endswith("?"):
            pairs.append((name, "" if name == "exclusive" and value in ("1", "exclusive") else value))
    return checked(command, pairs)


def checked(command: Command, pairs: Iterable[tuple[str, str]]) -> Options:
    """The last value of each, but mail types add up. Raises InputError for one that is refused or malformed."""
    options: Options = {}
    for name, value in pairs:
        option = options_of(command)[name]
        if option.treatment == "refused":
            raise InputError(f"--{name} cannot be honoured: {option.reason}")
        try:
            if option.check:
                option.check(value)
        except (ValueError, OverflowError):
            if option.check is values.count:
                raise InputError(f'Invalid numeric value "{value}" for --{name}.') from None
            raise BadValue(f"Invalid --{name} specification") from None
        flags = (rival for group in _RIVALS[2:] if name in group for rival in group)
        if name == "mail-type" and name in options:
            value = f"{options[name]},{value}"
        options = _without(options, flags) | {name: value}
    return options


def layered(*sources: Options) -> Options:
    """Later sources win."""
    options: Options = {}
    for source in sources:
        options = _without(options, (name for group in _RIVALS if source.keys() & group for name in group)) | source
    return options


def with_tres(options: Options) -> Options:
    """Spells `--tres-per-task=cpu=4,gres/gpu:a100=1` as the older options."""
    older = []
    for item in filter(None, options.get("tres-per-task", "").split(",")):
        if not (match := re.fullmatch(r"(cpu|gres[/:]gpu)[:=](.+)", item)):
            raise InputError(f"--tres-per-task cannot be honoured for {item}; it takes cpu and gres/gpu")
        older.append(("cpus-per-task" if match[1] == "cpu" else "gpus-per-task", match[2].replace("=", ":")))
    return checked("sbatch", older) | options


def _without(options: Options, names: Iterable[str]) -> Options:
    unwanted = set(names)
    return {name: value for name, value in options.items() if name not in unwanted}


def help_text(command: Command, usage: str) -> str:
    from textwrap import fill

    headings = {"honoured": "Honoured", "recorded": "Only recorded, as {}", "refused": "Refused: {}"}
    groups: dict[str, list[str]] = {}
    for option in options_of(command).values():
        short = f"-{option.spelling[0]}/" if option.spelling[1] == "," else ""
        groups.setdefault(headings[option.treatment].format(option.reason), []).append(f"{short}--{option.name}")
    paragraphs = (
        f"{heading}\n{fill(' '.join(names), 100, initial_indent='  ', subsequent_indent='  ', break_on_hyphens=False)}"
        for heading, names in groups.items()
    )
    return "\n\n".join(
        [f"Usage: {command} {usage}\nThis is Treadle's {command}. Its options are Slurm's.", *paragraphs]
    )


def report_bad_input(command: Command, error: InputError) -> int:
    """Prints it, and returns the exit code. Slurm's commands exit with 255 for most faults of their options."""
    advice = f'Try "{command} --help" for more information'
    text = f"{error}\n{advice}" if isinstance(error, UsageError) else f"error: {error}"
    print(f"{command}: {text}", file=sys.stderr)
    return 255 if isinstance(error, UsageError | BadValue) else 1
