"""Virtual time, and an event loop for each simulated process."""

import asyncio
import heapq
import itertools
import math
from collections import deque

MOST_STEPS_AT_ONCE = 200_000


class Livelock(Exception):
    pass


class Timeline:
    """True time, which passes only when nothing is left to do. Events of one moment happen in the order given."""

    def __init__(self):
        self.now_us = 0
        self.process = None  # the one that is executing
        self.serials = itertools.count()
        self.story = []
        self._ready = deque()
        self._later = []

    @property
    def now(self):
        return self.now_us / 1e6

    def note(self, text):
        self.story.append(f"{self.now:9.3f}  {text}")

    def after(self, delay_s, action, *arguments):
        """A delay of None is this very moment."""
        if delay_s is None:
            self._ready.append((action, arguments))
        else:
            due_us = self.now_us + max(1, math.ceil(delay_s * 1e6))
            heapq.heappush(self._later, (due_us, next(self.serials), action, arguments))

    def run_until(self, future):
        while not future.done():
            for _ in range(MOST_STEPS_AT_ONCE):
                if not self._ready:
                    break
                action, arguments = self._ready.popleft()
                action(*arguments)
            else:
                raise Livelock(f"{self.process} never rests")
            if not future.done():
                self.now_us, _, action, arguments = heapq.heappop(self._later)
                action(*arguments)
        return future.result()


timeline = Timeline()  # each seed has an operating-system process to itself


class Numbered:
    """Hashes by age and not by address, so that sets of these are in the same order on every run."""

    def __init__(self, *arguments, **options):
        self._serial = next(timeline.serials)
        super().__init__(*arguments, **options)

    def __hash__(self):
        return self._serial


class Future(Numbered, asyncio.Future):
    pass


class Task(Numbered, asyncio.Task):
    pass


class Loop(asyncio.AbstractEventLoop):
    """Once its process is dead it runs nothing more, not even a `finally`."""

    def __init__(self, process, on_error):
        self._process = process
        self._on_error = on_error
        self._tasks = set()  # or the garbage collector would unwind those of a dead process
        self._put_off = []

    def time(self):
        return self._process.machine.uptime_us() / 1e6

    def call_soon(self, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        timeline.after(None, self._run, handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(self.time() + delay, callback, arguments, self, context)
        timeline.after(delay, self._run, handle)
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments, context=context)

    def create_future(self):
        return Future(loop=self)

    def create_task(self, coroutine, **options):
        self._tasks.add(task := Task(coroutine, loop=self, **options))
        task.add_done_callback(self._tasks.discard)
        return task

    def run_in_executor(self, executor, function, *arguments):
        """Takes a moment before the work and a moment after it, so that a crash can fall on either side."""

        async def work():
            await asyncio.sleep(0.001)
            result = function(*arguments)
            await asyncio.sleep(0.001)
            return result

        return self.create_task(work())

    def call_exception_handler(self, context):
        if self._process.alive:
            self._on_error(context["message"], context.get("exception"))

    def get_debug(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass

    def resume(self):
        for handle in self._put_off:
            timeline.after(None, self._run, handle)
        self._put_off.clear()

    def _run(self, handle):
        if handle.cancelled() or not self._process.alive:
            return
        if self._process.stopped:
            self._put_off.append(handle)
            return
        timeline.process = self._process
        asyncio._set_running_loop(self)
        handle._run()
