"""Whose logs go when a node has too many."""

import asyncio
import os
import subprocess
import time

from treadle.agent.accounts import UnixAccount
from treadle.agent.folder import Folder, LaunchRecord
from treadle.agent.logs import LogArchive
from treadle.model.resources import Resources
from treadle.model.settings.node import LogSettings, NodeSettings
from treadle.protocol.agent import Attempt, Launch
from treadle.protocol.program import Program


def ended(logs, job, user, size_kib, age_s):
    folder = Folder(f"{logs}/{job}.0.0")
    folder.make()
    LaunchRecord(Launch(Attempt(job, 0, 0), 1, user, Program(("true",)), Resources()), UnixAccount(0, 0), "mark").save(
        folder
    )
    folder.append("stdout", os.urandom(size_kib * 2**10))
    folder.note("exit", 0)
    os.utime(folder / "status", (time.time() - age_s,) * 2)
    return folder


def sweep_until(logs, settings, condition):
    async def sweep():
        (archive := LogArchive(logs, settings)).set_time(time.time_ns() // 10**6)
        sweeper = asyncio.create_task(archive.sweep())
        async with asyncio.timeout(60):
            while not (condition() or sweeper.done()):
                await asyncio.sleep(0.01)
        assert sweeper.cancel()

    asyncio.run(sweep())


def test_a_flood_of_output_costs_only_its_own_user(tmp_path):
    for number in range(3):
        ended(tmp_path, f"ann{number}", "ann", 10, age_s=1000 - number)
    for number in range(8):
        ended(tmp_path, f"bob{number}", "bob", 1024, age_s=100 - number)
    sweep_until(tmp_path, NodeSettings(logs=LogSettings(total_mib=4)), lambda: not (tmp_path / "bob0.0.0").exists())
    assert sorted(path.name[:4] for path in tmp_path.iterdir()) == ["ann0", "ann1", "ann2", "bob5", "bob6", "bob7"]


def test_a_work_folder_of_any_depth_is_cleared(tmp_path):
    folder = ended(tmp_path, "1", "ann", 1, age_s=2 * 86_400)
    subprocess.run(["mkdir", "-p", folder / ("work" + "/d" * 1100)], check=True)
    try:
        sweep_until(tmp_path, NodeSettings(), lambda: not os.path.lexists(folder / "work"))
    finally:
        subprocess.run(["rm", "-rf", folder / "work"], check=True)  # pytest's own clearing would overflow its stack
    assert (tmp_path / "1.0.0/stdout").exists()
