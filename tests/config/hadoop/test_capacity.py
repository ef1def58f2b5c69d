"""What the reader says of a file. That it accepts the files that Hadoop does is tested in tests/oracle."""

import pytest

from tests.oracle.capacity_families import PREEMPTION, under
from tests.oracle.scenarios import CAPACITY, hadoop_xml
from treadle.config.load import load_settings
from treadle.model.errors import InputError

PLAIN = {"root.queues": "a,b", "root.a.capacity": 40, "root.b.capacity": 60}
MONITOR = "yarn.resourcemanager.scheduler.monitor.enable=true"


@pytest.fixture
def read(tmp_path):
    def settings(keys, *overrides):
        path = tmp_path / "capacity-scheduler.xml"
        path.write_text(hadoop_xml(under(CAPACITY, PLAIN | keys)))
        return load_settings([path], overrides)

    return settings


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ({"root.b.capacity": 50}, 2, "adds up to 90 (a 40, b 50)"),
        ({"root.a.capacity": "40%"}, 3, "write a percentage such as 12.5"),
        ({"root.a.capacity": "2w"}, 2, "give them all one kind"),
        ({"root.a.ordering-policy": "drf"}, 5, "a leaf takes fifo or fair"),
        ({"queue-mappings": "u:ann:c"}, 5, "there is no queue c"),
        ({"root.a.maximum-allocation-mb": 9000}, 5, "lower it, or raise that"),
    ],
)
def test_a_refusal_has_the_line_and_the_fix(read, keys, line, words):
    with pytest.raises(InputError) as refusal:
        read(keys)
    assert f"capacity-scheduler.xml: line {line}: " in str(refusal.value)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "overrides", "words"),
    [
        ({"schedule-asynchronously.enable": "true"}, [], "asynchronous"),
        ({"multi-node-placement-enabled": "true"}, [], "multi-node"),
        ({"root.a.maximum-application-lifetime": 60}, [], "lifetimes"),
        ({"root.a.auto-create-child-queue.enabled": "true"}, [MONITOR], "a has made no leaf yet"),
        (
            {"root.b.queues": "a", "root.b.a.capacity": 100},
            [MONITOR, f"{PREEMPTION}intra-queue-preemption.enabled=true"],
            "several queues are named a",
        ),
    ],
)
def test_what_yarn_mode_cannot_follow_is_named(read, keys, overrides, words):
    (approximation,) = read(keys, *overrides).approximations
    assert words in approximation


@pytest.mark.parametrize("key", ["user-settings.ann.weight", "acl_application_max_priority"])
def test_a_key_that_hadoop_overlooks_in_a_template_is_warned_of(read, key):
    keys = under("root.a.auto-queue-creation-v2.", {"enabled": "true", f"leaf-template.{key}": 1})
    (warning,) = read(keys).warnings
    assert key in warning
    assert "has no effect" in warning
