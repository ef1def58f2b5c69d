import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and so would every command that the tests then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def needs():
    """`needs(condition, "root")` skips a test where the machine lacks something, and fails it in CI."""

    def check(available, what):
        if not available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def data(needs):
    """The folder of public traces, configurations and hardware output."""
    folder = os.environ.get("TREADLE_TEST_DATA", "")
    needs(folder and Path(folder).is_dir(), "the public data, named by TREADLE_TEST_DATA")
    return Path(folder).resolve()
