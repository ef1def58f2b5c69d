"""What `why` says in particular cases, on a real manager."""

import html
import json
import re
from contextlib import ExitStack

import msgspec
import pytest
from msgspec.structs import replace

import treadle
from tests.why.rig import ADMIN, Cluster, caller
from tests.why.worlds import SEEDS, World, configuration, machine
from treadle.manager.operations import Operations
from treadle.manager.records import Restoration
from treadle.protocol.agent import Exit
from treadle.protocol.client import Why
from treadle.web import pages
from treadle.web.wording import TEMPLATES

EIGHT = machine("big", 512, 64, ["A100"] * 8)
TWO = machine("two", 64, 16, ["A100"] * 2)
MIXED = machine("mixed", 64, 16, ["T4", "T4", "L4", "L4"])
T4 = {"--where": "gpu.model = T4"}


@pytest.fixture
def cluster():
    with ExitStack() as stack:

        def start(*nodes, files=(), overrides=()):
            cluster = stack.enter_context(Cluster(files, overrides, {}))
            for node in nodes:
                cluster.join(node)
            return cluster

        yield start


def asked(cluster, flags):
    return cluster.ask("bob", Why(cluster.submit("bob", flags)))


def remedies(answer):
    return [each.text for each in answer.remedies]


@pytest.mark.parametrize(
    ("nodes", "running", "flags", "brief", "full", "remedy"),
    [
        (
            [EIGHT],
            {"--cpus": 60, "--memory": "1G"},
            {"--gpus": 2},
            "no node has 16 CPUs free",
            "1 has under 16 CPUs free (only 4; without --cpus, a task takes its GPUs' part of the node)",
            "--cpus 4",
        ),
        (
            [EIGHT],
            {"--memory": "500G"},
            {"--gpus": 1},
            "no node has 64 GiB free",
            "1 has under 64 GiB free (only 12 GiB; without --memory, a task takes its GPUs' part of the node)",
            "--memory 12G",
        ),
        (
            [TWO],
            {"--gpu-memory": "50G", "-n": 2},
            {"--gpu-memory": "40G"},
            "no node has 40 GiB on one GPU free",
            "1 has under 40 GiB on one GPU free (only 30 GiB)",
            "--gpu-memory 30G",
        ),
        (
            [TWO],
            {"--gpus": 0.6, "-n": 2},
            {"--gpus": 0.5},
            "no node has 0.5 of one GPU free",
            "1 has under 0.5 of one GPU free (only 0.4)",
            "--gpus 0.4",
        ),
        (
            [MIXED],
            {"--gpus": 1, **T4},
            {"--gpus": 2, **T4},
            "no node has 2 GPUs where gpu.model = T4 free",
            "1 has under 2 GPUs where gpu.model = T4 free (only 1 whole)",
            "no --where",
        ),
        (
            [MIXED, TWO],
            {"--cpus": 1},
            {"--gpus": 3, **T4},
            "of 2 nodes, gpu.model = T4 rules out 1 and 1 has under 3 GPUs where gpu.model = T4 (only 2)",
            "(only 2)",
            "--gpus 2",
        ),
        (
            [EIGHT],
            {"--gpus": 3},
            {"--gpus": 2, "-n": 4, "--gang": True},
            "no room for 4 tasks at once",
            "there is room for 2; it runs out of GPUs on 1 node",
            "-n 2",
        ),
    ],
)
def test_it_names_what_is_short(cluster, nodes, running, flags, brief, full, remedy):
    lab = cluster(*nodes)
    lab.submit("ann", running)
    answer = asked(lab, flags)
    assert json.loads(lab.type("bob", "treadle jobs --json --state waiting"))[0]["message"] == brief
    assert answer.blockers[0].text.endswith(full)
    assert f"starts now if submitted with {remedy}" in remedies(answer)


@pytest.mark.parametrize("flags", [{"--gpus": 2}, {"--gpus": 0.5}, {"--gpu-memory": "40G"}, {"--gpus": 1, **T4}])
def test_one_more_node_is_like_one_that_could_run_it(cluster, flags):
    lab = cluster(*(machine(f"cpu{gib}", gib, 8, []) for gib in (8, 16, 32)), TWO, MIXED)
    lab.submit("ann", {"--gpus": 1, "-n": 6})
    (model,) = re.findall(r"starts now if the cluster had one more node like (\w+)", str(asked(lab, flags)))
    assert model in (["mixed"] if "--where" in flags else ["two"] if "--gpu-memory" in flags else ["two", "mixed"])


def test_a_shorter_limit_uses_the_gap_before_a_booking(cluster):
    lab = cluster(TWO)
    lab.type(ADMIN, "treadle book two --from 2096-10-02T07:13:00+00:00 --for 3h")
    answer = asked(lab, {"--gpus": 1})
    assert "which begins in 6 min 20 s and ends in 3 h 6 min" in answer.blockers[0].text
    assert str(answer).index("What bob can do") < str(answer).index("--time") < str(answer).index("needs an admin")
    assert remedies(answer)[:2] == [
        "starts now after `treadle change 2 --time 5m`",
        "starts now after an admin runs `treadle book --cancel 1`",
    ]


def test_a_shorter_limit_uses_the_gap_before_a_reservation(cluster):
    lab = cluster(TWO)
    lab.submit("ann", {"--gpus": 1, "--time": "7m"})
    lab.submit("cy", {"--gpus": 2})
    lab.submit("bob", {"--cpus": 1, "--memory": "1G", "--time": "7m"})  # so that cy holds less, and goes first
    answer = asked(lab, {"--gpus": 1, "--cpus": 1, "--memory": "1G"})
    assert remedies(answer)[0] == "starts now after `treadle change 4 --time 6m`"


def test_a_step_that_would_be_refused_spoils_its_remedy(cluster):
    lab = cluster(TWO, overrides=["queues.default.max_priority=0"])
    lab.submit("bob", {"--gpus": 2, "--priority": -1})
    lab.submit("bob", {"--hold": True})
    texts = remedies(asked(lab, {"--gpus": 2}))
    assert "starts in 10 s with scheduler.preempt_for_priority=true" in texts
    assert not any("--priority" in text for text in texts)


def test_a_nested_queue_of_hadoops_is_named_as_it_is_accepted(cluster, tmp_path):
    files, overrides = configuration("capacity", tmp_path)
    lab = cluster(EIGHT, files=files, overrides=[*overrides, "queues.a.max_running_jobs=1"])
    lab.submit("bob", {"--queue": "a"})
    answer = asked(lab, {"--queue": "a"})
    assert remedies(answer)[0] == "starts now after `treadle change 2 --queue root.b.x`"
    lab.carry_out(remedies(answer)[0], "2", "bob", {})
    assert len(lab.running()) == 2


def test_a_node_that_lost_a_device_resumes_only_by_force(cluster):
    lab = cluster(TWO)
    lab.describe(replace(TWO, devices=TWO.devices[1:]))
    answer = asked(lab, {"--gpus": 1})
    assert answer.blockers[0].text.endswith("of 1 node, 1 is drained (it came back with 1 of its 2 nvidia.com/gpu)")
    assert remedies(answer)[0] == "starts now after an admin runs `treadle resume two --force`"


def test_devices_that_take_no_new_work_are_counted(cluster):
    lab = cluster(replace(TWO, devices=(replace(TWO.devices[0], healthy=False, draining=True), TWO.devices[1])))
    answer = asked(lab, {"--gpus": 2})
    assert "1 has under 2 GPUs usable (only 1 whole)" in answer.blockers[0].text
    assert "starts now if all the devices of two were back in use" in remedies(answer)


def test_only_an_admins_priority_passes_other_users(cluster):
    lab = cluster(TWO, overrides=["scheduler.preempt_for_priority=true"])
    lab.submit("ann", {"--gpus": 2})
    answer = asked(lab, {"--gpus": 2})
    assert remedies(answer)[0] == "starts in 10 s after an admin runs `treadle change 2 --priority 1`"
    assert remedies(lab.ask(ADMIN, Why(lab.submit(ADMIN, {"--gpus": 2}))))[0] == (
        "starts in 10 s after `treadle change 3 --priority 1`"
    )


def test_a_task_that_could_not_start_says_why_it_waits_for_another_node(cluster):
    lab = cluster(TWO, MIXED)
    lab.exits["typo", "two"] = Exit(127, "was not found", cause="not_started")
    lab.submit("ann", {"--gpus": 4})
    job = lab.submit("bob", {"--gpus": 1, "--name": "typo"})
    lab.run(lab.now_ms + 1000)
    failed, room = lab.ask("bob", Why(job)).blockers
    assert failed.text == "it failed on two (it was not found), and waits for another node"
    assert "of the 1 node that could run it" in room.text


def test_a_node_that_keeps_failing_is_out_until_an_admin_resumes_it(cluster):
    lab = cluster(TWO, machine("other", 64, 32, []))
    lab.exits["fails", "two"] = Exit(1)
    lab.durations_ms["fails"] = 1000
    lab.submit("cy", {"--cpus": 32, "--time": "1s"})
    for user in ("ann", "bob") * 3:
        lab.submit(user, {"--name": "fails", "--retries": 1})
    lab.run(lab.now_ms + 60_000)
    answer = asked(lab, {"--gpus": 1})
    assert "1 is drained (5 tasks in a row failed here" in answer.blockers[0].text
    assert remedies(answer)[0] == "starts now after an admin runs `treadle resume two`"
    lab.carry_out(remedies(answer)[0], answer.job, "bob", {})
    assert [run.attempt.job for run in lab.running()] == [answer.job]


def test_a_job_from_a_backup_is_for_an_admin_to_release_once_that_is_safe(cluster):
    lab = cluster(TWO)
    job = lab.submit("bob", {"--hold": True})
    lab.do(lab.manager.keep, Restoration("", frozenset([job])))
    answer = lab.ask("bob", Why(job))
    assert "from a backup" in answer.blockers[0].text and "leases" in answer.notes[0] and not answer.remedies
    lab.do(lab.manager.keep, Restoration("", frozenset([job]), leases_over=True))
    (text,) = remedies(lab.ask("bob", Why(job)))
    assert text == "starts now after an admin runs `treadle release 1`"
    lab.carry_out(text, job, "bob", {})
    assert lab.running()


def test_a_clause_that_is_given_twice_is_told_once(cluster):
    answer = asked(cluster(TWO), {"--where": "ssd and ssd"})
    assert answer.blockers[0].text.count("rules out") == 1


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_page_the_command_and_python_give_one_answer(seed, tmp_path):
    with World(seed, "share", tmp_path, troubled=True).played() as lab:
        job = [id for id in lab.submitted if lab.manager.core.why(id)][-1]
        with lab.connected("ann"):
            answer = treadle.Client("x@h:1").why(job)
        assert lab.type("bob", f"treadle why {job}") == f"{answer}\n"
        assert json.loads(lab.type(ADMIN, f"treadle why {job} --json")) == json.loads(msgspec.json.encode(answer))
        context = lab.do(pages.why, pages.PageRequest(Operations(lab.manager, caller("bob")), pages.Query(job=job)))
        page = TEMPLATES.get_template("why.html").render(context, caller=caller("bob"), now_ms=lab.now_ms)
    shown = html.unescape(re.sub("<[^>]*>", "", re.sub("</?code>", "`", page))).lower()
    texts = [*(each.text for each in answer.blockers), answer.estimate]
    for title, group in answer.remedies_by_title().items():
        texts += [title, *(text for each in group for text in (each.text, each.cost))]
    for text in [*texts, *answer.notes]:
        _, found, shown = shown.partition(text.lower())
        assert found, f"the page lacks, or has out of order: {text}"


def test_a_start_is_foreseen_through_a_long_grace_and_whatever_outcome_is_awaited(cluster):
    live = cluster(TWO)
    first = live.submit("ann", {"--cpus": 16, "--time": "10m", "--grace": "5m"})
    for flags in ({"--cpus": 1}, {"--cpus": 1, "--after": f"{first}:failure"}):
        answer = asked(live, flags)
        assert answer.start_ms - answer.at_ms == pytest.approx(15 * 60_000, abs=30_000)


def test_a_job_with_no_end_is_blamed_only_if_its_end_would_help(cluster):
    live = cluster(MIXED)
    live.submit("ann", {"--cpus": 16})
    assert "nothing says when job 1 will end" in asked(live, {"--cpus": 1}).estimate
    assert "job 1" not in asked(live, {"--gpus": 3, "--cpus": 1} | T4).estimate


def test_a_job_behind_several_with_no_end_is_not_said_never_to_start(cluster):
    live = cluster(TWO)
    for _ in range(3):
        live.submit("bob", {"--cpus": 16})
    assert "nothing says when job 1 will end" in asked(live, {"--cpus": 16}).estimate
    held = live.submit("bob", {"--cpus": 1, "--hold": True})
    assert "job 1" not in asked(live, {"--cpus": 1, "--after": held}).estimate


def test_a_queue_whose_limit_would_end_the_job_hides_no_other(cluster):
    live = cluster(TWO, overrides=["queues.a.max_time=2h", "queues.b.weight=1", "queues.one.max_running_jobs=1"])
    live.submit("bob", {"--queue": "one"})
    assert any("--queue b" in text for text in remedies(asked(live, {"--queue": "one"})))
