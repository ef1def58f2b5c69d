import inspect
import re
import subprocess
import sys

import pytest

from docs.reference.generate import every_command
from tests.product.manual import misuses, typed


@pytest.mark.parametrize("context", list(every_command()), ids=lambda context: context.command_path)
def test_every_command_has_an_example_that_parses(context):
    examples = re.search(r"\x08\nExample.*:\n((?:  .*\n?)+)", inspect.cleandoc(context.command.help))
    assert examples
    assert context.command_path in examples[1]
    assert not [misuse for line in typed("sh", examples[1]) for misuse in misuses(line)]


@pytest.mark.parametrize("line", ["treadle jbos", "a && sudo treadle tokens list --jsno > x", "A=b treadle logs 1 2"])
def test_a_wrong_example_would_be_noticed(line):
    assert misuses(line)


def test_the_help_imports_no_command_and_no_library_but_click():
    """That is what keeps it quick; benchmarks/startup.py has the times."""
    script = (
        "import sys; before = set(sys.modules); from treadle.cli.group import treadle\n"
        "treadle(['--help'], standalone_mode=False); print(*sys.modules.keys() - before, file=sys.stderr)"
    )
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    beyond = {name for name in imported if name.partition(".")[0] not in {*sys.stdlib_module_names, "click"}}
    assert beyond == {
        "treadle",
        *(f"treadle.{name}" for name in ("cli", "cli.group", "model", "model.errors", "startup")),
    }
