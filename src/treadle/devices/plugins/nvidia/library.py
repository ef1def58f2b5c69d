"""Loads and unloads NVML."""

from _ctypes import dlclose
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from treadle.model.errors import TreadleError

Handle = Any


def load() -> None:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        cause = str(error)
        unload()
        raise TreadleError(f"NVML did not start: {cause}") from None


def unload() -> None:
    """The bindings would keep the library for good, and an upgraded driver refuses its predecessor's."""
    optional(nvml.nvmlShutdown)
    if nvml.nvmlLib is not None and not nvml._nvmlLib_refcount:
        library, nvml.nvmlLib = nvml.nvmlLib, None
        nvml._nvmlGetFunctionPointer_cache.clear()
        dlclose(library._handle)


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """The answer to something that not every GPU, driver or user may be asked, or None."""
    try:
        return query(*arguments)
    except (nvml.NVMLError, nvml.NVMLLibraryMismatchError):
        return None
