"""The generated pages are current, which also pins the public surface."""

import pytest

from docs.reference.generate import every_command, every_section, options, pages

REGENERATE = "run: python docs/reference/generate.py"


@pytest.fixture(scope="module")
def generated():
    return {path.stem: (path.read_text(encoding="utf-8"), text) for path, text in pages().items()}


def test_nothing_public_has_gone_or_changed(generated):
    promised, offered = (set(text.splitlines()) for text in generated["surface"])
    assert not promised - offered, f"users rely on these; if they really must go, {REGENERATE}"


@pytest.mark.parametrize("page", ["commands", "settings", "surface"])
def test_the_reference_is_current(generated, page):
    kept, fresh = generated[page]
    assert kept == fresh, REGENERATE


def test_every_option_is_explained():
    assert not [
        (each.command_path, option.name) for each in every_command() for option in options(each) if not option.help
    ]


def test_every_setting_is_explained():
    """By a comment at the end of its field's line."""
    assert not [f"{path}.{name}" for path, rows in every_section() for name, *_, meaning in rows if not meaning]
