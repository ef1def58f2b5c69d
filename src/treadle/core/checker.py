"""Recounts everything from the containers, and raises AssertionError where the core's own figures differ."""

from treadle.core.jobs.runner import Runner
from treadle.core.scheduler.amount import Amount
from treadle.core.scheduler.ledger import milli_each
from treadle.core.scheduler.native.floor import Floor
from treadle.core.scheduler.native.requests import Request
from treadle.core.scheduler.native.sites import Site
from treadle.core.scheduler.native.walk import Walk
from treadle.core.scheduler.records import Container
from treadle.model.resources import MILLI


def check(floor: Floor, runner: Runner) -> None:
    placed = [container for site in floor.layout.sites.values() for container in site.node.containers]
    running = [attempt.container for job in runner.jobs.values() for attempt in job.running.values()]
    assert len(placed) == len(running) and set(placed) == set(running), "containers and running tasks differ"
    _same(floor.cluster.used, placed, "the cluster")
    for site in floor.layout.sites.values():
        _check_node(site)
    for job in runner.jobs.values():
        _same(job.applicant.used, list(job.applicant.containers), f"job {job.id}")
        for batch in job.all_batches():
            assert batch.running == len([each for each in job.running.values() if each.batch is batch])
            assert 0 <= batch.request.pending <= batch.waiting, f"job {job.id} asks for tasks that do not wait"
            assert not batch.request.gang or batch.request.pending in (0, batch.count), f"gang {job.id} is split"
    for request, reservation in floor.keeper.reservations.items():
        assert 0 < reservation.slots == sum([claim.slots for claim in reservation.claims.values()]) <= request.pending
        assert not request.gang or reservation.slots == request.together, "a gang has reserved only some of its room"
    _check_nothing_is_missed(floor)


def _same(total: Amount, containers: list[Container], what: str) -> None:
    recount = Amount()
    for container in containers:
        recount.add(container.size)
    assert recount.frozen() == total.frozen(), f"{what} holds {recount}, and counts {total}"


def _check_node(site: Site) -> None:
    node = site.node
    used = node.total.copy()
    used.add(node.free, -1)
    _same(used, list(node.containers), node.name)
    _same(site.masters, [each for each in node.containers if each.ask.for_master], f"the masters of {node.name}")
    for unit in node.units:
        held = sum([milli_each(each.size, unit) for each in node.containers if unit in each.units])
        assert held == MILLI - unit.free_milli <= MILLI, f"{unit.device.id} of {node.name} is granted twice"
    assert (site.group is not None and site.group.members.has(site.rank)) == site.accepting, f"{node.name} is misfiled"


def _check_nothing_is_missed(floor: Floor) -> None:
    """The index must agree with a look at every node, and no request may be left that could start."""
    for shape in floor.shapes.waiting:
        for pool in shape.pools():
            assert pool.has_room() == any(pool.is_open(site) for site in pool.sites()), "the index has lost a node"
    missed: Request | None = Walk(floor).run()
    assert missed is None, f"job {missed.applicant.id} could start"
