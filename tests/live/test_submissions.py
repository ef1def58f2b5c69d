"""What a submission may hold, what it inherits, and what other users see of it."""

import shlex
import sys
import tracemalloc

import msgspec
import pytest
from msgspec.structs import replace

from tests.live.rig import TREADLE
from treadle import InputError, Refused
from treadle.client.submission import inherited_variables, submit_request
from treadle.manager.job import ManagedJob
from treadle.manager.records import Tally
from treadle.model.facts import JobFact
from treadle.model.job import JobSpec
from treadle.protocol.client import Submit
from treadle.protocol.program import Program, provenance

KIB = 2**10


def variables(text):
    return dict(line.partition("=")[::2] for line in text.splitlines())


def test_a_job_submitted_inside_another_is_told_nothing_of_that_one(private):
    inner = f"MINE=1 {shlex.join(TREADLE)} run --cpus 0.5 --memory 100M --env WORLD_SIZE env >inner"
    request = submit_request(
        f"env >outer; {inner}", gang=True, gpus=1, cpus=1, env=private.env | {"PYTHON": sys.executable}
    )
    outer = private.client.connection.submit(replace(request, slurm=True))  # as release 0.1.0 stored some
    assert private.client.wait(outer).state == "finished", private.client.logs(outer)
    outside, inside = (variables((private.work / name).read_text()) for name in ("outer", "inner"))
    for name in ("RANK", "MASTER_PORT", "SLURM_JOB_ID", "SLURMD_NODENAME", "PET_NNODES", "TREADLE_NODES", "GPUS"):
        assert outside[name]
        assert not inside.get(name)
    assert (inside["MINE"], inside["WORLD_SIZE"]) == ("1", "1")


@pytest.mark.parametrize(
    ("env", "kept"),
    [
        (
            {"RANK": "1", "MASTER_PORT": "2", "SLURM_ACCOUNT": "a", "TREADLE_MANAGER": "t"},
            "RANK MASTER_PORT SLURM_ACCOUNT",
        ),
        (
            {"SLURM_JOB_ID": "71", "SLURM_CONF": "c", "TMPDIR": "/s/job.71", "TMP": "/s/171", "PMI_RANK": "0"},
            "SLURM_CONF TMP",
        ),
        (
            {"SLURM_JOB_ID": "71", "CUDA_VISIBLE_DEVICES": "2", "LOCAL_RANK": "0", "OMP_NUM_THREADS": "2"},
            "OMP_NUM_THREADS",
        ),
        ({"THREADS": "4", "CHANGED": "2", **provenance({"THREADS": "4", "CHANGED": "1"})}, "CHANGED"),
    ],
)
def test_only_what_was_set_for_a_task_is_left_behind(monkeypatch, env, kept):
    monkeypatch.setattr("os.environ", env)
    assert [*inherited_variables()] == kept.split()


def test_variables_before_a_command_are_set_as_a_shell_would(private, tmp_path):
    assert private.treadle("run", "--", "KEY=a b", "printenv", "KEY").stdout == "a b\n"
    (tmp_path / "train.sh").write_text("#TREADLE --env KEY=lost\necho $KEY\n")
    job = private.client.wait(private.treadle("submit", "--", "KEY=x", "train.sh").stdout.strip())
    assert (job.name, private.client.logs(job)) == ("train.sh", "x\n")


@pytest.mark.parametrize("word", ["KEY=hunter2 python train.py", "python train.py --key hunter2"])
def test_a_command_quoted_as_one_word_is_refused(private, word):
    assert "do not quote a whole command" in private.treadle("submit", word, code=2).stderr


@pytest.mark.parametrize(
    "word", ["curl -u a:hunter2", "get --from=https://host/hunter2", "/hunter2/absent", "x\nhunter2", "--key=hunter2"]
)
def test_nothing_of_a_command_but_a_plain_name_reaches_the_list_of_jobs_or_history(private, word):
    job = private.client.wait(private.client.submit([word, "hunter2"], env={"KEY": "hunter2"}))
    assert (job.exit_code, job.name) == (127, "absent" if "absent" in word else "command")
    assert f"could not start: {job.name}: " in job.message
    assert b"hunter2" not in b"".join([msgspec.json.encode(private.client.jobs()), *private.client.history()])


def test_the_manager_takes_no_variable_for_a_command(private):
    with pytest.raises(InputError, match="a variable is no command"):
        private.client.connection.call(Submit(Program(("KEY=hunter2", "true"))))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"script": b"#" * 5 * KIB * KIB}, "the script has 5,242,880 bytes"),
        ({"output": "%x" * 1000, "name": "n" * 255}, "--output can expand to"),
        ({"error": "%x" * 500 * KIB}, "--error has"),
        ({"chdir": "/x" * 3000}, "the working folder has"),
        ({"image": "x" * 5000}, "--image has"),
        ({"env": {"BIG": "x" * 128 * KIB}}, "the variable BIG has"),
        ({"env": {f"V{number}": "x" * 100 * KIB for number in range(21)}}, "with its variables"),
        ({"each": [["x"], ["x" * 128 * KIB]]}, "an argument has"),
        ({"each": [[""] * 250_000]}, "with its variables"),
        ({"tags": ["t" * 100] * 3000}, "the placement has"),
    ],
)
def test_what_could_never_start_is_refused_at_submission(private, options, cause):
    with pytest.raises(InputError, match=cause):
        private.client.submit(["true"], **options)


def test_waiting_jobs_share_a_common_script_and_variables():
    fact = JobFact("1", JobSpec("1", ()), queue="", serial=0, submit_ms=0, state="waiting")
    env = {"PS1": '${x} "env":}', "LONG": "é" * 20 * KIB}
    requests = [Submit(Program(("a.sh", str(n)), b"#" * 50 * KIB, env=env), key=str(n)) for n in range(200)]
    tracemalloc.start()
    jobs = [ManagedJob(fact, Tally({}), msgspec.json.encode(request).decode()) for request in requests]
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used_bytes < 3 * KIB * len(jobs)
    assert [job.submission for job in jobs] == requests


def test_a_users_unfinished_jobs_have_a_quota_in_bytes(fresh):
    fresh.configure('[manager]\nmax_user_submissions = "1M"')
    fresh.treadle("nodes")
    large = {"script": b"#" * 500 * KIB, "hold": True}
    first = fresh.client.submit(["large"], **large)
    fresh.treadle("down")
    fresh.treadle("nodes")
    with pytest.raises(Refused, match=r"over 1 MiB .* manager\.max_user_submissions"):
        fresh.client.submit(["large"], **large)
    fresh.client.kill(first)
    assert fresh.client.submit(["large"], **large).state == "waiting"
