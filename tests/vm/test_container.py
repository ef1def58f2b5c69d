"""An agent as root in a container, whose cgroup root has processes and no systemd."""

INSIDE = """
mount -t tmpfs none /run; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
export TREADLE_HOME=/srv/home
for round in 1 2; do
    treadle run --cpus 1 --memory 100M -- sh -c 'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max'
    treadle down >/dev/null
done
cat /sys/fs/cgroup/cgroup.type
"""


def test_a_containers_cgroup_gives_every_controller_and_stays_a_domain(vm):
    vm.write("/srv/inside", INSIDE)
    said = vm.run("systemd-run --quiet --wait --pipe -p Delegate=yes unshare --cgroup --mount sh /srv/inside")
    assert said.split() == [str(100 << 20)] * 2 + ["domain"]
