import os
import subprocess
import sys
from pathlib import Path

import pytest

import treadle

LAB = Path(__file__).parents[2] / "examples" / "lab"


@pytest.fixture
def write(tmp_path):
    """Writes a file into the test's folder, and gives its path."""

    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def lab():
    return treadle.load_scenario(LAB, conf=LAB)


@pytest.fixture
def start(tmp_path):
    """Starts `treadle` in the test's folder."""

    def start(*words):
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "treadle", *map(str, words)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=tmp_path, env=env, text=True, stdout=pipe, stderr=pipe)

    return start


@pytest.fixture
def run(start):
    """Runs `treadle`, checks its exit code, and gives its output and errors."""

    def run(*words, code=0):
        process = start(*words)
        stdout, stderr = process.communicate()
        assert process.returncode == code, stderr
        assert "Traceback" not in stderr
        return stdout, stderr

    return run
