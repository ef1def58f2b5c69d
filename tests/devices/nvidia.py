"""NVIDIA machines for tests: the real bindings, over a library that answers from files."""

import re
import subprocess
from pathlib import Path

DRIVER = "570.86.15"
WHOLE_GPU = 0xFFFFFFFF
XID, DOUBLE_BIT_ECC = 8, 2  # types of event
NO_PERMISSION, GPU_IS_LOST = 4, 15
ANCESTORS = {"PIX": 10, "PXB": 20, "PHB": 30, "NODE": 40, "SYS": 50, "SOC": 50}


def build_library(folder, version=DRIVER):
    """Makes libnvidia-ml.so.1 in a folder that LD_LIBRARY_PATH can name. It works with one version of the driver."""
    draft = folder / "draft.so"
    flags = ["-shared", "-fPIC", "-w", "-Wl,-soname,libnvidia-ml.so.1", f'-DVERSION="{version}"']
    subprocess.run(["cc", *flags, Path(__file__).with_name("nvml.c"), "-o", draft], check=True)
    return draft.replace(folder / "libnvidia-ml.so.1")


def read_matrix(path):
    """The GPUs' part of what `nvidia-smi topo -m` prints."""
    rows = [line.split()[1:] for line in path.read_text().splitlines() if re.match(r"GPU\d+\s+(?!GPU)\S", line)]
    return [row[: len(rows)] for row in rows]


class NvidiaMachine:
    """GPU n has the UUID GPU-n. As on real machines, its minor is not its index."""

    def __init__(self, tree, count):
        self.tree = tree
        self._events = 0
        self._minors = []
        self.count = count
        tree.write("/nvml/0", count=count, driver=DRIVER, cuda=12080)
        tree.node("/dev/nvidiactl")
        tree.node("/dev/nvidia-uvm")
        for n in range(count):
            tree.node(f"/dev/nvidia{count - 1 - n}")
            tree.write(f"/sys/bus/pci/devices/0000:{0x80 + n:02x}:00.0", numa_node=n * 2 // count)
            self.set(n, handle=n + 1, uuid=f"GPU-{n}", minor=count - 1 - n, bus=0x80 + n, name="NVIDIA A100")
            self.set(n, memory=40 << 30, capability="8 0", busy=0, used=0)
            facts = f"Model: \t\t NVIDIA A100\nGPU UUID: \t GPU-{n}\nDevice Minor: \t {count - 1 - n}"
            tree.write(f"/proc/driver/nvidia/gpus/0000:{0x80 + n:02x}:00.0", information=facts)
        self.boot("first")

    def boot(self, boot_id):
        self.tree.write("/proc/sys/kernel/random", boot_id=boot_id)

    def set(self, gpu, **answers):
        self.tree.write(f"/nvml/{gpu + 1}", **answers)

    def wire(self, matrix):
        for gpu, row in enumerate(matrix):
            counts = {peer: int(cell[2:]) for peer, cell in enumerate(row) if cell.startswith("NV")}
            switched = sum(counts.values()) > 18  # more than any GPU has
            peers = [peer for peer, count in counts.items() for _ in range(count)]
            for link, peer in enumerate([-1] * max(counts.values()) if switched else peers):
                self.set(gpu, **{f"link{link}": 1, f"link_type{link}": 2 * switched, f"link_bus{link}": 0x80 + peer})
            self.set(gpu, **{f"ancestor{peer + 1}": ANCESTORS.get(cell, 50) for peer, cell in enumerate(row)})

    def slice(self, gpu, instances):
        self.set(gpu, mig="1 1", places=7)
        for place, instance in enumerate(instances):
            handle = 100 * (gpu + 1) + place
            self.set(gpu, **{f"slice{place}": handle})
            self.set(handle - 1, uuid=f"MIG-{gpu}-{instance}", name="NVIDIA A100 MIG 1g.5gb", memory=5 << 30)
            self.set(handle - 1, instance=instance, compute_instance=0)
            for key in (f"gi{instance}", f"gi{instance}/ci0"):
                self.tree.node(f"/dev/nvidia-caps/nvidia-cap{len(self._minors)}")
                self._minors.append(f"gpu{self.count - 1 - gpu}/{key}/access {len(self._minors)}")
        self.tree.write("/proc/driver/nvidia-caps", **{"mig-minors": "\n".join(self._minors)})

    def report(self, gpu, xid=0, *, kind=XID, instance=WHOLE_GPU):
        self.tree.write("/nvml/0", **{f"event{self._events}": f"{gpu + 1} {kind} {xid} {instance}"})
        self._events += 1
