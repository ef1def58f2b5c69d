import ctypes
import shutil

import pytest

from tests.devices.nvidia import build_library
from tests.devices.trees import DeviceTree
from treadle.devices.inventory import Inventory
from treadle.model.settings.node import DeviceSettings


@pytest.fixture(scope="session")
def nvml(tmp_path_factory, needs):
    """The folder of the stand-in for NVML."""
    needs(shutil.which("cc"), "a C compiler")
    library = build_library(tmp_path_factory.mktemp("nvml"))
    ctypes.CDLL(library)  # later loads by its name find this one
    return library.parent


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = DeviceTree(tmp_path / "root")
    monkeypatch.setenv("TREADLE_DEVICE_ROOT", str(tree.root))
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        monkeypatch.delenv(name, raising=False)
    return tree


@pytest.fixture
def inventory(tree, tmp_path):
    """Makes an agent's inventory of the fake machine, from settings."""
    made = []

    def make(home="home", **settings):
        made.append(Inventory(DeviceSettings(**settings), tmp_path / home))
        return made[-1]

    yield make
    for each in made:
        for key in list(each._held):
            each.release(key)
        each.close()
