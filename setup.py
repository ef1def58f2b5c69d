"""Compiles the core and replay's loops with mypyc. With no C compiler, the same source runs interpreted."""

import os
import sys
from pathlib import Path

from setuptools import setup

HOT_FOLDERS = ("src/treadle/core", "src/treadle/replay")


def extensions():
    # An editable install is never compiled, so a stale module cannot shadow an edit.
    if os.environ.get("TREADLE_COMPILE") == "0" or not {"bdist_wheel", "build_ext"} & set(sys.argv):
        return []
    from mypyc.build import mypycify

    sources = sorted(
        str(path) for folder in HOT_FOLDERS for path in Path(folder).rglob("*.py") if path.name != "__init__.py"
    )
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify([*options, *sources], opt_level="2", debug_level="0", group_name="treadle.compiled")
    for module in modules:
        module.optional = True
        if sys.platform == "linux":  # or else each call within the library goes through a table, and none is inlined
            module.extra_compile_args.append("-fno-semantic-interposition")
    return modules


setup(ext_modules=extensions())
