"""A plain install works, and what needs an extra says how to get it."""

import re
import tomllib
from contextlib import closing
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.live.rig import Private

ROOT = Path(__file__).parents[2]
LAB = ROOT / "examples/lab"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
NEEDING = [
    ("history", ["replay", "trace.json.zst"]),
    ("history", ["replay", "job.jhist"]),
    ("postgresql", ["backup", "copy.db", "--set", "manager.store=postgresql:///treadle"]),
    ("dask", ["sweep", LAB, "--vary", "load=1,2", "--dask", "tcp://127.0.0.1:1"]),
    ("yarn", ["yarn", "enable", "hadoop"]),
]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A machine on which no Python process can import what the extras install."""
    folder = tmp_path_factory.mktemp("plain")
    wanted = {re.match(r"[\w-]+", each)[0].replace("-", "_") for extra, _ in NEEDING for each in EXTRAS[extra]}
    modules = [
        module
        for module, names in packages_distributions().items()
        if wanted & {name.replace("-", "_") for name in names}
    ]
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({modules}))")
    (folder / "trace.json.zst").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(20))
    (folder / "job.jhist").write_bytes(b'Avro-Binary\n{"type": "record", "name": "Event", "fields": []}\n\0')
    with closing(Private(folder / "home", folder)) as machine:
        machine.env["PYTHONPATH"] = ":".join(filter(None, (str(folder), machine.env.get("PYTHONPATH"))))
        yield machine


def test_every_extra_is_tried_here():
    assert {extra for extra, _ in NEEDING} == EXTRAS.keys() - {"all", "dev"}


@pytest.mark.parametrize(("extra", "words"), NEEDING)
def test_a_missing_extra_names_the_command_that_installs_it(plain, extra, words):
    process = plain.popen(*words)
    errors = process.communicate()[1]
    assert process.returncode
    assert re.fullmatch(rf"treadle: .*pip install 'treadle\[{extra}\]'\n", errors)


def test_the_rest_needs_none(plain):
    assert plain.treadle("run", "echo", "hello").stdout == "hello\n"
    assert plain.json("compare", LAB, "--with", "nodes=+1")
    assert "free" in plain.treadle("top").stdout
