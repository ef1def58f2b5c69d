import pytest

from tests.live.rig import written
from treadle.manager.records import Allocation
from treadle.model.resources import Resources
from treadle.protocol.agent import Attempt
from treadle.protocol.client import ListRuns, SumUsage


def test_moving_a_job_leaves_its_past_where_it_was(make_cluster):
    cluster = make_cluster("[queues.default]\n[queues.other]")
    cluster.add_node("a")
    client = cluster.client

    def hours():
        return {spent.queue: spent.cpu_hours for spent in client.connection.call(SumUsage())}

    job = cluster.submit("[ $TREADLE_TASK = 0 ] || { echo yes > begun; exec sleep 600; }", tasks=2)
    written(cluster.work / "begun")
    before = hours()
    client.change(job, queue="other")
    moved = hours()
    client.kill(job)
    client.wait(job)
    cluster.head.stop("manager")
    cluster.start()
    after = hours()
    assert 0 < before["root.default"] <= moved["root.default"] == pytest.approx(after["root.default"])
    runs_ms = sum(run.finish_ms - run.start_ms for run in client.connection.call(ListRuns(job.id)))
    assert after["root.default"] + after["root.other"] == pytest.approx(runs_ms / 3_600_000)


@pytest.mark.parametrize(
    ("since_ms", "finish_ms", "held"),
    [
        (0, None, [("a", 20), ("b", 30), ("a", 40)]),
        (140, None, [("b", 10), ("a", 40)]),
        (0, 130, [("a", 20), ("b", 10)]),  # its end was reported late
    ],
)
def test_a_run_is_charged_to_each_queue_for_its_time_there(since_ms, finish_ms, held):
    run = Allocation(Attempt("1", 0, 0), "node", Resources(), (), start_ms=100)
    for queue, now_ms in (("a", 100), ("b", 120), ("a", 150)):
        run.move(queue, now_ms)
    run.finish_ms = finish_ms
    assert list(run.held_ms(since_ms, 1000, now_ms=190)) == held
