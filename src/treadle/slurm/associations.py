"""Projects as Slurm's accounts, and their members as its associations. Each is a row of text, by Slurm's titles."""

from collections.abc import Collection

from treadle.model.status import ProjectStatus
from treadle.protocol.batch import CLUSTER_NAME
from treadle.protocol.client import ListProjects
from treadle.slurm import queries

Association = dict[str, str]


def associations(accounts: Collection[str] = (), users: Collection[str] = ()) -> list[Association]:
    """Each account's own row, which has no user, and then its members'. Naming users leaves the first out."""
    rows = []
    for status in queries.ask(ListProjects(), "accounts"):
        if not accounts or status.project.lower() in map(str.lower, accounts):
            rows += [] if users else [_account(status)]
            rows += [_member(status, user) for user in _members(status, users) if not users or user in users]
    return rows


def _members(status: ProjectStatus, asked_about: Collection[str]) -> list[str]:
    """Of a group's members, only the caller is known."""
    named = asked_about if status.members is None else status.members
    return sorted({*named, *[queries.cluster().user] * status.is_member})


def _member(status: ProjectStatus, user: str) -> Association:
    default = status.project if status.is_default and user == queries.cluster().user else ""
    return {"Cluster": CLUSTER_NAME, "Account": status.project, "User": user, "DefaultAccount": default}


def _account(status: ProjectStatus) -> Association:
    budget = status.budget_gpu_hours
    return {
        "Cluster": CLUSTER_NAME,
        **dict.fromkeys(("Account", "Descr", "Org"), status.project),
        "GrpTRESMins": "" if budget is None else f"gres/gpu={budget * 60:.0f}",
        "GrpTRESRaw": f"gres/gpu={status.spent_gpu_hours * 60:.0f}",
        "RawUsage": f"{status.spent_gpu_hours * 3600:.0f}",
    }
