"""Slurm's clients, unmodified, on Treadle. With TREADLE_TEST_REAL_SLURM=1 the same tests run on the real Slurm.

The programs that use the clients are in `clients`, and run in .venv-slurm. Each piece of work tells its host and
its job, which the cluster's own record must confirm.
"""

import json
import os
import re
from pathlib import Path

import pytest

from tests.live.rig import until, written

CLIENTS = Path(__file__).parent / "clients"
VENV = Path(__file__).parents[3] / ".venv-slurm"
LONGEST_S = 280
ON_REAL_SLURM = bool(os.environ.get("TREADLE_TEST_REAL_SLURM"))
ENDS = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"}


class User:
    """Someone on the login host, with the clients on their PATH and an empty home to work in."""

    def __init__(self, lab, home):
        self.lab, self.home = lab, home
        self.env = {
            "PATH": f"{VENV}/bin:{lab.env['PATH']}",
            "PYTHONPATH": str(CLIENTS),
            "HOME": str(home),
            "USER": "root",
            "OMP_NUM_THREADS": "1",
        }

    def run(self, command, **options):
        return self.lab.run(command, cwd=self.home, env=self.env, timeout_s=LONGEST_S, **options)

    def out(self, command, **options):
        result = self.run(command, **options)
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}\n{self.logs()}"
        return result.stdout

    def use(self, client, case=""):
        self.out(f"python -m use_{client} {case}")
        return self.read("report")

    def read(self, name):
        return json.loads((self.home / f"{name}.json").read_text())

    def logs(self):
        files = [file for file in self.home.rglob("*") if file.suffix in (".out", ".err", ".log")]
        return "\n".join(f"== {file}\n{file.read_text()[-2000:]}" for file in files)

    def record(self, job, field):
        return self.out(f"sacct -j {job} -XnP -o {field}").strip()

    def end_of(self, job):
        return until(lambda: (state := self.record(job, "State").partition(" ")[0]) in ENDS and state, f"job {job}")

    def batch(self, words):
        """Runs a job, which must succeed."""
        self.out(f"sbatch --wait {words}")

    def hosts_of(self, *places):
        """The hosts of these pieces of work, each of which must have been one of its job's nodes."""
        for place in places:
            rows = self.out(f"sacct -j {place['job']} -XDnP -o JobIdRaw,NodeList").splitlines()
            nodes = ",".join(row.partition("|")[2] for row in rows if row.startswith(f"{place['job']}|"))
            assert place["host"] in self.out(f"scontrol show hostnames '{nodes}'").split(), place
        return [place["host"] for place in places]


@pytest.fixture
def user(request, needs, tmp_path):
    needs((VENV / "installed").exists(), "the clients that `make test-slurm` installs")
    lab = request.getfixturevalue("real_slurm" if ON_REAL_SLURM else "lab")
    yield User(lab, tmp_path)
    lab.out("scancel --me")
    until(lambda: not lab.out("squeue -h"), "an empty queue")


def in_steps(places):
    return all(place["step"] is not None for place in places)


def test_submitit_gets_a_result_and_an_exception(user):
    seen = user.use("submitit", "plain")
    result = seen["result"]
    assert (seen["cluster"], seen["states"]) == ("slurm", ["COMPLETED", "FAILED"])
    assert user.hosts_of(result) != ["n1"]
    assert (result["square"], result["id"], result["gpus"]) == (9, result["job"], "0,1")
    assert seen["log"].count("task 0 squares 3\n") == 1
    assert "ValueError: a negative number" in seen["error"]


def test_submitit_maps_over_an_array(user):
    seen = user.use("submitit", "array")
    results, array = seen["results"], seen["ids"][0].partition("_")[0]
    assert seen["states"] == ["COMPLETED"] * 4
    assert [(each["id"], each["square"]) for each in results] == [(f"{array}_{n}", n**2) for n in range(4)]
    assert len({each["job"] for each in results}) == len(user.hosts_of(*results)) == 4


def test_submitit_runs_several_tasks_on_several_nodes(user):
    seen = user.use("submitit", "tasks")
    results = seen["results"]
    first, second = results[0]["hosts"]
    assert seen["state"] == "COMPLETED"
    assert user.hosts_of(*results) == [first, first, second, second]
    assert [each["ranks"] for each in results] == [[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1]]
    assert {(each["tasks"], each["gpus"]) for each in results} == {(4, "0,1")}
    assert [re.findall("task (.) squares", log) for log in seen["logs"]] == [["0"], ["1"], ["2"], ["3"]]


def test_submitit_cancels_elements_one_by_one(user):
    seen = user.use("submitit", "cancel")
    never_started = "PENDING" if ON_REAL_SLURM else "CANCELLED"  # Slurm's sacct never says that it ended
    assert seen["states"] == [["RUNNING", "PENDING", "PENDING"], ["CANCELLED", never_started, "CANCELLED"]]
    assert seen["started"] == [True, False, True]


@pytest.mark.parametrize(("case", "cause"), [("time_limit", "timed-out"), ("preemption_signals", "preempted")])
def test_submitit_checkpoints_and_comes_back_under_its_id(user, case, cause):
    seen = user.use("submitit", case)
    assert seen["state"] == "COMPLETED"
    assert [(run["id"], run["restarts"]) for run in seen["runs"]] == [(seen["id"], None), (seen["id"], "1")]
    assert user.hosts_of(*seen["runs"])
    assert seen["log"].count(f"this job is {cause}") == 1


@pytest.mark.skipif(ON_REAL_SLURM, reason="uses Treadle's own command")
def test_submitit_comes_back_once_when_treadle_evicts_it(user):
    """Both Treadle and the job itself ask for the requeue."""
    head = user.lab.cluster.head
    with user.lab.popen("python -m use_submitit eviction", cwd=user.home, env=user.env) as client:
        try:
            node = written(user.home / "host")
            head.treadle("drain", "--evict", node)
            try:
                assert client.wait(LONGEST_S) == 0, client.stderr.read()
            finally:
                head.treadle("resume", node)
        finally:
            client.kill()
    seen = user.read("report")
    first, second = user.hosts_of(*seen["runs"])
    assert (seen["state"], [run["restarts"] for run in seen["runs"]]) == ("COMPLETED", [None, "1"])
    assert first == node != second
    assert seen["log"].count("this job is preempted") == 1


def test_hydra_launches_a_sweep(user):
    launcher = "hydra/launcher=submitit_slurm hydra.launcher.gpus_per_node=1 hydra.launcher.mem_gb=1"
    user.out(f"python {CLIENTS}/use_hydra.py --multirun {launcher} +rate=1,2,3")
    runs = [user.read(f"rate-{rate}") for rate in (1, 2, 3)]
    array = runs[0]["id"].partition("_")[0]
    assert [run["id"] for run in runs] == [f"{array}_{index}" for index in range(3)]
    assert len(set(zip(user.hosts_of(*runs), (run["job"] for run in runs), strict=True))) == 3
    assert all(run["gpus"].isdecimal() for run in runs)
    assert [user.end_of(run["id"]) for run in runs] == ["COMPLETED"] * 3


def test_dask_scales_a_cluster_up_and_down(user):
    seen = user.use("dask", "cluster")
    assert seen["total"] == 285
    assert len(set(user.hosts_of(*seen["workers"]))) == 2
    assert sorted(worker["job"] for worker in seen["workers"]) == sorted(seen["jobs"])
    for job in seen["jobs"]:
        assert user.end_of(job) in ("CANCELLED", "COMPLETED")  # it tells each worker to close, and cancels it too
        assert "Registered to" in (user.home / f"logs/dask-worker-{job}.err").read_text()


def test_dask_makes_a_cluster_of_one_step(user):
    user.run("sbatch --wait -N2 --ntasks-per-node=2 --wrap 'srun python -m use_dask runner'")
    assert (user.home / "report.json").exists(), user.logs()
    seen = user.read("report")
    client, *workers = user.hosts_of(seen["client"], *seen["workers"])
    assert seen["total"] == 285
    assert workers[0] == workers[1] != client


SNAKEMAKE = (
    f"snakemake --snakefile {CLIENTS}/Snakefile --executor slurm --jobs 4 --cores 8 --scheduler greedy "
    "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
)


def test_snakemake_runs_a_workflow(user):
    user.out(f"{SNAKEMAKE} all")
    *parts, join = map(json.loads, (user.home / "joined.txt").read_text().splitlines())
    ranks = [*map(json.loads, (user.home / "mpi.txt").read_text().splitlines())]
    assert user.hosts_of(*parts, join)[2] == "n3"
    assert len(set(user.hosts_of(*ranks))) == 2
    assert in_steps([*parts, join, *ranks])
    assert join["gpus"] == "0"
    assert [user.end_of(job) for job in {each["job"] for each in (*parts, join, *ranks)}] == ["COMPLETED"] * 4


def test_snakemake_learns_that_a_job_failed(user):
    result = user.run(f"{SNAKEMAKE} broken")
    place = user.read("broken")
    assert result.returncode == 1
    assert user.hosts_of(place)
    assert re.search(f"SLURM-job '{place['job']}' failed, SLURM status is: 'FAILED'", result.stderr), result.stderr


def test_parsl_runs_a_block_of_two_nodes(user):
    seen = user.use("parsl")
    assert (seen["asks"], seen["states"]) == ("sacct", ["RUNNING", "PENDING", "COMPLETED"])
    assert len(set(user.hosts_of(*seen["results"]))) == 2
    assert [(each["number"], each["job"]) for each in seen["results"]] == [(0, seen["block"]), (1, seen["block"])]
    assert user.end_of(seen["block"]) == "CANCELLED"


def test_simple_slurm_submits_lists_and_cancels(user):
    seen = user.use("simple_slurm")
    first, second = seen["first"], seen["second"]
    columns = ("NAME", "ST", "NODES", "CPUS", "MIN_MEMORY", "TRES_PER_NODE", "NODELIST(REASON)")
    assert [first[name] for name in columns] == ["first", "R", "1", "2", "1G", "gres:gpu:1", "n2"]
    assert (second["NAME"], second["ST"], second["TIME"]) == ("second", "PD", "0:00")
    assert user.hosts_of(user.read("first")) == ["n2"]
    assert [user.end_of(job["JOBID"]) for job in (first, second)] == ["CANCELLED"] * 2
    assert user.hosts_of(*(user.read(f"array-{index}") for index in (3, 4, 5)))
    assert len(set(user.hosts_of(user.read("step-0"), user.read("step-1")))) == 2


def test_batchspawner_starts_reaches_and_stops_a_server(user):
    seen = user.use("batchspawner")
    page = seen["page"]
    assert (seen["answers"], seen["polls"]) == (["PENDING n/a", "RUNNING n3"], [None, 1])
    assert user.hosts_of(page) == ["n3"]
    assert (page["job"], page["gpus"], page["token"], page["leaked"]) == (seen["job"], "0", "the-token", False)
    assert user.end_of(seen["job"]) == "CANCELLED"
    assert (user.home / f"jupyterhub_slurmspawner_{seen['job']}.log").exists()


def test_lightning_finds_its_ranks(user):
    user.batch("-N2 --ntasks-per-node=2 --gres=gpu:2 --wrap 'srun python -m use_lightning describe 2 2'")
    ranks = [user.read(f"rank-{rank}") for rank in range(4)]
    first, _, second, _ = hosts = user.hosts_of(*ranks)
    assert hosts == [first, first, second, second] != [first] * 4
    assert [each["ranks"] for each in ranks] == [[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1]]
    assert [(each["meeting"], each["gpus"]) for each in ranks] == [
        ([first, 15000 + int(ranks[0]["job"]), 4], "0,1")
    ] * 4


def test_lightning_starts_its_own_processes_where_no_tasks_were_asked_for(user):
    user.batch("--gres=gpu:2 --wrap 'python -m use_lightning describe 2 1'")
    assert user.hosts_of(user.read("alone"))


def test_lightning_requeues_its_job(user):
    job = user.out("sbatch --parsable -N2 --ntasks-per-node=1 -a 7 --wrap 'srun python -m use_lightning train'").strip()
    until(lambda: len([*user.home.glob("training-*.json")]) == 2, "both ranks")
    user.out(f"scancel --signal=USR1 {job}_7")
    assert user.end_of(job) == "COMPLETED", user.logs()
    resumed = [user.read(f"resumed-{rank}") for rank in (0, 1)]
    assert [(each["job"], each["restarts"]) for each in resumed] == [(job, "1")] * 2
    assert len(set(user.hosts_of(*resumed))) == 2
    assert (user.home / "checkpoint-1").exists()


@pytest.fixture
def ray_user(user):
    """With its statistics off Ray still reports that they are, and without this file it asks which cloud it is in."""
    (user.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    user.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "nowhere:"}
    user.env["RAY_TMPDIR"] = str(user.lab.folder)  # short enough for its sockets
    user.out("ray get-auth-token --generate && ip link add name hub up type bridge")
    yield user
    user.out("ip link delete hub")


def run_ray(user, script, nodes):
    """Returns the job, once its driver has had a task run on each node."""
    job = user.out(f"sbatch --parsable {CLIENTS / script}").strip()
    user.out(f"until [ -e report.json ]; do squeue -hj {job} | grep -q . || test -e report.json || exit; sleep 2; done")
    seen = user.read("report")
    driver, *hosts = user.hosts_of(seen["driver"], *seen["tasks"])
    assert (len(set(hosts)), min(hosts)) == (nodes, driver)
    assert in_steps(seen["tasks"])
    assert [(task["job"], task["gpus"]) for task in seen["tasks"]] == [(job, "0")] * nodes
    assert seen["resources"]["CPU"] == seen["resources"]["GPU"] == nodes
    return job


def test_ray_has_a_step_for_its_head_and_for_each_worker(ray_user):
    assert ray_user.end_of(run_ray(ray_user, "ray_steps.sh", 3)) == "COMPLETED"


def test_ray_runs_symmetrically(ray_user):
    """The job's end is not awaited, since Ray's worker looks for its stopped head for a minute."""
    ray_user.env["RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT"] = str(LONGEST_S)
    run_ray(ray_user, "ray_symmetric.sh", 2)


class Nextflow:
    """The command lines that Nextflow's executor types, and its reading of their answers."""

    WRAPPER = """\
#!/bin/bash
#SBATCH -J nf-{name}
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
{directives}
cd "{folder}/${{SLURM_ARRAY_TASK_ID:-.}}"
trap 'echo $? > .exitcode' EXIT
trap 'echo USR2 > .signal; exit 140' USR2
trap 'echo TERM > .signal; exit 143' TERM INT
python -m witness > place.json
({command}) &
wait $!
"""
    MEANINGS = (
        dict.fromkeys(("PD", "CF"), "pending")
        | dict.fromkeys(("R", "CG"), "running")
        | dict.fromkeys(("CA", "F", "TO", "NF", "PR", "BF"), "error")
        | {"CD": "done", "S": "held", "ST": "held"}
    )

    def __init__(self, user):
        self.user = user

    def submit(self, name, command, *directives, on_input=False):
        (folder := self.user.home / name).mkdir(exist_ok=True)
        lines = "\n".join(f"#SBATCH {each}" for each in (f"-o {folder}/.command.log", *directives))
        script = self.WRAPPER.format(name=name, directives=lines, folder=folder, command=command)
        (folder / ".command.run").write_text(script)
        answer = self.user.out(f"cd {name}; sbatch {'<' * on_input}.command.run")
        return re.fullmatch(r"(?:Submitted batch job )?(\d+)", answer.strip())[1]

    def statuses(self, filters="-u root"):
        rows = self.user.out(f"squeue --noheader -o '%i %t' -t all {filters}").splitlines()
        return {job: self.MEANINGS[code] for job, code in (re.split(r"\s+", row) for row in rows)}

    def sees(self, statuses):
        until(lambda: statuses.items() <= self.statuses().items(), statuses)

    def file(self, task, name):
        return written(self.user.home / task / name)


def test_nextflow_follows_its_tasks_to_their_ends(user):
    flow = Nextflow(user)
    good = flow.submit("good", "echo said", "-c 2", "-t 00:10:00", "--mem 4096M", "-p short", "-A lab")
    bad = flow.submit("bad", "exit 3", "--mem-per-cpu 100M", on_input=True)
    long = flow.submit("long", "sleep 600", "--nodelist n1", "--exclusive")
    flow.file("long", "place.json")
    behind = flow.submit("behind", "true", "--nodelist n1")
    flow.sees({good: "done", bad: "error", long: "running", behind: "pending"})
    assert {good, bad} & flow.statuses("-p short -u root").keys() == {good}
    user.out(f"scancel {behind} {long}")
    flow.sees({long: "error", behind: "error"})
    assert [flow.file(task, ".exitcode") for task in ("good", "bad", "long")] == ["0", "3", "143"]
    assert flow.file("good", ".command.log") == "said"
    assert user.hosts_of(user.read("good/place")) != ["n1"]


def test_nextflow_follows_an_array(user):
    flow = Nextflow(user)
    for index in range(3):
        (user.home / f"array/{index}").mkdir(parents=True)
    array = flow.submit("array", "exit $SLURM_ARRAY_TASK_ID", "--array 0-2", "-o /dev/null")
    flow.sees({f"{array}_0": "done", f"{array}_1": "error", f"{array}_2": "error"})
    assert [flow.file(f"array/{index}", ".exitcode") for index in range(3)] == ["0", "1", "2"]
    assert user.hosts_of(*(user.read(f"array/{index}/place") for index in range(3)))


def test_nextflows_wrapper_is_warned_of_the_time_limit(user):
    flow = Nextflow(user)
    job = flow.submit("slow", "sleep 600", "-t 00:01:00")
    assert (flow.file("slow", ".signal"), flow.file("slow", ".exitcode")) == ("USR2", "140")
    flow.sees({job: "error"})
