"""A job that only holds its nodes, for `salloc`, and for `srun` outside any job."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from msgspec.structs import replace

from treadle.client import Client
from treadle.client.submission import inherited_variables
from treadle.model.errors import Refused, TreadleError
from treadle.model.facts import ENDED
from treadle.model.hostlist import compress, repeats
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.client import DryRun, WriteSession
from treadle.protocol.program import Program
from treadle.protocol.request import POLL_MS
from treadle.protocol.steps import FindHoldings, Holdings
from treadle.protocol.views import Job, Session
from treadle.slurm.geometry import JobRejected
from treadle.slurm.options import Options
from treadle.slurm.submission import submission
from treadle.slurm.values import task_slots

_UNTIL_RELEASED = ("/bin/sh", "-c", 'read -r code; exit "${code:-1}"')
_FOR_STEPS = ("propagate", "output", "error", "input", "export", "open-mode")


class HeldJob:
    """It ends when it is released, with the exit code that it is given then, or a few seconds after this process."""

    def __init__(self, client: Client, options: Options, name: str) -> None:
        """What Slurm's controller would refuse raises JobRejected."""
        self._client = client
        self._options = options
        self.id = ""
        own = {"job-name": name, "no-requeue": ""} | {
            key: value for key, value in options.items() if key not in _FOR_STEPS
        }
        request = submission(client.connection, own, Program(_UNTIL_RELEASED, stdin="pipe"))
        self._env = request.program.env
        program = replace(
            request.program, env=inherited_variables() | self._env, cwd="/"
        )  # its folder may be only here
        self._request = replace(request, program=program, attached="no-shell" not in options)

    def dry_run(self) -> str:
        return str(self._client.connection.call(DryRun(self._request)))

    def acquire(self, on_wait: Callable[[], None], on_end: Callable[[Job], None]) -> Holdings:
        """Submits it, and waits for its nodes. `on_end` is called in another thread."""
        immediate = self._options.get("immediate")
        deadline = math.inf if immediate is None else time.monotonic() + int(immediate or 0)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        self.id = self._client.connection.submit(self._request).id
        try:
            Thread(target=self._follow, args=[on_end], daemon=True).start()
            job = self._find(0)
            if not job.nodes and job.state not in ENDED and immediate != "":
                on_wait()
            while not job.nodes:
                if job.state in ENDED:
                    raise Refused(f"Job allocation {self.id} has been revoked: {job.message}")
                if time.monotonic() >= deadline:
                    raise JobRejected("Requested nodes are busy", job.message)
                job = self._find(deadline - time.monotonic())
        except BaseException:
            with suppress(TreadleError):
                self._client.kill(self.id)
            raise
        return job

    def variables(self, job: Holdings) -> dict[str, str]:
        """Those of the job as a whole."""
        values = {
            **dict.fromkeys(("JOB_ID", "JOBID"), job.job),
            **dict.fromkeys(("JOB_NODELIST", "NODELIST"), compress(node.name for node in job.nodes)),
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), str(len(job.nodes))),
            "JOB_NAME": job.name,
            "JOB_PARTITION": job.partition,
            "CLUSTER_NAME": CLUSTER_NAME,
            "TASKS_PER_NODE": repeats(
                task_slots(job.batch.tasks_per_node, (node.cpus for node in job.nodes), self._env)
            ),
            "JOB_CPUS_PER_NODE": repeats(node.cpus for node in job.nodes),
        }
        return {**os.environ, **self._env} | {f"SLURM_{name}": value for name, value in values.items()}

    def release(self, exit_code: int) -> None:
        """If the manager cannot be told, it ends the job when it finds this process gone."""
        request = WriteSession(Session(self.id), data=b"%d\n" % exit_code)
        with suppress(TreadleError):
            if not self._client.connection.call(request):
                self._client.connection.call(request)

    def _find(self, wait_s: float) -> Holdings:
        wait_ms = int(max(0, min(POLL_MS, 1000 * wait_s)))
        return self._client.connection.call(FindHoldings(self.id, wait_ms), patient=True)

    def _follow(self, on_end: Callable[[Job], None]) -> None:
        """The manager keeps an attached job for as long as its output is followed."""
        with suppress(TreadleError):
            for piece in self._client.output(self.id, task=0, follow=True):
                if piece.job:
                    on_end(piece.job)
