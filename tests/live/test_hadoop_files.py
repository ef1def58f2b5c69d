"""A live manager under the operator's Hadoop files."""

from contextlib import closing

import pytest

from tests.live.rig import Private, until
from tests.oracle.scenarios import CAPACITY, hadoop_xml

FILES = {
    "fair-scheduler.xml": '<allocations><queue name="one"><maxRunningApps>1</maxRunningApps></queue></allocations>',
    "capacity-scheduler.xml": hadoop_xml(
        {
            f"{CAPACITY}root.{key}": value
            for key, value in {"queues": "one", "one.capacity": 100, "one.max-parallel-apps": 1}.items()
        }
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_limit_holds_until_a_reload_raises_it(tmp_path, name):
    home = tmp_path / "home"
    with closing(Private(home, tmp_path, '[node]\nresources = "8G, 4 cpus"', {"TREADLE_CONF": str(home)})) as machine:
        (home / name).write_text(FILES[name])

        def states():
            return sorted((job["queue"], job["state"]) for job in machine.json("jobs"))

        for _ in range(2):
            machine.treadle("submit", "--queue", "one", "--", "sleep", "600")
        until(lambda: states() == [("root.one", "running"), ("root.one", "waiting")])
        assert "1 running job" in machine.treadle("jobs").stdout
        (home / name).write_text(FILES[name].replace(">1<", ">2<"))
        machine.treadle("reload")
        until(lambda: states() == [("root.one", "running")] * 2)
