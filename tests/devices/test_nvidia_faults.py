"""Which faults take a GPU out, whether they evict its tasks, and what brings it back."""

import pytest

from tests.devices.nvidia import DOUBLE_BIT_ECC, NvidiaMachine
from tests.devices.test_command import treadle

pytestmark = pytest.mark.usefixtures("nvml")


def states(node):
    return ["ok" if gpu.healthy else "draining" if gpu.draining else "failed" for gpu in node.scan().devices]


@pytest.fixture
def machine(tree):
    return NvidiaMachine(tree, 2)


@pytest.fixture
def node(machine, inventory):
    node = inventory("home/node")
    assert states(node) == ["ok", "ok"]
    return node


@pytest.mark.parametrize("recovery_action", [None, 0])
def test_a_harmless_xid_or_a_programs_own_changes_nothing(machine, node, recovery_action):
    if recovery_action is not None:
        machine.set(0, field230=recovery_action)
    for xid in (8, 13, 31, 32, 43, 45, 63, 69, 92, 93, 94, 121, 137, 154):
        machine.report(0, xid)
    assert states(node) == ["ok", "ok"]


@pytest.mark.parametrize("xid", [46, 48, 62, 64, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_an_xid_that_needs_a_reset_evicts(machine, node, xid):
    machine.set(1, field230=0)
    machine.report(1, xid)
    assert states(node) == states(node) == ["ok", "failed"]


def test_an_unclear_xid_is_left_to_a_driver_that_advises_and_otherwise_drains(machine, node):
    machine.set(0, field230=0)
    machine.report(0, 145)
    machine.report(1, 74)
    assert states(node) == ["ok", "draining"]
    machine.report(1, kind=DOUBLE_BIT_ECC)
    machine.report(1, 74)
    assert states(node) == ["ok", "failed"]
    assert node.scan().devices[1].status == "needs a reset after an ECC error"


@pytest.mark.parametrize(
    ("answer", "value", "mended", "state"),
    [
        ("rows", "1 0", "0 0", "draining"),
        ("rows", "0 1", "0 0", "failed"),
        ("pages", 1, 0, "draining"),
        ("field226", 1, 0, "failed"),
        ("field227", 1, 0, "draining"),
        *(("field230", action, 0, "failed") for action in (1, 2, 3)),
        *(("field230", action, 0, "draining") for action in (4, 99)),
        *((name, value, "3 0", "draining") for name in ("fabric", "old_fabric") for value in ("1 0", "2 0", "3 999")),
        ("fabric", "0 3", "0 0", "ok"),
    ],
)
def test_what_the_driver_reports_counts_for_as_long_as_it_does(machine, node, answer, value, mended, state):
    machine.set(0, **{answer: value})
    assert states(node) == [state, "ok"]
    machine.set(0, **{answer: mended})
    assert states(node) == ["ok", "ok"]


def test_a_fault_outlasts_its_agent_but_not_a_reboot(machine, node, inventory):
    machine.set(0, energy=9000)
    machine.report(0, 109)
    assert states(node) == ["failed", "ok"]
    node.close()
    machine.set(0, energy=1)  # without persistence mode, that happens whenever nobody has it open
    restarted = inventory("home/node")
    assert states(restarted) == ["failed", "ok"]
    restarted.close()
    machine.boot("second")
    assert states(inventory("home/node")) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("broken", "reset"), [({"field230": 1}, {"field230": 0}), ({"persistent": 1, "energy": 9000}, {"energy": 1})]
)
def test_a_reset_is_noticed_and_mends_all_but_what_needs_a_reboot(machine, node, broken, reset):
    for gpu, xid in enumerate((119, 79)):
        machine.set(gpu, **broken)
        machine.report(gpu, xid)
    assert states(node) == states(node) == ["failed", "failed"]
    node.close()
    for gpu in range(2):
        machine.set(gpu, **reset)
    assert states(node) == ["ok", "failed"]


def test_an_admin_sees_a_fault_and_clears_it(machine, node, nvml, tmp_path):
    env = {"TREADLE_HOME": str(tmp_path / "home"), "LD_LIBRARY_PATH": str(nvml)}
    machine.report(1, 109)
    assert states(node) == ["ok", "failed"]
    assert "needs a reset after Xid 109" in treadle(**env).stdout
    wrong = treadle("--clear", "GPU-0", **env)
    assert wrong.returncode and "with a fault on record: GPU-1" in wrong.stderr
    assert treadle("--clear", "GPU-1", **env).returncode == 0
    assert states(node) == ["ok", "ok"]


def test_a_fault_that_cannot_be_written_down_still_counts(machine, node, tmp_path):
    (tmp_path / "home").write_text("no folder can be made here")
    machine.report(0, 109)
    assert states(node) == states(node) == ["failed", "ok"]
    (tmp_path / "home").unlink()
    assert states(node) == ["failed", "ok"]
    assert (tmp_path / "home/node/faults/GPU-0").exists()


def test_a_fault_in_one_slice_drains_the_others(machine, inventory):
    machine.slice(0, [7, 9])
    node = inventory()
    node.scan()
    machine.report(0, 48, instance=7)
    assert states(node) == ["failed", "draining", "ok"]
    machine.report(0, 119)
    assert states(node) == ["failed", "failed", "ok"]


def test_an_admin_can_have_an_xid_ignored(machine, inventory):
    node = inventory(ignored_xids=(109,))
    node.scan()
    machine.report(0, 109)
    machine.report(1, 110)
    assert states(node) == ["ok", "failed"]
