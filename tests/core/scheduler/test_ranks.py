from hypothesis import given
from hypothesis import strategies as st

from treadle.core.scheduler.nodes import RankSet

RANK = st.integers(0, 250)


@given(st.lists(RANK), st.sets(RANK), RANK)
def test_ranks_behave_as_a_set(toggled, others, least):
    ranks, plain = RankSet(), set()
    for rank in toggled:
        ranks.toggle(rank)
        plain ^= {rank}
    others |= set(toggled[::2])
    shared = [rank for rank in plain & others if rank >= least]
    assert {rank for rank in range(400) if ranks.has(rank)} == plain
    assert ranks.next_shared(RankSet(sum(1 << rank for rank in others)), least) == min(shared, default=-1)
