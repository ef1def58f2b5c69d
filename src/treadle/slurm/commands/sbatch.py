"""`sbatch`: queues a script."""

import os
import sys
from pathlib import Path
from shutil import which

from treadle.client import Client
from treadle.model.errors import InputError, Refused
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.client import DryRun
from treadle.protocol.errors import NotSent, Unavailable
from treadle.protocol.program import LARGEST_SCRIPT_BYTES, Program
from treadle.slurm.directives import script_options
from treadle.slurm.geometry import JobRejected
from treadle.slurm.options import Options, help_text, input_options, layered, parse_options, report_bad_input
from treadle.slurm.submission import script_submission

_FAILED = "Batch job submission failed"


def main(words: list[str]) -> int:
    try:
        return _run(words)
    except InputError as error:
        return report_bad_input("sbatch", error)
    except JobRejected as error:
        _complain(error.detail, f"{_FAILED}: {error.phrase}")
    except NotSent as error:
        _complain(str(error), f"{_FAILED}: Unable to contact slurm controller (connect failure)")
    except (Refused, Unavailable) as error:
        _complain(f"{_FAILED}: {error}")
    return 1


def _run(words: list[str]) -> int:
    given, arguments = parse_options("sbatch", words)
    if given.keys() & {"help", "usage"}:
        print(help_text("sbatch", "[OPTIONS] [SCRIPT [ARGUMENTS]]"))
        return 0
    program = _program(given, arguments)
    options = layered(input_options("sbatch", os.environ), given)
    if "wrap" not in given:
        options = layered(script_options(program.script or b"", ignore_pbs="ignore-pbs" in options), options)
    with Client() as client:
        request = script_submission(client.connection, options, program)
        if "test-only" in options:
            print(f"sbatch: {client.connection.call(DryRun(request))}", file=sys.stderr)
            return 0
        job = client.connection.submit(request)
        _announce(job.id, options, job.warnings)
        return client.wait(job).exit_code or 0 if "wait" in options else 0


def _program(given: Options, arguments: list[str]) -> Program:
    if "wrap" in given:
        if arguments:
            raise InputError("Script arguments not permitted with --wrap option")
        return Program(("wrap",), b"#!/bin/sh\n" + os.fsencode(given["wrap"]) + b"\n")
    if not arguments:
        return Program(
            ("sbatch",), checked_script(sys.stdin.buffer.read(LARGEST_SCRIPT_BYTES + 1) if sys.stdin else b"")
        )
    name = arguments[0]
    path = Path(name if os.path.lexists(name) else which(name, os.R_OK) or name)
    try:
        with path.open("rb") as file:
            script = file.read(LARGEST_SCRIPT_BYTES + 1)
    except OSError:
        raise InputError(f"Unable to open file {name}") from None
    return Program((str(path.absolute()), *arguments[1:]), checked_script(script))


def checked_script(script: bytes) -> bytes:
    faults = {
        "Batch script is empty!": not script,
        "Batch script contains only whitespace!": not script.strip(),
        "This does not look like a batch script. Its first line must begin with #!, as in #!/bin/sh": script[:2]
        != b"#!",
        "Batch script contains a NUL character": b"\0" in script,
        "Batch script contains DOS line breaks (\\r\\n); dos2unix mends that": b"\r\n" in script,
        f"Batch script is over {LARGEST_SCRIPT_BYTES // 2**20} MiB": len(script) > LARGEST_SCRIPT_BYTES,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise InputError(fault)
    return script


def _announce(job_id: str, options: Options, warnings: tuple[str, ...]) -> None:
    if "quiet" in options:
        return
    for warning in warnings:
        print(f"sbatch: warning: {warning}", file=sys.stderr)
    if "parsable" in options:
        print(f"{job_id};{CLUSTER_NAME}" if "clusters" in options else job_id, flush=True)
    else:
        print(f"Submitted batch job {job_id}" + f" on cluster {CLUSTER_NAME}" * ("clusters" in options), flush=True)


def _complain(*lines: str) -> None:
    for line in lines:
        print(f"sbatch: error: {line}", file=sys.stderr)
