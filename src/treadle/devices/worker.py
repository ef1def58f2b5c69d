"""Makes the calls to one plugin, in order and on a thread, so that its faults cost only its own devices."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from treadle.devices.plugin import Plugin
from treadle.model.errors import TreadleError

_Result = TypeVar("_Result")


class Worker:
    """The thread is a daemon, unlike an executor's, as a call stuck in a driver must not keep the process alive."""

    def __init__(self, name: str, make: Callable[[], Plugin], timeout_s: float) -> None:
        self.name = name
        self._make = make
        self._plugin: Plugin | None = None
        self._timeout_s = timeout_s
        self._calls: SimpleQueue[tuple[Callable[[Plugin], Any], Future[Any]]] = SimpleQueue()
        self._lock = Lock()
        self._unanswered = 0
        self._busy_since_s = 0.0

    def submit(self, call: Callable[[Plugin], _Result]) -> Future[_Result]:
        """Queues a call. Calls run in order, however late, unless cancelled."""
        future: Future[_Result] = Future()
        with self._lock:
            self._calls.put((call, future))
            self._unanswered += 1
            if self._unanswered == 1:
                self._busy_since_s = time.monotonic()
                Thread(target=self._serve, name=f"plugin {self.name}", daemon=True).start()
        return future

    def result(self, future: Future[_Result]) -> _Result:
        """Waits for a call, until it or one before it has overrun. Raises TreadleError."""
        while not future.done():
            left_s = self._busy_since_s + self._timeout_s - time.monotonic()
            if left_s <= 0:
                raise TreadleError(f"plugin {self.name} gave no answer in {self._timeout_s:g} s")
            wait([future], left_s)
        if error := future.exception():
            cause = error if isinstance(error, TreadleError) else f"{type(error).__name__}: {error}"
            raise TreadleError(f"plugin {self.name} failed: {cause}") from error
        return future.result()

    def _serve(self) -> None:
        while True:
            call, future = self._calls.get()
            if future.set_running_or_notify_cancel():
                try:
                    self._plugin = self._plugin or self._make()
                    future.set_result(call(self._plugin))
                except BaseException as error:  # even a plugin's sys.exit
                    future.set_exception(error)
            with self._lock:
                self._busy_since_s = time.monotonic()
                self._unanswered -= 1
                if not self._unanswered:
                    return
