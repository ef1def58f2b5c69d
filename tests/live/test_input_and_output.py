"""A job's input and output, through restarts of its task and outages of its manager."""

import os
import pwd
import subprocess
import threading

import pytest

from tests.live.rig import ANN, until, written
from treadle import Refused
from treadle.cli.jobs import spool
from treadle.cli.jobs.spool import without_repeats
from treadle.protocol.client import Drain, Resume
from treadle.protocol.views import Output

FIRST_HANGS = '[ "$TREADLE_ATTEMPT" != 0 ] || { echo up >up; exec sleep 600; }'
NUMBERS = "".join(f"{number}\n" for number in range(50_000))


def evict(private):
    written(private.work / "up")
    names = tuple(node.name for node in private.client.nodes())
    private.client.connection.call(Drain(names, "a test", evict=True))
    until(lambda: private.client.nodes()[0].state == "drained")
    private.client.connection.call(Resume(names))


def run_evicted(private, script, given=None, **options):
    running = private.popen("run", "sh", "-c", script, **{"stdin": subprocess.PIPE} | options)
    evictor = threading.Thread(target=evict, args=(private,))
    evictor.start()
    stdout, stderr = running.communicate(given, 90)
    evictor.join()
    return running.returncode, stdout, stderr


def test_an_evicted_task_reads_its_input_again_and_prints_its_output_once(private):
    code, stdout, _ = run_evicted(private, f"cat; {FIRST_HANGS}; echo end", NUMBERS)
    assert (code, stdout) == (0, NUMBERS + "end\n")
    with pytest.raises(Refused, match="needs the input"):
        private.client.retry(private.client.jobs()[0])


def test_a_job_that_was_run_from_a_keyboard_can_be_retried(private):
    master, keyboard = os.openpty()
    private.treadle("run", "--", "sh", "-c", "[ $TREADLE_ATTEMPT = 1 ] && cat", stdin=keyboard, code=1)
    for descriptor in (master, keyboard):
        os.close(descriptor)
    assert private.client.wait(private.client.retry(private.client.jobs()[0])).state == "finished"


def test_a_file_is_read_again_from_where_it_stood(private, tmp_path):
    (tmp_path / "given").write_text("skipped\n" + NUMBERS)
    with (tmp_path / "given").open("rb", buffering=0) as given:
        given.seek(8)
        assert run_evicted(private, f"n=$(wc -l); {FIRST_HANGS}; echo $n", stdin=given)[:2] == (0, "50000\n")


def test_input_is_repeated_while_its_writer_waits_for_an_answer(private):
    script = f"read a; {FIRST_HANGS}; echo $a; read b; echo $b"
    running = private.popen("run", "sh", "-c", script, stdin=subprocess.PIPE)
    print("one", file=running.stdin, flush=True)
    evict(private)
    assert running.stdout.readline() == "one\n"
    assert running.communicate("two\n")[0] == "two\n"


def test_input_that_could_not_be_kept_fails_the_job(private):
    private.prefix, before = ("prlimit", "--fsize=100000"), private.prefix
    try:
        code, stdout, stderr = run_evicted(private, f"n=$(wc -l); {FIRST_HANGS}; echo $n", NUMBERS)
    finally:
        private.prefix = before
    assert (code, stdout) == (1, "")
    assert "its input cannot be given twice" in stderr
    assert private.client.jobs()[0].state == "killed"


def test_output_that_mixes_two_attempts_is_no_success(private):
    code, stdout, stderr = run_evicted(private, f"echo attempt $TREADLE_ATTEMPT; {FIRST_HANGS}")
    assert (code, stdout) == (1, "attempt 0\nattempt 1\n")
    assert "mixes its attempts" in stderr


@pytest.mark.parametrize(
    ("attempts", "printed", "mixed"),
    [
        (["ab cd", "a bcde f"], "abcdef", False),
        (["abc", "a", "ab cd"], "abcd", False),
        (["ab cd", "a bc x"], "abcdabcx", True),
        (["abc", "ab"], "abcab", True),
        (["abc", ""], "abc", True),
        (["a" * 30, "a" * 31], "a" * 61, True),
    ],
)
def test_repeats_are_left_out_of_each_tasks_output(private, monkeypatch, attempts, printed, mixed):
    monkeypatch.setattr(spool, "LARGEST_SPOOL_BYTES", 20)
    pieces = [
        Output(task, attempt, text.encode(), offsets=(0, 0))
        for attempt, texts in enumerate(attempts)
        for text in texts.split(" ")
        for task in (0, 1)
    ]
    passed = list(without_repeats([*pieces, Output(job=private.client.wait(private.client.submit("true")))]))
    for task in (0, 1):
        assert b"".join(piece.stdout for piece in passed if piece.task == task).decode() == printed
        assert any(piece.missing for piece in passed if piece.task == task) == mixed


def test_tasks_that_share_a_file_are_each_credited_with_their_own_lines(private, tmp_path):
    script = "echo out $TREADLE_TASK; echo error $TREADLE_TASK >&2"
    job = private.client.wait(private.client.submit(script, tasks=3, output="new/o.txt"))
    lines = [(task, f"{word} {task}") for task in range(3) for word in ("out", "error")]
    assert private.treadle("logs", "--label", job.id).stdout == "".join(f"{task}: {line}\n" for task, line in lines)
    assert sorted((tmp_path / "new/o.txt").read_text().splitlines()) == sorted(line for _, line in lines)


def test_a_shared_file_that_cannot_be_written_fails_the_job(private):
    job = private.client.wait(private.client.submit("echo lost", tasks=2, output="/dev/full"))
    assert job.state == "failed"
    assert "/dev/full: No space left" in job.message


def test_logs_end_where_a_later_attempt_or_job_began_to_append(private, tmp_path):
    client = private.client
    first = client.wait(client.submit("echo try $TREADLE_ATTEMPT; exit 1", retries=1, output="o.txt"))
    second = client.wait(client.submit("echo later", output="o.txt"))
    assert (client.logs(first), client.logs(second)) == ("try 0\ntry 1\n", "later\n")
    assert (tmp_path / "o.txt").read_text() == "try 0\ntry 1\nlater\n"


def test_a_shared_file_is_the_submitters(as_root, make_cluster):
    cluster = make_cluster()
    cluster.add_node("a")
    ann, guarded = cluster.remote_client(ANN), cluster.folder / "guarded"
    options = {"tasks": 2, "chdir": cluster.work, "cpus": 0.5, "memory": "100M"}
    assert ann.wait(ann.submit("echo hello", output="o.txt", **options)).state == "finished"
    assert (cluster.work / "o.txt").read_text() == "hello\n" * 2
    assert (cluster.work / "o.txt").stat().st_uid == pwd.getpwnam(ANN).pw_uid

    guarded.write_text("root's\n")
    # The file passes the check at the start, and is then swapped for a link to one that she may not write to.
    swap = f"[ $TREADLE_TASK = 1 ] || {{ ln -sf {guarded} late.txt; echo intruder; }}"
    job = ann.wait(ann.submit(swap, output="late.txt", **options))
    assert job.state == "failed"
    assert guarded.read_text() == "root's\n"
