"""The process in which the manager has a question answered: `python -m treadle.whatif.worker_process`.

Standard input holds a pickled WorkerCall, and then its data. Each line of output is a better answer than the last.
"""

import gc
import os
import pickle
import resource
import sys
from importlib import import_module
from typing import Any

import msgspec

from treadle.model.errors import InputError, TreadleError

NICENESS = 5
MOST_MEMORY_BYTES = 4 * 2**30


class WorkerCall(msgspec.Struct):
    function: str  # module:name, so that the manager need not import it. It takes the arguments, and then the data
    arguments: tuple[object, ...]
    seconds: int


class Reply(msgspec.Struct):
    value: Any = None
    error: str = ""
    bad_input: bool = False


def main() -> None:
    call: WorkerCall = pickle.load(sys.stdin.buffer)
    os.nice(NICENESS)
    for kind, most in ((resource.RLIMIT_AS, MOST_MEMORY_BYTES), (resource.RLIMIT_CPU, call.seconds + 1)):
        allowed = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if allowed < 0 else min(most, allowed),) * 2)
    gc.set_threshold(100_000)
    module, _, name = call.function.partition(":")
    try:
        for value in getattr(import_module(module), name)(*call.arguments, sys.stdin.buffer.read()):
            _send(Reply(value))
    except TreadleError as error:
        _send(Reply(error=str(error), bad_input=isinstance(error, InputError)))
    except MemoryError:
        _send(Reply(error=f"the answer needs more than the limit of {MOST_MEMORY_BYTES // 2**30} GiB of memory"))


def _send(reply: Reply) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
