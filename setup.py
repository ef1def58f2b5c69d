"""Compiles the core and replay's loops with mypyc. With no C compiler, the same source runs interpreted."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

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
    # -O2 takes half as long again to compile, and gains about 4%.
    modules = mypycify(
        [*options, *sources], opt_level="1", debug_level="0", multi_file=True, group_name="treadle.compiled"
    )
    for module in modules:
        module.optional = True
        if sys.platform == "linux":  # or else each call within the library goes through a table, and none is inlined
            module.extra_compile_args.append("-fno-semantic-interposition")
        module.include_dirs.append("build/treadle")  # where mypyc puts the headers of a group with a dot in its name
    return modules


class ParallelBuild(build_ext):
    """Uses every core. Setuptools' own `parallel` would leave the one library that has all the code to one of them."""

    def build_extensions(self):
        self.parallel = len(os.sched_getaffinity(0))
        compile_in_turn = self.compiler.compile
        with ThreadPoolExecutor(self.parallel) as pool:

            def compile_at_once(sources, **options):
                return list(pool.map(lambda source: compile_in_turn([source], **options)[0], sources))

            self.compiler.compile = compile_at_once
            library, *shims = self.extensions
            self.extensions = [library]
            super().build_extensions()
            if Path(self.get_ext_fullpath(library.name)).exists():  # without it, the shims would hide the source
                self.extensions = shims
                super().build_extensions()
            self.extensions = [library, *shims]


setup(ext_modules=extensions(), cmdclass={"build_ext": ParallelBuild})
