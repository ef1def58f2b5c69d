import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.model.hostlist import compress, expand, repeats


@pytest.mark.parametrize("text", ["n[1-3]", "gpu[01-03,07],login", "n[9-10]", "a1,b2", "n[3,1]", "r1n[08-10],r2n1"])
def test_a_hostlist_comes_back_as_it_was(text):
    assert compress(expand(text)) == text


@given(st.lists(st.from_regex(r"[ab]{1,2}[01]?[0-9]?", fullmatch=True)))
def test_compression_loses_neither_a_name_nor_their_order(hosts):
    assert expand(compress(hosts)) == hosts


def test_counts_repeat():
    assert (repeats([4, 4, 1]), repeats([2])) == ("4(x2),1", "2")
