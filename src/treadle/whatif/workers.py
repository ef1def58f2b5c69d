"""Runs the variants of one scenario side by side, on this machine's cores or on a Dask cluster."""

import logging
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from typing import Any, TypeVar

import treadle
from treadle.model.errors import InputError, TreadleError
from treadle.whatif.scenario import Scenario
from treadle.whatif.variant import Variant

Result = TypeVar("Result")
RunVariants = Callable[[Sequence[Variant]], Iterator[tuple[int, Result]]]  # each one's index and result, as they come
Progress = Callable[[int, int], object]  # told the replays that are done, and how many there will be

MOST_LOSSES = 3  # of workers in a row, with no replay finished between them
CONNECT_S = 10
_LOST = "workers keep dying, most likely for lack of memory"
_inherited: Callable[[Variant], Any]  # in a local worker


@contextmanager
def worker_pool(
    play: Callable[[Scenario], Result], baseline: Scenario, count: int | None = None, dask: str | None = None
) -> Iterator[RunVariants[Result]]:
    """Gives a function that has workers `play` variants of the baseline."""
    if dask is None:
        if count is not None and count < 1:
            raise InputError("there must be at least one worker")
        yield partial(_run_locally, partial(_try, play, baseline), count or _usable_cores())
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
        # The baseline is sent once. A task's result, unlike scattered data, is made again if its worker is lost.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sent = client.submit(_unpack, pickle.dumps(baseline), treadle.__version__)
        yield partial(_run_on_dask, client, play, sent)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _try(play: Callable[[Scenario], Result], baseline: Scenario, variant: Variant) -> Result:
    try:
        return play(variant.of(baseline))
    except InputError as error:
        raise InputError(str(error), f"with {variant.name}" if variant.changes else "") from None


def _run_locally(
    play: Callable[[Variant], Result], count: int, variants: Sequence[Variant]
) -> Iterator[tuple[int, Result]]:
    left, losses = dict(enumerate(variants)), 0
    if count == 1 or len(left) == 1:
        yield from enumerate(map(play, variants))
        return
    while left:
        try:
            with _forked_pool(play, min(max(1, count >> max(0, losses - 1)), len(left))) as pool:
                futures = {pool.submit(_play_inherited, variant): index for index, variant in left.items()}
                for future in as_completed(futures):
                    yield futures[future], future.result()
                    del left[futures[future]]
                    losses = 0
        except BrokenProcessPool:
            losses += 1
            if losses == MOST_LOSSES:
                raise TreadleError(f"{_LOST}; try fewer with --workers") from None


@contextmanager
def _forked_pool(play: Callable[[Variant], Any], count: int) -> Iterator[ProcessPoolExecutor]:
    """Workers are forked, so they share the parsed trace without copying it.

    Each watches a pipe, the lifeline, and exits when that is written to or this process dies.
    """
    lifeline = os.pipe()
    pool = ProcessPoolExecutor(count, get_context("fork"), _start_worker, (play, *lifeline))
    try:
        yield pool
    except BaseException:
        os.write(lifeline[1], bytes(count))
        raise
    finally:
        pool.shutdown()
        for end in lifeline:
            os.close(end)


def _start_worker(play: Callable[[Variant], Any], reading_end: int, writing_end: int) -> None:
    def leave_with_parent() -> None:
        os.read(reading_end, 1)
        os._exit(1)

    global _inherited
    _inherited = play
    os.close(writing_end)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _play_inherited(variant: Variant) -> Any:
    return _inherited(variant)


def _run_on_dask(
    client: Any, play: Callable[[Scenario], Result], baseline: Any, variants: Sequence[Variant]
) -> Iterator[tuple[int, Result]]:
    import distributed

    futures = {client.submit(_try, play, baseline, each, pure=False): index for index, each in enumerate(variants)}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            yield futures[future], future.result()
    except distributed.KilledWorker:
        raise TreadleError(f"Dask's {_LOST}") from None
    except CancelledError:
        raise TreadleError("the Dask scheduler has gone") from None
    except ImportError as error:
        raise TreadleError(f"Dask's scheduler and workers need Treadle installed: {error}") from None


def _unpack(pickled: bytes, version: str) -> Any:
    if version != treadle.__version__:
        raise TreadleError(f"a Dask worker has Treadle {treadle.__version__}, and this is {version}")
    return pickle.loads(pickled)
