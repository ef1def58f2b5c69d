from typing import Literal

import pytest
from msgspec import defstruct, field

from tests.store.formats import ADVICE, FORMATS, breaks, describe, pinned


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_stored_still_means_the_same(name):
    broken = breaks(pinned(name), describe(FORMATS[name]))
    assert not broken, ADVICE.format("\n".join(broken))


@pytest.mark.parametrize("name", FORMATS)
def test_every_stored_field_is_pinned(name):
    assert not describe(FORMATS[name]) - pinned(name), "run `python -m tests.store.formats`"


STATE, RETRIES = ("state", Literal["up", "down"]), ("retries", int, 0)


@pytest.mark.parametrize(
    ("name", "tag", "fields", "safe"),
    [
        ("Renamed", "Fact", [STATE, RETRIES], True),
        ("Fact", "Fact", [STATE, RETRIES, ("note", str, "")], True),
        ("Fact", "Fact", [("state", Literal["up", "down", "lost"], "up"), ("retries", int | None, 0)], True),
        ("Fact", "Fact", [STATE, ("tries", int, field(default=0, name="retries"))], True),
        ("Renamed", True, [STATE, RETRIES], False),
        ("Fact", "Fact", [STATE, ("retries", int, 3)], False),
        ("Fact", "Fact", [STATE, ("retries", int)], False),
        ("Fact", "Fact", [STATE, ("tries", int, 0)], False),
        ("Fact", "Fact", [STATE, ("note", str), RETRIES], False),
        ("Fact", "Fact", [("state", Literal["up"]), RETRIES], False),
        ("Fact", "Fact", [RETRIES], False),
    ],
)
def test_only_a_change_that_misreads_old_rows_needs_a_migration(name, tag, fields, safe):
    before = describe({"fact": defstruct("Fact", [STATE, RETRIES], tag="Fact")})
    assert (not breaks(before, describe({"fact": defstruct(name, fields, tag=tag)}))) == safe
