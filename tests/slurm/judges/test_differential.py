"""The same lines are typed into the real Slurm and into Treadle, and must have the same results.

`TREADLE_TEST_SEEDS=100,500` runs 500 mixes from seed 100.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from difflib import unified_diff
from queue import SimpleQueue

import pytest

from tests.product.manual import ROOT
from tests.slurm import real
from tests.slurm.judges.differences import DIFFERENCES, reconciled
from tests.slurm.judges.mixes import mix
from tests.slurm.judges.transcripts import FIRST_ID, transcript, written_cases
from tests.slurm.rig import TreadleSlurm

FIRST_SEED, SEEDS = map(int, os.environ.get("TREADLE_TEST_SEEDS", "0,40").split(","))
CASES = written_cases() | {f"mix {seed}": mix(seed) for seed in range(FIRST_SEED, FIRST_SEED + SEEDS)}
CLUSTERS = 2  # of each kind, as a case has one to itself and mostly waits


def started(stack, labs, names):
    """The transcripts to come, by case."""
    idle = SimpleQueue()
    for lab in labs:
        idle.put(lab)

    def run(name):
        lab = idle.get()
        try:
            return transcript(lab, CASES[name])
        finally:
            idle.put(lab)

    pool = ThreadPoolExecutor(len(labs))
    stack.callback(pool.shutdown, cancel_futures=True)
    return {name: pool.submit(run, name) for name in names}


@pytest.fixture(scope="module")
def transcripts(request, namespaces, needs):
    """Slurm's and Treadle's, for the cases that were chosen. They are made ahead of the tests."""
    needs(real.INSTALLED, "Debian's Slurm")
    names = [item.callspec.params["name"] for item in request.session.items if item.function is test_case]
    with ExitStack() as stack:
        count = min(CLUSTERS, len(names))
        slurms = [stack.enter_context(real.RealSlurm(accounting=True, first_id=FIRST_ID)) for _ in range(count)]
        treadles = [stack.enter_context(TreadleSlurm(first_id=FIRST_ID)) for _ in range(count)]
        yield started(stack, slurms, names), started(stack, treadles, names)
        assert not [fault for lab in treadles for fault in lab.cluster.faults_logged()]


@pytest.mark.parametrize("name", CASES)
def test_case(transcripts, name):
    slurm, treadle = (side[name].result() for side in transcripts)
    assert "gave up waiting" not in slurm
    expected, found, _ = reconciled(name + CASES[name], slurm, treadle)
    diff = "\n".join(unified_diff(expected.split("\n"), found.split("\n"), "Slurm", "Treadle", lineterm=""))
    assert not diff, f"{CASES[name]}\n{diff}"


def test_the_manual_lists_every_declared_difference():
    manual = (ROOT / "docs/slurm-differences.md").read_text().replace("`", "")
    assert [reason for reason in DIFFERENCES if reason not in manual] == []


def test_every_declared_difference_is_still_needed(transcripts):
    if transcripts[0].keys() != CASES.keys():
        pytest.skip("only some cases were chosen")
    pairs = {name: [side[name].result() for side in transcripts] for name in CASES}
    differing = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    used = {rewrite for name, pair in differing.items() for rewrite in reconciled(name + CASES[name], *pair)[2]}
    assert not [reason for reason, rewrites in DIFFERENCES.items() if not used.issuperset(rewrites)]
