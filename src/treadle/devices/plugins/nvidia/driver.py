"""What NVIDIA's kernel driver shows under /dev and /proc, whether or not NVML works."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from treadle.devices.files import numbered, read_text
from treadle.model.devices import Device

KIND = "nvidia.com/gpu"
NAMES = ("nvidia", "nvidia-frontend", "nvidia-caps")  # in /proc/devices
CONTROL_FILES = ("dev/nvidiactl", "dev/nvidia-modeset")  # on the GPUs' own major
UVM_FILE = "dev/nvidia-uvm"
WSL_FILE = "dev/dxg"  # stands for every GPU of the Windows host


def is_loaded(root: Path) -> bool:
    return (root / "dev/nvidiactl").exists() or (root / "proc/driver/nvidia/gpus").exists() or is_wsl(root)


def is_wsl(root: Path) -> bool:
    return (root / WSL_FILE).exists() and (root / "usr/lib/wsl/lib/libnvidia-ml.so.1").exists()


def shared_files(root: Path) -> list[str]:
    """Those that CUDA opens besides a GPU's own. An IMEX channel serves NVLink between nodes."""
    paths = [root / name for name in (*CONTROL_FILES, UVM_FILE, "dev/nvidia-uvm-tools")]
    channels = [path for _, path in numbered(root / "dev/nvidia-caps-imex-channels", "channel")]
    return [str(path) for path in (*paths, *channels) if path.exists()]


def lacks_uvm(root: Path) -> bool:
    return not is_wsl(root) and not (root / UVM_FILE).exists()


def make_uvm(root: Path) -> None:
    """CUDA would run this setuid helper on first use, but under bubblewrap or in an image it cannot."""
    with suppress(OSError):
        subprocess.run([root / "usr/bin/nvidia-modprobe", "-u", "-c0"], stdin=subprocess.DEVNULL, capture_output=True)


def probed_gpus(root: Path) -> list[Device]:
    """Every GPU that the driver has identified since it was loaded."""
    gpus = []
    for folder in sorted(root.glob("proc/driver/nvidia/gpus/*")):
        facts = dict(re.findall(r"^([^:\n]+):\s*(.*)$", read_text(folder / "information"), re.MULTILINE))
        uuid, minor = facts.get("GPU UUID", ""), facts.get("Device Minor", "")
        if re.fullmatch(r"GPU-[0-9a-f-]+", uuid) and minor.isdecimal():
            paths = (str(root / f"dev/nvidia{minor}"),)
            gpus.append(Device(KIND, uuid, paths, bus_id=folder.name, model=facts.get("Model", "")))
    return gpus
