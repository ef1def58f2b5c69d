"""squeue, sacct, sinfo, scontrol and scancel, on a live cluster."""

import csv
import os
import pwd
import re
import socket
import subprocess

import pytest

from tests.live.rig import ANN, BOB, Private, as_user, until, written
from treadle.client.homes import find_manager
from treadle.protocol.address import CLUSTER_MARK, SOCKET
from treadle.slurm.install import write_commands
from treadle.traces.readers.slurm.accounting import FIELDS


def sbatch(lab, options, script="exec sleep 600", user=None):
    words = ["sbatch", "--parsable", *options.split(), "--wrap", script]
    return lab.out([*as_user(user), *words], cwd=lab.cluster.work if user else None).strip()


def await_state(lab, job, state):
    until(lambda: lab.cluster.client.job(job).state == state, f"job {job} to be {state}")


def failure(lab, command):
    result = lab.run(command)
    return result.returncode, result.stderr.strip()


def test_squeue_lists_what_runs_and_waits(lab):
    running = sbatch(lab, "-J first -N2 -n4 --gres=gpu:1 -t 90 --mem=1G")
    waiting = sbatch(lab, f"-J second -d afterok:{running}")
    array = sbatch(lab, "-H -a 0-9%2 -J averyverylongname")
    await_state(lab, running, "running")
    assert re.sub(r"0:\d\d", "0:00", lab.out("squeue")).splitlines() == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"{waiting:>18}      main   second     root PD       0:00      1 (dependency)",
        f"{array + '_[0-9%2]':>18}      main averyver     root PD       0:00      1 (held)",
        f"{running:>18}      main    first     root  R       0:00      2 n[1-2]",
    ]
    # batchspawner, Parsl, Nextflow and simple_slurm.
    assert lab.out(f"squeue -h -j {running} -o '%T %B'") == "RUNNING n1\n"
    assert lab.out(f"squeue --noheader --format='%i %t' --job {waiting},999999") == f"{waiting} PD\n"
    assert lab.out(f"squeue --noheader -o '%i %t' -t all -u root -j {array}_3") == f"{array}_3 PD\n"
    quoted = ",".join(f'"%{letter}"' for letter in "ijtDCmbR")
    (row,) = csv.DictReader(lab.out("squeue --me -t r", env={"SQUEUE_FORMAT": quoted}).splitlines())
    assert [*row.values()] == [running, "first", "R", "2", "4", "1G", "gres:gpu:1", "n[1-2]"]

    assert lab.out("squeue -hr -n averyverylongname -S -i -o %K").split() == [*"9876543210"]
    assert lab.out("squeue -h -w n2 -O name:,timelimit:.8") == "first 1:30:00\n"
    assert lab.out("squeue -hs -o %i") == f"{running}.batch\n"
    assert lab.out("squeue -h -p short") == ""
    starts = dict(line.split() for line in lab.out("squeue --start -h -o '%j %S'").splitlines())
    assert starts["averyverylongname"] == "N/A" and starts["second"] > lab.out(f"squeue -h -j {running} -o %S")


def test_an_arrays_elements_are_steered_one_by_one(lab):
    array = sbatch(lab, "-a 0-7%1 -w n1")
    await_state(lab, f"{array}_0", "running")
    lab.out(f"scancel {array}_[1-2] {array}_7 && scontrol hold {array}_4,{array}_5")
    assert lab.out("squeue -h -o '%K %t %r'").splitlines() == ["3,6%1 PD array-limit", "4-5%1 PD held", "0 R None"]
    lab.out(f"scontrol release {array} && scancel --state=PENDING {array}")
    rows = lab.out(f"sacct -o JobID,State,NodeList --parsable2 -j {array} -j 999999").splitlines()  # submitit
    assert rows[:2] == ["JobID|State|NodeList", f"{array}_0|RUNNING|n1"]
    assert rows[3:] == [f"{array}_{index}|CANCELLED|None assigned" for index in range(1, 8)]


def test_states_follow_from_how_jobs_end(lab):
    scripts = ("true", "exit 3", "kill -USR1 $$", "exec sleep 600")
    jobs = [sbatch(lab, "-J ends", script) for script in scripts]
    lab.cluster.client.change(jobs[-1], time="1s")
    own = lab.cluster.submit("true", tasks=2, name="ends").id
    for job in (*jobs, own):
        lab.cluster.client.wait(job)
    command = (
        "sacct -X --parsable2 --clusters all --noheader --format=State,ExitCode --starttime now-1hour --endtime now"
    )
    ends = ["COMPLETED|0:0", "FAILED|3:0", "FAILED|0:10", "TIMEOUT|0:0", "COMPLETED|0:0"]
    assert lab.out(f"{command} --name ends").split() == ends
    assert lab.out(f"{command} --name ends -s f,to").split() == ends[1:4]
    assert lab.out(f"sacct -XnP -o jobid -j {own} -S 00:00") == f"{own}\n"
    assert lab.out("sacct -n --name ends -S 2020-01-01 -E 2020-01-02") == ""
    assert lab.out("squeue -h -n ends -t all -S i -o %t").split() == ["CD", "F", "F", "TO", "CD"]
    assert lab.out(f"squeue -h -j {own}") == ""


def test_a_job_that_requeues_itself_never_seems_to_have_ended(lab):
    script = (
        'test -n "$SLURM_RESTART_COUNT" || { trap : TERM; scontrol requeuehold $SLURM_JOB_ID; echo $? >rc; exit 1; }'
    )
    job, seen = sbatch(lab, "-N2", script), set()

    def is_back():
        seen.update(lab.out(f"sacct -XnP -j {job} -o state").split())
        return lab.out(f"squeue -h -j {job} -O restartcnt:,reason:") == "1held\n"

    until(is_back)
    assert seen <= {"PENDING", "RUNNING"}
    assert written(lab.work / "rc") == "0"
    assert failure(lab, f"scontrol requeue {job}") == (1, f"Job is pending execution for job {job}")
    lab.out(f"scontrol release {job}")
    await_state(lab, job, "finished")
    assert lab.out(f"sacct -DXnP -j {job} -o state").split() == ["REQUEUED", "COMPLETED"]


def test_a_job_that_may_not_be_requeued_fails_with_its_node(lab):
    job = sbatch(lab, "--no-requeue -w n3")
    await_state(lab, job, "running")
    try:
        lab.out("scontrol update NodeName=n3 State=DOWN Reason='bad fan'")
        await_state(lab, job, "failed")
        assert lab.out(f"sacct -j {job} -n -X -o state,nodelist%-256").split() == ["NODE_FAIL", "n3"]
        assert lab.out("sinfo -hR -o '%E|%N'") == "bad fan|n3\n"
        assert "State=IDLE+DRAIN " in lab.out("scontrol show node n3")
    finally:
        lab.out("scontrol update node n3 state=resume")


def test_scancel_signals_the_shell(lab):
    job = sbatch(lab, "", "trap 'echo shell >got' USR1; echo yes >up; while sleep .1; do :; done")
    written(lab.work / "up")
    lab.out(f"scancel {job} --batch --signal SIGUSR1")
    assert written(lab.work / "got") == "shell"
    assert lab.out(f"squeue -h -j {job} -o %t") == "R\n"


def test_steps_are_listed_and_cancelled_one_by_one(lab):
    job = sbatch(lab, "-N2 -J steps", "srun -N1 -n1 true; srun false; srun sleep 600; exec sleep 600")
    until(lambda: lab.out(f"squeue -h -s {job}.2 -o '%j %A %N'").startswith("sleep 2 n["))
    lab.out(f"scancel {job}.2")
    expected = ["steps|RUNNING|2", "batch|RUNNING|1", "true|COMPLETED|1", "false|FAILED|2", "sleep|CANCELLED|2"]
    until(lambda: lab.out(f"sacct -nP -j {job} -o jobname,state,nnodes").split() == expected)
    assert lab.out(f"sacct -nP -j {job}.1 -o jobid,exitcode") == f"{job}.1|1:0\n"
    assert failure(lab, f"scancel {job}.2")[0] == 1


def test_users_see_and_steer_only_their_own(lab):
    job = sbatch(lab, "-H -J theirs --comment=secret -A public -q secret -o secret.out", "echo secret", user=ANN)
    ann, bob = (" ".join(as_user(user)) for user in (ANN, BOB))
    listings = (f"scontrol show job {job}", f"squeue -j {job} -o %all", f"sacct -P -j {job} -o all")
    for listing in listings:
        assert "secret" in lab.out(f"{ann} {listing}")
        assert "theirs" in (seen := lab.out(f"{bob} {listing}"))
        assert "public" in seen  # as `treadle usage` shows everyone's projects
        assert "secret" not in seen
        assert str(lab.cluster.work) not in seen
    assert lab.out(f"{bob} squeue -h -q secret; {bob} sacct -n; {bob} scancel -n theirs") == ""
    denied = f"scancel: error: Kill job error on job id {job}: Access/permission denied"
    assert failure(lab, f"{bob} scancel {job}") == (210, denied)
    assert failure(lab, f"{bob} scontrol release {job}")[0] == 1
    lab.out(f"{ann} scancel --me")
    await_state(lab, job, "killed")


def test_a_home_that_sudo_has_left_behind_is_no_obstacle(lab, monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_HOME", str(lab.cluster.head.home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    tmp_path.chmod(0o700)
    os.seteuid(pwd.getpwnam(ANN).pw_uid)
    try:
        address, _ = find_manager()
    finally:
        os.seteuid(0)
    assert address.urls[0] == str(lab.cluster.head.home / SOCKET)


def test_scontrol_shows_and_updates_a_job(lab):
    job = sbatch(lab, "-H -p short -t 5 -o out-%j", user=ANN)
    ann = " ".join(as_user(ANN))
    lab.out(f"{ann} scontrol update job {job} TimeLimit=+2 Nice=5")
    shown = dict(pair.split("=", 1) for pair in lab.out(f"scontrol -o show jobid={job}").split())
    assert (shown["TimeLimit"], shown["Priority"], shown["JobState"]) == ("00:07:00", "-5", "PENDING")
    assert shown["Command"] == "(null)"
    assert shown["StdOut"] == shown["StdErr"] == f"{lab.cluster.work}/out-{job}"
    for change in ("TimeLimit=11", "Partition=main", "Partition=none", "NumNodes=2", "TimeLimit=x"):
        assert failure(lab, f"{ann} scontrol update JobId={job} {change}")[0] == 1


def test_sinfo(lab):
    await_state(lab, sbatch(lab, "-w n2 -c3 --gres=gpu:2"), "running")
    assert lab.out("sinfo").splitlines() == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "main*        up   infinite      1    mix n2",
        "main*        up   infinite      2   idle n[1,3]",
        "short        up      10:00      1    mix n2",
        "short        up      10:00      1   idle n3",
    ]
    assert lab.out("sinfo -o %P") == "PARTITION\nmain*\nshort\n"
    assert lab.out("sinfo -h -o '%D %C %F'") == "3 3/21/0/24 1/2/0/3\n"
    assert lab.out("sinfo -hN -p short -O nodelist:3,features:4,gresused:").splitlines() == [
        *("n2 ib  gpu:a100:2(IDX:0-1)", "n3 old gpu:v100:0(IDX:N/A)")
    ]
    assert lab.out("sinfo -h -t idle -n n1 -o '%R %D %t'") == "main 1 idle\nshort 0 n/a\n"
    assert "MaxTime=00:10:00 " in lab.out("scontrol show partition short")


def test_replay_reads_what_sacct_and_scontrol_print(lab):
    jobs = [sbatch(lab, f"-J trip|{index} {options}", "sleep 1") for index, options in enumerate(("-N2 -G2", "-a 0-1"))]
    for job in jobs:
        lab.cluster.client.wait(job)
    lab.out(f"TZ=UTC sacct -a -X -P -D --noconvert -S 2024-03-01 -o {FIELDS} -j {','.join(jobs)} > jobs.txt")
    lab.out("scontrol show nodes > nodes.txt")
    summary = lab.cluster.head.json("replay", lab.work / "jobs.txt", "--nodes", lab.work / "nodes.txt")
    assert (summary["overall"]["states"]["finished"], summary["containers"], summary["nodes"]) == (3, 4, 3)
    assert summary["cluster"]["gpu"] == 12_000
    assert not summary["warnings"]


@pytest.mark.parametrize(
    ("command", "exit_code", "text"),
    [
        ("squeue -j 999999", 1, "slurm_load_jobs error: Invalid job id specified"),
        ("squeue -h -j 999999,999998", 0, ""),
        ("squeue --json", 1, "squeue: unrecognized option '--json'"),
        ("squeue -t bogus", 1, "squeue: error: Invalid job state specified: bogus"),
        ("squeue -O bogus", 1, "squeue: error: Invalid job format specification: bogus"),
        ("sacct -o bogus", 1, 'sacct: error: Invalid field requested: "bogus"'),
        ("sacct -S 2026-13-01", 1, "sacct: error: Invalid time specification"),
        ("sacct -M other", 1, "sacct: error: No cluster 'other' known"),
        ("scancel 999999", 0, ""),
        ("scancel", 1, "scancel: error: No job identification provided"),
        ("scancel -u ''", 1, "scancel: error: --user is empty"),
        ("scancel -s TERM 999999", 1, "scancel: error: Kill job error on job id 999999: Invalid job id specified"),
        ("scontrol requeue 999999", 1, "Invalid job id specified for job 999999"),
        ("scontrol suspend 1", 1, "invalid keyword: suspend"),
        ("sacctmgr add account x", 1, "sacctmgr: error: 'add' is not supported"),
    ],
)
def test_errors(lab, command, exit_code, text):
    result = lab.run(command)
    assert (result.returncode, result.stdout) == (exit_code, "")
    assert result.stderr.startswith(text) if text else not result.stderr


def test_what_tools_probe(lab):
    assert lab.out("scontrol show hostnames 'n[01-02],x'; scontrol show hostlist n1,n2") == "n01\nn02\nx\nn[1-2]\n"
    assert re.search(r"^MaxArraySize += \d+\nMinJobAge += 300 sec$", lab.out("scontrol show config"), re.MULTILINE)
    accounts = "sacctmgr -n -s list user root format=account%256 && sshare -U --format Account%256 --noheader"
    assert lab.out(accounts) == ""


def test_accounts_are_projects(lab):
    head = lab.cluster.head
    settings = (head.home / "treadle.toml").read_text()
    head.configure(
        f'{settings}[projects.vision]\nmembers = ["root", "{ANN}"]\ngpu_hours = 0\n[projects.speech]\nmembers = []'
    )
    try:
        lab.out("scontrol reconfigure")
        waiting = sbatch(lab, "--gres=gpu:1 -A Vision")
        assert lab.out("squeue -h -A vision -o '%i %a %r'") == f"{waiting} vision account-over-budget\n"
        assert lab.out(f"squeue -h -A speech; sacct -nXP -A vision -j {waiting} -o Account") == "vision\n"
        assert lab.out("sbatch -QW -o out --wrap 'echo $SLURM_JOB_ACCOUNT' >/dev/null; cat out") == "vision\n"
        assert "root is not a member of the project speech" in failure(lab, "sbatch -A speech --wrap true")[1]
        assert lab.out("sacctmgr -nP show assoc format=account,user,grptresmins").splitlines() == [
            *("vision||gres/gpu=0", f"vision|{ANN}|", "vision|root|", "speech||")
        ]
        assert lab.out("sacctmgr -nP show account; sacctmgr -nP show user root").split() == [
            *("speech|speech|speech", "vision|vision|vision", "root|vision|")
        ]
        assert "not a member" in failure(lab, f"scontrol update JobId={waiting} Account=speech")[1]
        assert lab.out("sshare -nP -A vision -o Account,User,RawUsage") == "vision||0\nvision|root|\n"
        snakemakes = "sacctmgr -n -s list user root format=account%256 && sshare -U --format Account%256 --noheader"
        assert lab.out(snakemakes).split() == ["vision", "vision"]
        head.configure(f"{settings}[projects.vision]\ngpu_hours = 0\n[projects.speech]")
        lab.out("scontrol reconfigure")
        moved = sbatch(lab, "--gres=gpu:1 -A vision -o moved", "echo $SLURM_JOB_ACCOUNT")
        lab.out(f"scontrol update JobId={moved} Account=speech")
        await_state(lab, moved, "finished")
        assert lab.out(f"cat moved; sacct -nXP -j {moved} -o Account").split() == ["speech", "speech"]
    finally:
        head.configure(settings)
        lab.out("scontrol reconfigure")


def test_an_outage_is_worded_as_batchspawner_needs_and_soon(tmp_path):
    write_commands(tmp_path)
    with socket.socket(socket.AF_UNIX) as frozen:
        asking = []
        for name in ("gone", "frozen"):
            (tmp_path / name).mkdir()
            (tmp_path / name / CLUSTER_MARK).touch()
            if name == "frozen":
                frozen.bind(str(tmp_path / name / SOCKET))
                frozen.listen()
            env = {"TREADLE_HOME": str(tmp_path / name), "XDG_CONFIG_HOME": str(tmp_path)}
            asking.append(subprocess.Popen([tmp_path / "squeue", "-h", "-j", "1"], env=env, text=True, stderr=-1))
        gone, timed_out = (process.communicate(timeout=30)[1] for process in asking)
    assert gone.startswith("slurm_load_jobs error: Unable to contact slurm controller")
    assert timed_out.startswith("slurm_load_jobs error: Socket timed out on send/recv")
    assert [process.returncode for process in asking] == [1, 1]


def test_they_work_on_a_private_manager(tmp_path):
    machine = Private(tmp_path / "home", tmp_path)
    try:
        machine.treadle("slurm", "enable", "bin")
        script = (
            "PATH=$PWD/bin:$PATH; sbatch -H --wrap true; squeue -ho '%i %t'; scancel 1; sacct -nPo state; sinfo -ho %P"
        )
        output = subprocess.check_output(["sh", "-ec", script], env=machine.env, cwd=tmp_path, text=True)
        assert output.splitlines() == ["Submitted batch job 1", "1 PD", "CANCELLED", "default*"]
    finally:
        machine.close()
