"""The overview names the limit that a default job then really waits for."""

import json

import pytest

from tests.why.rig import Cluster
from tests.why.worlds import machine
from treadle.protocol.overview import ReadOverview

BUDGET = ['projects.p.members=["ann"]', "projects.p.gpu_hours=1"]


@pytest.mark.parametrize(
    ("settings", "stopped"),
    [
        (["queues.default.maximum=2 gpus"], "ann bob"),
        (["queues.default.maximum=3 gpus"], ""),
        (["queues.default.user_maximum=2 gpus"], "ann"),
        (["queues.default.user_maximum=10 cpus"], "ann"),
        (["queues.root.user_max_running_jobs=1"], "ann"),
        (["queues.default.max_running_jobs=1"], "ann bob"),
        ([*BUDGET, "projects.p.over_budget=wait"], "ann"),
        ([*BUDGET, "projects.p.over_budget=preemptible"], ""),
    ],
)
@pytest.mark.parametrize("user", ["ann", "bob"])
def test_the_limit_is_the_one_that_a_default_job_meets(settings, stopped, user):
    with Cluster((), settings, {}) as lab:
        lab.join(machine("four", 64, 16, ["A100"] * 4))
        lab.submit("ann", {"--gpus": 2})
        lab.run(lab.now_ms + 3_600_000)
        said = lab.ask(user, ReadOverview()).own_limit
        assert bool(said) == (user in stopped) == ("could not start" in lab.type(user, "treadle top"))
        (job,) = json.loads(lab.type(user, f"treadle jobs --json {lab.submit(user, {'--gpus': 1})}"))
        assert (job["state"], job["message"]) == ("waiting" if said else "running", said)
