"""How tightly tasks pack: each is offered once to the ordinary placement, and none leaves."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.decisions import Grant
from treadle.core.engine import Core
from treadle.core.events import KillJob, NodeUp, SubmitJob
from treadle.core.scheduler.records import devices_of
from treadle.model.job import JobSpec, Tasks
from treadle.model.resources import GPU, MILLI
from treadle.model.settings import Settings
from treadle.model.workload import Workload
from treadle.replay.native import without_default_job_cap

PLACEMENT_COLUMNS = "task node devices"


class OfferedTask(NamedTuple):
    task: str
    gpu_milli: int  # that it asked for, or was given
    node: str  # empty where it fitted nowhere
    devices: tuple[int, ...]  # indexes in the node's list


class Packing(Struct):
    tasks: int
    placed: int
    nodes: int
    gpus: int
    gpu_demand_percent: float
    gpu_allocation_percent: float
    gpu_allocation_at_full_demand_percent: float | None  # when demand first reached the cluster's size


class Fill:
    """Offers every task as it is made. `offers` says where each went."""

    def __init__(self, workload: Workload) -> None:
        self._core = Core(without_default_job_cap(Settings()), keep_facts=False)
        self._core.handle(0, [NodeUp(node) for node in workload.nodes])
        self._indexes = {
            node.name: {device.name: index for index, device in enumerate(devices_of(node))} for node in workload.nodes
        }
        self.offers = [self._offer(str(number), *task) for number, task in enumerate(_one_by_one(workload))]

    def _offer(self, job: str, name: str, tasks: Tasks) -> OfferedTask:
        for decision in self._core.handle(0, [SubmitJob(JobSpec(job, ((tasks,),)))]):
            if isinstance(decision, Grant):
                indexes = sorted(self._indexes[decision.node][device.name] for device in decision.devices)
                return OfferedTask(name, decision.size.amounts().get(GPU, 0), decision.node, tuple(indexes))
        self._core.handle(0, [KillJob(job)])
        return OfferedTask(name, tasks.size.amounts().get(GPU, 0), "", ())

    def packing(self) -> Packing:
        capacity_milli = self._core.total().amounts().get(GPU, 0)
        asked_milli = given_milli = 0
        at_full_demand = None

        def percent(milli: int) -> float:
            return round(100 * milli / max(capacity_milli, 1), 3)

        for offer in self.offers:
            asked_milli += offer.gpu_milli
            given_milli += offer.gpu_milli if offer.node else 0
            if at_full_demand is None and asked_milli >= capacity_milli > 0:
                at_full_demand = percent(given_milli)
        placed = sum(bool(offer.node) for offer in self.offers)
        counts = (len(self.offers), placed, len(self._indexes), capacity_milli // MILLI)
        return Packing(*counts, percent(asked_milli), percent(given_milli), at_full_demand)


def _one_by_one(workload: Workload) -> Iterator[tuple[str, Tasks]]:
    """A task is named after its job, with its index if the job has several."""
    for job in workload.jobs:
        several = job.spec.task_count() > 1
        for _, tasks, indexes in job.groups():
            one = replace(tasks, count=1, places=(), delay_ms=0)
            for index in range(indexes.start, indexes.stop):
                yield f"{job.spec.id}/{index}" if several else job.spec.id, one
