"""A job's record: what it ran and used, who may see that, and submitting it again."""

import shlex
import sys

import msgspec
import pytest

from tests.live.rig import ANN, BOB, until
from treadle import InputError, Refused
from treadle.client.submission import submit_request
from treadle.manager.consumption import suggestions
from treadle.manager.job import ManagedJob
from treadle.manager.records import Tally
from treadle.model.consumption import Consumption, UsedOf
from treadle.model.facts import JobFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.resources import Resources
from treadle.protocol.job_report import Resubmit

HOLD_100_MIB = (sys.executable, "-c", "import time; held = b'x' * 100 * 2**20; time.sleep(2.6)")
SCRIPT = '#!/bin/sh\n#TREADLE --cpus 4 --time 8h\necho "$* $KEPT $SEED $(umask) $PWD"\n'


def test_it_shows_what_ran_and_suggests_what_resubmit_then_asks(private, tmp_path):
    (tmp_path / "job.sh").write_text(SCRIPT + shlex.join(HOLD_100_MIB))
    words = ("submit", "--memory", "6G", "-o", "%j.out", "--env", "SEED=1", "job.sh", "a b")
    job = private.treadle(*words, env={"KEPT": "swordfish"}).stdout.strip()
    client = private.client
    client.wait(job)
    (tmp_path / "job.sh").unlink()

    report = client.show(job)
    assert (report.command, report.folder) == (("job.sh", "a b"), str(tmp_path))
    assert report.options == ("--cpus", "4", "--memory", "6G", "--time", "8h", "--output", "%j.out")
    assert report.stdout == report.runs[0].stderr == f"{tmp_path}/{job}.out"
    assert 100 <= report.used.memory_mib.used < 150 and report.used.memory_mib.granted == 6144
    shown = private.treadle("show", job).stdout
    assert "job.sh 'a b'" in shown and "#TREADLE --cpus 4" in shown and "succeeded" in shown
    assert "swordfish" not in shown + private.treadle("show", "--json", job).stdout
    assert private.treadle("show", "--script", job).stdout.startswith(SCRIPT)

    advice = shown.partition("To try: treadle ")[2].splitlines()[0].split()
    assert advice == ["resubmit", job, "--memory", "256M", "--cpus", "1", "--time", "10m"]
    again = client.wait(private.treadle(*advice, "--env", "SEED=2", "--", "--more").stdout.strip())
    assert (again.state, again.size.memory_mib, again.size.cpu_milli) == ("finished", 256, 1000)
    assert client.logs(again) == client.logs(job).replace("a b swordfish 1", "a b --more swordfish 2")
    assert client.show(again).suggestions == []


def test_every_option_that_is_shown_can_be_typed_again(private):
    options = (
        "--array 1-3,7 --max-running 2 --cpus 0.5 --memory 1536M --device nec.com/ve=1 --gpus 0.25 --spread "
        "--where 'gpu.memory >= 20G' --tag a --tag b --max-per-node 2 --name x --queue long --priority -2 "
        "--time 12min30s --retries 2 --hold --signal USR1@30 --grace 1.5s --requeue --notify none "
        "--output o%t --error e%t --port"
    )
    job = private.treadle("submit", *shlex.split(options), "true").stdout.strip()
    assert shlex.join(private.client.show(job).options) == options
    again = private.client.resubmit(job, hold=True, tasks=2, gpus=1, port=False, where=[])
    changes = {"--array 1-3,7": "--tasks 2", "0.25": "1", " --port": "", "--where 'gpu.memory >= 20G' ": ""}
    for old, new in changes.items():
        options = options.replace(old, new)
    assert shlex.join(private.client.show(again).options) == options


def test_failures_come_first_and_a_limit_that_was_reached_is_doubled(private):
    client = private.client
    job = client.submit("[ $TREADLE_TASK != 4 ] || sleep 60", tasks=6, cpus=0.5, memory="2G", time=2)
    client.wait(job)
    report = client.show(job, limit=1)
    assert ([(run.task, run.cause) for run in report.runs], report.more_runs) == ([(4, "timeout")], 5)
    assert list(map(str, report.suggestions)) == ["--time 1m"]
    assert "has no script" in private.treadle("show", "--script", job.id, code=1).stderr


def test_a_step_has_its_own_use(private):
    job = private.client.submit("sleep 600", memory="1G")
    until(lambda: private.client.runs(job))
    private.treadle("exec", job.id, "--", *HOLD_100_MIB)
    (step,) = private.client.show(job).runs[0].steps
    assert 100 <= step.usage.peak_memory_mib < 150 and step.usage.cpu_ms > 0
    assert until(lambda: private.client.show(job).used.memory_mib).used > 0


def test_a_bad_change_submits_nothing(private):
    client = private.client
    job = client.submit("true", hold=True)
    for patch in ({"attached": True}, {"memory_mib": "much"}, {"program.env": 3}, {"devices_milli": [1]}):
        with pytest.raises(InputError):
            client.connection.call(Resubmit(job.id, patch=patch))
    with pytest.raises(Refused):
        client.resubmit(job, gpus=99)
    assert client.jobs()[0].id == job.id
    assert client.wait(client.resubmit(job)).state == "finished"
    assert len({client.connection.call(Resubmit(job.id, "once")).id for _ in range(2)}) == 1


def test_others_see_nothing_and_only_the_owner_submits_it_again(make_cluster, as_root):
    cluster = make_cluster()
    cluster.add_node("a")
    ann, bob, admin = cluster.remote_client(ANN), cluster.remote_client(BOB), cluster.client
    job = ann.submit("echo hunter2", hold=True)
    assert "hunter2" in admin.show(job).command[-1]
    for attempt in (bob.show, bob.resubmit):
        with pytest.raises(Refused, match=f"belongs to {ANN}"):
            attempt(job)
    with pytest.raises(Refused, match=f"only {ANN} may"):
        admin.resubmit(job)
    assert ann.resubmit(job, env={"KEY": "swordfish"}, hold=True).user == ANN
    audit = cluster.head.treadle("audit").stdout
    assert "resubmit" in audit and "swordfish" not in audit


def test_fewer_cpus_are_suggested_with_the_memory_that_they_would_no_longer_bring():
    spec = JobSpec("1", ((Tasks(1, Resources(1024, 8000), proportional=("memory",)),),))
    asked = msgspec.json.encode(submit_request("true", cpus=8)).decode()
    job = ManagedJob(JobFact("1", spec, "root.default", 0, 0, "finished"), Tally({}), asked)
    used = Consumption(UsedOf(20 * 1024, 32 * 1024), UsedOf(700, 8000))
    assert list(map(str, suggestions([job], used, succeeded=True))) == ["--cpus 1", "--memory 25G"]


@pytest.mark.parametrize(("peak_mib", "expected"), [(200, []), (295, ["--memory 512M"])])
def test_more_memory_is_suggested_where_nothing_stopped_a_task_from_taking_it(peak_mib, expected):
    spec = JobSpec("1", ((Tasks(1, Resources(200, 1000)),),))
    asked = msgspec.json.encode(submit_request("true", memory="200M")).decode()
    job = ManagedJob(JobFact("1", spec, "root.default", 0, 0, "finished"), Tally({}), asked)
    assert list(map(str, suggestions([job], Consumption(UsedOf(peak_mib, 200)), succeeded=True))) == expected
