"""Which devices and nodes a task gets."""

import pytest
from msgspec.structs import replace

from tests.core.rig import node, tasks
from treadle.core import events
from treadle.model.attributes import AttributeWrite
from treadle.model.devices import Device
from treadle.model.expressions import Placement
from treadle.model.reasons import NoMatch, NoNodes, ResourceShortage
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import parse_attributes
from treadle.model.syntax.placement import parse_placement
from treadle.model.units import parse_resources

GPU = "1G, 1 cpu, 1 gpu"


def with_gpus(name, *gib, size="64G, 16 cpus"):
    gpus = [Device("nvidia.com/gpu", str(id), model=f"G{each}", memory_mib=each * 1024) for id, each in enumerate(gib)]
    return node(name, size, devices=tuple(gpus))


def ids(rig, job):
    return [[device.id for device in start.devices] for (name, _), start in rig.running.items() if name == job]


def where(text):
    return Placement(parse_expression(text))


def test_shares_fill_one_device_before_the_next(cluster):
    rig = cluster(with_gpus("n0", 40, 40))
    rig.submit("shares", tasks(5, "1G, 1 cpu, 0.25 gpus"))
    assert ids(rig, "shares") == [["0"]] * 4 + [["1"]]


def test_gpu_memory_is_a_share_of_a_device_that_holds_it(cluster):
    rig = cluster(with_gpus("n0", 8, 40))
    rig.submit("job", tasks(5, gpu_memory_mib=10 * 1024))
    assert ids(rig, "job") == [["1"]] * 4


def test_a_task_gets_its_devices_part_of_the_node(cluster):
    rig = cluster(with_gpus("n0", 40, 40, 40, 40))
    rig.submit("job", tasks(1, GPU, proportional=("memory", "cpu")))
    assert rig.running["job", 0].size == parse_resources("16G, 4 cpus, 1 gpu")


def test_a_failed_device_sends_its_task_elsewhere_and_returns_when_it_recovers(cluster):
    sound = with_gpus("n0", 40, 40)
    rig = cluster(sound)
    rig.submit("job", tasks(1, GPU))
    rig.tell(events.NodeUp(replace(sound, devices=(replace(sound.devices[0], healthy=False), sound.devices[1]))))
    rig.run(1)
    rig.submit("next", tasks(1, GPU))
    assert (rig.stops("job"), ids(rig, "job"), ids(rig, "next")) == ([(0, "device")], [["1"]], [])
    rig.tell(events.NodeUp(sound))
    assert ids(rig, "next") == [["0"]]


def test_a_draining_device_keeps_its_task_and_takes_no_other(cluster):
    spec = with_gpus("n0", 40)
    rig = cluster(spec)
    rig.submit("job", tasks(1, "1G, 1 cpu, 0.5 gpu"))
    draining = replace(spec.devices[0], healthy=False, draining=True)
    rig.tell(events.NodeUp(replace(spec, devices=(draining,))))
    rig.run(1)
    rig.submit("next", tasks(1, "1G, 1 cpu, 0.5 gpu"))
    assert (rig.stops("job"), ids(rig, "job"), ids(rig, "next")) == ([], [["0"]], [])
    rig.tell(events.NodeUp(replace(spec, devices=(replace(draining, draining=False),))))
    assert rig.stops("job") == [(1, "device")]


def test_a_job_that_only_an_outsiders_device_holds_up_is_told_so(cluster):
    spec = with_gpus("n0", 40, 40)
    rig = cluster(replace(spec, devices=(replace(spec.devices[0], outside_user="eve"), spec.devices[1])))
    rig.submit("job", tasks(1, "1G, 1 cpu, 2 gpus"))
    assert rig.core.why("job") == [NoNodes(1, "", True, (("devices", 1),), (ResourceShortage("gpu", 1, 2000, 1000),))]


def test_a_constraint_picks_among_the_devices_of_one_node(cluster):
    rig = cluster(with_gpus("n0", 16, 80, 16))
    rig.submit("job", tasks(2, GPU, placement=where("gpu.memory >= 40G")))
    assert ids(rig, "job") == [["1"]]


def test_a_job_waits_for_an_attribute_and_starts_when_it_is_written(cluster):
    rig = cluster("8G, 8 cpus", "8G, 8 cpus")
    rig.tell(events.ChangeAttributes(AttributeWrite("add", {"n0": parse_attributes("cuda(version)=11.8")})))
    rig.submit("job", tasks(placement=where("cuda >= 12.2")))
    assert rig.core.why("job") == [NoMatch(2, (("cuda >= 12.2", 2),))]
    rig.tell(events.ChangeAttributes(AttributeWrite("add", {"n1": parse_attributes("cuda(version)=12.10")})))
    assert rig.nodes_of("job") == ["n1"]


def test_a_reason_accounts_for_the_nodes_that_match_and_are_too_small(cluster):
    rig = cluster(with_gpus("n0", 16, 80), with_gpus("n1", 16, 16))
    rig.submit("job", tasks(1, "1G, 1 cpu, 2 gpus", placement=where(large := "gpu.memory >= 40G")))
    assert rig.core.why("job") == [
        NoMatch(2, ((large, 1),), 1, (ResourceShortage("gpu", 1, 2000, 1000, constrained=True),), large)
    ]


def test_a_preference_gives_way_when_its_nodes_are_full(cluster):
    rig = cluster("1G, 1 cpu", node("n1", "1G, 1 cpu", attributes=parse_attributes("ssd", "nm.yarn.io")))
    rig.submit("job", tasks(2, placement=Placement(prefer=parse_expression("ssd"))))
    assert rig.nodes_of("job") == ["n1", "n0"]


def test_tasks_keep_apart_or_together(cluster):
    rig = cluster(*[node(f"n{number}", "4G, 4 cpus", rack=f"/r{number % 2}") for number in range(4)])
    rig.submit("apart", tasks(3, placement=parse_placement(apart=["rack"], tags=["db"])[0].placement))
    rig.submit("beside", tasks(2, placement=parse_placement(together=["node:db"], max_per_node=1)[0].placement))
    rig.submit("away", tasks(1, placement=parse_placement(apart=["node:db"])[0].placement))
    assert [sorted(rig.nodes_of(job)) for job in ("apart", "beside", "away")] == [["n0", "n1"], ["n0", "n1"], ["n2"]]


def test_work_without_devices_stays_off_nodes_that_have_them(cluster):
    rig = cluster(with_gpus("n0", 40, size="8G, 8 cpus"), "64G, 64 cpus")
    rig.submit("job", tasks(8))
    assert set(rig.nodes_of("job")) == {"n1"}


def test_a_scarce_model_is_saved_for_those_who_ask_for_it(cluster):
    rig = cluster(with_gpus("n0", 80, 80), with_gpus("n1", 16, 16), with_gpus("n2", 16, 16))
    rig.submit("choosy", tasks(1, GPU, placement=where("gpu.model = G80")))
    rig.submit("any", tasks(3, GPU))
    assert "n0" not in rig.nodes_of("any")


@pytest.mark.parametrize("earlier", [1, 2, 4, 8])
def test_an_exact_fit_leaves_a_larger_node_whole(cluster, earlier):
    rig = cluster(with_gpus("n0", *[40] * 8, size="512G, 64 cpus"), with_gpus("n1", *[40] * 4, size="256G, 32 cpus"))
    rig.submit("earlier", tasks(1, f"1G, 1 cpu, {earlier} gpus"))
    rig.end("earlier")
    rig.submit("job", tasks(1, "128G, 16 cpus, 4 gpus"))
    assert rig.nodes_of("job") == ["n1"]
