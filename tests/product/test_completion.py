"""Completion, as bash really does it."""

import shlex
import subprocess
import sys
from contextlib import closing

import pytest

from tests.live.rig import Machine, Private
from treadle.client.private import running

PRESS_TAB = """
compopt() { COMPREPLY=("($2)"); }
eval "$(treadle completion bash)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$(complete -p treadle | awk '{ print $(NF - 1) }') treadle
echo "${COMPREPLY[@]}"
"""


def offered(machine, line):
    """'(default)' stands for bash's own completion of files."""
    program = machine.work / "treadle"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m treadle "$@"\n')
    program.chmod(0o755)
    env = machine.env | {"PATH": f"{machine.work}:{machine.env['PATH']}"}
    done = subprocess.run(["bash", "-c", PRESS_TAB, "", *line.split(" ")], env=env, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("treadle su", ["submit"]),
        ("treadle --v", ["--version"]),
        ("treadle tokens re", ["revoke"]),
        ("treadle logs --fo", ["--follow"]),
        ("treadle jobs --state f", ["finished", "failed"]),
        ("treadle replay exam", ["(default)"]),
        ("treadle run --gpus 1 -- python tra", ["(default)"]),
        ("treadle kill ", []),
    ],
)
def test_without_a_manager(tmp_path, line, words):
    machine = Machine(tmp_path / "home", tmp_path)
    assert offered(machine, line) == words
    assert not running(machine.home)


def test_jobs_nodes_and_queues_come_from_the_manager(tmp_path):
    with closing(Private(tmp_path / "home", tmp_path, '[node]\nname = "bench"\n[queues.lab.vision]')) as machine:
        machine.treadle("submit", "--hold", "--queue=lab.vision", "true")
        assert offered(machine, "treadle logs ") == ["1"]
        assert offered(machine, "treadle drain b") == ["bench"]
        assert offered(machine, "treadle submit --queue lab.") == ["lab.vision"]


def test_the_shell_is_the_users_own_unless_named(tmp_path):
    machine = Machine(tmp_path / "home", tmp_path)
    assert "compdef" in machine.treadle("completion", env={"SHELL": "/bin/zsh"}).stdout
    assert "--command treadle" in machine.treadle("completion", "fish").stdout
    assert "bash, zsh, fish" in machine.treadle("completion", env={"SHELL": "/bin/csh"}, code=2).stderr
