"""The examples in docs/what-if.md and docs/leaving-yarn.md do what the pages say."""

import csv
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


@pytest.mark.parametrize("mode", ["YARN", "Native"])
def test_the_application_whose_wait_depends_on_the_mode(run, tmp_path, mode):
    def rows(name):
        return [row for row in csv.DictReader((tmp_path / name).read_text().splitlines()) if row["job_id"] == "query6"]

    starved = str(ROOT / "examples" / "starved")
    run("replay", starved, "--conf", starved, "--mode", mode.lower(), "--out", str(tmp_path))
    (job,), (_, first_task, *_) = rows("jobs.csv"), rows("containers.csv")
    times_ms = (job["start_ms"], first_task["allocated_ms"], job["finish_ms"])
    minutes = " | ".join(str((int(ms) - int(job["submit_ms"])) // 60_000) for ms in times_ms)
    assert f"| {mode} mode | {minutes} |" in (ROOT / "docs" / "leaving-yarn.md").read_text()


def test_the_python_example(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path / "examples" / "lab")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert capsys.readouterr().out.split()[:4] == ["load", "nodes", "met", "p95_wait_ms"]
    assert "With load=1.5 and nodes=+3" in (tmp_path / "report.html").read_text()
