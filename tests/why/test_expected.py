"""Expected starts and ends in listings."""

import json
import time

import pytest

from tests.why.rig import START_MS, Cluster
from tests.why.worlds import machine
from treadle.manager.operations import forecasts
from treadle.protocol.client import ListJobs, Why

MINUTE_MS = 60_000
BOTH = {"--gpus": 2, "--name": "train"}


@pytest.fixture
def lab(caplog):
    """Ann's jobs take 20 minutes, and the scheduler has seen a few."""
    with Cluster((), (), {"train": 20 * MINUTE_MS}) as cluster:
        cluster.join(machine("two", 64, 16, ["A100"] * 2))
        for _ in range(4):
            cluster.submit("ann", BOTH)
        cluster.run(START_MS + 100 * MINUTE_MS)
        yield cluster
    assert "forecast" not in caplog.text


def minutes(lab, *ids):
    jobs = {job["id"]: job for job in json.loads(lab.type("bob", "treadle jobs --json"))}
    moments = [jobs[id][f"expected_{what}_ms"] for id in ids for what in ("start", "finish")]
    return [at_ms and round((at_ms - lab.now_ms) / MINUTE_MS) for at_ms in moments]


@pytest.mark.parametrize("small", [forecasts.SMALL, 0], ids=["at once", "in a worker"])
def test_jobs_without_limits_get_starts_and_ends_from_their_past(lab, small, monkeypatch):
    monkeypatch.setattr(forecasts, "SMALL", small)
    monkeypatch.setattr(forecasts, "OWN_THREAD_S", 60)
    running, waiting, held = (lab.submit("ann", BOTH | more) for more in ({}, {}, {"--hold": True}))
    assert minutes(lab, "1", running, waiting, held) == [None, None, None, 20, 20, 40, None, None]
    listed = {job.id: job for job in lab.ask("bob", ListJobs(expected=True))}
    assert lab.ask("ann", Why(waiting)).start_ms == listed[waiting].expected_start_ms


def test_the_table_follows_what_happens(lab, monkeypatch):
    monkeypatch.setattr(forecasts, "OWN_THREAD_S", 60)
    monkeypatch.setattr(time, "time_ns", lambda: lab.now_ms * 10**6)
    running, _ = lab.submit("ann", BOTH), lab.submit("ann", BOTH)
    assert "may start in 20 min, end in 40 min (a guess)" in lab.type("bob", "treadle jobs")
    lab.durations_ms["train"] = 600 * MINUTE_MS
    lab.run(lab.now_ms + 30 * MINUTE_MS)
    assert minutes(lab, running) == [None, 30]


def test_nothing_is_made_up_behind_a_job_with_no_limit_and_no_past(lab):
    unknown, behind = lab.submit("cy", {"--gpus": 2}), lab.submit("ann", BOTH)
    assert minutes(lab, unknown, behind) == [None] * 4


def test_a_start_behind_a_job_that_outlived_its_prediction_is_called_a_guess(lab):
    sleeper = lab.submit("ann", {"--gpus": 2, "--name": "sleep"})
    lab.run(lab.now_ms + 67 * MINUTE_MS + 7000)
    answer = lab.ask("bob", Why(lab.submit("bob", {"--gpus": 2})))
    assert answer.estimate == (
        f"it may start in about 1 h 7 min, but that rests on a guess of how long job {sleeper} will run, "
        "not on a time limit"
    )
    assert "starts now if the cluster had one more node like two" in [each.text for each in answer.remedies]


def test_a_remedy_that_rests_on_a_guess_does_not_sound_sure(lab):
    lab.submit("ann", BOTH | {"--gpus": 1})
    lab.submit("cy", {"--gpus": 1, "--time": "3h"})
    answer = lab.ask("bob", Why(lab.submit("bob", {"--gpus": 2})))
    (text,) = [each.text for each in answer.remedies if each.text.endswith("if submitted with --gpus 1")]
    assert text.startswith("may start in about ")


def test_a_start_that_comes_when_a_reservation_is_put_off_is_called_a_guess(lab, monkeypatch):
    monkeypatch.setattr(forecasts, "OWN_THREAD_S", 60)
    lab.submit("cy", {"--gpus": 1})
    lab.submit("di", {"--gpus": 2})
    lab.run(lab.now_ms + MINUTE_MS)
    job = lab.submit("bob", {"--gpus": 1, "--time": "20h"})
    answer = lab.ask("bob", Why(job))
    assert "a guess" in answer.blockers[0].text and "a guess" in answer.estimate
    assert [each.id for each in lab.ask("bob", ListJobs(expected=True)) if each.expected_is_guess] == [job]


def test_times_that_rest_on_limits_alone_are_not_called_guesses(lab, monkeypatch):
    monkeypatch.setattr(forecasts, "OWN_THREAD_S", 60)
    monkeypatch.setattr(time, "time_ns", lambda: lab.now_ms * 10**6)
    _, waiting = (lab.submit("cy", {"--gpus": 2, "--time": "1h"}) for _ in range(2))
    assert "starts in 1 h, ends in 2 h" in lab.type("cy", "treadle jobs")
    assert lab.ask("cy", Why(waiting)).estimate.startswith("it starts in ")
