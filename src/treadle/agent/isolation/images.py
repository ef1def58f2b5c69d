"""Runs a task in an image, through Podman or Docker.

The engine's command runs as the submitter, with their variables, so it finds their images and has only their rights.
The task shares the host's processes, network and /dev/shm: it can be watched and signalled like any other.
"""

import os
import re
import resource
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.agent.children import capture, tool
from treadle.agent.isolation.family import MARK
from treadle.agent.kernel import memory_file
from treadle.agent.record import Record
from treadle.agent.start_script import start_script
from treadle.model.errors import Refused, TreadleError
from treadle.model.resources import MILLI
from treadle.model.runtime import RuntimeSpec, VolumeMount, merge
from treadle.model.settings.node import ImageSettings

ENGINES = ("podman", "docker")
ENGINE_FAILED = 125
CALL_TIMEOUT_S = 60
PATIENCE_S = 10  # for an engine to notice that its task is dead
_OF_THE_HOST = re.compile(
    r"(\w*PATH|HOME|SHELL|PWD|OLDPWD|TMPDIR|HOSTNAME|VIRTUAL_ENV|PYTHONHOME|JAVA_HOME|CUDA_HOME|_|\w*[^\w].*"
    r"|(LD|XDG|DBUS|CONDA|CONTAINERS|DOCKER|SSH)_\w*)"
)


def find_engine(settings: ImageSettings) -> str:
    for name in [settings.engine] if settings.engine else ENGINES:
        with suppress(TreadleError):
            return tool(name)
    raise Refused(f"found no {settings.engine or 'Podman or Docker'} for images")


async def prepare(record: Record, settings: ImageSettings) -> Record:
    """Adds the engine and the admin's mounts, and makes the volumes."""
    engine, cwd, warning = find_engine(settings), record.launch.program.cwd, ""
    record = replace(record, engine=(engine, "--cgroup-manager=cgroupfs") if _is_podman(engine) else (engine,))
    spec = merge(record.spec, RuntimeSpec(mounts=settings.mounts))
    taken = {"", "/", *(mount.container_path for mount in spec.mounts)}
    if settings.mount_cwd and cwd not in taken and (await _as_submitter(record, "test", "-O", cwd))[0] == 0:
        spec = merge(spec, RuntimeSpec(mounts=(VolumeMount(cwd),)))
    if spec.runtime and not await _has_runtime(record, spec.runtime):
        warning = f"this node's engine has no runtime {spec.runtime}, so its usual one is used"
        spec = replace(spec, runtime="")
    for volume in spec.volumes:
        if volume.operation == "create" and (await _call(record, "volume", "inspect", volume.name))[0]:
            driver = [f"--driver={volume.driver}"] if volume.driver else []
            code, said = await _call(record, "volume", "create", *driver, volume.name)
            if code and (await _call(record, "volume", "inspect", volume.name))[0]:  # unless another task just has
                raise Refused(f"could not have its volume {volume.name}: {said}")
    return replace(record, spec=spec, warning=warning)


def run_command(record: Record, env: Iterable[str], own_paths: Sequence[str], *, limit_cpu: bool) -> list[str]:
    """All but the task's own command line. `own_paths` are its work folder, and any script."""
    spec, size, program, account = record.spec, record.launch.size, record.launch.program, record.account
    podman = _is_podman(record.engine[0])
    words = [*record.engine, "run", f"--name={record.mark}", "--network=host", "--pid=host", "--log-driver=none"]
    words += _attachment(record.mark, has_input=program.stdin != "none", terminal=program.stdin == "terminal")
    # By name alone, since values would show in `ps`.
    words += [f"--env={name}" for name in env if name != MARK and not _OF_THE_HOST.fullmatch(name)]
    words += [f"--ulimit={name}={most}" for name, most in _limits().items()]
    words += [f"--runtime={spec.runtime}"] if spec.runtime else []
    if podman:
        words += ["--cgroups=no-conmon", "--cgroup-parent=/"] if account.uid == 0 else []
        words.append(f"--umask={program.umask:04o}")
    else:
        words += [f"--user={account.uid}:{account.gid}", *(f"--group-add={gid}" for gid in account.groups)]
    if has_own_cgroup(record):
        words += [f"--memory={size.memory_mib}m", f"--memory-swap={size.memory_mib}m"] if size.memory_mib else []
        words += [f"--cpus={size.cpu_milli / MILLI}"] if size.cpu_milli and limit_cpu else []
    words += [f"--device={file.host_path}:{file.container_path}:{file.permission}" for file in spec.devices]
    words += [f"--device={name}" for name in (*spec.cdi_devices, *filter(os.path.exists, ["/dev/infiniband"]))]
    mounts = (*map(VolumeMount, ("/dev/shm", *own_paths)), *spec.mounts)
    words += [f"--volume={each.source}:{each.container_path}:{'ro' if each.read_only else 'rw'}" for each in mounts]
    cwd = program.cwd or own_paths[0]
    if any(f"{cwd}/".startswith(f"{mount.container_path}/") for mount in mounts):
        words.append(f"--workdir={cwd}")
    return [*words, "--", program.image]


def enter_command(record: Record, mark: str, *, terminal: bool) -> list[str]:
    return [*record.engine, "exec", *_attachment(mark, has_input=True, terminal=terminal), record.mark]


def engine_env(record: Record, env: Mapping[str, str]) -> dict[str, str]:
    """It has no mark, which tells the task's processes from the engine's, and no ties to a login on another machine."""
    login = {name for name, value in env.items() if name.startswith(("XDG_RUNTIME", "DBUS")) and "/run/user/" in value}
    kept = {name: value for name, value in env.items() if name != MARK and name not in login}
    return {"HOME": record.account.home, **kept, "PATH": f"{env.get('PATH', '/bin')}:/usr/bin:/usr/sbin:/sbin"}


def has_own_cgroup(record: Record) -> bool:
    """Podman without root leaves the task in the cgroup that the agent made."""
    return record.account.uid == 0 or not _is_podman(record.engine[0])


async def remove(record: Record, volumes: Iterable[str]) -> list[str]:
    """Removes its container and these volumes, and returns what went wrong."""
    calls = [("rm", "--force", "--volumes", record.mark), *(("volume", "rm", name) for name in volumes)]
    answers = [await _call(record, *words) for words in calls]
    return [f"{record.engine[0]}: {said}" for code, said in answers if code and "no such" not in said.lower()]


def _attachment(mark: str, *, has_input: bool, terminal: bool) -> list[str]:
    return [f"--env={MARK}={mark}", *(["--interactive"] if has_input else []), *(["--tty"] if terminal else [])]


def _limits() -> dict[str, int]:
    """The agent's, since an engine's own defaults may be more than it can grant. Podman caps itself at `pid_max`."""
    kinds = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK, resource.RLIMIT_NPROC)
    files, locked_bytes, processes = (resource.getrlimit(kind)[1] for kind in kinds)
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    return {"nofile": files, "memlock": locked_bytes, "nproc": processes if 0 <= processes < pids else pids}


def _is_podman(engine: str) -> bool:
    return "podman" in os.path.basename(engine)


async def _has_runtime(record: Record, name: str) -> bool:
    if _is_podman(record.engine[0]):
        return (await _call(record, f"--runtime={name}", "version"))[0] == 0
    listing = "--format={{range $name, $_ := .Runtimes}}{{$name}} {{end}}"
    return name in (await _call(record, "info", listing))[1].split()


async def _call(record: Record, *words: str) -> tuple[int, str]:
    return await _as_submitter(record, *record.engine, *words)


async def _as_submitter(record: Record, *argv: str) -> tuple[int, str]:
    """The exit code, and the last line printed."""
    env = engine_env(record, {**record.launch.program.env, **record.launch.env})
    with open(memory_file("call"), "wb", buffering=0) as script:
        script.write(start_script(argv, env, "/", 0o022, ""))
        command = [*record.account.become(), "/bin/sh", "/proc/self/fd/3"]
        try:
            code, output = await capture(command, CALL_TIMEOUT_S, 2**20, files={3: script.fileno(), 4: os.devnull})
        except TimeoutError:
            return 1, f"it did not answer within {CALL_TIMEOUT_S} s"
    return code, output.decode(errors="replace").strip().rpartition("\n")[2]
