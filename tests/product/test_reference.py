"""The generated pages are current, which also pins the public surface."""

import re

import pytest

from docs.reference.generate import every_command, every_section, options, pages
from tests.product.manual import PAGES, blocks

REGENERATE = "run: python docs/reference/generate.py"


@pytest.fixture(scope="module")
def generated():
    return {path.stem: (path.read_text(encoding="utf-8"), text) for path, text in pages().items()}


def promises(page: str, text: str) -> set[tuple[str, str]]:
    """Each name by itself, and with each of its parts: a field, a parameter, an option or a key."""
    if page == "surface":
        lines = [
            line.partition(": ") for block in re.findall(r"(?s)```text\n(.*?)```", text) for line in block.splitlines()
        ]
        owners = [(owner, parts.split()) for owner, _, parts in lines]
    else:
        sections = [section.partition("\n") for section in text.split("\n## ")[1:]]
        first_cells = [(title, " ".join(re.findall(r"(?m)^\| `([^`]*)`", rest))) for title, _, rest in sections]
        owners = [(title, re.findall(r"(?<![\w-])[a-z-][\w-]*", cells)) for title, cells in first_cells]
    return {(owner, part) for owner, parts in owners for part in ("", *parts)}


@pytest.mark.parametrize("page", ["commands", "settings", "surface"])
def test_nothing_public_has_gone_or_changed(generated, page):
    promised, offered = (promises(page, text) for text in generated[page])
    assert not promised - offered, f"users rely on these; if they really must go, {REGENERATE}"


def test_a_lost_field_option_or_key_is_noticed(generated):
    for page, name in (("surface", " exit_code"), ("commands", "`--no-wait"), ("settings", "`half_life")):
        text = generated[page][0]
        assert promises(page, text) - promises(page, text.replace(name, f"{name}_2"))


# A page, and the passages of it in which every name that is set as code is offered to programs.
PASSAGES = {
    "python.md": r"## Methods.*## HTTP",
    "plugins.md": r"The public names.*?\n\n|^\| `[^|]*",
    "attributes.md": r"\| Method \|.*?\n\n",
    "replay.md": r"## JSON.*?## Tables|^\| `\w+\.csv` \| `[^`]*`|^The other keywords.*?\n\n",
    "what-if.md": r"`--json` prints.*?\n\n|^`print` gives.*",
    "check.md": r"^\| Field \|.*",
    "devices.md": r"## `treadle devices \[KIND\] --json`.*?\n## ",
    "isolation.md": r"With `--json` it prints.*?\n",
}
NOT_NAMES = {"TimeoutError", "None", "False", "print", "self", "null", "json", "KIND"}
NOT_NAMES |= {"share", "capacity", "fair", "client", "exec", "Job"}  # values, a logger, a command and a type


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_name_that_the_manual_shows_is_listed(generated, page):
    text = page.read_text(encoding="utf-8")
    code = "".join(block for _, block in blocks(page, "python"))
    shown = re.findall(r"\b(?:treadle|client|result|comparison|job|piece)\.(\w+)", code)
    shown += re.findall(r"\w+", " ".join(re.findall(r"from treadle\S* import (.*)", code)))
    shown += re.findall(r"localhost/v1/([\w-]+)", text) + re.findall(r"\bTREADLE_(?!TEST_|VM_|COMPILE)\w+", text)
    if page.name in PASSAGES:
        passages = re.findall(PASSAGES[page.name], text, re.M | re.S)
        assert passages
        shown += re.findall(r"[A-Za-z_][\w-]*", " ".join(re.findall(r"`([^`\n]+)`", "\n".join(passages))))
    listed = re.findall(r"[A-Za-z_][\w-]*", " ".join(map(" ".join, promises("surface", generated["surface"][1]))))
    assert sorted(set(shown) - set(listed) - NOT_NAMES) == []


@pytest.mark.parametrize("page", ["commands", "settings", "surface", "job-options"])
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
