"""What a job did with its GPUs, from the driver's figures to a suggestion."""

import pytest

from treadle.agent.isolation.process_tree import ProcessStat
from treadle.agent.meter import UsageMeter
from treadle.manager.consumption import consumption, suggestions
from treadle.manager.job import ManagedJob
from treadle.manager.records import Allocation, Tally
from treadle.model.devices import Device, DeviceUse
from treadle.model.facts import JobFact, NodeFact
from treadle.model.job import JobSpec, Tasks
from treadle.model.nodes import NodeSpec
from treadle.model.resources import Resources
from treadle.protocol.agent import Attempt

OWN, OTHER = 10, 20  # pids
UNUSED, BUSY = DeviceUse(0, 0), DeviceUse(90, 30_000, (OWN,))


def metered(*samples, shares_gpu=False):
    meter = UsageMeter(shares_gpu=shares_gpu)
    for gpus in samples:
        meter.sample({OWN: ProcessStat(1, 0, 0, 0)}, None, gpus)
    return meter.usage


def test_gpu_memory_is_not_that_of_the_last_holder_or_a_sharer():
    stale, shared = DeviceUse(90, 39_000, (OTHER,)), DeviceUse(90, 35_000, (OWN, OTHER))
    assert metered([stale], [BUSY], [UNUSED]).gpu_memory_mib == 30_000
    assert metered([shared]).gpu_memory_mib == 35_000  # a gang's peer has opened it
    assert metered([shared], shares_gpu=True).gpu_memory_mib is None


@pytest.mark.parametrize(
    ("samples", "ran_s", "expected"),
    [
        ([[BUSY, UNUSED, UNUSED], [UNUSED, BUSY, UNUSED]], 60, ["--gpus 2"]),
        ([[BUSY, UNUSED]], 5, []),
        ([[BUSY, DeviceUse()]], 60, []),
        ([[DeviceUse()]], 60, []),
        ([[UNUSED]], 60, ["--gpus 0"]),
        ([[DeviceUse(0, 30_000, (OWN,))]], 60, []),
        ([[DeviceUse(10, 2000, (OWN,))]], 60, ["--gpu-memory 3G"]),
        ([[DeviceUse(90, 2000, (OWN,))]], 60, []),
    ],
)
def test_fewer_gpus_are_suggested_only_where_that_was_measured(samples, ran_s, expected):
    devices = tuple(Device("gpu", str(index), memory_mib=40_960) for index in range(len(samples[0])))
    size = Resources.of({"memory": 256, "cpu": 1000, "gpu": 1000 * len(devices)})
    held = tuple((device.kind, device.id) for device in devices)
    allocation = Allocation(Attempt("1", 0, 0), "n", size, held, 0, ran_s * 1000, 0, usage=metered(*samples))
    fact = JobFact("1", JobSpec("1", ((Tasks(1, size),),)), "root.default", 0, 0, "finished")
    job = ManagedJob(fact, Tally({}), '{"program": {"argv": ["train"]}}')
    job.add_allocation(allocation)
    used = consumption(
        [allocation], {"n": NodeFact("n", NodeSpec("n", size, devices=devices), 0, True)}, None, 10**6, 0
    )
    assert list(map(str, suggestions([job], used, succeeded=True))) == expected
    assert suggestions([job], used, succeeded=False) == []
