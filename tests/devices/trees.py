"""Builds fake machines for TREADLE_DEVICE_ROOT: sysfs files, and device files that no driver stands behind.

As root these are real nodes on an unused major: opening one gives ENXIO where it is allowed, and EPERM where a cgroup
denies it. Without root they are links to pseudo-terminals, which is enough to be found and granted.
"""

import os
import stat
import weakref
from pathlib import Path

DRIVERLESS_MAJOR = 120  # kept for local use


class DeviceTree:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.root.mkdir(parents=True, exist_ok=True)
        self.env = {"TREADLE_DEVICE_ROOT": str(self.root)}
        self._next_minor = 0

    def place(self, path):
        """Where a path of the fake machine really is. Its folder is made."""
        real = self.root / path.lstrip("/")
        real.parent.mkdir(parents=True, exist_ok=True)
        return real

    def write(self, folder, **files):
        """Replaces each file at a stroke, as a scan may be reading it."""
        for name, value in files.items():
            draft = self.place(f"{folder}/.{name}")
            draft.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
            draft.replace(draft.with_name(name))

    def link(self, path, target):
        link = self.place(path)
        link.symlink_to(os.path.relpath(self.place(target), link.parent))
        return link

    def node(self, path, *, minor=None, block=False):
        """Makes a device file, and returns its real path. Only root can choose the minor, or a block device."""
        node = self.place(path)
        if os.geteuid() == 0:
            if minor is None:
                minor, self._next_minor = self._next_minor, self._next_minor + 1
            os.mknod(node, stat.S_IFBLK if block else stat.S_IFCHR, os.makedev(DRIVERLESS_MAJOR, minor))
            node.chmod(0o666)
        else:
            ends = os.openpty()
            node.symlink_to(os.ttyname(ends[1]))
            for end in ends:
                weakref.finalize(self, os.close, end)
        return node

    def pci(self, folder, bus_id, numa_node=-1):
        self.write(f"/sys/devices/pci/{bus_id}", numa_node=numa_node)
        self.link(f"{folder}/device", f"/sys/devices/pci/{bus_id}")

    def vector_engine(self, slot, *, numa_node=0, minor=None, block=False, **attributes):
        """Adds a card that is online unless `attributes` say otherwise, and returns its /dev/veslot<N>."""
        name = f"ve{slot + 10}"  # a slot's number need not be its card's
        number = self.node(f"/dev/{name}", minor=minor, block=block).stat().st_rdev
        folder = f"/sys/class/ve/{name}"
        usual = {"os_state": 0, "ve_state": 1, "ve_arch_class": "ve3", "memory_size": 96, "num_of_core": 16}
        self.write(folder, **usual | {"serial": f"{slot:032x}"} | attributes)
        self.pci(folder, f"0000:{slot + 16:02x}:00.0", numa_node)
        self.link(f"/sys/dev/{'block' if block else 'char'}/{os.major(number)}:{os.minor(number)}", folder)
        return self.link(f"/dev/veslot{slot}", f"/dev/{name}")

    def set_vector_engine(self, slot, **attributes):
        """`os_state=1` takes a card offline, and `os_state=0` brings it back."""
        self.write(f"/sys/class/ve/ve{slot + 10}", **attributes)

    def amd_gpu(self, number, *, serial=None, memory_gib=64):
        """Adds a GPU, which counts for --gpus, and returns its render file. Its id is GPU-<number + 1 in 16 digits>."""
        if not self.place("/dev/kfd").exists():
            self.node("/dev/kfd")
        folder = f"/sys/class/kfd/kfd/topology/nodes/{number + 1}"
        facts = {
            "drm_render_minor": 128 + number,
            "unique_id": number + 1 if serial is None else serial,
            "location_id": (64 + number) << 8,
            "gfx_target_version": 90010,
        }
        render = self.node(f"/dev/dri/renderD{128 + number}")
        self.write(f"{folder}/mem_banks/0", properties=f"size_in_bytes {memory_gib << 30}")
        self.write(folder, gpu_id=1000 + number, properties="\n".join(f"{key} {n}" for key, n in facts.items()))
        return render

    def set_amd_gpu(self, number, *, pid=None, busy_percent=0, used_mib=0, errors=0):
        """Says who computes on a GPU, and how much. Any `errors` make it unhealthy."""
        card = f"/sys/class/drm/renderD{128 + number}/device"
        self.write(card, gpu_busy_percent=busy_percent, mem_info_vram_used=used_mib << 20)
        self.write(f"{card}/ras", umc_err_count=f"ue: {errors}\nce: 0")
        for path in self.root.glob(f"sys/class/kfd/kfd/proc/*/queues/{number}/gpuid"):
            path.unlink()
        if pid:
            self.write(f"/sys/class/kfd/kfd/proc/{pid}/queues/{number}", gpuid=1000 + number)
