import os
import pwd
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psutil
import pytest

from treadle.devices import Attribute, Device, Plugin, RuntimeSpec
from treadle.devices import inventory as module
from treadle.devices.inventory import Inventory
from treadle.devices.locks import DeviceLocks
from treadle.model.errors import Refused, TreadleError
from treadle.model.settings.node import DeviceSettings, ListedDevice

ME = pwd.getpwuid(os.geteuid()).pw_name


class Toy(Plugin):
    """Does what `before` says ahead of each call."""

    def __init__(self, kind):
        self.listing = [Device(kind, "0"), Device(kind, "1")]
        self.answer = RuntimeSpec()
        self.before = {}
        self.calls = []

    def _note(self, call):
        self.before.get(call, lambda: None)()
        self.calls.append(call)

    def devices(self):
        self._note("devices")
        return self.listing

    def allocate(self, devices):
        self._note("allocate")
        return self.answer

    def release(self, devices):
        self._note("release")


@pytest.fixture
def toys(monkeypatch):
    toys = Toy("a/x"), Toy("b/x")
    monkeypatch.setattr(module, "_plugin_makers", lambda *_: [("a", lambda: toys[0]), ("b", lambda: toys[1])])
    return toys


def healthy(scan):
    return [device.name for device in scan.devices if device.healthy]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, sys.exit])
def test_a_plugin_that_throws_costs_its_own_free_devices_until_it_recovers(toys, inventory, fault):
    node = inventory()
    first = node.scan()
    node.allocate("task", first.devices[:1])
    toys[0].before["devices"] = fault
    scan = node.scan()
    assert healthy(scan) == ["a/x=0", "b/x=0", "b/x=1"]
    assert scan.problems["a"] == scan.devices[1].status
    assert scan.problems["a"].startswith("plugin a failed: ")
    with pytest.raises(Refused, match="a/x=1 is out of use: plugin a failed"):
        node.allocate("other", first.devices[1:2])
    toys[0].before.clear()
    assert node.scan() == first


def test_a_plugin_that_hangs_is_given_up_and_asked_no_more_until_it_answers(toys, inventory):
    node, wake = inventory(timeout_ms=1000), Event()
    toys[0].before["devices"] = wake.wait
    until(lambda: node.scan().problems == {"a": "plugin a gave no answer in 1 s"})
    until(lambda: healthy(node.scan()) == ["b/x=0", "b/x=1"])
    wake.set()
    until(lambda: toys[0].calls)
    assert toys[0].calls == ["devices"]
    until(lambda: len(healthy(node.scan())) == 4)


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ([Device("a/x", "0")] * 2, "lists a/x=0 twice"),
        ([Device("a/x", 0)], "Expected `str`, got `int`"),
        ([Device("memory", "0")], "not a kind of device"),
        ([Device("a/x", "0,1")], "not the id of a device"),
        ([Device("a/x", "0", attributes=(Attribute("cores", "many", "number"),))], "'many' is not a number"),
        (iter(lambda: Device("a/x", "0"), None), "more than 4,096 devices"),
        (None, "TypeError"),
    ],
)
def test_a_bad_listing_is_refused_whole(toys, inventory, listing, cause):
    toys[0].listing = listing
    scan = inventory().scan()
    assert healthy(scan) == ["b/x=0", "b/x=1"]
    assert cause in scan.problems["a"]


def test_a_plugin_that_finds_nothing_is_seldom_asked(toys, inventory):
    node = inventory()
    listing, toys[0].listing = toys[0].listing, []
    node.scan()
    toys[0].listing = listing
    assert [len(node.scan().devices) for _ in range(19)] == [2] * 18 + [4]


def test_a_release_is_heard_once(toys, inventory):
    node = inventory()
    node.allocate("task", node.scan().devices[:2])
    with ThreadPoolExecutor() as pool:
        list(pool.map(node.release, ["task"] * 8))
    assert [toy.calls for toy in toys] == [["devices", "allocate", "release"], ["devices"]]


def test_an_adopted_task_is_released_though_its_plugin_was_late(toys, inventory):
    node = inventory()
    toys[0].before["devices"] = lambda: 1 / 0
    node.scan()
    node.adopt("task", toys[0].listing)
    toys[0].before.clear()
    node.scan()
    node.release("task")
    assert toys[0].calls == ["devices", "release"]


@pytest.mark.parametrize(
    ("answer", "cause", "calls"),
    [
        (lambda: 1 / 0, "plugin b failed: ZeroDivisionError", []),
        (None, "allocate returned NoneType", ["allocate", "release"]),
        (RuntimeSpec(env={"X": "b"}), "conflict over the variable X", ["allocate", "release"]),
    ],
)
def test_a_failed_launch_holds_nothing(toys, inventory, answer, cause, calls):
    node = inventory()
    toys[0].answer, toys[1].answer = RuntimeSpec(env={"X": "a"}), answer
    if callable(answer):
        toys[1].before["allocate"] = answer
    with pytest.raises(TreadleError, match=cause):
        node.allocate("task", node.scan().devices)
    assert [toy.calls[1:] for toy in toys] == [["allocate", "release"], calls]
    assert not any(device.outside_user for device in Inventory(DeviceSettings()).scan().devices)


def test_an_allocation_that_comes_too_late_is_released(toys, inventory):
    node, wake = inventory(timeout_ms=1000), Event()
    until(lambda: len(healthy(node.scan())) == 4)
    toys[0].before["allocate"] = wake.wait
    with pytest.raises(TreadleError, match="no answer"):
        node.allocate("task", toys[0].listing)
    wake.set()
    until(lambda: toys[0].calls[-2:] == ["allocate", "release"])


def test_a_device_that_vanishes_stays_listed_until_a_drain(tree, inventory):
    link, node = tree.vector_engine(0), inventory()
    node.scan()
    link.unlink()
    assert [(device.healthy, device.status) for device in node.scan().devices] == [(False, "no longer found")]
    node.close()
    assert (node.scan().devices, node.interval_s) == ((), 60)


def test_hardware_that_two_plugins_see_is_offered_once_and_a_skipped_device_is_still_denied(tree, inventory):
    links = [tree.vector_engine(slot) for slot in range(3)]
    node = inventory(listed=(ListedDevice("mine", paths=("/dev/ve10",)),), skip=("nec.com/ve=2",))
    assert healthy(node.scan()) == ["mine=0", "nec.com/ve=1"]
    assert str(links[2]) in node.files


def test_an_outside_process_makes_a_device_busy_unless_it_is_ours_or_ignored(tree, inventory):
    tree.amd_gpu(0)
    tree.set_amd_gpu(0, pid=os.getpid())
    node = inventory()
    (gpu,) = node.scan().devices
    assert gpu.outside_user == ME
    node.adopt("task", [gpu])
    assert node.scan().devices[0].outside_user == ""
    node.release("task")
    assert inventory(ignored_programs=(psutil.Process().name(),)).scan().devices[0].outside_user == ""


def test_a_claim_keeps_other_agents_off_until_the_tasks_processes_are_gone(tree, inventory):
    tree.vector_engine(0), tree.vector_engine(1)
    ours, theirs = inventory("ours"), inventory("theirs")
    devices = ours.scan().devices
    theirs.scan()
    ours.allocate("task", devices[:1])
    ours.allocate("sharer", devices[:1])
    with pytest.raises(Refused, match=f"nec.com/ve=0 is in use by {ME}"):
        theirs.allocate("task", devices)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=ours.descriptors("task")):
        ours.release("task"), ours.release("sharer")  # as if the agent had died
        assert [device.outside_user for device in theirs.scan().devices] == [ME, ""]
        assert [device.outside_user for device in inventory("ours").scan().devices] == ["", ""]
    assert theirs.allocate("task", devices).env["_VENODELIST"] == "0 1"


def test_another_users_claim_is_seen_with_their_name(tree, tmp_path, needs):
    needs(os.geteuid() == 0, "root")
    devices = [Device("licence", "0"), Device("licence", "1")]
    locks = DeviceLocks(tree.root, tmp_path)
    os.seteuid(pwd.getpwnam("nobody").pw_uid)
    try:
        descriptor = locks.take(devices[1:])
    finally:
        os.seteuid(0)
    assert locks.rivals(devices) == {"licence=1": "nobody"}
    os.close(descriptor)
    assert locks.rivals(devices) == {}


def test_racing_agents_never_hold_the_same_device(tree, inventory):
    tree.vector_engine(0)
    holders, most = [], []

    def race(node):
        devices, wins = node.scan().devices, 0
        while wins < 25:
            try:
                node.allocate("task", devices)
            except Refused:
                time.sleep(0.001)
                continue
            holders.append(node)
            time.sleep(0.001)
            most.append(len(holders))
            holders.remove(node)
            node.release("task")
            wins += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, [inventory(f"home{n}") for n in range(4)]))
    assert most == [1] * 100


def test_a_task_keeps_its_device_through_a_restart_under_a_failing_plugin_or_a_skip(toys, tmp_path):
    held = [Device("a/x", "0"), Device("b/x", "0")]
    toys[0].before["devices"] = lambda: 1 / 0
    inventory = Inventory(DeviceSettings(skip=("b/x=0",)), tmp_path)
    inventory.inherit(held)

    def draining():
        return [device.name for device in inventory.scan().devices if device.draining]

    assert draining() == ["a/x=0", "b/x=0"]
    inventory.adopt("task", held)
    assert draining() == ["a/x=0", "b/x=0"]
    toys[0].before.clear()
    assert draining() == ["b/x=0"]
    inventory.release("task")
    assert healthy(inventory.scan()) == ["a/x=0", "a/x=1", "b/x=1"] and not draining()
