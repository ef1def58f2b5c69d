"""What follows a restore. The backup's unfinished jobs may have ended since, or may still be running out of sight."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from treadle.manager.identity import Caller
from treadle.manager.job import ManagedJob
from treadle.manager.leader import Manager
from treadle.manager.records import NodeRecord, Restoration
from treadle.model.errors import Refused
from treadle.protocol.errors import Forbidden
from treadle.words.amounts import duration


async def outlast_old_leases(manager: Manager) -> None:
    """Notes when no task can be running any more under a lease from before the restore."""
    if (restoration := manager.records(Restoration).get("")) and not restoration.leases_over:
        await asyncio.sleep(_longest_lease_ms(manager) / 1000)
        manager.keep(replace(manager.records(Restoration)[""], leases_over=True))
    await asyncio.Future()


def require_releasable(manager: Manager, caller: Caller, jobs: Iterable[ManagedJob]) -> None:
    """Only an admin may release or retry a job that came from a backup."""
    restoration = manager.records(Restoration).get("")
    for job in jobs:
        if restoration and job.id in restoration.jobs and (job.fact.spec.held or job.ended):
            if not caller.admin:
                raise Forbidden(f"job {job.id} is from a backup, and may have run since; only an admin can release it")
            if not restoration.leases_over:
                wait = duration(_longest_lease_ms(manager))
                cause = f"job {job.id} is from a backup, and may still be running on a node that is out of reach"
                raise Refused(f"{cause}; it can be released {wait} after the manager's start")


def note_released(manager: Manager, jobs: Iterable[ManagedJob]) -> None:
    """Once the admin has released a restored job, its owner may control it again."""
    if restoration := manager.records(Restoration).get(""):
        released = {job.id for job in jobs if not job.fact.spec.held}
        manager.keep(replace(restoration, jobs=restoration.jobs - released))


def _longest_lease_ms(manager: Manager) -> int:
    settings = manager.site.settings.manager
    leases_ms = [settings.lease_ms, *(node.lease_ms for node in manager.records(NodeRecord).values())]
    return max(leases_ms) + settings.margin_ms
