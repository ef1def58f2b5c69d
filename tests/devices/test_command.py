import json
import os
import pwd
import shutil
import subprocess
import sys

import jsonschema
import pytest
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7


def treadle(*arguments, **env):
    command = [sys.executable, "-m", "treadle", "devices", *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_HOME", str(tmp_path / "home"))


def test_devices_are_listed_with_their_holders(tree, inventory):
    link = tree.vector_engine(0)
    tree.vector_engine(1, os_state=1)
    node = inventory()
    node.allocate("task", node.scan().devices[:1])
    held, offline = json.loads(treadle("--json").stdout)
    number = link.stat().st_rdev
    assert (
        held.items()
        >= {
            "kind": "nec.com/ve",
            "id": "0",
            "path": str(link),
            "major": os.major(number),
            "minor": os.minor(number),
            "healthy": True,
            "status": "ONLINE",
            "model": "VE3",
            "holder": pwd.getpwuid(os.geteuid()).pw_name,
        }.items()
    )
    assert (offline["healthy"], offline["holder"]) == (False, None)
    assert treadle().stdout.splitlines()[2].split()[-4:] == ["no", "OFFLINE", "-", "-"]


def test_no_devices_and_a_wrong_root(tree):
    assert json.loads(treadle("--json").stdout) == []
    wrong = treadle(TREADLE_DEVICE_ROOT="/none")
    assert (wrong.returncode, wrong.stderr) == (2, "treadle: TREADLE_DEVICE_ROOT is /none, which is not a folder\n")


def test_devices_are_listed_in_treadle_toml(tree):
    tree.write("/", **{"treadle.toml": '[[node.devices.listed]]\nkind = "licence"\ncount = 2\nmemory = "1G"'})
    found = json.loads(treadle("--json", "--conf", tree.place("treadle.toml")).stdout)
    assert [(each["id"], each["path"], each["memory_mib"]) for each in found] == [("0", None, 1024), ("1", None, 1024)]


def test_the_cdi_spec_fits_the_schema_and_reads_back(tree, inventory, data):
    tree.vector_engine(0), tree.vector_engine(1), tree.amd_gpu(0)
    tree.place("/var/opt/nec/ve/veos/veos0.sock")
    assert "amd.com/gpu, nec.com/ve; name one" in treadle("--cdi").stderr
    text = treadle("nec.com/ve", "--cdi").stdout
    schema, defs = (json.loads((data / f"devices/cdi/{name}.json").read_text()) for name in ("schema", "defs"))
    registry = Registry().with_resource("defs.json", Resource.from_contents(defs, DRAFT7))
    jsonschema.validate(json.loads(text), schema, registry=registry)
    assert json.loads(text)["cdiVersion"] == "0.5.0"  # as a name begins with a digit

    tree.write("/etc/cdi", **{"ve.json": text})
    direct, through_cdi = inventory(skip=("amd",)), inventory(skip=("amd", "nec"))
    specs = [[node.spec(device) for device in node.scan().devices] for node in (direct, through_cdi)]
    assert len(specs[0]) == 2
    assert specs[0] == specs[1]


def test_the_example_plugin_installs_and_works(tree, inventory, tmp_path, pytestconfig, monkeypatch):
    source = shutil.copytree(pytestconfig.rootpath / "examples/plugin", tmp_path / "plugin")
    assert (source / "treadle_acme.py").read_text() in (pytestconfig.rootpath / "docs/plugins.md").read_text()
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "-t", tmp_path / "site", source], check=True
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    for name, state in (("acme0", "ready"), ("acme1", "overheated")):
        tree.node(f"/dev/{name}")
        tree.write(f"/sys/class/acme/{name}", state=state)

    node = inventory()
    ready, hot = node.scan().devices
    assert (ready.name, hot.healthy, hot.status) == ("acme.example/fpga=acme0", False, "overheated")
    assert node.allocate("task", [ready]).env == {"ACME_CARDS": "acme0"}
    assert node.release("task") == []
    assert [path.parent.name for path in tree.root.glob("sys/class/acme/*/erase")] == ["acme0"]


def test_plugins_that_cannot_load_are_warned_of(tree, tmp_path):
    tree.vector_engine(0)
    points = "[treadle.devices]\nabsent = no_such_module:X\nodd = pathlib:Path"
    tree.write("/site/odd-1.dist-info", METADATA="Name: odd\nVersion: 1", **{"entry_points.txt": points})
    result = treadle("--json", PYTHONPATH=os.pathsep.join([str(tree.root / "site"), *sys.path]))
    assert (result.returncode, len(json.loads(result.stdout))) == (0, 1)
    assert result.stderr.splitlines() == [
        "warning: plugin absent failed: ModuleNotFoundError: No module named 'no_such_module'",
        "warning: plugin odd failed: pathlib:Path is not a subclass of treadle.devices.Plugin",
    ]
