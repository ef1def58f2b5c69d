"""Taking from the queues that hold more than their ideal, wherever their containers are."""

from treadle.core.policies.capacity.jobs import CapacityJob
from treadle.core.policies.capacity.leaves import LeafQueue
from treadle.core.scheduler.records import Ask, Container
from treadle.replay.hadoop.capacity.preemption.round import Debts, Round, least_urgent_first, newest_first


def choose_between_queues(turn: Round, with_reserved: bool, balancing: bool) -> None:
    turn.assess(with_reserved, balancing)
    for container in turn.all_chosen():
        allocation = turn.allocation_of(container)
        allocation.due = turn.calculator.greater(
            allocation.account.whole, turn.paid(allocation.due, container), turn.calculator.zero
        )
    for leaf in turn.leaves:
        leaf.sort()
        debts = turn.debts(leaf)
        _take_borrowed(turn, leaf, debts)
        masters: list[Container] = []
        for job in reversed(leaf.active.jobs):
            if debts:
                masters += _take_from_job(turn, job, debts)
        _take_masters(turn, leaf, masters, debts)


def _take_borrowed(turn: Round, leaf: LeafQueue, debts: Debts) -> None:
    for partition in [name for name in debts if name]:
        held = [each for job in leaf.active.jobs for each in [*job.containers, *job.reservations]]
        for container in newest_first([each for each in held if each.partition == partition != each.ask.partition]):
            if turn.collect(container, debts, turn.settings.cautious):
                turn.as_borrowers.add(container)


def _take_from_job(turn: Round, job: CapacityJob, debts: Debts) -> list[Container]:
    """Returns its master, which is spared for now."""
    by_ask: dict[Ask, list[Container]] = {}
    for reservation in job.reservations:
        by_ask.setdefault(reservation.ask, []).append(reservation)
    masters = []
    for container in [each for reservations in by_ask.values() for each in reservations] + least_urgent_first(job):
        if not debts:
            break
        if turn.has(container):
            continue
        if container.reserved:
            turn.dropped.append(container)
        elif container.ask.for_master:
            masters.append(container)
            continue
        turn.collect(container, debts, turn.settings.cautious)
    return masters


def _take_masters(turn: Round, leaf: LeafQueue, masters: list[Container], debts: Debts) -> None:
    """As many are left as the queue's guarantee has room for."""
    account, held = leaf.account(""), turn.calculator.zero
    kept = account.guarantee.times(account.claim.master_share)
    for master in masters:
        held = held.plus(turn.size_of(master))
    for master in masters:
        if turn.calculator.exceeds(turn.cluster, held, kept) and turn.collect(master, debts, turn.settings.cautious):
            held = held.minus(turn.size_of(master))
