"""Runs the variants of one scenario side by side, on this machine's cores or on a Dask cluster."""

import logging
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Any, TypeVar

import treadle
from treadle.model.errors import InputError, TreadleError
from treadle.whatif.scenario import Scenario
from treadle.whatif.variant import Variant

Result = TypeVar("Result")
Trial = Callable[[Scenario], Result]
Progress = Callable[[int, int], object]  # told the replays that are done, and how many there will be

MOST_LOSSES = 3  # of workers in a row, with no replay finished between them
CONNECT_S = 10
_LOST = "workers keep dying, most likely for lack of memory"
_inherited: Scenario  # in a local worker


@contextmanager
def worker_pool(baseline: Scenario, count: int | None = None, dask: str | None = None) -> Iterator["Workers"]:
    if dask is None:
        if count is not None and count < 1:
            raise InputError("there must be at least one worker")
        yield _LocalWorkers(baseline, count or _usable_cores())
        return
    if count is not None:
        raise InputError("a Dask cluster has its own workers; give --workers or --dask, not both")
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise TreadleError("this needs Dask: pip install 'treadle[dask]'") from None
    try:
        get_address_host_port(dask)
    except (ValueError, NotImplementedError):
        raise InputError(f"{dask!r} is not the address of a Dask scheduler; write it like tcp://head:8786") from None
    try:
        client = Client(dask, timeout=CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise TreadleError(f"no Dask scheduler answers at {dask}") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            logging.getLogger("treadle").warning("warning: the Dask cluster has no workers; waiting for one")
        yield _DaskWorkers(baseline, client)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _try(trial: Trial[Result], baseline: Scenario, variant: Variant) -> Result:
    try:
        return trial(variant.of(baseline))
    except InputError as error:
        raise InputError(str(error), f"with {variant.name}" if variant.changes else "") from None


class _LocalWorkers:
    """Workers are forked, so they share the parsed trace without copying it."""

    def __init__(self, baseline: Scenario, count: int) -> None:
        self._baseline = baseline
        self._count = count

    def run(self, trial: Trial[Result], variants: Sequence[Variant]) -> Iterator[tuple[int, Result]]:
        left, losses = dict(enumerate(variants)), 0
        if self._count == 1 or len(left) == 1:
            yield from ((index, _try(trial, self._baseline, variant)) for index, variant in left.items())
            return
        while left:
            try:
                with self._pool(min(max(1, self._count >> max(0, losses - 1)), len(left))) as pool:
                    futures = {pool.submit(_try_inherited, trial, variant): index for index, variant in left.items()}
                    for future in as_completed(futures):
                        yield futures[future], future.result()
                        del left[futures[future]]
                        losses = 0
            except BrokenProcessPool:
                losses += 1
                if losses == MOST_LOSSES:
                    raise TreadleError(f"{_LOST}; try fewer with --workers") from None

    @contextmanager
    def _pool(self, count: int) -> Iterator[ProcessPoolExecutor]:
        """Each worker watches a pipe, the lifeline, and exits when that is written to or this process dies."""
        lifeline = os.pipe()
        pool = ProcessPoolExecutor(count, get_context("fork"), _start_worker, (self._baseline, *lifeline))
        try:
            yield pool
        except BaseException:
            os.write(lifeline[1], bytes(count))
            raise
        finally:
            pool.shutdown()
            for end in lifeline:
                os.close(end)


def _start_worker(baseline: Scenario, reading_end: int, writing_end: int) -> None:
    def leave_with_parent() -> None:
        os.read(reading_end, 1)
        os._exit(1)

    global _inherited
    _inherited = baseline
    os.close(writing_end)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _try_inherited(trial: Trial[Result], variant: Variant) -> Result:
    return _try(trial, _inherited, variant)


class _DaskWorkers:
    """The baseline is sent once, and each variant is a task."""

    def __init__(self, baseline: Scenario, client: Any) -> None:
        self._client = client
        # A task's result, unlike scattered data, is made again when the worker that held it is lost.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._baseline = client.submit(_unpack, pickle.dumps(baseline), treadle.__version__)

    def run(self, trial: Trial[Result], variants: Sequence[Variant]) -> Iterator[tuple[int, Result]]:
        from concurrent.futures import CancelledError

        import distributed

        futures = {
            self._client.submit(_try, trial, self._baseline, variant, pure=False): index
            for index, variant in enumerate(variants)
        }
        try:
            for future in distributed.as_completed(futures, loop=self._client.loop):  # type: ignore[no-untyped-call]
                yield futures[future], future.result()
        except distributed.KilledWorker:
            raise TreadleError(f"Dask's {_LOST}") from None
        except CancelledError:
            raise TreadleError("the Dask scheduler has gone") from None
        except ImportError as error:
            raise TreadleError(f"Dask's scheduler and workers need Treadle installed: {error}") from None


Workers = _LocalWorkers | _DaskWorkers  # the `run` of each gives every variant's index and result, as they come


def _unpack(pickled: bytes, version: str) -> Any:
    if version != treadle.__version__:
        raise TreadleError(f"a Dask worker has Treadle {treadle.__version__}, and this is {version}")
    return pickle.loads(pickled)
