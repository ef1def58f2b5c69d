"""The prolog and the epilog, on one agent. tests/live/test_faults.py follows a job through their failures."""

import pytest

from tests.agent.rig import ME
from tests.live.rig import written
from treadle.protocol import agent


def hook(name, script, timeout="1m"):
    return f"[node.{name}]\ncommand = ['sh', '-c', '''cd {{folder}}/work; {script}''']\ntimeout = '{timeout}'\n"


def test_they_run_around_each_task_without_its_variables(make_rig):
    say = "echo $SLURM_SCRIPT_CONTEXT $TREADLE_JOB $SLURM_JOB_USER $TREADLE_NODE $OWN >>order"
    rig = make_rig(hook("prolog", say) + hook("epilog", say))
    own = {"env": {"OWN": "task", "SLURM_JOB_USER": "another", "PATH": "/usr/bin:/bin"}}
    assert rig.run("echo $OWN >>order; exit 3", launch=own, **own)[0].code == 3
    order = (rig.work / "order").read_text().splitlines()
    assert order == [f"prolog_slurmd 1 {ME} rig", "task", f"epilog_slurmd 1 {ME} rig"]


def test_they_are_told_the_tasks_gpus_as_the_whole_node_knows_them(make_rig):
    gpus = "".join(f"[[node.devices.listed]]\nkind = 'nvidia.com/gpu'\nid = 'GPU-{id}'\n" for id in "abc")
    rig = make_rig(hook("epilog", "echo $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS >told") + gpus)
    rig.run("true", devices=[("nvidia.com/gpu", "GPU-c")])
    assert written(rig.work / "told") == "GPU-c 2"


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo no scratch; exit 2", "exit code 2: no scratch"), ("sleep 600", "it ran for more than 1 s")],
)
def test_a_failed_prolog_asks_for_a_drain_before_it_gives_the_task_back(make_rig, script, cause):
    rig = make_rig(hook("prolog", script, "1s") + hook("epilog", "touch tidied"))
    report = rig.end(rig.launch("touch ran"))
    unfit = rig.hear(agent.Unfit)
    assert (report.exit.cause, unfit.reason) == ("node_failure", f"the prolog of job 1 failed: {cause}")
    assert rig.heard.index(unfit) < rig.heard.index(report)
    assert [path.name for path in rig.work.iterdir()] == ["tidied"]


def test_a_failed_epilog_keeps_the_outcome_and_nothing_starts_until_a_resume(make_rig):
    rig = make_rig(hook("epilog", "echo >>epilogs; test -e mended"))
    exit, _ = rig.run("true")
    assert (exit.code, exit.cause, exit.undisturbed) == (0, "exited", True)
    rig.kill_agent()
    rig.start()
    assert rig.hear(agent.Unfit).reason == "the epilog of job 1 failed: exit code 1"
    assert rig.end(rig.launch("touch mended")).exit.cause == "node_failure"
    assert [path.read_text() for path in rig.work.iterdir()] == ["\n"]
    rig.send(agent.Drained(True), agent.Drained(False))
    assert rig.run("touch mended")[0].code == 0


def test_an_epilog_that_was_cut_off_runs_again_and_its_task_does_not(make_rig):
    rig = make_rig(hook("epilog", "test -e begun && touch again || { echo yes >begun; sleep 600; }"))
    attempt = rig.launch("echo once >>ran")
    written(rig.work / "begun")
    rig.machine.stop("agent")
    rig.start()
    assert rig.end(attempt).exit.code == 0
    assert (rig.work / "again").exists() and (rig.work / "ran").read_text() == "once\n"


def test_a_command_that_cannot_run_is_refused_at_the_start(make_rig):
    rig = make_rig("[node.prolog]\ncommand = ['/no/such']", start=False)
    assert "node.prolog.command: /no/such is not an executable file" in rig.machine.treadle("agent", code=2).stderr
