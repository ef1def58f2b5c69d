"""`salloc`: holds nodes while a command or a shell runs on this machine, for its `srun`s to use."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from treadle.client import Client
from treadle.model.errors import InputError
from treadle.protocol.views import Job
from treadle.slurm import values
from treadle.slurm.allocation import HeldJob
from treadle.slurm.geometry import JobRejected
from treadle.slurm.options import Options, help_text, read_options, report_bad_input


def main(words: list[str]) -> int:
    try:
        options, argv = read_options("salloc", words)
        if options.keys() & {"help", "usage"}:
            print(help_text("salloc", "[OPTIONS] [COMMAND [ARGUMENTS]]"))
            return 0
        with Client() as client:
            return Salloc(client, options, argv).run()
    except InputError as error:
        return report_bad_input("salloc", error)
    except JobRejected as error:
        print(f"salloc: error: {error.detail}", file=sys.stderr)
        print(f"salloc: error: Job submit/allocate failed: {error.phrase}", file=sys.stderr)
        return 1


class Salloc:
    """One run of the command."""

    def __init__(self, client: Client, options: Options, argv: list[str]) -> None:
        self._options = options
        self._argv = argv or [os.environ.get("SHELL") or "/bin/sh"]
        try:
            usual = signal.SIGHUP if os.isatty(0) and not argv else 0
            self._revocation_signal = (
                values.signal_number(options["kill-command"] or "TERM") if "kill-command" in options else usual
            )
        except ValueError:
            raise InputError("Invalid --kill-command specification") from None
        self._held = HeldJob(client, options, "no-shell" if "no-shell" in options else "interactive")
        self._command: subprocess.Popen[bytes] | None = None
        self._has_waited = self._is_over = False

    def run(self) -> int:
        try:
            job = self._held.acquire(self._wait, self._revoke)
        except KeyboardInterrupt:
            self._note(f"Job allocation {self._held.id} has been revoked.")
            return 1
        if self._has_waited:
            self._note(f"job {job.job} has been allocated resources")
        self._note(f"Granted job allocation {job.job}")
        if "no-shell" in self._options:
            return 0
        exit_code = self._run_command(self._held.variables(job))
        if not self._is_over:
            self._is_over = True
            self._note(f"Relinquishing job allocation {job.job}")
            self._held.release(exit_code)
        return exit_code

    def _run_command(self, env: dict[str, str]) -> int:
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to the command too
            signal.signal(number, lambda *_: None)
        try:
            command = subprocess.Popen(self._argv, env=env, cwd=self._options.get("chdir"), close_fds=False)
        except OSError as error:
            print(f'salloc: error: Unable to run command "{self._argv[0]}": {error.strerror}', file=sys.stderr)
            return 1
        self._command = command
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: command.send_signal(number))
        code = command.wait()
        return code if code >= 0 else 128 - code

    def _wait(self) -> None:
        self._has_waited = True
        self._note(f"Pending job allocation {self._held.id}")
        self._note(f"job {self._held.id} queued and waiting for resources")

    def _revoke(self, job: Job) -> None:
        if self._command and not self._is_over:
            self._is_over = True
            self._note(f"Job allocation {job.id} has been revoked.")
            if self._revocation_signal:
                self._command.send_signal(self._revocation_signal)

    def _note(self, text: str) -> None:
        if "quiet" not in self._options:
            with suppress(OSError):
                print(f"salloc: {text}", file=sys.stderr)
