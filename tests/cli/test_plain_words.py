"""`run` reads plainly written flags without click, and must read them as click does."""

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.cli.jobs.options import given_options
from treadle.cli.jobs.run import RUN_OPTIONS, read_plain_words
from treadle.cli.jobs.submit import run

FLAGS = [flag for option in RUN_OPTIONS.values() for flag in option.flags]
OTHERS = [
    "--",
    "-",
    "",
    "0",
    "2",
    "-3",
    "٣",
    "²",
    "9" * 5000,
    "4G",
    "a=b",
    "true",
    "-n2",
    "--gpus=1",
    "--gpu",
    "--help",
]
PHRASES = st.tuples(st.sampled_from(FLAGS), st.sampled_from(OTHERS)) | st.tuples(st.sampled_from(FLAGS + OTHERS))


def as_click_reads(words):
    options = run.make_context("run", list(words), parent=click.Context(run)).params
    return options.pop("command"), given_options(options)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(PHRASES, max_size=4))
def test_what_is_read_without_click_is_read_alike(phrases):
    words = [*(word for phrase in phrases for word in phrase), "train"]
    if plain := read_plain_words(words):
        assert (plain[0], given_options(plain[1])) == as_click_reads(words)


def test_usual_words_need_no_click():
    words = ["-n", "2", "--gang", "--env", "A=1", "--env", "B", "--", "python", "-m", "train", "--gpus", "8"]
    assert read_plain_words(words) == (tuple(words[8:]), {"tasks": 2, "gang": True, "env": ("A=1", "B")})


@pytest.mark.parametrize("line", ["", "--help", "--gpus", "--gpus 1", "--gpu 1 true", "-n 0 true", "-n two true"])
def test_help_and_mistakes_are_left_to_click(line):
    assert read_plain_words(line.split()) is None
