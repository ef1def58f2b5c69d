"""Each reason is true of the cluster, and each remedy, applied as printed, starts the job when it said."""

import msgspec
import pytest

import treadle
from tests.core.rig import POLICIES
from tests.why import truth
from tests.why.rig import START_MS, clauses
from tests.why.worlds import SEEDS, World
from treadle.config.load import Configuration
from treadle.manager.operations.jobs import find
from treadle.model.workload import RecordedJob, Workload
from treadle.whatif.scenario import Scenario
from treadle.words.answer import Answer

MONTH_MS = 30 * 86_400_000
pytestmark = [pytest.mark.parametrize("policy", POLICIES), pytest.mark.parametrize("seed", SEEDS)]


def waiting(cluster):
    """With the reasons of each, which are checked."""
    found = {id: reasons for id in cluster.submitted if (reasons := cluster.manager.core.why(id))}
    assert found.keys() == {
        id for id, job in cluster.manager.jobs.items() if not job.ended and job.tally.tasks.get("waiting")
    }
    for job, reasons in found.items():
        truth.check(reasons, cluster, job)
    return found


def next_start_ms(world, text, job, draft):
    """Plays it all again, does what the words say, and watches the job."""
    with world.played() as cluster:
        before = len(cluster.started)
        job = cluster.carry_out(text, job, *draft or cluster.submitted[job])

        def starts_ms():
            return [run.start_ms for run in cluster.started[before:] if run.attempt.job == job]

        world.play(cluster, cluster.now_ms + MONTH_MS, starts_ms)
        return min(starts_ms(), default=None)


def check_form(answer):
    for texts in ([each.text for each in answer.blockers], [each.text for each in answer.remedies]):
        assert len(set(texts)) == len(texts)
    assert sorted(answer.remedies, key=lambda each: each.admin) == answer.remedies
    for remedy in answer.remedies:
        parts = [(form, part) for form, what in clauses(remedy.text) for part in what.split(" and ")]
        assert len({part.split("=")[0] for _, part in parts}) == len(parts) == len(remedy.steps)
        assert remedy.admin != all(form in ("if submitted with", "after") for form, _ in parts)


def check_promises(world, answer, zero_ms=0, draft=None):
    check_form(answer)
    for text, start_ms in [("", answer.start_ms), *((each.text, each.start_ms) for each in answer.remedies)]:
        assert next_start_ms(world, text, answer.job, draft) == (start_ms and zero_ms + start_ms), f"{text}\n\n{answer}"


def test_on_a_live_cluster(seed, policy, tmp_path):
    world = World(seed, policy, tmp_path, troubled=True)
    with world.played() as cluster:
        jobs = waiting(cluster)
        job = world.random.choice(list(jobs))
        with cluster.connected(cluster.submitted[job][0]):
            answer = treadle.Client("x@h:1").why(job)
        for minutes in (3, 10, 20):
            world.play(cluster, cluster.now_ms + minutes * 60_000)
            waiting(cluster)
    assert [each.reason for each in answer.blockers if not each.behind] == jobs[job]
    check_promises(world, answer)


def test_in_a_dry_run(seed, policy, tmp_path):
    world = World(seed, policy, tmp_path, troubled=True)
    with world.played() as cluster:
        user, flags = cluster.submitted[list(cluster.submitted)[-1]]
        answer = msgspec.json.decode(cluster.submit(user, flags | {"--dry-run": True, "--json": True}), type=Answer)
    check_promises(world, answer, draft=(user, flags))


def test_in_a_native_replay(seed, policy, tmp_path):
    """The judge is a live cluster that is given the same work."""
    world = World(seed, policy, tmp_path, troubled=False)
    with world.played() as cluster:
        jobs = waiting(cluster)
        world.play(cluster, world.jobs[-1][0])
        facts = [cluster.do(find, cluster.manager, id).fact for id in cluster.submitted]
        # A job that was refused is not in the trace, and must not come in with more nodes.
        world.jobs = [job for job in world.jobs if job[1:] in cluster.submitted.values()]
    recorded = [
        RecordedJob(each.spec, each.submit_ms - START_MS, [world.durations_ms[each.spec.name]] * each.spec.task_count())
        for each in facts
    ]
    scenario = Scenario(Configuration(world.files), tuple(world.overrides), Workload(recorded, world.nodes), "native")
    job = world.random.choice(list(jobs) or [facts[0].key])
    answer = treadle.why(scenario, job, f"{world.asked_ms - START_MS}ms")
    assert [type(each.reason) for each in answer.blockers if not each.behind] == list(map(type, jobs.get(job, ())))
    if job in jobs:
        check_promises(world, answer, START_MS)
