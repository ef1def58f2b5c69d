"""The life of one container: launched or adopted, measured, stopped, cleaned up and reported."""

import asyncio
import errno
import logging
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from treadle.agent.exit_status import SHUT_DOWN, exit_status, too_many_processes
from treadle.agent.folder import Folder, LaunchRecord
from treadle.agent.freezer import awake_ms, ran_ms
from treadle.agent.hooks import Hooks
from treadle.agent.isolation import images
from treadle.agent.isolation.cgroups import Cgroup
from treadle.agent.isolation.process_tree import ProcessTable, ProcessTree, handles_signal, oldest_first, send_signal
from treadle.agent.launcher import Launcher
from treadle.agent.lease import Lease
from treadle.agent.log_folder import keep_log_files
from treadle.agent.logs import append_to_errors, note_output_ends, trim
from treadle.agent.meter import UsageMeter
from treadle.agent.process import ExecStep, Process
from treadle.agent.subprocesses import remove_tree, shutting_down
from treadle.agent.tails import final_tails
from treadle.model.errors import InputError, Refused, TreadleError
from treadle.model.resources import MILLI
from treadle.protocol.agent import PARALLEL_LOG_MIB, Exit, Launch, Message, Report, Signal, StartStep, StepEnded, Tails
from treadle.protocol.host import boot_id
from treadle.protocol.program import SignalTarget, Usage
from treadle.words.amounts import duration

log = logging.getLogger("treadle.agent")

LEFTOVER_GRACE_S = 2  # for what a task leaves behind
SHUTDOWN_WARNING = -1  # unlike any number of the manager's
SHUTDOWN_TERM_S = 10  # between SIGTERM and SIGKILL
SLOWEST_POLL_S = 0.2
LONGEST_MESSAGE = 2000


class LocalContainer:
    """A container on this node. Call `start` or `adopt`, and then `wait_and_clean_up`."""

    def __init__(
        self,
        launch: Launch,
        folder: Folder,
        launcher: Launcher,
        hooks: Hooks,
        report_unfit: Callable[[str], None],
        send: Callable[[Message], None],
    ) -> None:
        self.launch = launch
        self.folder = folder
        self.record: LaunchRecord | None = None
        self.process: Process | None = None
        self.launch_done = asyncio.Event()  # it has a process, or never will
        self.over = asyncio.Event()  # `exit` is set
        self.meter = UsageMeter(shares_gpu=any(milli % MILLI for _, milli in launch.size.named_milli))
        self.exit: Exit | None = None  # once it holds nothing any more
        self._tails: Tails | None = None
        self.fault = ""  # what the node did wrong, if that is why it never ran
        self.ended_steps: list[StepEnded] = []
        self._launcher = launcher
        self._hooks = hooks
        self._send = send
        self._report_unfit = report_unfit
        self._cgroup: Cgroup | None = None
        self._in_image: ProcessTree | None = None
        self._exec_steps: dict[int, ExecStep] = {}  # by number
        self._outcome: Exit | None = None  # becomes `exit` after the cleanup
        self._forced_exit: Exit | None = None  # why the agent ended it; in the status too, unless the disk is full
        self._deletes_work = False
        self._ended_at = 0.0
        self._warning: int | None = None  # the number of the latest warning
        self._disturbed = False  # the agent signalled it, so it may not have ended by itself
        self._kill_at = math.inf
        self.last_line = ""  # says why it was stopped
        self._termination: asyncio.Task[None] | None = None

    def report(self) -> Report:
        if exit := self.exit:  # the link must be able to carry it, whatever a path or an error has put there
            text = exit.message[:LONGEST_MESSAGE].encode(errors="replace").decode()
            exit = replace(exit, message=text, ago_ms=round((time.time() - self._ended_at) * 1000))
        ran = None
        with suppress(ValueError):  # a task under the agent's own account can scribble in its status
            ran = None if exit else ran_ms(self.folder.lines()) if self.process else 0
        port = self.record.port if self.record else None
        return Report(self.launch.attempt, exit, port, self.meter.usage, ran, self._tails)

    @property
    def is_stopped(self) -> bool:
        return self._kill_at < math.inf

    @property
    def _is_running(self) -> bool:
        return self.process is not None and self.process.running

    # Launch and adoption.

    async def start(self, lease: Lease) -> None:
        try:
            self._hooks.require_sound()
            self._set_record(record := await self._launcher.prepare(self.launch))
            self.folder.make()
            record.save(self.folder)
            await self._hooks.prolog(record)
            while lease.lapsed and not self.launch.program.keep_running and not self.is_stopped:
                await asyncio.sleep(SLOWEST_POLL_S)
            if self.is_stopped:
                self._outcome = self._forced_exit or Exit(None, "was stopped before it began", cause="node_failure")
            else:
                self.folder.note("began", awake_ms())
                self.process = self._launcher.start(record, self.folder)
        except images.NodeLacks as error:
            self._outcome = Exit(None, str(error), cause="not_started")
        except Refused as error:
            self._outcome = Exit(None, str(error), cause="node_failure")
        except InputError as error:
            self._outcome = Exit(None, f"could not start: {error}")
        except Exception as error:
            log.error("a launch failed: %s", error, exc_info=not isinstance(error, TreadleError | OSError))
            self.fault = str(error)
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # so the next would fail too
                self._report_unfit("its disk is full")
            self._outcome = Exit(None, f"could not start: {error}", cause="node_failure")
        self.launch_done.set()

    async def adopt(self, record: LaunchRecord) -> None:
        self._set_record(record)
        self.process = await Process.adopt(self.folder, record.mark)
        status = self.folder.lines()
        if "released" not in status:
            self._launcher.adopt(record, self.process)
        self._warning = int(status["warned"] or 0) if "warned" in status else None
        self._disturbed = "disturbed" in status or "began" not in status
        if {"exit", "report"} & set(status):
            self._ended_at = float(status.get("ended") or os.stat(self.folder / "status").st_mtime)
        if "report" in status:
            self._outcome, self.meter.usage = msgspec.json.decode(status["report"], type=tuple[Exit, Usage])
        for name in filter(str.isdecimal, os.listdir(self.folder.path)):
            process = await Process.adopt(Folder(self.folder / name), f"{record.mark}-{name}")
            self._exec_steps[int(name)] = ExecStep(process, partial(self._step_ended, int(name)))
        self.launch_done.set()

    def _set_record(self, record: LaunchRecord) -> None:
        self.record = record
        self._cgroup = record.cgroup
        if record.engine:
            self._in_image = ProcessTree(record.mark, None, in_any_session=not record.engine_isolates)

    # While it runs.

    def pids(self, table: ProcessTable | None = None) -> list[int]:
        """The task's processes. An image's engine is left out: it must tidy up, and would repeat a signal."""
        return self._in_image.pids(table) if self._in_image else self._all_pids(table)

    def _all_pids(self, table: ProcessTable | None = None) -> list[int]:
        if self._cgroup:
            return self._cgroup.pids()
        return [pid for process in self._processes() for pid in process.tree.pids(table)]

    def sample(self, table: ProcessTable, *, frozen: bool) -> None:
        if self.process and not self.exit:
            usage = self._launcher.inventory.usage
            gpus = [usage.get(f"{kind}={id}") for kind, id in self.launch.devices]
            self.meter.sample_idleness([] if frozen else gpus)
            processes = {pid: stat for pid in self.pids(table) if (stat := table.stat(pid))}
            self.meter.sample(processes, self._metered_cgroup(), filter(None, gpus))
            self.meter.sample_steps(processes, {number: step.process for number, step in self._exec_steps.items()})
            if self.record and len(processes) > self.record.max_processes > 0:  # which a cgroup would have prevented
                self.kill(too_many_processes(self.record))
            parallel = {step.process for step in self._parallel_steps(None)}
            for process in self._processes():
                limit_mib = PARALLEL_LOG_MIB if process in parallel else self._launcher.settings.logs.limit_mib
                trim(process.folder, limit_mib, self.record)

    def update_device_filter(self) -> None:
        if self.record and self._is_running:
            self._launcher.update_device_filter(self.record, self.folder)

    def _metered_cgroup(self) -> Cgroup | None:
        return None if self.record and images.has_own_cgroup(self.record) else self._cgroup

    async def warn(self, warning: int) -> None:
        await self.launch_done.wait()
        if (number := self.launch.program.warn_signal) and self._warning != warning and not self.exit:
            self._warning = warning
            self._note_disturbed()
            self.folder.note("warned", warning)
            send_signal(self._recipients(number, self.launch.program.warn_target), number)

    async def signal(self, order: Signal) -> None:
        await self.launch_done.wait()
        if order.number == signal.SIGKILL and order.target in ("steps", "all"):
            for step in self._parallel_steps(order.step):  # which may not have started its tasks yet
                step.kill()
            if order.step is not None and order.step not in self._exec_steps:
                self._send(StepEnded(self.launch.attempt, order.step, Exit(None, cause="not_started")))
        send_signal(self._recipients(order.number, order.target, order.step), order.number)

    def _recipients(self, number: int, target: SignalTarget, only_step: int | None = None) -> list[int]:
        if not (self.process and self.record) or self.exit:
            return []
        if target == "program":
            pids = self.pids()
            return [pid for pid in pids if handles_signal(pid, number)] or pids
        # Bubblewrap's own process is older than its command's. An image's tree leaves it out.
        helpers = int(bool(self.record.confinement and not self._in_image))
        own = oldest_first(self.pids() if self._in_image else self.process.tree.pids())[helpers:]
        if target == "shell":
            return own[:1]
        trees = (oldest_first(step.process.tree.pids()) for step in self._parallel_steps(only_step))
        tasks = [pid for pids in trees for pid in pids[helpers + 1 :]]  # without the command that started them
        return tasks + own if target == "all" else tasks

    def _parallel_steps(self, only: int | None) -> list[ExecStep]:
        steps = (step for number, step in self._exec_steps.items() if only in (None, number))
        return [step for step in steps if step.is_parallel and not step.process.over]

    def stop(self, grace_s: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace_s)
        if self.process and not self.process.over and not self._termination:
            self._note_disturbed()
            self._termination = asyncio.create_task(self._terminate(self.process))

    def abandon(self) -> None:
        """Kills it while it is still frozen: the manager has given it up, and may have started its task elsewhere."""
        if self._is_running:
            self.folder.note("lapsed")
        self.stop(0)
        send_signal(self.pids(), signal.SIGKILL)

    def _note_disturbed(self) -> None:
        if self._is_running and not self._disturbed and "exit" not in self.folder.lines():
            self._disturbed = True
            self.folder.note("disturbed")

    def kill(self, why: str, *, delete_work: bool = False) -> None:
        """Kills it at once for breaking a limit, which counts as the task's own failure."""
        if self._is_running and not self._forced_exit:
            self._forced_exit = Exit(128 + signal.SIGKILL, why)
            self._deletes_work = delete_work
            self.folder.note("condemned", why)
        self.stop(0)

    async def stop_for_shutdown(self, grace_s: float, lease: Lease) -> None:
        """Ends it, as the node's fault, after its warning signal and the time to act on that."""
        if not self.launch_done.is_set():
            self._forced_exit = SHUT_DOWN
            self.stop(0)
        elif lease.lapsed and not self.launch.program.keep_running:  # it is frozen, and may be running elsewhere
            self.abandon()
        elif self._is_running:
            self._forced_exit = self._forced_exit or SHUT_DOWN
            self.folder.note("shutdown")
            if self.launch.program.warn_signal and not self._termination:
                await self.warn(SHUTDOWN_WARNING)
                deadline = time.monotonic() + grace_s
                while self.pids() and time.monotonic() < deadline:
                    await asyncio.sleep(SLOWEST_POLL_S)
            self.stop(SHUTDOWN_TERM_S)
        await self.over.wait()

    async def _terminate(self, process: Process) -> None:
        """Sends SIGTERM to every process, and SIGKILL after the grace. Returns when all are gone."""
        unkillable_ms = self._launcher.settings.health.unkillable_ms
        asked, pause_s, stuck_at = False, 0.001, math.inf
        while (pids := self.pids()) or process.running:
            overdue_s = time.monotonic() - self._kill_at
            if overdue_s >= 0:
                send_signal(pids or (self._all_pids() if overdue_s > images.PATIENCE_S else ()), signal.SIGKILL)
                if self._cgroup and pids and self.folder.lines().get("frozen"):  # all have SIGKILL waiting
                    self._cgroup.freeze(False)
                if process.wrapper:
                    process.wrapper.signal(signal.SIGCONT)
                stuck_at = min(stuck_at, time.monotonic() + unkillable_ms / 1000)
            elif not asked and (pids := pids or self._all_pids()):  # an engine may still be fetching the image
                asked = True
                for number in (signal.SIGTERM, signal.SIGCONT):
                    send_signal(pids, number)
                if self.launch.program.stdin == "terminal":  # an interactive shell heeds nothing else
                    send_signal(pids, signal.SIGHUP)
            if pids and time.monotonic() > stuck_at:
                job = self.launch.attempt.job
                self._report_unfit(f"process {pids[0]} of job {job} has outlived SIGKILL by {duration(unkillable_ms)}")
                await asyncio.sleep(unkillable_ms / 10_000)
            await asyncio.sleep(pause_s := min(2 * pause_s, SLOWEST_POLL_S))

    # Exec steps.

    def start_step(self, call: StartStep) -> None:
        if call.step not in self._exec_steps:
            if not (self.record and self._is_running):
                raise Refused("the task is not running")
            if self._cgroup:
                self._cgroup.disable_group_oom_kill()
            blame = partial(self._blame_step_for_oom_kills, self._cgroup.oom_kills() if self._cgroup else 0)
            process = self._launcher.start_step(self.record, self.folder, call)
            self._exec_steps[call.step] = ExecStep(process, partial(self._step_ended, call.step), blame)

    def _blame_step_for_oom_kills(self, before: int) -> bool:
        """A step has failed, so any kills for memory since its start were its own, and not the task's."""
        kills = self._cgroup.oom_kills() if self._cgroup else 0
        if kills > before:
            excused = int(self.folder.lines().get("exec-oom-kills", 0))
            self.folder.note("exec-oom-kills", min(excused + kills - before, kills))
        return kills > before

    def _step_ended(self, number: int, exit: Exit) -> None:
        if (step := self._exec_steps[number]).is_parallel:
            trim(step.process.folder, PARALLEL_LOG_MIB)
        usage = Usage() if self._in_image else self.meter.close_step(number, step.process)
        self.ended_steps.append(ended := StepEnded(self.launch.attempt, number, exit, usage))
        self._send(ended)

    def step(self, number: int) -> Process:
        if step := self._exec_steps.get(number):
            step.keep_alive()
            return step.process
        return self.process if self.process and not number else Process.ended(self.folder, number)

    def _processes(self) -> list[Process]:
        everyone = (self.process, *(step.process for step in self._exec_steps.values()))
        return [process for process in everyone if process and not process.over]

    # Cleanup.

    async def wait_and_clean_up(self) -> None:
        """Returns when its processes are gone, all that it held is free, and `exit` says how it ended."""
        if process := self.process:
            await process.wait()
            # A warning may have ended a shell, whose program is still saving its state. A `Stop` will follow.
            may_be_saving = self._warning is not None and self.launch.program.warn_target == "program"
            while may_be_saving and not self._termination and self.pids():
                await asyncio.sleep(SLOWEST_POLL_S)
            if not self._termination and self.pids():
                self.stop(LEFTOVER_GRACE_S)
            if self._termination:
                await self._termination
            for step in self._exec_steps.values():
                await step.end()
            await process.flush()
            assert self.record
            await append_to_errors(self.folder, self.record, self.last_line)
            await note_output_ends(self.folder, self.record)
            self.meter.close(self._metered_cgroup(), process.wrapper.cpu_ms if process.wrapper else None)
        if not self._outcome:
            assert self.record and process
            outcome = await self._determine_exit(self.record, process)
            self._outcome = replace(outcome, undisturbed=not self._disturbed)
            self.fault = self.folder.lines().get("fault", "") if self._outcome.cause == "node_failure" else ""
        self._ended_at = self._ended_at or time.time()
        self.folder.note("ended", self._ended_at)  # each note moves the file's own time
        self.folder.note("report", msgspec.json.encode((self._outcome, self.meter.usage)).decode())
        if self.record:
            await self._launcher.release(self.record)
            if self.launch.devices:
                self.folder.note("released")  # so that the next agent does not tell the plugins again
        while (self._in_image and self._all_pids()) or (self._cgroup and not self._cgroup.remove()):
            send_signal(self._all_pids(), signal.SIGKILL)
            await asyncio.sleep(0.01)
        if self._deletes_work:  # before its end is reported, since the folder then moves
            await asyncio.to_thread(remove_tree, self.folder / "work")
        if self.record and (self._outcome.code != 0 or self._disturbed):
            self._tails = await final_tails(self.folder, self.record)
        if self.record:
            keep_log_files(self.folder, self.record)
            await self._hooks.epilog(self.record, self.folder)
        self._close(self._outcome)

    async def _determine_exit(self, record: LaunchRecord, process: Process) -> Exit:
        # With no agent to warn it, a task meets the SIGTERM that every process gets at shutdown.
        if "terminated" in self.folder.lines() and (record.boot not in ("", boot_id()) or await shutting_down()):
            return self._forced_exit or SHUT_DOWN
        return self._forced_exit or await exit_status(record, process, stopped=self.is_stopped)

    async def force_clean_up(self, error: Exception) -> None:
        """After a failure of the agent's own, kills it and frees what it holds, ignoring any further error."""
        self.launch_done.set()
        self.fault = repr(error)
        if record := self.record:
            tree = ProcessTree(record.mark, None)
            with suppress(Exception):
                while pids := [*tree.pids(), *self._all_pids()]:
                    send_signal(pids, signal.SIGKILL)
                    await asyncio.sleep(SLOWEST_POLL_S)
            with suppress(Exception):
                await self._launcher.release(record)
            with suppress(OSError):
                if self._cgroup:
                    self._cgroup.remove()
            with suppress(Exception):
                await self._hooks.epilog(record, self.folder)
        self._ended_at = self._ended_at or time.time()
        self._close(self._outcome or Exit(None, f"was given up by its node's agent: {error!r}", cause="node_failure"))

    def _close(self, exit: Exit) -> None:
        self.exit = exit
        self.over.set()
        if self.process:
            self.process.finish()
