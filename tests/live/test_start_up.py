"""What commands and daemons import, which is nearly all that their start costs. benchmarks/live_peers.py has times."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.rig import until

LIST_IMPORTS = {"PYTHONVERBOSE": "1"}
NOT_FOR_A_REQUEST = (
    "asyncio http.client inspect ipaddress logging msgspec.inspect platform selectors subprocess "
    "tempfile textwrap typing_extensions"
)
NOT_FOR_A_FIRST_JOB = (
    "aiosmtplib asyncssh attr.validators google.protobuf jinja2 lark lxml prometheus_client psycopg rich tomlkit yaml "
    "treadle.replay.hadoop treadle.traces treadle.whatif.load treadle.yarn.wire"
)


def imported(log):
    """From what Python writes under LIST_IMPORTS."""
    return re.findall(r"^import '([\w.]+)'", log, re.MULTILINE)


def test_run_sends_its_request_before_it_loads_what_follows_the_job(private):
    refused = private.treadle("run", "--gpus", "1", "--queue", "none", "true", code=1, env=LIST_IMPORTS).stderr
    assert re.search("^treadle: .*none", refused, re.MULTILINE)
    loaded = set(imported(refused))
    assert "treadle.protocol.submit" in loaded
    later = ("treadle.cli.jobs.attach", "treadle.client.client", "treadle.model.settings", "treadle.protocol.client")
    assert not loaded & {"click", *later, *NOT_FOR_A_REQUEST.split()}


@pytest.mark.parametrize("name", ["sbatch", "squeue", "srun"])
def test_slurms_commands_load_little(name):
    command = [sys.executable, "-m", "treadle.slurm", name, "--no-such-option"]
    loaded = set(
        imported(subprocess.run(command, env=os.environ | LIST_IMPORTS, capture_output=True, text=True).stderr)
    )
    assert f"treadle.slurm.commands.{name}" in loaded
    assert not {"click", "treadle.model.settings", *NOT_FOR_A_REQUEST.split()} & loaded


def test_a_library_that_was_imported_leanly_is_whole():
    code = """
import sys, treadle.startup
treadle.startup.import_client_libraries()
import msgspec, pathlib
print("ntpath" in sys.modules, pathlib.PureWindowsPath("c:/a") == pathlib.PureWindowsPath("C:/A"))
print(msgspec.toml.decode("a = 1"), msgspec.json.schema(int))
import selectors, typing_extensions
print(type(selectors) is type(sys))
"""
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said == "False True\n{'a': 1} {'type': 'integer'}\nTrue\n"


def test_the_help_is_the_same_with_the_whole_of_click():
    lean, whole = ("-m", "treadle"), ("-c", "import click; from treadle.cli import main; main()")
    assert len({subprocess.check_output([sys.executable, *start, "run", "--help"]) for start in (lean, whole)}) == 1


def test_a_first_job_loads_nothing_that_is_seldom_used_and_nothing_twice(make_cluster, monkeypatch):
    for name, value in LIST_IMPORTS.items():
        monkeypatch.setenv(name, value)
    cluster = make_cluster()
    node = cluster.add_node("a")
    assert cluster.client.wait(cluster.submit("true")).state == "finished"
    manager, agent = imported(cluster.head.log("manager").read_text()), imported(node.log("agent").read_text())
    assert agent.count("treadle.cli") == 1
    assert {*NOT_FOR_A_FIRST_JOB.split(), "cryptography", "psutil", "treadle.core", "treadle.manager.daemon"} & set(
        agent
    ) == set()
    assert {*NOT_FOR_A_FIRST_JOB.split(), "psutil", "treadle.agent"} & set(manager) == set()


@pytest.mark.parametrize("as_variable", [False, True])
def test_ps_shows_no_ticket_once_a_node_has_joined_nor_after_a_reload(make_cluster, as_variable):
    cluster = make_cluster()
    ticket, node = cluster.ticket("join"), cluster.machine("a")
    words, env = ((), {"TREADLE_JOIN": ticket}) if as_variable else (("--join", ticket), {})
    node.start("agent", *words, "--set=node.name=named", env=env)
    for links in (1, 2):
        until(lambda: node.log("agent").read_text().count("linked to the manager") == links)  # noqa: B023
        shown = "".join(Path(f"/proc/{node.daemons['agent'].pid}", name).read_text() for name in ("cmdline", "environ"))
        assert "node.name=named" in shown
        assert ticket.partition("@")[0] not in shown
        if links == 1:
            node.send("agent", signal.SIGHUP)
    assert [each.name for each in cluster.client.nodes()] == ["named"]
