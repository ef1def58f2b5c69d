"""Makes commands start quickly. Importing is nearly all that a short command does."""

import gc
import os
import sys
from importlib import import_module
from types import ModuleType

# For each library, the modules that it imports and that we seldom make it use.
_SELDOM_USED = {
    "aiohttp": ("attr.validators", "calendar", "idna", "netrc"),
    "click": ("inspect", "platform"),
    "msgspec": ("msgspec.inspect", "msgspec.toml", "msgspec.yaml", "platform", "textwrap"),
    "pathlib": ("ipaddress", "ntpath"),
    "socket": ("array", "selectors"),
}


def _cleandoc(text: str) -> str:
    return text.lstrip() if text.isprintable() else str(import_module("inspect").cleandoc(text))


# The one function that is wanted from a large module: by click for each option's line of help, and by `uuid`.
_SHORTCUTS: dict[str, dict[str, object]] = {
    "inspect": {"cleandoc": _cleandoc},
    "platform": {"system": lambda: os.uname().sysname},
}


class _DeferredModule(ModuleType):
    """Stands in for a module, and imports it when something in it is first wanted. Python 3.15 has `lazy import`."""

    def __getattr__(self, name: str) -> object:
        if shortcut := _SHORTCUTS.get(self.__name__, {}).get(name):
            return shortcut
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def collect_garbage_seldom() -> None:
    """Importing makes many objects and no garbage, yet by default Python would look through them every 700."""
    gc.set_threshold(100_000)


def import_leanly(*libraries: str) -> None:
    """Imports the libraries without what they seldom use. Whoever imports that later gets the real module."""
    for library in libraries:
        stand_ins = [_DeferredModule(name) for name in _SELDOM_USED[library] if name not in sys.modules]
        sys.modules.update({each.__name__: each for each in stand_ins})
        try:
            import_module(library)
        finally:
            for each in stand_ins:
                each.withdraw()


def import_client_libraries() -> None:
    """What every request to the manager needs."""
    if "typing_extensions" not in sys.modules:  # msgspec prefers it, but does as well without
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import_leanly("msgspec")
        finally:
            del sys.modules["typing_extensions"]
    import_leanly("pathlib", "socket")
