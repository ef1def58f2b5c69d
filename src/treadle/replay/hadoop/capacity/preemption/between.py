"""Taking from the queues that hold more than their ideal, wherever their containers are."""

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.scheduler.records import NodeContainer, ResourceAsk
from treadle.replay.hadoop.capacity.preemption.round import Debts, Round, least_urgent_first, newest_first


def choose_between_queues(round_: Round, with_reserved: bool, balancing: bool) -> None:
    round_.assess(with_reserved, balancing)
    for container in round_.all_chosen():
        snapshot = round_.snapshot_of(container)
        snapshot.due = round_.calculator.greater(
            snapshot.account.whole, round_.paid(snapshot.due, container), round_.calculator.zero
        )
    for leaf in round_.leaves:
        leaf.sort()
        debts = round_.debts(leaf)
        _take_borrowed(round_, leaf, debts)
        masters: list[NodeContainer] = []
        for job in reversed(leaf.active.jobs):
            if debts:
                masters += _take_from_job(round_, job, debts)
        _take_masters(round_, leaf, masters, debts)


def _take_borrowed(round_: Round, leaf: LeafQueue, debts: Debts) -> None:
    for partition in [name for name in debts if name]:
        held = [each for job in leaf.active.jobs for each in [*job.containers, *job.reservations]]
        for container in newest_first([each for each in held if each.partition == partition != each.ask.partition]):
            if round_.collect(container, debts, round_.settings.cautious):
                round_.as_borrowers.add(container)


def _take_from_job(round_: Round, job: CapacityJob, debts: Debts) -> list[NodeContainer]:
    """Returns its master, which is spared for now."""
    by_ask: dict[ResourceAsk, list[NodeContainer]] = {}
    for reservation in job.reservations:
        by_ask.setdefault(reservation.ask, []).append(reservation)
    masters = []
    for container in [each for reservations in by_ask.values() for each in reservations] + least_urgent_first(job):
        if not debts:
            break
        if round_.has(container):
            continue
        if container.reserved:
            round_.dropped.append(container)
        elif container.ask.for_master:
            masters.append(container)
            continue
        round_.collect(container, debts, round_.settings.cautious)
    return masters


def _take_masters(round_: Round, leaf: LeafQueue, masters: list[NodeContainer], debts: Debts) -> None:
    """As many are left as the queue's guarantee has room for."""
    account, held, cautious = leaf.account(""), round_.total_of(masters), round_.settings.cautious
    kept = account.guarantee.times(account.configured.master_share)
    for master in masters:
        if round_.calculator.exceeds(round_.cluster, held, kept) and round_.collect(master, debts, cautious):
            held = held.minus(round_.size_of(master))
