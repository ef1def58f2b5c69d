"""Runs a task in an image, through Podman or Docker. It leaves a .sif file to `apptainer.py`.

The engine's command runs as the submitter, with their variables, so it finds their images and has only their rights.
The task shares the host's processes and network: it can be watched and signalled like any other.
"""

import asyncio
import os
import re
import resource
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.agent.accounts import UnixAccount, user_name
from treadle.agent.folder import LaunchRecord
from treadle.agent.isolation import apptainer
from treadle.agent.isolation.bubblewrap import Volumes
from treadle.agent.isolation.cpus import cpu_list
from treadle.agent.isolation.ipc import SHM
from treadle.agent.isolation.process_tree import MARK
from treadle.agent.kernel import memory_file
from treadle.agent.start_script import start_script
from treadle.agent.subprocesses import capture, tool
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.resources import MILLI
from treadle.model.runtime import DeviceMount, RuntimeSpec, VolumeMount, merge
from treadle.model.settings.node import ImageSettings

ENGINES = ("podman", "docker")
ENGINE_FAILED = 125
CALL_TIMEOUT_S = 60
PATIENCE_S = 10  # for an engine to notice that its task is dead
RUNTIME_FOLDERS = Path("/run/user")
SYSTEMD_FOLDER = Path("/run/systemd/system")  # exists where systemd runs
LINGER_FOLDER = Path("/var/lib/systemd/linger")
_NVIDIA_CDI = "nvidia.com/gpu="
_URL = re.compile(r"\w+://")
_OF_THE_HOST = re.compile(
    r"(\w*PATH|HOME|SHELL|PWD|OLDPWD|TMPDIR|HOSTNAME|VIRTUAL_ENV|PYTHONHOME|JAVA_HOME|CUDA_HOME|_|\w*[^\w].*"
    r"|(LD|XDG|DBUS|CONDA|CONTAINERS|DOCKER|SSH)_\w*)"
)


class NodeLacks(Refused):
    """Another node may have it, but trying this one again would not help."""


def find_engine(settings: ImageSettings) -> str:
    for name in [settings.engine] if settings.engine else ENGINES:
        with suppress(TreadleError):
            return tool(name)
    raise NodeLacks(f"found no {settings.engine or 'Podman or Docker'} for images")


async def prepare(record: LaunchRecord, settings: ImageSettings, volumes: Volumes) -> LaunchRecord:
    """Adds the engine and the admin's mounts, fits the spec to what the engine can do, and makes the volumes."""
    if not record.engine_isolates:
        return await _for_apptainer(record, settings, volumes)
    engine, warning = find_engine(settings), ""
    record = replace(record, engine=(engine, "--cgroup-manager=cgroupfs") if _is_podman(engine) else (engine,))
    if _is_rootless(record):
        await _keep_runtime_folder(record)
    spec, cwd = merge(record.spec, await _mounts(record, settings)), record.launch.program.cwd
    taken = {"", "/", *(mount.container_path for mount in spec.mounts)}
    if settings.mount_cwd and cwd not in taken and (await _as_submitter(record, "test", "-O", cwd))[0] == 0:
        spec = merge(spec, RuntimeSpec(mounts=(VolumeMount(cwd),)))
    if not _is_podman(engine):
        spec = await _for_docker(record, spec)
    if spec.runtime and not await _has_runtime(record, spec.runtime):
        warning = f"this node's engine has no runtime {spec.runtime}, so its usual one is used"
        spec = replace(spec, runtime="")
    if _is_rootless(record):
        spec = await _with_groups(record, spec)
    for volume in spec.volumes:
        if volume.operation == "create" and (await _call(record, "volume", "inspect", volume.name))[0]:
            driver = [f"--driver={volume.driver}"] if volume.driver else []
            code, said = await _call(record, "volume", "create", *driver, volume.name)
            if code and (await _call(record, "volume", "inspect", volume.name))[0]:  # unless another task just has
                raise Refused(f"could not have its volume {volume.name}: {said}")
    return replace(record, spec=spec, env={**record.env, **spec.env}, warning=warning)


async def _for_apptainer(record: LaunchRecord, settings: ImageSettings, volumes: Volumes) -> LaunchRecord:
    try:
        program = tool(settings.apptainer)
    except TreadleError as error:
        raise NodeLacks(f"could not start: {error}") from None
    image, spec = record.launch.program.image, record.spec
    if not _URL.match(image):
        image = os.path.join(record.launch.program.cwd or "/", image)
        if (await _as_submitter(record, "test", "-r", image))[0]:
            raise NodeLacks(f"could not start: it cannot read its image {image}")
    if other := [name for name in spec.cdi_devices if not name.startswith(_NVIDIA_CDI)]:
        raise NodeLacks(f"could not start: {other[0]} needs CDI, which only Podman and Docker are given")
    spec = merge(spec, await _mounts(record, settings))
    folder = volumes.make(record.account, {mount.source for mount in spec.mounts if mount.is_named})
    mounts = [replace(mount, source=str(folder / mount.source)) if mount.is_named else mount for mount in spec.mounts]
    nvidia = spec.runtime == "nvidia" or bool(spec.cdi_devices)
    return replace(record, spec=spec, engine=apptainer.engine(program, image, record, mounts, nvidia=nvidia))


async def _mounts(record: LaunchRecord, settings: ImageSettings) -> RuntimeSpec:
    """The admin's, and an extension's."""
    setup = record.launch.image_setup
    for mount in setup.asked_mounts if setup else ():
        await _check_allowed(record, mount, settings)
    return RuntimeSpec(mounts=settings.mounts + (setup.own_mounts + setup.asked_mounts if setup else ()))


async def _check_allowed(record: LaunchRecord, mount: VolumeMount, settings: ImageSettings) -> None:
    """A link is judged by where it leads."""
    if mount in settings.mounts:
        return
    missing, source = await _as_submitter(record, "realpath", "-e", mount.source)
    if missing:
        raise InputError(f"it asks to mount {mount.source}, which it cannot reach on its node")
    allowed = settings.allowed_rw_mounts + (settings.allowed_ro_mounts if mount.read_only else ())
    if not any(Path(source).is_relative_to(os.path.realpath(path)) for path in allowed if path.startswith("/")):
        mode = "ro" if mount.read_only else "rw"
        raise InputError(f"it asks to mount {source}, which node.images.allowed_{mode}_mounts does not allow")


async def _keep_runtime_folder(record: LaunchRecord) -> None:
    """Podman without root keeps its state in /run/user/UID, which systemd removes at logout unless the user lingers."""
    account, folder = record.account, RUNTIME_FOLDERS / str(record.account.uid)
    if "XDG_RUNTIME_DIR" in _call_env(record):
        return
    if not SYSTEMD_FOLDER.exists():
        if not account.is_own and not folder.exists():
            RUNTIME_FOLDERS.mkdir(0o755, exist_ok=True)
            folder.mkdir(0o700)
            account.chown(str(folder))
        return
    if not (LINGER_FOLDER / user_name(account.uid)).exists():
        code, said = await _run([tool("loginctl"), "--no-ask-password", "enable-linger", str(account.uid)])
        if code:
            raise Refused(f"could not start: Podman needs `loginctl enable-linger {user_name(account.uid)}`: {said}")
    deadline_s = time.monotonic() + PATIENCE_S
    while not (folder / "systemd/private").exists() and time.monotonic() < deadline_s:  # logind does not wait for it
        await asyncio.sleep(0.1)
    # The process that holds the user's namespaces for all their containers must not start in one task's cgroup.
    await _call(record, "unshare", "true")


async def _with_groups(record: LaunchRecord, spec: RuntimeSpec) -> RuntimeSpec:
    """Without root, only crun lets a task keep its user's groups, such as `render` for AMD's GPUs."""
    guarded = next((file.host_path for file in spec.devices if _needs_group(file, record.account)), None)
    if not guarded or spec.runtime:
        return spec
    if not await _has_runtime(record, "crun"):
        raise Refused(f"could not start: only a group may open {guarded}, and for that Podman needs crun on the node")
    return replace(spec, runtime="crun")


def _needs_group(file: DeviceMount, account: UnixAccount) -> bool:
    try:
        found = Path(file.host_path).stat()
    except OSError:  # which the engine will report
        return False
    open_to_all = found.st_mode & (stat.S_IWOTH if file.permission == "rw" else stat.S_IROTH)
    groups = set(os.getgroups() if account.is_own else account.groups) - {account.gid}
    return not open_to_all and found.st_uid != account.uid and found.st_gid in groups


async def _for_docker(record: LaunchRecord, spec: RuntimeSpec) -> RuntimeSpec:
    """Before 28.2, Docker has CDI only if asked to. Its --gpus needs neither CDI nor NVIDIA's runtime to be set up."""
    if spec.cdi_devices and await _call(record, "info", "--format={{if .CDISpecDirs}}cdi{{end}}") != (0, "cdi"):
        for name in spec.cdi_devices:
            if not name.startswith(_NVIDIA_CDI):
                raise Refused(f"could not start: {name} needs CDI, and this node's Docker has it off")
        gpus = ",".join(name.removeprefix(_NVIDIA_CDI) for name in spec.cdi_devices)
        spec = replace(spec, env={**spec.env, "NVIDIA_VISIBLE_DEVICES": gpus}, cdi_devices=())
    return replace(spec, runtime="") if spec.runtime == "nvidia" and not await _has_runtime(record, "nvidia") else spec


def run_command(record: LaunchRecord, env: Collection[str], own_paths: Sequence[str], *, limit_cpu: bool) -> list[str]:
    """All but the task's own command line. `own_paths` are its work folder, and any script."""
    spec, size, program, account = record.spec, record.launch.size, record.launch.program, record.account
    if not record.engine_isolates:
        return apptainer.command(record, record.mark)
    podman = _is_podman(record.engine[0])
    words = [*record.engine, "run", f"--name={record.mark}", "--network=host", "--pid=host", "--log-driver=none"]
    has_input = program.stdin != "none" or bool(record.launch.stdin)
    words += _attachment(record.mark, has_input=has_input, terminal=program.stdin == "terminal")
    # By name alone, since values would show in `ps`.
    words += [f"--env={name}" for name in _passed_on(env)]
    words += [f"--ulimit={name}={most}" for name, most in _limits().items()]
    words += [f"--runtime={spec.runtime}"] if spec.runtime else []
    if podman:
        words += ["--cgroups=no-conmon", "--cgroup-parent=/"] if account.uid == 0 else ["--group-add=keep-groups"]
        words.append(f"--umask={program.umask:04o}")
    else:
        words += [f"--user={account.uid}:{account.gid}", *(f"--group-add={gid}" for gid in account.groups)]
        # The image has no such user, so HOME would be / and Python's getuser() would raise.
        words += [f"--env=HOME={own_paths[0]}", *([] if "USER" in env else [f"--env=USER={record.launch.user}"])]
        words += _docker_gpus(spec)
    if has_own_cgroup(record):
        words += [f"--memory={size.memory_mib}m", f"--memory-swap={size.memory_mib}m"] if size.memory_mib else []
        words += [f"--cpus={size.cpu_milli / MILLI}"] if size.cpu_milli and limit_cpu else []
        words += [f"--cpuset-cpus={cpu_list(record.cpus)}"] if record.cpus else []
        words.append(f"--pids-limit={record.max_processes or -1}")
    words += [f"--device={file.host_path}:{file.container_path}:{file.permission}" for file in spec.devices]
    words += [f"--device={name}" for name in (*spec.cdi_devices, *filter(os.path.exists, ["/dev/infiniband"]))]
    words.append(_shared_memory(record))
    mounts = (*map(VolumeMount, own_paths), *spec.mounts)
    words += [f"--volume={each.source}:{each.container_path}:{'ro' if each.read_only else 'rw'}" for each in mounts]
    cwd = program.cwd or own_paths[0]
    if any(f"{cwd}/".startswith(f"{mount.container_path}/") for mount in mounts):
        words.append(f"--workdir={cwd}")
    return [*words, "--", program.image]


def enter_command(record: LaunchRecord, mark: str, *, terminal: bool) -> list[str]:
    if not record.engine_isolates:
        return apptainer.command(record, mark)
    return [*record.engine, "exec", *_attachment(mark, has_input=True, terminal=terminal), record.mark]


def engine_env(record: LaunchRecord, env: Mapping[str, str]) -> dict[str, str]:
    """Given the user's bus, Podman would move itself and the task out of the task's cgroup, and so past its limits."""
    if not record.engine_isolates:
        return apptainer.engine_env(record, _plain_env(record, env), _passed_on(env))
    return _plain_env(record, env) | ({"DBUS_SESSION_BUS_ADDRESS": "disabled:"} if _is_rootless(record) else {})


def _passed_on(names: Iterable[str]) -> list[str]:
    return [name for name in names if name != MARK and not _OF_THE_HOST.fullmatch(name)]


def _call_env(record: LaunchRecord) -> dict[str, str]:
    return _plain_env(record, {**record.launch.program.env, **record.launch.env})


def _plain_env(record: LaunchRecord, env: Mapping[str, str]) -> dict[str, str]:
    """Drops the mark, so that the engine is not taken for the task, and variables of a login on another machine."""
    login = {name for name, value in env.items() if name.startswith(("XDG_RUNTIME", "DBUS")) and "/run/user/" in value}
    kept = {name: value for name, value in env.items() if name != MARK and name not in login}
    return {"HOME": record.account.home, **kept, "PATH": f"{env.get('PATH', '/bin')}:/usr/bin:/usr/sbin:/sbin"}


def has_own_cgroup(record: LaunchRecord) -> bool:
    """Whether an engine makes a cgroup for it. Podman without root leaves it in the one that the agent made."""
    return record.engine_isolates and not _is_rootless(record)


async def ran_out_of_memory(record: LaunchRecord) -> bool:
    """Whether any of its processes was killed for that, in a cgroup that the engine made. Ask before `remove`."""
    return await _call(record, "inspect", "--format={{.State.OOMKilled}}", record.mark) == (0, "true")


async def remove(record: LaunchRecord, volumes: Iterable[str]) -> list[str]:
    """Removes its container and these volumes, and returns what went wrong."""
    calls = [("rm", "--force", "--volumes", record.mark), *(("volume", "rm", name) for name in volumes)]
    answers = [await _call(record, *words) for words in calls]
    return [f"{record.engine[0]}: {said}" for code, said in answers if code and "no such" not in said.lower()]


def _attachment(mark: str, *, has_input: bool, terminal: bool) -> list[str]:
    return [f"--env={MARK}={mark}", *(["--interactive"] if has_input else []), *(["--tty"] if terminal else [])]


def _shared_memory(record: LaunchRecord) -> str:
    """Podman without root sees a new mount of the agent's only where systemd has made mounts propagate."""
    if not record.shm or not _is_rootless(record) or SYSTEMD_FOLDER.exists():
        return f"--volume={record.shm or SHM}:{SHM}:rw"
    in_gang = os.path.basename(record.shm) != record.mark
    return f"--volume={SHM}:{SHM}:rw" if in_gang else f"--shm-size={shutil.disk_usage(SHM).total}"


def _docker_gpus(spec: RuntimeSpec) -> list[str]:
    gpus = "" if spec.runtime == "nvidia" or spec.cdi_devices else spec.env.get("NVIDIA_VISIBLE_DEVICES", "")
    return [] if gpus in ("", "void") else ["--gpus=all"] if gpus == "all" else [f'--gpus="device={gpus}"']


def _limits() -> dict[str, int]:
    """The agent's own ulimits: an engine's defaults may be more than it can grant. Podman caps itself at `pid_max`."""
    kinds = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK, resource.RLIMIT_NPROC)
    files, locked_bytes, processes = (resource.getrlimit(kind)[1] for kind in kinds)
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    return {"nofile": files, "memlock": locked_bytes, "nproc": processes if 0 <= processes < pids else pids}


def _is_rootless(record: LaunchRecord) -> bool:
    return record.account.uid != 0 and _is_podman(record.engine[0])


def _is_podman(engine: str) -> bool:
    return "podman" in os.path.basename(engine)


async def _has_runtime(record: LaunchRecord, name: str) -> bool:
    if _is_podman(record.engine[0]):
        return (await _call(record, f"--runtime={name}", "version"))[0] == 0
    listing = "--format={{range $name, $_ := .Runtimes}}{{$name}} {{end}}"
    return name in (await _call(record, "info", listing))[1].split()


async def _call(record: LaunchRecord, *words: str) -> tuple[int, str]:
    return await _as_submitter(record, *record.engine, *words)


async def _as_submitter(record: LaunchRecord, *argv: str) -> tuple[int, str]:
    with open(memory_file("call"), "wb", buffering=0) as script:
        script.write(start_script(argv, _call_env(record), "/", 0o022, ""))
        return await _run(
            [*record.account.setpriv_prefix(), "/bin/sh", "/proc/self/fd/3"], {3: script.fileno(), 4: os.devnull}
        )


async def _run(command: Sequence[str], files: Mapping[int, int | str] = {}) -> tuple[int, str]:
    """The exit code, and the last line printed."""
    try:
        code, output = await capture(command, CALL_TIMEOUT_S, 2**20, files=files)
    except TimeoutError:
        return 1, f"it did not answer within {CALL_TIMEOUT_S} s"
    return code, output.decode(errors="replace").strip().rpartition("\n")[2]
