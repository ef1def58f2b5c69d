import pytest

from tests.devices.trees import DeviceTree
from treadle.devices.inventory import Inventory
from treadle.model.settings.devices import DeviceSettings


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = DeviceTree(tmp_path / "root")
    monkeypatch.setenv("TREADLE_DEVICE_ROOT", str(tree.root))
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
