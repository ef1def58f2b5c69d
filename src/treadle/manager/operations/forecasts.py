"""Expected starts and ends for listings. One forecast serves every job, and all who ask while it is fresh."""

import asyncio
import logging
import time
from weakref import WeakKeyDictionary

from treadle.manager.leader import Manager
from treadle.manager.worker_processes import WorkerProcesses, in_pieces
from treadle.model.errors import TreadleError
from treadle.whatif.forecast import Forecast, forecast
from treadle.whatif.worker_process import WorkerCall

log = logging.getLogger("treadle.manager")

SMALL = 300  # with no more tasks and nodes than this, the manager's own thread is quicker than starting a worker
OWN_THREAD_S = 0.1
WORKER_S = 20
FRESH_MS = 10_000  # while nothing changes
USABLE_MS = 120_000  # after this, a listing waits for a new one
REST = 5  # times what a worker's forecast took, before the next begins


class Forecaster:
    """Makes forecasts when they are asked for: small ones at once, and large ones in a worker."""

    def __init__(self) -> None:
        self._latest = Forecast()
        self._made_ms = 0
        self._rounds = -1  # the manager's count when the latest was made
        self._rest_until_s = 0.0
        self._workers = WorkerProcesses()
        self._working: asyncio.Task[None] | None = None

    async def get(self, manager: Manager, wait_s: float) -> Forecast:
        age_ms = manager.now_ms() - self._made_ms
        if self._rounds == manager.rounds and age_ms < FRESH_MS:
            return self._latest
        if not self._working or self._working.done():
            if self._try_at_once(manager):
                return self._latest
            if time.monotonic() >= self._rest_until_s:
                self._working = asyncio.create_task(self._work(manager))
        if self._working and wait_s and (age_ms > USABLE_MS or not self._rest_until_s):
            await asyncio.wait([self._working], timeout=wait_s)
        return self._latest if manager.now_ms() - self._made_ms <= USABLE_MS else Forecast()

    def _try_at_once(self, manager: Manager) -> bool:
        size = len(manager.jobs) + len(manager.agents.links)
        if size > SMALL or size + sum(job.fact.spec.task_count() - 1 for job in manager.jobs.values()) > SMALL:
            return False
        if time.monotonic() < self._rest_until_s:
            return False
        self._made_ms, self._rounds, self._rest_until_s = manager.now_ms(), manager.rounds, 0.0
        try:
            self._latest = forecast(manager.site.settings, manager.facts(), self._made_ms, OWN_THREAD_S)
        except Exception:  # jobs must be listed even so
            log.exception("no starts and ends could be forecast")
            self._latest = Forecast()
        return self._latest.whole

    async def _work(self, manager: Manager) -> None:
        now_ms, rounds, begun_s = manager.now_ms(), manager.rounds, time.monotonic()
        arguments = (manager.site.settings, now_ms, WORKER_S)
        call = WorkerCall("treadle.whatif.forecast:forecast_in_worker", arguments, 2 * WORKER_S)
        try:
            found, _ = await self._workers.run("", call, in_pieces(manager.facts()), Forecast)
            self._latest, self._made_ms, self._rounds = found or Forecast(), now_ms, rounds
        except (TreadleError, OSError) as error:
            log.warning("no starts and ends could be forecast: %s", error)
        self._rest_until_s = time.monotonic() + REST * (time.monotonic() - begun_s)


_forecasters: WeakKeyDictionary[Manager, Forecaster] = WeakKeyDictionary()


async def expected_times(manager: Manager, wait_s: float) -> Forecast:
    """On a large cluster it may be up to two minutes old, or empty if a new one takes longer than `wait_s`."""
    if manager not in _forecasters:
        _forecasters[manager] = Forecaster()
    return await _forecasters[manager].get(manager, wait_s)
