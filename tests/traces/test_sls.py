import pytest

from tests.traces.figures import figures, shapes
from treadle.model.expressions import AffinityRule, Compare
from treadle.model.job import Dependency
from treadle.model.resources import Resources


def job(*tasks, **keys):
    named = {key.replace("_", "."): value for key, value in keys.items()}
    return {"job.id": "j", "job.tasks": list(tasks) or [{"container.duration.ms": 10}], **named}


@pytest.mark.parametrize("name", ["inputsls.json", "sls_dag.json"])
def test_public_files(read, data, name):
    workload = read(data / "traces/sls" / name)
    assert figures(workload) == (2, 5, 91566)
    assert [(each.submit_ms, each.spec.queue) for each in workload.jobs] == [
        (0, "sls_queue_1"),
        (105204, "sls_queue_2"),
    ]


def test_every_way_to_give_a_duration_and_a_size(read):
    tasks = (
        {"container.type": "reduce", "duration.ms": "7", "container.memory-mb": 2048, "container.priority": 3},
        {"container.start.ms": 10, "container.end.ms": 15, "count": 2},
        {
            "container.duration.ms": 9,
            "container.start.ms": 0,
            "container.end.ms": 99,
            "container.vcores": 3,
            "count": 0,
        },
    )
    (found,) = read([job(*tasks, job_start_ms=500)]).jobs
    assert shapes(found) == [[(2, 1024, 1000), (1, 1024, 3000)], [(1, 2048, 1000)]]
    assert (list(found.durations_ms), found.submit_ms, found.spec.stages[1][0].priority) == ([5, 5, 9, 7], 500, 10)


def test_a_dag_has_delays_and_a_stream_runs_for_its_length(read):
    delayed = {"container.duration.ms": 5, "container.request.delay": 1500, "container.type": "reduce"}
    trace = [
        job({"container.duration.ms": 5}, delayed, am_type=style, job_start_ms=100, job_end_ms=700)
        for style in ("dag", "stream", "mapreduce")
    ]
    dag, stream, plain = (each.spec for each in read(trace).jobs)
    assert [[tasks.delay_ms for tasks in stage] for stage in dag.stages] == [[0, 1500]]
    assert (stream.service, stream.lifetime_ms, len(stream.stages)) == (True, 600, 1)
    assert [[tasks.delay_ms for tasks in stage] for stage in plain.stages] == [[0], [0]]


def test_copies_of_a_job_and_generated_hosts(read):
    workload = read(
        [{"num.nodes": 3, "num.racks": 2}, job({"duration.ms": 5, "container.host": "/x/far"}, job_count=3)]
    )
    assert [each.spec.id for each in workload.jobs] == ["j", "j#2", "j#3"]
    assert [f"{node.rack}/{node.name}" for node in workload.nodes] == [
        "/rack0/node0",
        "/rack1/node1",
        "/rack0/node2",
        "/x/far",
    ]


def test_our_options_are_keys_too(read):
    task = {"container.duration.ms": 5, "container.gpus": 0.25, "container.max.per.node": 2, "count": 4}
    keys = {"job_gang": True, "job_time_limit_ms": 900, "job_after": ["a:failure"], "job_preemptible": True}
    trace = [job(job_id="a"), job(task, job_where="gpu.model = T4", job_master="none", **keys)]
    spec = read(trace, nodes="2").jobs[1].spec
    assert (spec.gang, spec.time_limit_ms, spec.preemptible, spec.master) == (True, 900, True, None)
    assert spec.after == (Dependency("a", "failure"),)
    ((tasks,),) = spec.stages
    assert tasks.size == Resources(1024, 1000, (("gpu", 250),))
    assert (tasks.placement.where, tasks.placement.affinity) == (
        Compare("gpu.model", "in", ("T4",)),
        (AffinityRule("node", most=1),),
    )


def test_a_mistyped_key_is_named(read):
    assert read([job(job_priorty=3)]).warnings == ["job.priorty is not a key that is read; did you mean priority?"]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (job({"duration.ms": 1, "container.memory-mb": -5}), "job j, task 0, memory-mb: '-5' is not a size"),
        (job(am_vcores=-1), "job j, am.vcores: '-1' is not a count"),
        (job(job_start_ms=-1), "job j, start: '-1' is negative"),
        (job({"duration.ms": "soon"}), "job j, task 0: 'soon' is not a whole number"),
        (
            job({"duration.ms": 1, "container.host": ["a"]}),
            "job j, task 0, container.host: Expected str | null, got array",
        ),
        (job(3), "job j, task 0: Expected object, got int"),
        (job(am_type="spark"), "job j: am.type 'spark' is not one of mapreduce, stream, dag"),
        (job(job_where="a ="), "job j, task 0, where, column"),
        (job({"duration.ms": 1, "count": 10**9}), "job j, task 0: more than the limit of 50,000,000 tasks"),
        (job(job_count=10**9), "job j: more than the limit"),
        (job({"duration.ms": 10**17}), "job j: a time is too large"),
    ],
)
def test_bad_jobs_are_named(refusal, trace, message):
    assert refusal([trace]).startswith(f"trace0: line 1, {message}")
