"""Compiles the core and replay's loops with mypyc. With no C compiler, the same source runs interpreted."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

HOT_FOLDERS = ("src/treadle/core", "src/treadle/replay")
# Their work is done once for a replay or for a question, so a profile hardly shows them.
COLD_MODULES = ("__init__", "access", "checker", "choice", "mappings", "pauses", "run", "sls", "spending", "why")
HEADERS = Path("build/treadle")  # where mypyc puts those of a group with a dot in its name
COMMON_HEADER = HEADERS / "__native_internal_compiled.h"


def extensions():
    # An editable install is never compiled, so a stale module cannot shadow an edit.
    if os.environ.get("TREADLE_COMPILE") == "0" or not {"bdist_wheel", "build_ext"} & set(sys.argv):
        return []
    from mypyc.build import mypycify

    sources = sorted(
        str(path) for folder in HOT_FOLDERS for path in Path(folder).rglob("*.py") if path.stem not in COLD_MODULES
    )
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    # -O2 takes half as long again to compile, and gains about 4%.
    modules = mypycify(
        [*options, *sources], opt_level="1", debug_level="0", multi_file=True, group_name="treadle.compiled"
    )
    library = modules[0]
    # Looking for warnings in generated code only takes time.
    flags = [*library.extra_compile_args, "-w", "-pipe"]
    if sys.platform == "linux":  # or else each call within the library goes through a table, and none is inlined
        flags.append("-fno-semantic-interposition")
    for module in modules:
        module.optional = True
        module.extra_compile_args = flags
        module.include_dirs = [*library.include_dirs, str(HEADERS)]
    return modules


class ParallelBuild(build_ext):
    """Uses every core. Setuptools' own `parallel` would leave the one library that has all the code to one of them."""

    def build_extensions(self):
        self.parallel = len(os.sched_getaffinity(0))
        compile_in_turn = self.compiler.compile
        library, *shims = self.extensions
        with ThreadPoolExecutor(self.parallel) as pool:

            def compile_one(source, **options):
                # mypyc's own runtime sets macros before it reads Python's headers.
                is_generated = source not in library.sources or "__native" in source
                include = ["-include", str(COMMON_HEADER)] if is_generated else []
                return compile_in_turn([source], extra_preargs=include, **options)[0]

            def compile_at_once(sources, **options):
                if sources == library.sources:
                    precompile(compile_in_turn, options)
                return list(pool.map(lambda source: compile_one(source, **options), sources))

            self.compiler.compile = compile_at_once
            self.extensions = [library]
            super().build_extensions()
            if Path(self.get_ext_fullpath(library.name)).exists():  # without it, the shims would hide the source
                self.extensions = shims
                super().build_extensions()
            self.extensions = [library, *shims]


def precompile(compile_in_turn, options):
    """Reading the same headers for each of 200 files would take a third of the time."""
    source = HEADERS / "common.c"
    source.write_text(f'#include "{COMMON_HEADER.name}"\n')
    (precompiled,) = compile_in_turn([str(source)], extra_preargs=["-x", "c-header"], **options)
    Path(precompiled).replace(f"{COMMON_HEADER}.gch")


setup(ext_modules=extensions(), cmdclass={"build_ext": ParallelBuild})
