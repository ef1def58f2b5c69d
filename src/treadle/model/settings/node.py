"""Settings of an agent and its node."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from treadle.model.errors import InputError
from treadle.model.nodes import DEFAULT_RACK
from treadle.model.resources import Resources
from treadle.model.runtime import RuntimeSpec, VolumeMount
from treadle.model.settings.scheduler import Positive

MAX_DEVICES = 4096  # from one plugin
Port = Annotated[int, Meta(ge=1, le=65535)]
Command = Annotated[tuple[str, ...], Meta(min_length=1)]
IsolationChoice = Literal["auto", "cgroup-v1", "cgroup-v2", "bubblewrap", "none"]


class AttributeSettings(Struct, frozen=True):
    values: str = ""  # 'os=debian,cuda(version)=12.2', or Hadoop's 'os,STRING,debian:zone,STRING,a'
    script: str = ""  # prints lines like NODE_ATTRIBUTE:zone,STRING,a
    script_args: tuple[str, ...] = ()  # given to the script
    interval_ms: int = 600_000  # between runs of the script; 0 or less runs it once
    timeout_ms: Positive = 1_200_000  # for one run of the script


class ListedDevice(Struct, frozen=True):
    """A device that no plugin finds, or `count` of them with no file, such as licences."""

    kind: str  # such as vendor.com/fpga; gpu, or one that ends in /gpu, counts for --gpus
    id: str = ""  # empty numbers the devices of a kind from 0
    count: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] = 1  # of devices alike
    paths: tuple[str, ...] = ()  # its device files
    model: str = ""  # for people, and for --where
    memory_mib: int = 0  # on the device
    numa_node: int | None = None  # that it is nearest to
    attributes: dict[str, str | bool | int | float] = {}  # for --where
    links: dict[str, int] = {}  # by the peer's id; higher is better
    variable: str = ""  # tells a task the ids that it was granted, joined by commas
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)  # what else its holder needs

    def __post_init__(self) -> None:
        if self.count > 1 and (self.id or self.paths):
            raise InputError("devices with a count have no id or paths; list each by itself")


class DeviceScript(Struct, frozen=True):
    """A command that prints one device a line. It is run again at each scan."""

    kind: str  # of all the devices that it prints
    command: Command  # with its arguments
    variable: str = ""  # tells a task the ids that it was granted, joined by commas
    spec: RuntimeSpec = field(default_factory=RuntimeSpec)


class DeviceSettings(Struct, frozen=True):
    interval_ms: Positive = 3_000  # between scans
    timeout_ms: Positive = 10_000  # for each call to a plugin
    skip: tuple[str, ...] = ()  # plugins by name, and devices as kind=id
    allowed_gpus: tuple[int, ...] | None = None  # NVIDIA's that are offered, each by the N of its /dev/nvidiaN
    ignored_programs: tuple[str, ...] = ()  # by name; their use of a device does not make it busy
    ignored_xids: tuple[int, ...] = ()  # NVIDIA's error codes that are to take no GPU out
    listed: tuple[ListedDevice, ...] = ()
    scripts: tuple[DeviceScript, ...] = ()


class HealthScript(Struct, frozen=True):
    """A check by YARN's rules. The node is drained while it hangs or prints an ERROR line, whatever its exit code."""

    command: Annotated[tuple[str, ...], Meta(min_length=1)]  # with its arguments
    interval_ms: Positive = 600_000  # between runs
    timeout_ms: Positive = 1_200_000  # for one run


class HealthSettings(Struct, frozen=True):
    command: tuple[str, ...] = ()  # drains the node if it fails, hangs, or prints a line that begins with ERROR
    interval_ms: Positive = 300_000  # between runs of the command
    timeout_ms: Positive = 60_000  # for one run of the command
    scripts: tuple[HealthScript, ...] = ()
    launch_failures: Positive = 3  # this many in a row, through the node's own fault, drain it
    unkillable_ms: Positive = 120_000  # a process that outlives SIGKILL by this long drains the node


class HookSettings(Struct, frozen=True):
    command: tuple[str, ...] = ()  # runs with the agent's rights, once for each task; a failure drains the node
    timeout_ms: Positive = 300_000  # after which it is killed, and has failed


class ImageSettings(Struct, frozen=True):
    engine: str = ""  # podman or docker, or the path of one; empty is the first of them that is installed
    apptainer: str = "apptainer"  # the name or path of what runs .sif files
    mounts: tuple[VolumeMount, ...] = ()  # given to every task in an image
    mount_cwd: bool = True  # also mount the folder that a job was submitted in, if its submitter owns it
    allowed_ro_mounts: tuple[str, ...] = ("/etc/passwd", "/etc/group")  # YARN's containers may ask for these paths
    allowed_rw_mounts: tuple[str, ...] = ()  # and for these, to write to as well; each counts with all below it


class LogSettings(Struct, frozen=True):
    folder: str = ""  # in which tasks' logs are kept, and their work folders too; empty is the agent's home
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
    local_dirs: tuple[str, ...] = ()  # for YARN's shuffle data and cached files, one a disk; by default the home
    aux_services: dict[str, Command] = {}  # YARN's auxiliary services: by name, what the agent keeps running
    aux_user: str = "yarn"  # as whom a root agent runs them; its group can read the applications that use one
    first_port: Port = 20_000  # of those that tasks are given
    last_port: Port = 29_999  # of those that tasks are given
    sample_interval_ms: Positive = 2000  # between looks at what running tasks use
    work_retention_ms: Positive = 86_400_000  # how long an ended task's work folder stays
    logs: LogSettings = field(default_factory=LogSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    prolog: HookSettings = field(default_factory=HookSettings)
    epilog: HookSettings = field(default_factory=HookSettings)
    images: ImageSettings = field(default_factory=ImageSettings)
    devices: DeviceSettings = field(default_factory=DeviceSettings)
    attributes: AttributeSettings = field(default_factory=AttributeSettings)

    def __post_init__(self) -> None:
        for name in self.aux_services:
            if name == "mapreduce_shuffle":
                raise InputError(f"{name} is built in; leave it out of aux_services")
            if not name.isidentifier():
                raise InputError(f"{name!r} cannot name an auxiliary service; use letters, digits and _")
        if self.first_port > self.last_port:
            raise InputError(f"first_port ({self.first_port}) is above last_port ({self.last_port})")
