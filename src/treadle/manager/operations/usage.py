"""What was used, and what projects may still use."""

from collections import Counter, defaultdict
from itertools import pairwise

from msgspec.structs import replace

from treadle.core.jobs.projects import default_project, is_member, member_names
from treadle.manager.identity import Caller
from treadle.manager.leader import Manager
from treadle.manager.operations.registry import operation
from treadle.manager.store.usage import HeldTimes, first_use_ms, held_in
from treadle.model.errors import InputError
from treadle.model.facts import SpendingFact
from treadle.model.months import DAY_MS, HOUR_MS, by_month, day_start_ms, month_name, month_of
from treadle.model.resources import CPU, GPU, MILLI
from treadle.model.status import ProjectStatus
from treadle.model.units import LARGEST
from treadle.model.usage import Spent
from treadle.protocol.client import ListProjects, SumUsage


@operation()
async def sum_usage(manager: Manager, caller: Caller, request: SumUsage) -> list[Spent]:
    await manager.journal.settled()
    since_ms, until_ms = _bounds_ms(request, manager.now_ms())
    milli_ms = defaultdict[tuple[str, ...], Counter[str]](Counter)  # whole numbers, so that no order changes a sum
    for (at_ms, charge), ms in (await _held(manager, since_ms, until_ms, "month" in request.by)).items():
        values = tuple(month_name(month_of(at_ms)) if key == "month" else getattr(charge, key) for key in request.by)
        amounts = ((CPU, charge.size.cpu_milli), *charge.size.named_milli)
        milli_ms[values].update({name: milli * ms for name, milli in amounts})
    spent = []
    for values, sums in sorted(milli_ms.items()):
        hours = {name: total / (MILLI * HOUR_MS) for name, total in sums.items()}
        entry = Spent(cpu_hours=hours.pop(CPU), device_hours=hours)
        spent.append(replace(entry, **dict(zip(request.by, values, strict=True))))
    return spent


def _bounds_ms(request: SumUsage, now_ms: int) -> tuple[int, int]:
    first, last = request.first_day, request.last_day
    if request.period_ms and (first or last):
        raise InputError("give the latest period or dates, not both")
    if first and last and last < first:
        raise InputError(f"the last day, {last}, is before the first, {first}")
    since_ms = now_ms - request.period_ms if request.period_ms else day_start_ms(first) if first else 0
    return max(0, since_ms), day_start_ms(last) + DAY_MS if last else LARGEST


async def _held(manager: Manager, since_ms: int, until_ms: int, monthly: bool) -> HeldTimes:
    database, now_ms = manager.site.store.database, manager.now_ms()
    starts_ms = [since_ms]
    if monthly:
        since_ms = max(since_ms, await first_use_ms(database) or now_ms)
        starts_ms = [start_ms for _, start_ms, _ in by_month(since_ms, min(until_ms, now_ms))]
    return await held_in(database, list(pairwise([*starts_ms, until_ms])), now_ms) if starts_ms else HeldTimes()


async def spent_before(manager: Manager, until_ms: int) -> list[SpendingFact]:
    """What a replay that begins at that moment must know of budgets."""
    months = defaultdict[str, Counter[int]](Counter)
    for (at_ms, charge), ms in (await _held(manager, 0, until_ms, monthly=True)).items():
        if charge.project and (milli := charge.size.amounts().get(GPU)):
            months[charge.project][month_of(at_ms)] += milli * ms
    return [SpendingFact(project, dict(spent)) for project, spent in sorted(months.items())]


@operation()
def list_projects(manager: Manager, caller: Caller, request: ListProjects) -> list[ProjectStatus]:
    settings = manager.site.settings
    names = member_names(caller.user, caller.groups, settings)
    default = default_project(names, settings)
    return [
        replace(
            status,
            members=status.members and tuple(name for name in status.members if caller.admin or name in names),
            is_member=is_member(names, status.members),
            is_default=status.project == default,
        )
        for status in manager.core.projects(manager.now_ms())
    ]
