import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from treadle.config.load import Configuration, load_settings
from treadle.config.native.schema import every_key
from treadle.model.errors import InputError
from treadle.model.resources import Quota, Resources
from treadle.model.settings import Origin, Settings, SettingsSource

LAB = """\
# [not.a.header]
[scheduler]
grace = "1m30s"
preempt_for_guarantees = true

[queues.lab]
weight = 2
guarantee = "25%"
users = [
  "ann",  # ] "
  "@staff",
]
max_time = "2 days"

[queues.lab.vision]
maximum = { memory = "64G", gpus = 4 }
user_max_priority.ann = 5

[replay]
node_size = "64G, 16 cpus, 4 gpus"
container_size = "2G"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "treadle.toml").write_bytes(text.encode())
        return load_settings([tmp_path / "treadle.toml"], overrides)

    return load


def test_units_and_nested_queues(load):
    settings = load(LAB)
    assert (settings.scheduler.grace_ms, settings.scheduler.preempt_for_guarantees) == (90_000, True)
    lab, vision = settings.queues["root.lab"], settings.queues["root.lab.vision"]
    assert (lab.weight, lab.guarantee, lab.users, lab.max_time_ms) == (2, Quota(25), ("ann", "@staff"), 172_800_000)
    assert (vision.maximum, vision.user_max_priority) == (Quota(amounts={"memory": 65_536, "gpu": 4000}), {"ann": 5})
    assert settings.replay.node_size == Resources(65_536, 16_000, (("gpu", 4000),))
    assert settings.replay.container_size == Resources(2048, 1000)


def test_settings_remember_their_lines(load, tmp_path):
    origins = load(LAB, "queues.lab.weight=3").origins
    assert origins["scheduler.grace"] == Origin(str(tmp_path / "treadle.toml"), 3)
    assert origins["queues.root.lab.max_time"].line == 13
    assert origins["queues.root.lab.vision.user_max_priority.ann"].line == 17
    assert origins["queues.root.lab.weight"].file == "--set"


@pytest.mark.parametrize(
    "text", ["\ufeff" + LAB, LAB.replace("\n", "\r\n"), LAB.replace("max_time", "Max-Time"), LAB[:-1]]
)
def test_a_file_as_people_save_it(load, text):
    assert replace(load(text), source=SettingsSource()) == replace(load(LAB), source=SettingsSource())


@pytest.mark.parametrize(
    "header", ["queues.a.users", 'queues."a.users"', "queues.root.a.users", 'queues."root.a".users']
)
def test_every_spelling_of_a_queue(load, header):
    assert load(f"[{header}]\nweight = 3").queues["root.a.users"].weight == 3


def test_overrides_change_only_what_they_name(load):
    settings = load(
        LAB,
        "queues.lab.users=bob, eve",
        "queues.lab.guarantee=none",
        "queues.root.lab.vision.maximum.gpus=2",
        'groups."j.doe"=["a", "b"]',
        "scheduler.preempt_for_guarantees=False",
    )
    lab = settings.queues["root.lab"]
    assert (lab.users, lab.guarantee, lab.weight) == (("bob", "eve"), None, 2)
    assert settings.queues["root.lab.vision"].maximum.amounts == {"memory": 65_536, "gpu": 2000}
    assert settings.groups == {"j.doe": ("a", "b")}
    assert (settings.scheduler.preempt_for_guarantees, settings.scheduler.grace_ms) == (False, 90_000)


def test_files_are_read_once_for_many_overrides(tmp_path):
    (tmp_path / "treadle.toml").write_text(LAB)
    configuration = pickle.loads(pickle.dumps(Configuration([tmp_path])))
    (tmp_path / "treadle.toml").unlink()
    assert configuration.settings(["queues.lab.weight=7"]).queues["root.lab"].weight == 7
    assert configuration.settings().queues["root.lab"].weight == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[queues.a]\nwieght = 2", "line 2: queues.a.wieght: is not a setting; did you mean weight?"),
        ("[schedular]", "line 1: schedular: is not a setting; did you mean scheduler?"),
        ("[scheduler]\ngrace_ms = 5", "line 2: scheduler.grace_ms: is not a setting; did you mean grace?"),
        ("half_life = 5", "line 1: half_life: is not a setting here; did you mean scheduler.half_life?"),
        ("[origins]", "line 1: origins: is not a setting"),
        ("[queues]\nweight = 2", "line 2: queues.weight: is not a queue"),
        ('[queues."a b"]', "line 1: queues.a b: is not the name of a queue"),
        ("[queues.a]\nweight = -1", "line 2: queues.a.weight: is -1; it must be a number of more than 0"),
        ("[queues.a]\nweight = nan", "line 2: queues.a.weight: is nan, which is out of range"),
        ("[queues.a]\nmax_running_jobs = 1.5", "is 1.5; it must be a whole number"),
        ("[queues.a]\nmaximum = 50", 'line 2: queues.a.maximum: 50 is no part of a cluster; write it like "25%"'),
        ('[queues.a]\nmaximum = "150%"', "'150%' is no part of a cluster"),
        ("[queues.a]\nusers = [true]", "line 2: queues.a.users[1]: is True; it must be text"),
        ("[queues.a]\nweight = 1\n[queues.root.a]\nweight = 2", "line 4: queues.root.a.weight: is also set on line 2"),
        ('[scheduler]\ngrace = "soon"', "line 2: scheduler.grace: 'soon' is not a duration"),
        ("[scheduler]\n\ngrace = 10m", 'line 3: is not valid TOML: text and units need quotes: grace = "10m"'),
        ('[scheduler]\ngrace = "10', "line 2: is not valid TOML: unterminated string"),
        ("scheduler = 3", "line 1: scheduler: is a section"),
        ("a = " + "[" * 5000, "line 1: is nested more than 64 deep"),
        ("a" + ".a" * 5000 + " = 1", "line 1: is nested more than 64 deep"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals_name_the_place_and_the_cause(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert message in str(refusal.value)
    assert refusal.value.file.endswith("treadle.toml")


@pytest.mark.parametrize("override", ["weight", "=3", "scheduler.grace=", "queues.a.users=[", "scheduler.nope=1"])
def test_bad_overrides(override):
    with pytest.raises(InputError, match=r"^--set: "):
        load_settings((), [override])


@given(
    st.sampled_from([name for name, _ in every_key()]),
    st.sampled_from(["", "0", "-1", "1e400", "9" * 5000, "none", "true", "[[1]]", "[{}]", "{a = 1}", "2G", "5%", "\0"]),
)
def test_any_value_of_any_setting_is_taken_or_refused(key, value):
    try:
        assert isinstance(load_settings((), [f"{key}={value}"]), Settings)
    except InputError as refusal:
        assert refusal.file == "--set"


def test_no_reader_is_imported_without_a_file():
    code = "import sys, treadle.config.load as c; c.load_settings(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"lxml", "tomllib", "treadle.config.hadoop", "treadle.config.native"} & set(modules)
