import json
import re
import shlex
import shutil
from pathlib import Path

import msgspec
import pytest

import treadle
from treadle import InputError
from treadle.core.engine import Core
from treadle.core.events import NodeUp, SubmitJob
from treadle.model.job import ArrayElement, JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.model.settings import Settings
from treadle.whatif.why import live
from treadle.whatif.why.plans import Permissions
from treadle.words.answer import Answer

MINUTE_MS = 60_000
# Bob's job first meets his queue's limit of one job, and after that a full node.
JOBS = """id,submit,user,queue,duration,gpus
early,2025-03-03 09:00,bob,small,10m,1
long,2025-03-03 09:00,ann,big,1h,2
wide,2025-03-03 09:02,bob,small,20m,4
"""
SETTINGS = "[queues.big]\n[queues.small]\nmax_running_jobs = 1\n"


@pytest.fixture
def scenario(write):
    return treadle.load_scenario(write("jobs.csv", JOBS), conf=write("treadle.toml", SETTINGS), nodes="1 x 64G, 4 gpus")


def test_blockers_waits_and_the_start(scenario):
    answer = treadle.why(scenario, "wide", at="2025-03-03 09:06")
    limit, room = answer.blockers
    assert (limit.setting, limit.line) == ("queues.root.small.max_running_jobs", 3)
    assert limit.file.endswith("treadle.toml")
    assert room.reason.most_free.amounts()["gpu"] == 1000
    assert [each.ms for each in answer.waited] == [4 * MINUTE_MS]
    assert (answer.start_ms, answer.estimate) == (60 * MINUTE_MS, "it starts in 54 min")
    texts = [remedy.text for remedy in answer.remedies]
    assert "starts in 4 min if submitted with --gpus 2" in texts
    assert "starts now with queues.root.small.max_running_jobs=2, and if submitted with --gpus 1" in texts


def test_without_a_moment_it_takes_the_longest_cause(scenario):
    answer = treadle.why(scenario, "wide")
    assert answer.at_ms == 10 * MINUTE_MS
    assert [(each.cause, each.ms // MINUTE_MS) for each in answer.waited] == [
        ("no room", 50),
        ("the limit set by queues.root.small.max_running_jobs and no room", 8),
    ]


def test_it_names_who_would_pay(write):
    scenario = treadle.load_scenario(write("jobs.csv", JOBS.replace("big", "small")), nodes="1 x 64G, 4 gpus")
    (remedy,) = (each for each in treadle.why(scenario, "wide", "10m").remedies if "preempt_for_priority" in each.text)
    assert [(each.job, each.user, each.preempted) for each in remedy.delayed] == [("long", "ann", True)]
    assert remedy.delayed[0].ms == 30 * MINUTE_MS + 10_000  # it loses ten minutes and its grace, and waits twenty


def test_the_estimate_is_what_the_replay_does(lab):
    waiters = [job for job in lab.run().jobs() if job["start_ms"] - job["submit_ms"] > 60 * MINUTE_MS]
    assert len(waiters) > 4
    for job in waiters:
        answer = treadle.why(lab, job["job_id"], at=f"{job['submit_ms'] + MINUTE_MS}ms")
        assert answer.start_ms == job["start_ms"]
        assert all(answer.at_ms <= remedy.start_ms < answer.start_ms for remedy in answer.remedies)


def test_jobs_that_do_not_wait(scenario, write):
    assert "never has a task waiting" in str(treadle.why(scenario, "early"))
    assert "has no task waiting" in str(treadle.why(scenario, "wide", at="2h"))
    small = treadle.load_scenario(write("jobs.csv", JOBS), nodes="1 x 64G, 2 gpus")
    assert "is rejected: a task needs" in str(treadle.why(small, "wide"))


@pytest.mark.parametrize(
    ("job", "at", "message"),
    [("wid", None, "did you mean wide?"), ("wide", "1m", "not submitted until 2 min"), ("wide", "soon", "--at")],
)
def test_mistakes_are_named(scenario, job, at, message):
    with pytest.raises(InputError, match=re.escape(message)):
        treadle.why(scenario, job, at)


def test_a_yarn_application_whose_master_waits_on_a_live_cluster():
    settings, core = Settings(), Core(Settings())
    apps = [JobSpec(id, ((),), master=Resources(3072, 1000), open=True) for id in "12"]
    core.handle(0, [NodeUp(NodeSpec("node", Resources(8192, 8000))), *map(SubmitJob, apps)])
    facts = msgspec.json.Encoder().encode_lines(core.take_facts())
    *_, answer = live.answers(settings, Answer("2", 1000, ""), None, Permissions(), facts)
    assert "nothing says when job 1 will end" in answer.estimate
    assert "starts now with scheduler.master_share=0.8" in [remedy.text for remedy in answer.remedies]


def test_the_command(scenario, run):
    printed = json.loads(run("why", "wide", "jobs.csv", "--nodes", "1 x 64G, 4 gpus", "--at", "15m", "--json")[0])
    assert printed["blockers"][0]["reason"]["type"] == "NoRoom"
    assert "those options are for a replay" in run("why", "1", "--at", "15m", code=2)[1]


def test_a_mapreduce_job_goes_by_its_applications_id_too(write, run):
    write("jobs.csv", "id,duration\njob_1700000000000_0001,1m\njob_1700000000000_0002,1m\n")
    assert "job_1700000000000_0002" in run("why", "application_1700000000000_0002", "jobs.csv")[0]
    assert "did you mean" not in run("why", "application_1700000000000_0003", "jobs.csv", code=2)[1]


def test_it_warns_of_the_files_as_a_replay_does(write, run):
    write("jobs.csv", "id,duration,colour\na,1m,red\n")
    assert "colour" in run("why", "a", "jobs.csv")[1]


def test_room_that_lies_on_different_nodes_is_not_called_enough(write):
    jobs = "id,submit,duration,memory,cpus\nfat,0,1h,7G,1\nbusy,0,1h,2G,4\nlate,1m,1m,2G,2\n"
    (room,) = treadle.why(treadle.load_scenario(write("jobs.csv", jobs), nodes="2 x 8G, 4 cpus"), "late").blockers
    assert room.text.endswith("1 has under 2 GiB free (only 1 GiB) and 1 has under 2 CPUs free (none)")


def test_no_remedy_switches_on_what_is_on(write):
    jobs = write("jobs.csv", JOBS.replace("big", "small"))
    scenario = treadle.load_scenario(jobs, nodes="1 x 64G, 4 gpus", overrides=["scheduler.preempt_for_priority=true"])
    texts = [remedy.text for remedy in treadle.why(scenario, "wide", "10m").remedies]
    assert "starts in 10 s with queues.root.small.user_max_priority.bob=1, and if submitted with --priority 1" in texts
    assert not any("preempt_for_priority" in text for text in texts)


def test_the_manuals_example(run, tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "examples/starved", tmp_path / "examples/starved")
    words, shown = re.search(r"\$ treadle (why .*)\n((?s:.*?))```", (root / "docs/why.md").read_text()).groups()
    assert run(*shlex.split(words)) == (shown, "")


def test_trials_of_remedies_have_a_time_limit_in_yarn_mode(run):
    starved = Path(__file__).parents[2] / "examples/starved"
    said = run("why", "query12", starved, "--conf", starved, "--try-for", "0s")[0]
    assert "user-limit-factor, " in said and "its next task starts in" in said
    assert "each tried" not in said and "The trying stopped after 0 s" in said
    assert "--try-for" in run("why", "query12", starved, "--try-for", "soon", code=2)[1]


def test_an_array_s_element_is_named_as_its_user_knows_it():
    settings, core = Settings(), Core(Settings())
    stages = ((Tasks(1, Resources(1024, 8000)),),)
    jobs = [JobSpec(str(index), stages, element=ArrayElement("2", index)) for index in (1, 2)]
    core.handle(0, [NodeUp(NodeSpec("node", Resources(8192, 8000))), *map(SubmitJob, jobs)])
    facts = msgspec.json.Encoder().encode_lines(core.take_facts())
    answer = next(live.answers(settings, Answer("2", 1000, ""), None, Permissions(), facts))
    assert "nothing says when job 2_1 will end" in answer.estimate
