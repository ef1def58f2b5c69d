"""The quality of whole schedules: plain EASY start for start, the waits on a real log, and what tricks gain."""

from random import Random

import pytest

from tests.replay import gaming
from treadle.config.load import load_settings
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import MILLI, Resources
from treadle.model.workload import RecordedJob, Workload
from treadle.replay.native import replay_native
from treadle.whatif.load import load_scenario

PROCESSORS = 24


def waits_ms(workload, backfill):
    record = replay_native(load_settings([], [f"scheduler.backfill={backfill}"]), workload, int)
    return [row.start_ms - row.recorded.submit_ms for row in record.jobs]


def textbook_easy(jobs):
    """The waits of (submission, run, width, limit), as in Mu'alem and Feitelson, IEEE TPDS 12(6), 2001."""
    starts, now = {}, 0
    while len(starts) < len(jobs):
        running = [job for job, start in starts.items() if start + job[1] > now]
        free, shadow, extra = PROCESSORS - sum(job[2] for job in running), None, 0
        for job in (job for job in jobs if job[0] <= now and job not in starts):
            _, _, width, limit = job
            in_time = shadow is None or now + limit <= shadow
            if width <= free and (in_time or width <= extra):
                starts[job], free, extra = now, free - width, extra - (0 if in_time else width)
                running.append(job)
            elif shadow is None:
                ends = [(starts[each] + each[3], each[2]) for each in running]
                spare = {end: free - width + sum(more for at, more in ends if at <= end) for end, _ in ends}
                shadow, extra = min(pair for pair in spare.items() if pair[1] >= 0)
        now = min([job[0] for job in jobs if job[0] > now] + [starts[job] + job[1] for job in running])
    return [starts[job] - job[0] for job in jobs]


@pytest.mark.parametrize("per_node", [1, 4, PROCESSORS])
def test_easy_starts_every_job_when_the_textbook_does(per_node):
    dice, jobs = Random(per_node), []
    for number in range(150):
        run_ms = dice.randrange(1, 40) * 60_000
        width = dice.choice((1, 1, 2, 3, 5, 8, 13, PROCESSORS))
        jobs.append((number * 300_000, run_ms, width, run_ms * dice.randint(2, 6)))
    recorded = []
    for number, (submit_ms, run_ms, width, limit_ms) in enumerate(jobs):
        stages = ((Tasks(width, Resources(1, MILLI)),),)
        spec = JobSpec(str(number), stages, f"user{number % 5}", gang=True, time_limit_ms=limit_ms)
        recorded.append(RecordedJob(spec, submit_ms, [run_ms] * width))
    nodes = [NodeSpec(f"n{number}", Resources(1024, per_node * MILLI)) for number in range(PROCESSORS // per_node)]
    expected = textbook_easy(jobs)
    assert waits_ms(Workload(recorded, nodes), "easy") == expected and max(expected) > 0


def test_predictions_shorten_the_waits_of_a_real_log(data):
    workload = load_scenario(data / "traces/swf/hpc2n.swf").workload
    easy, predicted = (waits_ms(workload, backfill) for backfill in ("easy", "predicted"))
    assert sum(predicted) < 0.75 * sum(easy) and max(predicted) < 1.5 * max(easy)


@pytest.fixture(scope="module")
def honest():
    return gaming.outcome(gaming.HONEST, range(2), 7)


@pytest.mark.parametrize("trick", gaming.TRICKS)
def test_a_trick_gains_its_user_little_and_costs_the_others_little(honest, trick):
    own_h, others_h = gaming.outcome(trick, range(2), 7)
    assert own_h > 0.8 * honest[0] and others_h < 1.25 * honest[1]
