"""A history's idle spans, played with and without the rule."""

import json

import pytest
from click.testing import CliRunner

from treadle.cli.group import treadle
from treadle.model.errors import InputError

HOUR_MS = 3_600_000
GPU = {"memory_mib": 1024, "cpu_milli": 1000, "named_milli": [["gpu", 1000]]}


def job(id, user, submit_h, run_h, idle_h=()):
    spans = {"0": [[since * HOUR_MS, round(until * HOUR_MS)] for since, until in idle_h]} if idle_h else {}
    spec = {"id": id, "user": user, "stages": [[{"count": 1, "size": GPU}]]}
    return {"spec": spec, "submit_ms": submit_h * HOUR_MS, "durations_ms": [run_h * HOUR_MS], "idle_spans_ms": spans}


@pytest.fixture
def run(tmp_path):
    """Ann's notebook holds the only GPU for ten hours. Bob's job comes after two, and takes one."""

    def command(idle_h, name, *words):
        jobs = [{"job": job("1", "ann", 0, 10, idle_h)}, {"job": job("2", "bob", 2, 1)}]
        lines = [{"treadle_history": 2}, *jobs, {"node": {"name": "gpu1", "resources": GPU}}, {"end": True}]
        (path := tmp_path / "history.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
        words = [str(path) if word == "TRACE" else word for word in words]
        return CliRunner().invoke(treadle, [name, *words], catch_exceptions=False).output

    return command


RULE = ("--with", "queues.default.default_idle=2h")


def test_compare_shows_what_the_rule_would_have_gained(run):
    said = run([(1, 10)], "compare", "TRACE", *RULE)
    assert "Idle GPUs would be taken back from 1 task; GPU-hours held idle go from 9.0 to 2.1." in said
    assert "User bob gains most: p95 wait goes from 8 h to 1 h 5 min." in said
    assert "no longer finish" not in said


def test_and_what_it_would_have_cost_a_job_that_worked_again(run):
    said = run([(1, 9)], "compare", "TRACE", *RULE)
    assert "1 job would no longer finish" in said and "its GPUs were idle while another job waited" in said


def test_a_span_that_ends_within_the_notice_costs_nothing(run):
    said = run([(1, 3.05)], "compare", "TRACE", *RULE)
    assert "No job would finish sooner or later." in said


def test_from_keeps_what_is_left_of_a_span(run):
    said = run([(0, 0.2), (1, 10)], "compare", "TRACE", "--from", "30m", *RULE)
    assert "Idle GPUs would be taken back from 1 task; GPU-hours held idle go from 9.0 to 2.1." in said


def test_convert_says_that_it_leaves_spans_out(run, tmp_path):
    assert "idle spans are left out" in run([(1, 10)], "convert", "TRACE", "--out", str(tmp_path / "idle"))
    assert "left out" not in run([], "convert", "TRACE", "--out", str(tmp_path / "busy"))


def test_why_names_the_idle_holder(run):
    assert "job 1 of ann has left 1 GPU on gpu1 idle for 1 h\n" in run([(1, 10)], "why", "2", "TRACE")


def test_spans_that_overlap_are_refused(run):
    with pytest.raises(InputError, match="job 1: its idle spans are out of order"):
        run([(1, 5), (4, 6)], "replay", "TRACE")
