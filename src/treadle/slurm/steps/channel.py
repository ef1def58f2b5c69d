"""srun's line to its step daemons. It runs through the manager, whose outages lose and repeat nothing."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import compress
from queue import SimpleQueue
from threading import Thread

from msgspec.structs import replace

from treadle.client.connection import ManagerConnection
from treadle.model.errors import TreadleError
from treadle.protocol.errors import TooFast, Unavailable
from treadle.protocol.steps import RunStep, StepEvent, StepInput, StepOutput, StepPartEnded, StepPlaced, WriteStep

REQUEST_BYTES = 2**20  # of input, for all nodes together
RETRY_S = 0.1


class StepChannel:
    """Asks for the step at once. What happens to it comes in `events`, each thing once. Signal handlers may send."""

    def __init__(self, connection: ManagerConnection, request: RunStep) -> None:
        self.events: SimpleQueue[StepEvent | TreadleError] = SimpleQueue()
        self._connection = connection
        self._request = request
        self._orders: SimpleQueue[dict[int, bytes] | None] = SimpleQueue()  # None kills the step
        for work in (self._follow, self._write):
            Thread(target=self._report_failure, args=[work], daemon=True).start()

    def send(self, by_node: dict[int, bytes]) -> None:
        self._orders.put(by_node)

    def kill(self) -> None:
        self._orders.put(None)

    def abandon(self) -> None:
        """Kills the step now, if the manager answers, which frees its room sooner than srun's end would."""
        with suppress(TreadleError):
            self._connection.call(WriteStep(self._request.job, self._request.key, kill=True))

    def _report_failure(self, work: Callable[[], None]) -> None:
        try:
            work()
        except TreadleError as error:
            self.events.put(error)

    def _follow(self) -> None:
        offsets: dict[int, int] = {}
        ended: set[int] = set()
        placed: StepPlaced | None = None
        pause = self._connection.backoff(patient=True)
        while True:
            try:
                with closing(self._connection.stream(replace(self._request, offsets=offsets))) as events:
                    for event in events:
                        if isinstance(event, StepOutput):
                            offsets[event.node] = offsets.get(event.node, 0) + len(event.data)
                            pause = self._connection.backoff(patient=True)
                        elif isinstance(event, StepPlaced):
                            if placed:
                                continue
                            placed = event
                        elif isinstance(event, StepPartEnded):
                            if event.node in ended:
                                continue
                            ended.add(event.node)
                        self.events.put(event)
                        if placed and len(ended) == len(placed.claims):
                            return
            except (Unavailable, TooFast) as outage:
                pause(outage)

    def _write(self) -> None:
        unsent: dict[int, bytearray] = {}
        offsets: dict[int, int] = {}
        while True:
            kill = False
            while not (unsent or kill) or not self._orders.empty():
                order = self._orders.get()
                kill |= order is None
                for node, data in (order or {}).items():
                    unsent.setdefault(node, bytearray()).extend(data)
            share = max(1, REQUEST_BYTES // max(1, len(unsent)))
            inputs = [StepInput(node, offsets.get(node, 0), bytes(data[:share])) for node, data in unsent.items()]
            request = WriteStep(self._request.job, self._request.key, tuple(inputs), kill)
            taken = self._connection.call(request, patient=True)
            for given in compress(inputs, taken):
                offsets[given.node] = given.offset + len(given.data)
                del unsent[given.node][: len(given.data)]
            unsent = {node: data for node, data in unsent.items() if data}
            if not all(taken):
                time.sleep(RETRY_S)
