"""A job's variables: those that it takes from its submitter, and the SLURM_ ones that follow from its options."""

import os
import pwd
import socket
from pathlib import Path

from treadle.client.submission import inherited_variables
from treadle.model.errors import InputError
from treadle.slurm.options import Options
from treadle.slurm.placement import Destination
from treadle.slurm.values import export_items, exported

LOGIN_TIMEOUT_S = 120
_AS_GIVEN = (
    "ntasks-per-node ntasks-per-gpu ntasks-per-core ntasks-per-socket cpus-per-task cpus-per-gpu threads-per-core hint "
    "gpus gpus-per-node gpus-per-socket gpus-per-task gpu-bind distribution"
)
_RENAMED = {
    "account": "JOB_ACCOUNT",
    "qos": "JOB_QOS",
    "dependency": "JOB_DEPENDENCY",
    "reservation": "JOB_RESERVATION",
}
_MEMORY = {"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"}


def job_variables(
    options: Options, destination: Destination, elements: tuple[int, ...], *, for_script: bool
) -> dict[str, str]:
    names = {name: name.upper().replace("-", "_") for name in _AS_GIVEN.split()} | _RENAMED
    values: dict[str, object] = {variable: options[name] for name, variable in names.items() if options.get(name)}
    values |= {"SUBMIT_DIR": Path.cwd(), "SUBMIT_HOST": socket.gethostname()}
    if destination.shape.tasks:
        values |= {"NTASKS": destination.shape.tasks, "NPROCS": destination.shape.tasks}
    name, amount_mib = destination.memory_option(options)
    if amount_mib and (for_script or name in options):
        values[_MEMORY[name]] = amount_mib
    if (options.get("export") or "ALL").upper() != "ALL":
        values["EXPORT_ENV"] = options["export"]
    if "overcommit" in options:
        values["OVERCOMMIT"] = 1
    if "open-mode" in options:
        values["OPEN_MODE"] = options["open-mode"][0].lower()
    if elements:
        step = options["array"].partition(":")[2].partition("%")[0].rstrip("]")
        figures = {"COUNT": len(elements), "MIN": elements[0], "MAX": elements[-1], "STEP": step}
        values |= {f"ARRAY_TASK_{name}": figure for name, figure in figures.items()}
        values |= {} if step.isdecimal() else {"ARRAY_TASK_STEP": 1}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def batch_variables(options: Options) -> dict[str, str]:
    """What a script starts with. Unless it gets all of its submitter's variables, it starts from those of a login."""
    if "export-file" in options:
        return _login_variables(options) | _read_variables(options["export-file"])
    export = options.get("export") or "ALL"
    whole = {"ALL", "NIL"} & set(map(str.upper, export_items(export)))
    return (_login_variables(options, always=not whole)) | exported(export, inherited_variables())


def _login_variables(options: Options, *, always: bool = False) -> dict[str, str]:
    if not (always or "get-user-env" in options):
        return {}
    import subprocess

    try:
        account = pwd.getpwuid(os.getuid())
        seed = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name, "SHELL": account.pw_shell}
        shell = account.pw_shell if Path(account.pw_shell).name not in ("", "nologin", "false") else "/bin/sh"
        output = subprocess.run(
            [f"-{Path(shell).name}", "-c", "/usr/bin/printf '\\0'; /usr/bin/env -0"],
            executable=shell,
            env=seed | {"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LOGIN_TIMEOUT_S,
            check=True,
        ).stdout
    except (KeyError, OSError, subprocess.SubprocessError) as error:
        raise InputError(f"the variables of a login cannot be had ({error}); use --export=ALL or NIL") from None
    variables = _assignments(output.partition(b"\0")[2])
    return {name: value for name, value in variables.items() if name not in ("PWD", "_", "SHLVL")}


def _read_variables(source: str) -> dict[str, str]:
    try:
        return _assignments(Path(f"/dev/fd/{source}" if source.isdecimal() else source).read_bytes())
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read", source) from None


def _assignments(content: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in content.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}
