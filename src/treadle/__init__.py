"""Treadle: a cluster manager for accelerator clusters, live and in replay.

The names in `__all__` are the public Python interface. Each is imported on first use, so that commands start quickly.
"""

TYPE_CHECKING = False  # without the cost of importing `typing`
if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from typing import Any

    from treadle.client import Client as Client
    from treadle.model.errors import InputError as InputError
    from treadle.model.errors import Refused as Refused
    from treadle.model.errors import TreadleError as TreadleError

__version__ = "0.2.0"

_HOMES = {
    "InputError": "treadle.model.errors",
    "Refused": "treadle.model.errors",
    "TreadleError": "treadle.model.errors",
    "Client": "treadle.client",
    "replay_trace": "treadle.whatif.load",
    "load_scenario": "treadle.whatif.load",
    "compare": "treadle.whatif.compare",
    "sweep": "treadle.whatif.sweep",
    "why": "treadle.whatif.why.replayed",
    "write_report": "treadle.whatif.report",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'treadle' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
