"""An element of an array is named as its user knows it."""

from tests.why.rig import Cluster
from tests.why.worlds import machine
from treadle.protocol.batch import BatchJob
from treadle.protocol.client import DryRun, Submit, Why
from treadle.protocol.program import Program

HOUR_MS = 3_600_000


def asking(gpus, hours, **more):
    return Submit(Program(("train",)), devices_milli={"gpu": 1000 * gpus}, time_limit_ms=hours * HOUR_MS, **more)


def test_blockers_and_costs_name_an_element_by_its_array_and_index():
    with Cluster((), (), {}) as lab:
        lab.join(machine("two", 64, 16, ["A100"] * 2))
        lab.ask("ann", asking(1, 1))
        element = lab.ask("bob", asking(2, 1, batch=BatchJob(elements=(3,)))).element
        lab.run(lab.now_ms + 60_000)
        draft = lab.ask("ann", DryRun(asking(1, 20)))
        answer = lab.ask("ann", Why(lab.ask("ann", asking(1, 20)).id))
        assert element == "2_3"
        for text in (draft.blockers[0].text, answer.blockers[0].text, lab.type("ann", "treadle jobs")):
            assert "kept for job 2_3" in text
        assert any("delays job 2_3 of bob" in each.cost for each in answer.remedies)
        assert "\n2_3 train (bob" in lab.type("ann", "treadle top")
