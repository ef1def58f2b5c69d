"""A replay can be paused, asked and rebuilt without changing what happens."""

import pytest
from msgspec.structs import replace

from treadle.model.facts import Gone
from treadle.replay.native import NativeReplay
from treadle.whatif.scenario import load


def ends(record):
    return {row.recorded.spec.id: (row.start_ms, row.finish_ms) for row in record.jobs}


@pytest.mark.parametrize("hour", [1, 9, 30, 33, 55])
def test_a_replay_rebuilt_from_facts_goes_on_as_before(hour):
    scenario = load("examples/lab", conf="examples/lab")
    whole = NativeReplay(scenario.settings(), scenario.workload, int, keep_facts=True)
    whole.run(hour * 3_600_000)
    facts = [fact for fact in whole.core.take_facts() if not isinstance(fact, Gone)]
    left = replace(scenario.workload, jobs=whole.work_left(), nodes=[])
    rest = NativeReplay(scenario.settings(), left, int, facts=facts, now_ms=hour * 3_600_000)
    whole.run()
    rest.run()
    assert ends(rest.record)
    assert ends(rest.record).items() <= ends(whole.record).items()
