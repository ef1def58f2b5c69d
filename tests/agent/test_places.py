"""Folders on other disks."""

import os

import pytest

from tests.live.rig import frozen, until
from treadle.agent.places import local_folders
from treadle.model.errors import InputError
from treadle.model.settings.node import NodeSettings
from treadle.protocol import agent


def test_logs_move_only_while_no_task_runs(make_rig):
    rig = make_rig()
    first = rig.launch("echo $TREADLE_WORK; exec sleep 600")
    rig.output(first, until_text=str(rig.home))
    rig.machine.configure(f'[node]\nname = "rig"\nlogs.folder = "{rig.folder}/disk/logs"')
    rig.kill_agent()
    assert [report.attempt for report in rig.start().hello.containers] == [first]
    assert "until the agent starts while none is running" in rig.log()
    rig.send(agent.Stop(first, 0))
    rig.end(first)
    rig.send(agent.Noted(first))
    until(lambda: not any(rig.home.glob("containers/*")))
    rig.kill_agent()
    rig.start()
    moved = rig.launch("echo $TREADLE_WORK")
    rig.end(moved)
    rig.send(agent.Noted(moved))
    until(lambda: any(rig.folder.glob("disk/logs/treadle-rig-*/logs/*/stdout")))
    assert rig.output(moved).startswith(f"{rig.folder}/disk/logs/")


def test_a_task_on_another_disk_is_frozen_when_its_lease_ends(make_rig):
    rig = make_rig('logs.folder = "{folder}/disk"', lease_ms=2000)
    pid = rig.output(rig.launch("echo $$; exec sleep 600"), until_text="\n")
    rig.kill_agent()
    until(lambda: frozen(pid.strip()))


def test_a_folder_that_others_could_replace_is_refused(tmp_path, needs):
    def made(*parents):
        return local_folders(NodeSettings(name="a", local_dirs=tuple(map(str, parents))), tmp_path / "home")

    needs(os.geteuid() == 0, "root")
    (folder,) = made(tmp_path / "good", "/dev/null/failed")
    assert local_folders(NodeSettings(name="a", local_dirs=(str(folder.parent),)), tmp_path / "other") != [folder]
    folder.rmdir()
    folder.symlink_to(tmp_path)
    for name, owner, mode in (("open", 0, 0o777), ("owned", 1234, 0o755)):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
        os.chown(tmp_path / name, owner, 0)
    for name in ("good", "open/in", "owned/in"):
        with pytest.raises(InputError, match=r"node\.local_dirs: .* no ordinary user owns or can change"):
            made(tmp_path / name)
    with pytest.raises(InputError, match="is not a whole path"):
        made("e:\\data")
