"""`sshare`: lists projects as accounts, with the GPU-seconds that they have used. Shares are left blank."""

from collections.abc import Sequence
from operator import methodcaller

from treadle.model.errors import InputError
from treadle.slurm import queries
from treadle.slurm.associations import Association, associations
from treadle.slurm.columns import Field, Fields, print_report

OPTIONS = ("A,accounts=", "a,all", "u,users=", "U,Users", "M,clusters=", "o,format=", "l,long")
OPTIONS_OF_LAYOUT = ("n,noheader", "p,parsable", "P,parsable2")
USUAL = "Account%-20,User,RawShares,NormShares%11,RawUsage%11,EffectvUsage%13,FairShare"
TITLES = ("Account", "User", "Partition", "RawShares", "NormShares", "RawUsage", "EffectvUsage", "FairShare", "LevelFS")
BUDGET = ("GrpTRESMins", "GrpTRESRaw")


def main(words: list[str]) -> int:
    options, others = queries.read_options("sshare", OPTIONS + OPTIONS_OF_LAYOUT, words)
    if others:
        raise InputError(f"Unrecognized option: {others[0]}")
    users = queries.listed(options.get("users", "")) or [queries.cluster().user]
    accounts = queries.listed(options.get("accounts", ""))
    rows = associations(accounts) if "all" in options else _of_users(accounts, users)
    fields = Fields[Association](
        "",
        *(Field("", title, methodcaller("get", title, ""), 30 if title in BUDGET else 10) for title in TITLES + BUDGET),
    )
    usual = ",".join([USUAL, *BUDGET * ("long" in options)])
    shown = [row for row in rows if "User" in row or "Users" not in options]
    print_report(fields.by_titles(options.get("format", usual)), shown, options)
    return 0


def _of_users(accounts: Sequence[str], users: Sequence[str]) -> list[Association]:
    """Every account, each followed by those of the users who are its members."""
    rows = [row for row in associations(accounts) if "User" not in row] + associations(accounts, users)
    return sorted(rows, key=lambda row: row["Account"])
