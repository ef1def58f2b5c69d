"""Settings of an agent and its node."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK
from treadle.model.resources import Resources
from treadle.model.runtime import VolumeMount
from treadle.model.settings.attributes import AttributeSettings
from treadle.model.settings.devices import DeviceSettings

Positive = Annotated[int, Meta(gt=0)]
Port = Annotated[int, Meta(ge=1, le=65535)]
IsolationChoice = Literal["auto", "cgroup-v1", "cgroup-v2", "bubblewrap", "none"]


class HealthSettings(Struct, frozen=True):
    command: tuple[str, ...] = ()  # drains the node if it fails, hangs, or prints a line that begins with ERROR
    interval_ms: Positive = 300_000  # between runs of the command
    timeout_ms: Positive = 60_000  # for one run of the command
    launch_failures: Positive = 3  # this many in a row, through the node's own fault, drain it
    unkillable_ms: Positive = 120_000  # a process that outlives SIGKILL by this long drains the node


class ImageSettings(Struct, frozen=True):
    engine: str = ""  # podman or docker, or the path of one; empty is the first of them that is installed
    mounts: tuple[VolumeMount, ...] = ()  # given to every task in an image
    mount_cwd: bool = True  # also mount the folder that a job was submitted in, if its submitter owns it


class LogSettings(Struct, frozen=True):
    limit_mib: Positive = 1024  # of a task's output or errors; past it, the oldest part after the first MiB goes
    total_mib: Positive = 20_480  # of all ended tasks' logs; past it, the oldest of the user with most go
    retention_ms: Positive = 14 * 86_400_000  # how long an ended task's logs stay


class NodeSettings(Struct, frozen=True):
    name: str = ""  # empty is the short host name
    address: str = ""  # at which other nodes and users reach this one; empty is the one that the manager sees
    rack: str = DEFAULT_RACK  # as in Hadoop, such as /rack1
    labels: tuple[str, ...] = ()  # YARN's node labels; the first is the node's partition
    resources: Resources = Resources()  # what it offers; memory and CPUs that are not named here are measured
    reserved_memory_mib: int | None = None  # kept back from the measured memory; by default a tenth, at most 8 GiB
    isolation: IsolationChoice = "auto"  # auto is the best that this machine can do; any other must be possible
    limit_cpu: bool = True  # false lets a task use idle CPUs beyond those that it was granted
    max_processes: Positive | None = None  # in one task, with their threads; by default a quarter of the machine's
    private_shm: bool = True  # false gives tasks the host's /dev/shm and IPC, where a logout can delete what they keep
    reserved_disk_mib: int | None = None  # tasks may not fill this part of the home's disk; by default 5%, up to 10 GiB
    shutdown_grace_ms: Annotated[int, Meta(ge=0, le=3_000_000)] = 60_000  # for tasks to act on their --signal
    allow_root: bool = True  # false refuses root's jobs here, even where the manager allows them
    share_account: bool = False  # an agent without root runs everyone's jobs, under its own account
    first_port: Port = 20_000  # of those that tasks are given
    last_port: Port = 29_999  # of those that tasks are given
    sample_interval_ms: Positive = 2000  # between looks at what running tasks use
    work_retention_ms: Positive = 86_400_000  # how long an ended task's work folder stays
    logs: LogSettings = field(default_factory=LogSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    images: ImageSettings = field(default_factory=ImageSettings)
    devices: DeviceSettings = field(default_factory=DeviceSettings)
    attributes: AttributeSettings = field(default_factory=AttributeSettings)

    def __post_init__(self) -> None:
        if self.first_port > self.last_port:
            raise InputError(f"first_port ({self.first_port}) is above last_port ({self.last_port})")
