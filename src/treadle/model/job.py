"""A job's options: as users write them (`JobOptions`), as the manager gets them (`JobRequest`), and as the scheduler
sees them (`JobSpec`). What a job runs, or how long it took, is known only to the shells.

The command line, `#TREADLE` lines, the Python client, CSV columns, history, YARN mode's refusals and the reference all
follow from the fields here. A value passes from the request to the spec when both have a field of its name.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import Annotated, Any, Literal, Protocol, TypedDict

from msgspec import Meta, Struct, field
from msgspec.structs import fields, replace

from treadle.model.bounds import Amount, Name, Positive, Priority, Text
from treadle.model.errors import InputError
from treadle.model.expressions import Placement
from treadle.model.notifications import JobEvent, parse_events
from treadle.model.resources import GPU, MEMORY, Resources
from treadle.model.units import nonzero, parse_array, parse_duration_ms, parse_memory_mib, parse_milli, parse_signal

MASTER = -1  # the master's task index; tasks count from 0, through all stages in order
MAP_PRIORITY = 20
REDUCE_PRIORITY = 10
MOST_INDEXES = 1_000_000
MOST_RETRIES = 10_000
_COUNTS = range(1, 10**9 + 1)


class Option(Struct, frozen=True):
    """Describes one option of a job. On a field of the spec, it describes one that only recorded jobs can have."""

    flag: str = ""  # as the help shows it, such as "-n --tasks N"; empty if the command line does not have it
    help: str = ""
    sets: str = ""  # the request's field, if not named like the keyword; with several, `parse` gives a tuple
    parse: Callable[[Any], Any] | None = None  # from what the user wrote to the field's value; numbers come as text
    within: range | None = None  # marks a whole number
    repeats: bool = False  # may be given many times
    yarn_mode: Literal["played", "left out", "refused"] = "refused"  # what a replay in YARN mode does with it

    @property
    def flags(self) -> list[str]:
        return [word for word in self.flag.split() if word.startswith("-")]

    @property
    def long_flag(self) -> str:
        return self.flags[-1] if self.flag else ""

    @property
    def metavar(self) -> str:
        """What the help calls its value. A switch has none."""
        return " ".join(word for word in self.flag.split() if not word.startswith("-"))


class Dependency(Struct, frozen=True, omit_defaults=True):
    job: str
    on: Literal["success", "failure", "either", "start"] = "success"  # a job that ends unstarted counts as started
    delay_ms: int = 0  # after that start
    any_of: int = 0  # of those that share a number above 0, one is enough

    def __str__(self) -> str:
        return self.job if self.on == "success" else f"{self.job}:{self.on}"


def _dependency(text: str) -> Dependency:
    job, _, outcome = text.strip().lower().partition(":")
    if not job.replace("_", "", 1).isdecimal() or outcome not in ("", "success", "failure", "either"):
        raise InputError(f"{text!r} is not a job; write it like 12, 12:failure or 12:either")
    return Dependency(job, outcome or "success")  # type: ignore[arg-type]


def _array(given: str | Iterable[int]) -> tuple[tuple[int, ...], int | None]:
    """The indexes in order, and the cap on how many run."""
    if not isinstance(given, str):
        return tuple(given), None
    spans, cap = parse_array(given)
    if sum(map(len, spans)) > MOST_INDEXES:
        raise InputError(f"{given!r} has over {MOST_INDEXES:,} indexes")
    return tuple(sorted({index for span in spans for index in span})), cap


def _signal(text: str) -> tuple[int | None, int | None]:
    return parse_signal(text) if text else (None, None)


def _arguments(lines: Iterable[Sequence[object]]) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(map(str, words)) for words in lines)


class HasId(Protocol):
    """A job, as the client returns it."""

    @property
    def id(self) -> str: ...


JobRef = HasId | str | int
Texts = str | Sequence[str]
Quantity = float | str | None  # as on the command line, or a number: of MiB for a size, of seconds for a duration


# fmt: off
class JobOptions(TypedDict, total=False):
    """The keywords of `Client.submit`, in the order of `treadle submit --help`."""

    # How many tasks.
    tasks: Annotated[int | None, Option(
        "-n --tasks N", "Run N tasks; each has its index in $TREADLE_TASK.", within=_COUNTS, yarn_mode="played")]
    array: Annotated[str | Iterable[int], Option(
        "--array SPAN", "Run a task for each index: 0-99, 1,5,10-20:2, or 0-99%4 to cap.",
        sets="indexes max_running", parse=_array, yarn_mode="played")]
    each: Annotated[Iterable[Sequence[object]], Option(
        "--each-line FILE", "Run a task for each line, with its words as more arguments.",
        sets="arguments", parse=_arguments)]
    max_running: Annotated[int | None, Option(
        "--max-running N", "Run at most N of the tasks at once.", within=_COUNTS)]
    gang: Annotated[bool, Option(
        "--gang", "Start all the tasks together, with RANK, MASTER_ADDR and the like.")]
    per_node: Annotated[int | None, Option(
        "--per-node N", "Put exactly N of a gang's tasks on each node.", within=_COUNTS)]

    # The size of each.
    cpus: Annotated[Quantity, Option(
        "--cpus N", "CPUs for each task, such as 4 or 0.5.",
        sets="cpu_milli", parse=nonzero(parse_milli), yarn_mode="played")]
    memory: Annotated[Quantity, Option(
        "--memory SIZE", "Memory for each task, such as 2G.",
        sets="memory_mib", parse=nonzero(parse_memory_mib), yarn_mode="played")]
    gpus: Annotated[Quantity, Option(
        "--gpus N", "GPUs for each task. A share, such as 0.25, is accounted, not enforced.",
        sets="devices_milli", yarn_mode="played")]
    gpu_memory: Annotated[Quantity, Option(
        "--gpu-memory SIZE", "The share of a GPU that holds this much; not enforced.",
        sets="gpu_memory_mib", parse=nonzero(parse_memory_mib))]
    devices: Annotated[Mapping[str, float | str] | None, Option(
        "--device KIND[=N]", "Other devices: nec.com/ve=2.", sets="devices_milli", repeats=True, yarn_mode="played")]
    spread: Annotated[bool, Option(
        "--spread", "Choose devices that share few links, rather than the best linked.",
        sets="spread_devices", yarn_mode="left out")]

    # Where they may go.
    where: Annotated[Texts, Option(
        "--where EXPR", "Run only where this holds: 'gpu.memory >= 40G'.", sets="placing.where", repeats=True)]
    prefer: Annotated[Texts, Option(
        "--prefer EXPR", "Run where this holds, if there is room.", sets="placing.prefer", repeats=True)]
    tags: Annotated[Texts, Option(
        "--tag TAG", "Tag the tasks, for other jobs to refer to.", sets="placing.tags", repeats=True)]
    together: Annotated[Texts, Option(
        "--together node|rack[:TAG]", "Keep the tasks together, or with tagged ones.",
        sets="placing.together", repeats=True)]
    apart: Annotated[Texts, Option(
        "--apart node|rack[:TAG]", "Keep the tasks apart, or away from tagged ones.",
        sets="placing.apart", repeats=True)]
    max_per_node: Annotated[int | None, Option(
        "--max-per-node N", "Run at most N tasks on a node.", sets="placing.max_per_node", within=_COUNTS)]
    hadoop_spec: Annotated[str, Option(
        "--placement SPEC", "A placement spec of Hadoop's.", sets="placing.hadoop_spec")]

    # When they start and stop.
    name: Annotated[str, Option(
        "--name TEXT", "The job's name; by default the command's.", yarn_mode="played")]
    queue: Annotated[str, Option(
        "--queue QUEUE", "The queue to wait in.", yarn_mode="played")]
    account: Annotated[str, Option(
        "-A --account PROJECT", "The project to charge; by default your first.", sets="project", yarn_mode="played")]
    priority: Annotated[int | None, Option(
        "--priority N", "Larger goes first among your own jobs.", within=range(-(2**31), 2**31), yarn_mode="played")]
    time: Annotated[Quantity, Option(
        "--time DURATION", "Stop each task after this long, such as 10m or 1:30:00.",
        sets="time_limit_ms", parse=nonzero(parse_duration_ms))]
    idle_limit: Annotated[Quantity, Option(
        "--idle-limit DURATION", "Give up GPUs that were idle this long, if others wait.",
        sets="idle_limit_ms", parse=nonzero(parse_duration_ms), yarn_mode="left out")]
    retries: Annotated[int, Option(
        "--retries N", "Try a failed task N more times.", within=range(MOST_RETRIES + 1))]
    after: Annotated[JobRef | Sequence[JobRef], Option(
        "--after JOB[:failure|:either]", "Wait for a job's success, or end.", parse=_dependency, repeats=True)]
    hold: Annotated[bool, Option(
        "--hold", "Do not start until released.", sets="held")]
    preemptible: Annotated[bool, Option(
        "--preemptible", "Use idle room only, and give way when it is wanted.", yarn_mode="left out")]
    signal: Annotated[str, Option(
        "--signal NAME[@NOTICE]", "Warn before any stop but a kill, such as USR1@120.",
        sets="program.warn_signal notice_ms", parse=_signal, yarn_mode="left out")]
    grace: Annotated[Quantity, Option(
        "--grace DURATION", "The time between SIGTERM and SIGKILL.",
        sets="grace_ms", parse=parse_duration_ms, yarn_mode="left out")]
    requeue: Annotated[bool, Option(
        "--requeue", "At the time limit, queue the task again.", sets="requeue_on_timeout")]
    keep_running: Annotated[bool, Option(
        "--keep-running", "Outlive any outage, and never be tried elsewhere for one.", sets="program.keep_running")]

    # Who is told.
    notify: Annotated[Texts | None, Option(
        "--notify EVENTS", "Tell me of these: start,end,failure,limit, or none.", parse=parse_events)]
    mail_to: Annotated[str, Option(
        "--mail-to ADDRESS", "Send this job's mail there, and not to your own address.")]

    # What they run in.
    image: Annotated[str, Option(
        "--image NAME", "Run in this container image, or .sif file.", sets="program.image")]
    env: Annotated[Mapping[str, str] | None, Option(
        "--env NAME[=VALUE]", "Set a variable, or pass yours on.", sets="program.env", repeats=True)]
    inherit_env: Annotated[bool, Option(
        "--clean-env", "Pass on no variables but those of --env.", sets="program.env")]
    chdir: Annotated[str | PathLike[str], Option(
        "--chdir FOLDER", "Run there, rather than here.", sets="program.cwd")]
    output: Annotated[str, Option(
        "-o --output PATTERN", "Append output to a file: %j job, %t task, %x name.", sets="stdout")]
    error: Annotated[str, Option(
        "--error PATTERN", "Append errors to a file of their own.", sets="stderr")]
    port: Annotated[bool, Option(
        "--port", "Give each task a free port, in $TREADLE_PORT.")]
    script: Annotated[bytes | None, Option(
        help="Run this script; the command's first word is then only its name.", sets="program.script")]
# fmt: on


OPTIONS: dict[str, Option] = {  # by keyword
    keyword: replace(option, sets=option.sets or keyword)
    for keyword, annotation in JobOptions.__annotations__.items()
    for option in annotation.__metadata__
}


class Placing(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where tasks may go, in the words of the command's options."""

    where: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    together: tuple[str, ...] = ()
    apart: tuple[str, ...] = ()
    max_per_node: Positive | None = None
    hadoop_spec: str = ""


class JobRequest(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options once parsed, but for those of the program. These are the fields of `POST /v1/submit`."""

    name: Name = ""
    queue: Name = ""
    project: Name = ""
    priority: Priority | None = None

    tasks: Positive | None = None
    indexes: tuple[Amount, ...] = ()  # one for each task; none counts from 0
    arguments: tuple[tuple[Text, ...], ...] = ()  # for each task, after the program's
    max_running: Positive | None = None
    gang: bool = False
    per_node: Positive | None = None

    memory_mib: Positive | None = None
    cpu_milli: Positive | None = None
    devices_milli: dict[Name, Amount] = {}
    gpu_memory_mib: Amount = 0
    spread_devices: bool = False
    placing: Placing = field(default_factory=Placing)

    after: tuple[Dependency, ...] = ()
    held: bool = False
    retries: Annotated[int, Meta(ge=0, le=MOST_RETRIES)] = 0
    time_limit_ms: Positive | None = None
    idle_limit_ms: Positive | None = None
    preemptible: bool = False
    notice_ms: Amount | None = None
    grace_ms: Amount | None = None
    requeue_on_timeout: bool = False

    notify: tuple[JobEvent, ...] | None = None  # None is what its user has chosen for all their jobs
    mail_to: Name = ""  # addresses, with commas between

    stdout: Text = ""  # a pattern for a file's name; empty keeps the output with the node
    stderr: Text = ""  # empty goes with stdout
    port: bool = False
    slurm: bool = False  # sets a few of Slurm's variables; only release 0.1.0 asks for that

    def values_for(self, kind: "type[JobSpec | Tasks]") -> dict[str, Any]:
        """Those that pass unchanged to the spec, or to its tasks."""
        return {name: getattr(self, name) for name in options_of(kind) if name in JobRequest.__struct_fields__}


WholeResource = Literal["cpu", "memory", "devices"]


class ArrayElement(Struct, frozen=True):
    """Makes a job one of many that were submitted as one, as in Slurm's arrays."""

    array: str  # the id of its last element
    index: int
    max_running: int | None = None  # of all its elements

    def __str__(self) -> str:
        return f"{self.id}%{self.max_running}" if self.max_running else self.id

    @property
    def id(self) -> str:
        return f"{self.array}_{self.index}"

    @property
    def all(self) -> str:
        """Stands for the whole array in a dependency."""
        return f"{self.array}_*"


class Place(Struct, frozen=True, gc=False):
    """Where a task would rather run. Either part may be empty."""

    host: str = ""
    rack: str = ""


_PLAYED, _REFUSED = Option(yarn_mode="played"), Option(yarn_mode="refused")


class Tasks(Struct, frozen=True, omit_defaults=True):
    """Tasks of one size."""

    count: int
    size: Resources
    kind: str = "task"
    priority: int = MAP_PRIORITY  # within the job; smaller goes first, as in YARN
    places: tuple[Place, ...] = ()  # none, or one for each task
    delay_ms: Annotated[int, _PLAYED] = 0  # not asked for until this long after submission
    placement: Placement | None = None
    proportional: Annotated[tuple[str, ...], _REFUSED] = ()  # MEMORY, CPU or both: sized as its part of a node
    gpu_memory_mib: int = 0  # asks for the share of one GPU that holds this much
    spread_devices: bool = False
    task_label: Annotated[str, _REFUSED] = ""  # in place of the job's
    whole: Annotated[tuple[WholeResource, ...], _REFUSED] = ()  # takes all of these that its node has
    withdrawn: int = 0  # in an open job, so many of those that have not started are no longer wanted

    @property
    def memory_follows_cpus(self) -> bool:
        """Without GPUs, a task's part of a node is that of its CPUs. `size` then has the least memory that it gets."""
        return self.proportional == (MEMORY,) and not (self.gpu_memory_mib or GPU in dict(self.size.named_milli))

    def stated_size(self) -> Resources:
        """Without what its node settles."""
        return replace(self.size, memory_mib=0) if self.memory_follows_cpus else self.size


class JobSpec(Struct, frozen=True, omit_defaults=True):
    """What a job asks of the scheduler, live or in replay."""

    id: str
    stages: tuple[tuple[Tasks, ...], ...]  # each starts when the one before is done
    user: Annotated[str, _PLAYED] = "default"
    queue: str = ""  # as the submitter wrote it; empty leaves the choice to the policy
    name: str = ""
    type: Annotated[str, _PLAYED] = ""
    groups: Annotated[tuple[str, ...] | None, _PLAYED] = None  # None where they are unknown
    priority: int | None = None  # larger goes first
    label: Annotated[str, _PLAYED] = ""  # YARN's label expression
    master: Annotated[Resources | None, _PLAYED] = None
    master_label: Annotated[str, _REFUSED] = ""  # in place of the job's
    delays_from_master: Annotated[bool, _PLAYED] = False  # tasks' delays count from its start, not from submission
    retries: int = 0  # for each task
    time_limit_ms: int | None = None  # for each attempt of a task
    lifetime_ms: Annotated[int | None, _PLAYED] = None  # from submission
    service: Annotated[bool, _PLAYED] = False  # tasks start again when they end, and reaching the lifetime is success
    open: bool = False  # its master asks for tasks as it goes, and sees to their retries; it has one stage
    keeps_tasks: bool = False  # an open job's running tasks outlive its master, and pass to the next one
    gang: bool = False
    per_node: int | None = None  # exactly this many of a gang's tasks on each of its nodes
    max_running: int | None = None
    after: tuple[Dependency, ...] = ()
    held: bool = False
    preemptible: bool = False
    notice_ms: int | None = None  # warn this long before a stop
    grace_ms: int | None = None  # between the request to stop and the kill; None is the cluster's default
    requeue_on_timeout: bool = False
    priority_granted: bool = False  # by an admin, so it counts against other users' jobs too
    batch_script: bool = False  # a gang whose first task runs a script; the others only hold room, until it ends
    element: Annotated[ArrayElement | None, _REFUSED] = None
    no_requeue: Annotated[bool, _REFUSED] = False  # it ends where it would have been queued again
    idle_limit_ms: int | None = None  # in place of its queue's default_idle
    project: str = ""  # to which it is charged

    def delay_origin_ms(self, submit_ms: int, start_ms: int | None) -> int:
        return start_ms if self.delays_from_master and self.master and start_ms is not None else submit_ms

    @property
    def shown_id(self) -> str:
        """What users call it: '12', or '12_3' in an array of jobs, where a bare id may stand for the whole array."""
        return self.element.id if self.element else self.id

    def task_count(self) -> int:
        return sum(tasks.count for stage in self.stages for tasks in stage)


@cache
def options_of(kind: type[JobSpec | Tasks]) -> dict[str, Option]:
    """The fields that are options, each with its description. A job's `priority` is one, and its tasks' is not."""
    described = {name: option for option in OPTIONS.values() for name in option.sets.split()}
    described |= {each.name: option for each in fields(kind) for option in getattr(each.type, "__metadata__", ())}
    names = [name for name in kind.__struct_fields__ if kind is JobSpec or name not in JobSpec.__struct_fields__]
    return {name: described[name] for name in names if name in described}
