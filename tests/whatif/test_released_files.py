"""Files that Treadle 0.1.0 wrote, in `released`: a manager's history, and two replays of an interrupted sweep of it."""

import json
import shutil
from pathlib import Path

import msgspec

import treadle
from treadle.whatif.sweep.journal import read_entry

RELEASED = Path(__file__).parent / "released"
HISTORY = RELEASED / "history-1.jsonl"


def holds(ours, theirs):
    """Whether every value of theirs is in ours."""
    if isinstance(theirs, dict):
        return all(key in ours and holds(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(holds, ours, theirs))
    return ours == theirs


def as_json(value):
    return json.loads(msgspec.json.encode(value, enc_hook=list))


def test_a_history_opens_whole():
    lines = list(map(json.loads, HISTORY.read_text().splitlines()))
    replay = treadle.replay_trace(HISTORY)
    written, workload = [line["job"] for line in lines if "job" in line], replay.workload
    for job in written:
        for time in ("submit_ms", "recorded_start_ms", "recorded_finish_ms"):
            job[time] -= workload.baseline_ms
    assert len(written) == replay.summary.overall.states["finished"] == 4
    assert holds(as_json(workload.jobs), written)
    assert holds(as_json(workload.nodes), [line["node"] for line in lines if "node" in line])
    assert "leaves out running jobs and earlier attempts" in str(replay)


def test_a_sweeps_journal_opens_whole():
    paths = list((RELEASED / "sweep").iterdir())
    assert sorted(read_entry(path).nodes for path in paths) == [1, 2]
    assert all(holds(as_json(read_entry(path)), json.loads(path.read_text())) for path in paths)


def test_another_schedulers_results_are_neither_mixed_in_nor_deleted(tmp_path):
    folder = shutil.copytree(RELEASED / "sweep", tmp_path / "sweep")
    result = treadle.sweep(treadle.load_scenario(HISTORY), "nodes=1..3", workers=1, resume=folder)
    assert (result.resumed, len(result.points)) == (0, 3)
    assert {path.name for path in folder.iterdir()} == {path.name for path in (RELEASED / "sweep").iterdir()}
