"""`sacctmgr`: answers that there are no accounts, so that tools skip their checks of one."""

from operator import methodcaller

from treadle.model.errors import InputError
from treadle.protocol.batch import CLUSTER_NAME
from treadle.slurm import queries
from treadle.slurm.columns import Field, Fields, print_report

OPTIONS = ("n,noheader", "p,parsable", "P,parsable2", "s,associations", "i,immediate", "r,readonly", "Q,quiet")
FORMATS = {  # by what is listed
    "users": "User,DefaultAccount,Admin",
    "accounts": "Account,Descr,Org",
    "associations": "Cluster,Account,User,Partition,QOS",
    "qos": "Name,Priority,MaxWall,MaxTRES",
    "clusters": "Cluster",
}
TITLES = (
    *("Cluster", "Account", "User", "Partition", "QOS", "DefaultAccount", "DefaultQOS", "Admin", "Descr", "Org"),
    *("Name", "Priority", "Share", "Fairshare", "MaxWall", "MaxTRES", "MaxJobs", "MaxSubmit", "GrpTRES", "GrpJobs"),
)
FIELDS = Fields[dict[str, str]]("", *(Field("", each, methodcaller("get", each, ""), 10) for each in TITLES))


def main(words: list[str]) -> int:
    options, others = queries.read_options("sacctmgr", OPTIONS, words)
    verb, entity, *conditions = [*map(str.lower, others), "", ""]
    if verb not in ("list", "show"):
        raise InputError(f"{verb or 'a command'!r} is not supported: there are no accounts, and only list or show")
    if not (kind := next((kind for kind in FORMATS if entity and kind.startswith(entity)), None)):
        raise InputError(f"{entity!r} cannot be listed; there are {', '.join(FORMATS)}")
    given = ",".join(word.removeprefix("format=") for word in conditions if word.startswith("format="))
    rows = [{"Cluster": CLUSTER_NAME}] if kind == "clusters" else []
    print_report(FIELDS.by_titles(given or FORMATS[kind]), rows, options)
    return 0
