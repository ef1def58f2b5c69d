"""What the manager can show of a job whose node is out of reach."""

import signal
from types import SimpleNamespace

import pytest

from tests.live.rig import until
from treadle import TreadleError
from treadle.manager.last_words import LastWordsKeeper
from treadle.manager.records import Allocation
from treadle.model.resources import Resources
from treadle.model.settings.manager import ManagerSettings
from treadle.protocol.agent import TAIL_BYTES, Attempt, Tail

NUMBERS = [str(number) for number in range(1, 20_001)]


def test_failed_tasks_are_heard_while_their_node_is_down(make_cluster):
    cluster = make_cluster()
    node, client = cluster.add_node("a"), cluster.client
    short = cluster.submit("echo out; echo why >&2; exit 3")
    long = cluster.submit("seq 20000; echo why >&2; exit 3")
    filed = cluster.submit("seq 20000; echo try $TREADLE_ATTEMPT; exit 3", output="%j.out", retries=1)
    fine = cluster.submit("echo fine", output="%j.out")
    for job in (short, long, filed, fine):
        client.wait(job)
    (cluster.work / f"{filed.id}.out").unlink()
    assert client.logs(filed, partial=True).count("is gone, or may not be read; the manager has kept its end") == 2

    node.stop("agent")
    cluster.head.stop("manager")
    cluster.start()
    whole = cluster.head.treadle("logs", "-f", short.id)
    assert (whole.stdout, whole.stderr.splitlines()[1:]) == ("out\n", ["why"])
    assert "on a, which is out of reach" in whole.stderr
    assert client.logs(short) == "out\nwhy\n"

    cut = cluster.head.treadle("logs", long.id, code=1)
    lines = cut.stdout.splitlines()
    assert lines == NUMBERS[-len(lines) :] and TAIL_BYTES - 10 < len(cut.stdout) <= TAIL_BYTES
    assert cut.stderr.endswith("which is out of reach; the manager has kept its end\nwhy\n")
    assert [line for line in client.logs(filed, partial=True).splitlines() if "try" in line] == ["try 0", "try 1"]
    with pytest.raises(TreadleError, match=f"out of reach; it was written to {cluster.work}/{fine.id}.out"):
        client.logs(fine)

    # A follower sees the end at once, and still gets each byte once.
    pieces = client.output(long, follow=True)
    assert next(pieces).preview.endswith(b"20000\nwhy\n")
    node.start("agent")
    assert b"".join(piece.stdout for piece in pieces).decode().splitlines() == NUMBERS


def test_a_job_that_is_cut_off_shows_what_was_last_heard_and_keeps_it_when_lost(make_cluster):
    cluster = make_cluster('lease = "8s"\nmargin = "4s"')
    cluster.add_node("other", resources="1G, 0.5 cpus")
    node, client = cluster.add_node("a"), cluster.client
    job = cluster.submit("echo epoch 1; while sleep 0.1; do :; done")
    until(lambda: client.logs(job))
    node.stop("agent")  # a new agent tells all at its first ping
    node.start("agent")
    cluster.await_node("a", "up")
    used = client.runs(job)[0].usage
    until(lambda: client.runs(job)[0].usage != used, "a ping")
    node.stop("agent", signal.SIGKILL)
    try:
        assert "it is cut off, as node a cannot be reached" in until(lambda: client.job(job).warnings)[0]
        note, line = client.logs(job, partial=True).splitlines()
        assert "the manager has kept its output, as it was" in note and line == "epoch 1"
        until(lambda: client.runs(job)[0].cause == "node_failure")
        cluster.head.stop("manager")
        cluster.start()
        assert cluster.head.treadle("logs", job.id, code=1).stdout == "epoch 1\n"
    finally:
        node.start("agent")
        cluster.await_node("a")


class State:
    """As much of the manager as the keeper uses. A job's id is its user's name."""

    def __init__(self):
        settings = SimpleNamespace(manager=ManagerSettings(last_words_mib=1))
        self.site = SimpleNamespace(settings=settings, store=SimpleNamespace(shortage=str))
        self.jobs = {name: SimpleNamespace(fact=SimpleNamespace(spec=SimpleNamespace(user=name))) for name in "ab"}
        self.kept = {}
        self.now_ms = iter(range(10**6)).__next__

    def records(self, kind):
        return self.kept

    def keep(self, record):
        self.kept[record.key] = record

    def drop(self, kind, key):
        del self.kept[key]


def test_a_flood_of_failures_stays_within_the_limit_and_costs_other_users_nothing():
    state = State()
    keeper = LastWordsKeeper(state)

    def end(job, task, exit_code=1):
        attempt = Attempt(job, task, 0)
        keeper.hear(attempt, (Tail(b"x" * TAIL_BYTES), Tail(b"y" * TAIL_BYTES)), final=True)
        keeper.ended(Allocation(attempt, "n", Resources(), (), 0, 1, exit_code, "exited"))

    end("a", 0)
    end("a", 1, exit_code=0)
    for task in range(200):
        keeper = LastWordsKeeper(state) if task == 100 else keeper  # as after a restart
        end("b", task)
    assert list(state.kept) == ["a/0/0", *(f"b/{task}/0" for task in range(141, 200))]
    assert len(state.kept) * 2 * TAIL_BYTES <= 2**20
    keeper.forget(before_ms=state.kept["b/199/0"].heard_ms)
    assert list(state.kept) == ["b/199/0"]
