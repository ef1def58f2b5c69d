"""`treadle install` and `doctor`, with stand-ins for systemd's commands. tests/vm has the real ones."""

import json
import os

import pytest
from click.testing import CliRunner

from treadle.agent import doctor
from treadle.cli.cluster.machine import devices
from treadle.cli.setup import daemons, install, units
from treadle.model.errors import InputError, Refused
from treadle.protocol.address import CLUSTER_MARK

FPGAS = '[[node.devices.listed]]\nkind = "fpga"\ncount = 2\n'


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write("systemctl", "")
    write("journalctl", "")
    return write


@pytest.fixture
def conf(tmp_path, monkeypatch, stand_in):
    """The settings of an agent that is installed."""
    monkeypatch.setattr(units, "FOLDER", tmp_path)
    monkeypatch.setattr(install, "SYSTEMD_MARK", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    (tmp_path / CLUSTER_MARK).touch()
    (file := tmp_path / 'the "50%" \\n one.toml').write_text(FPGAS)
    monkeypatch.setenv("TREADLE_HOME", str(tmp_path))
    monkeypatch.setenv("TREADLE_CONF", str(file))
    run(install.install, "agent")
    return file


def run(command, *words):
    return CliRunner().invoke(command, words, catch_exceptions=False).stdout


def test_installing_again_drops_the_settings_only_when_told_to(conf, monkeypatch):
    monkeypatch.delenv("TREADLE_CONF")
    with pytest.raises(Refused, match="or TREADLE_CONF= to drop it"):
        run(install.install, "agent")
    assert units.places(units.installed("agent"))["TREADLE_CONF"] == str(conf)
    monkeypatch.setenv("TREADLE_CONF", "")
    run(install.install, "agent")
    assert "TREADLE_CONF" not in units.installed("agent")


def test_wrong_settings_leave_the_daemon_alone(conf, monkeypatch, stand_in, tmp_path):
    before = units.installed("agent")
    stand_in("systemctl", f"touch {tmp_path}/called")
    monkeypatch.setenv("TREADLE_CONF", str(tmp_path / "mistyped"))
    with pytest.raises((InputError, FileNotFoundError), match="mistyped"):
        run(install.install, "agent")
    assert units.installed("agent") == before and not (tmp_path / "called").exists()


@pytest.mark.parametrize(("journal", "cause"), [("treadle: no such epilog", "no such epilog"), ("", "Job failed")])
def test_a_failed_start_says_why(conf, stand_in, journal, cause):
    stand_in("systemctl", "[ $1 != restart ] || { printf 'Job failed\\nSee more' >&2; exit 1; }")
    stand_in("journalctl", f"printf 'Starting\\n{journal}\\nFailed\\n'")
    with pytest.raises(Refused, match=f"could not be started: {cause}$"):
        run(install.install, "agent")


def test_this_machine_is_examined_with_the_settings_of_its_unit(conf, monkeypatch, tmp_path):
    def fpgas():
        return sum(each["kind"] == "fpga" for each in json.loads(run(devices, "--json")))

    monkeypatch.delenv("TREADLE_CONF")
    assert fpgas() == 2
    monkeypatch.setenv("TREADLE_HOME", str(tmp_path / "another"))
    assert fpgas() == 0


@pytest.mark.parametrize(("command", "file"), [(daemons.backup, "new.db"), (daemons.restore, "systemctl")])
def test_backups_are_of_the_store_that_the_managers_unit_names(conf, monkeypatch, tmp_path, command, file):
    conf.write_text('[manager]\nstore = "elsewhere"\n')
    units.path("manager").write_text(units.text("manager", ["treadle", "manager"]))
    monkeypatch.delenv("TREADLE_CONF")
    with pytest.raises(InputError, match="must begin with postgresql"):
        run(command, str(tmp_path / file))


@pytest.mark.parametrize(("state", "ok"), [("active", True), ("activating", False), ("inactive", False)])
def test_the_doctor_sees_an_agent_that_is_not_running(stand_in, state, ok):
    shown = f"UnitFileState=enabled KillMode=process Delegate=yes TasksMax=infinity ActiveState={state}"
    stand_in("systemctl", f"printf '%s\\n' {shown}")
    assert [check.ok for check in doctor._unit()] == [ok]
