"""The examples in docs/what-if.md do what the page says."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "what-if.md").read_text()


@pytest.mark.parametrize("command", ["sweep", "compare"])
def test_the_worked_example(run, tmp_path, command):
    shutil.copytree(ROOT / "examples" / "starved", tmp_path / "examples" / "starved")
    words, shown = re.search(rf"\$ treadle ({command} .*)\n((?s:.*?))```", PAGE).groups()
    stdout, stderr = run(*shlex.split(words))
    assert not stderr
    for passage in shown.split("...\n"):
        assert passage in stdout


def test_the_python_example(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path / "examples" / "lab")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert capsys.readouterr().out.split()[:4] == ["load", "nodes", "met", "p95_wait_ms"]
    assert "With load=1.5 and nodes=+3" in (tmp_path / "report.html").read_text()
