"""Machines and their processes. A task is a scripted program, which notes all that befalls it."""

import fcntl
import itertools
import math
import os
import re
import shutil
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from greenlet import greenlet

from tests.simulation.clock import Loop, timeline

EPOCH_S = 1_900_000_000  # what a true clock shows when the simulation begins
_pids = itertools.count(5_000_000)  # above any that Linux gives


class Machine:
    def __init__(self, name, home):
        self.name = name
        self.home = home
        self.cgroup_root = home / "cgroups"
        self.on = False
        self.boots = 0
        self.clock_error_s = 0
        self.shutting_down = False
        self.disk_full = 0  # how many faults have filled it
        self.reserve_spent = 0  # how many have used up the room that the store keeps, too
        self.database_outages = 0  # how many keep it from the database
        self.delay_s = 0  # of each message to or from it
        self.services = []
        self.defect = None  # why nothing can start here: "no mount" or "no fork"
        self.processes = {}  # by pid
        self.frozen_cgroups = set()
        self.server = None
        self.tasks = []  # all that ever began here
        self._booted_us = 0

    def __repr__(self):
        return self.name

    def uptime_us(self):
        return timeline.now_us - self._booted_us

    def wall_ns(self):
        return (timeline.now_us + (EPOCH_S + self.clock_error_s) * 10**6) * 1000

    def boot(self):
        self.on, self._booted_us = True, timeline.now_us - 20 * 10**6
        self.boots += 1
        self.frozen_cgroups.clear()
        shutil.rmtree(self.cgroup_root, ignore_errors=True)
        self.cgroup_root.mkdir(parents=True)
        for service in self.services:
            service.start()

    def lose_power(self):
        self.on = self.shutting_down = False
        for process in list(self.processes.values()):
            process.exit(None)

    def members(self, cgroup):
        return [process for process in self.processes.values() if process.cgroup == cgroup]

    def freeze(self, cgroup, frozen):
        (self.frozen_cgroups.add if frozen else self.frozen_cgroups.discard)(cgroup)
        for process in self.members(cgroup):
            process.reschedule()

    def write(self, descriptor, text):
        os.write(descriptor, text.encode())
        os.utime(descriptor, ns=(self.wall_ns(),) * 2)


class Killed(BaseException):
    """Unwinds the code of a process that has died between two system calls."""


class Process:
    cgroup = None
    mark = None
    calls_left = math.inf  # after so many system calls it dies

    def __init__(self, machine):
        self.machine = machine
        self.parent = timeline.process
        self.pid = next(_pids)
        self.alive = True
        self.stopped = False
        self.code = None
        self.on_exit = []
        machine.processes[self.pid] = self

    def inherit(self, descriptor):
        """Holds the file open, and with it any lock, until the process ends."""
        own = os.dup(descriptor)
        self.on_exit.append(lambda: (fcntl.flock(own, fcntl.LOCK_UN), os.close(own)))
        return own

    def enter_kernel(self):
        self.calls_left -= 1
        if self.calls_left < 0:
            self.signal(SIGKILL)
        if not self.alive:
            raise Killed

    def signal(self, number):
        if number == SIGKILL:
            self.exit(128 + number)
        elif number in (SIGSTOP, SIGCONT):
            self.stopped = number == SIGSTOP
            self.reschedule()

    def reschedule(self):
        """It has been stopped, frozen, continued or thawed."""

    def exit(self, code):
        if self.alive:
            self.alive, self.code = False, code
            del self.machine.processes[self.pid]
            for action in self.on_exit:
                action()


class Daemon(Process):
    """Runs a coroutine."""

    def __init__(self, machine, name, on_error):
        super().__init__(machine)
        self.name = name
        self.loop = Loop(self, lambda message, error: on_error(f"{self}: {message}", error))

    def __repr__(self):
        return f"the {self.name} on {self.machine}"

    def reschedule(self):
        if not self.stopped:
            self.loop.resume()


class Script(Process):
    """Runs a function that blocks in `time.sleep`."""

    def __init__(self, machine, function, *arguments):
        super().__init__(machine)
        self._stack = greenlet(lambda: (function(*arguments), self.exit(0)))
        timeline.after(0.05, self._wake)

    def sleep(self, duration_s):
        timeline.after(duration_s, self._wake)
        self._stack.parent.switch()

    def _wake(self):
        if self.alive:
            timeline.process = self
            self._stack.switch()


class Wrapper(Process):
    """Does what `wrapper.sh` and the start script do."""

    def __init__(self, machine, argv, files):
        super().__init__(machine)
        self._status = self.inherit(files[9])
        machine.write(self._status, f"pid {self.pid}\n")
        script = os.pread(files[3], 2**20, 0).decode()
        env = dict(re.findall(r"^export (\w+)='(.*)'$", script, re.MULTILINE))
        if machine.defect == "no mount":
            machine.write(files[4], f"failed /home: no such folder on {machine}\n")
            timeline.after(0.002, self._report, 1)
        else:
            cgroups = [word.removesuffix("/cgroup.procs") for word in argv if word.endswith("/cgroup.procs")]
            task = Task(machine, env, next(iter(cgroups), None), has_input=0 in files)
            task.on_exit.append(lambda: timeline.after(0.001, self._report, task.code))

    def _report(self, code):
        if self.alive:
            self.machine.write(self._status, f"exit {code}\n")
            self.exit(code)


class Task(Process):
    """Its variables say how long it must run, which attempts fail, and what it does about SIGTERM."""

    def __init__(self, machine, env, cgroup, has_input):
        super().__init__(machine)
        self.cgroup, self.mark, self.has_input = cgroup, env["TREADLE_MARK"], has_input
        self.node = env["TREADLE_NODE"]
        self.job_name, self.job_id = env["NAME"], env["TREADLE_JOB"]
        self.index, self.attempt = int(env["TREADLE_TASK"]), int(env["TREADLE_ATTEMPT"])
        self.began, self.ended = timeline.now, None
        self.spans = []  # in which it ran: [from, until or None]
        self.signals = []  # (when, number)
        self.completed = False  # it came to the end of its work, whether that was a success or a failure
        self._work_s = float(env["WORK_S"]) * (1 + self.index % 3 / 4)
        self._work_s /= 2**self.attempt if env["SAVES"] else 1  # each attempt leaves the next less to do
        self._own_code = 3 if self.index == int(env["BAD_TASK"]) and self.attempt < int(env["BAD_ATTEMPTS"]) else 0
        self._code_at_term = int(env["CODE_AT_TERM"]) if env["CODE_AT_TERM"] else None
        self._terminated = False
        machine.tasks.append(self)
        self._note("begins")
        self.reschedule()

    def __repr__(self):
        return f"task {self.job_id}.{self.index}#{self.attempt} on {self.machine}"

    @property
    def running(self):
        return bool(self.spans) and self.spans[-1][1] is None

    def ran_s(self, until=None):
        until = timeline.now if until is None else until
        return sum(max(0, min(until, until if end is None else end) - start) for start, end in self.spans)

    def signal(self, number):
        self.signals.append((timeline.now, number))
        self._terminated |= number == SIGTERM and self._code_at_term is not None
        self._note(f"gets signal {number}")
        super().signal(number)
        self.reschedule()

    def reschedule(self):
        may_run = self.alive and not self.stopped and self.cgroup not in self.machine.frozen_cgroups
        if may_run and not self.running:
            self.spans.append([timeline.now, None])
            timeline.after(self._work_s - self.ran_s(), self._complete, len(self.spans))
            if len(self.spans) > 1:
                self._note("thaws")
        elif self.running and not may_run:
            self.spans[-1][1] = timeline.now
            if self.alive:
                self._note("freezes")
        if may_run and self._terminated:
            timeline.after(0.01, lambda: self.running and self.exit(self._code_at_term))

    def exit(self, code):
        if self.alive:
            self.ended = timeline.now
            self._note(f"ends with {code}" + ", its work complete" * self.completed)
            super().exit(code)
            self.reschedule()

    def _complete(self, span):
        if self.running and span == len(self.spans):
            self.completed = True
            self.exit(self._own_code)

    def _note(self, what):
        timeline.note(f"{self} {what}")
