"""From the last release, under the units that its manual gave, with tasks running."""

import re

from tests.vm.test_cluster import finish, start


def test_tasks_run_on_across_an_upgrade(vm):
    vm.run("mv /opt/treadle /opt/new; mv /opt/release /opt/treadle")
    for path, unit in re.findall(r"(?s)```ini\n# (\S+)\n(.*?)```", vm.run("cat /usr/src/release/docs/cluster.md")):
        vm.write(path, unit.replace("0.0.0.0", "127.0.0.1"))
    vm.run("systemctl enable --now treadle-manager treadle-agent")
    vm.until("treadle nodes | grep 'cgroup v2'")
    size = "--memory 100M --cpus 0.5"
    old, _ = start(vm, "old", "echo before", "echo after $TREADLE_ATTEMPT; cut -d/ -f2 /proc/self/cgroup", size)
    doomed, pid = start(vm, "doomed", options=size)

    vm.run("mv /opt/treadle /opt/release; mv /opt/new /opt/treadle")
    assert "Kept your own unit" in vm.run("treadle install manager --listen 127.0.0.1 && treadle install agent")
    assert vm.task("cut -d/ -f2 /proc/self/cgroup", size) == "system.slice"
    assert vm.run(f"treadle exec {old} -- echo inside", user="ann") == "inside"
    assert re.fullmatch(r"before\nafter 0\ntreadle-\w+", finish(vm, "old", old))
    vm.run(f"treadle kill {doomed}", user="ann")
    vm.until(f"test ! -e /proc/{pid}")
    vm.until("! ls -d /sys/fs/cgroup/treadle-*/treadle-*")
