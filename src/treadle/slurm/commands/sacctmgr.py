"""`sacctmgr`: lists projects as accounts. With none it lists nothing, and tools then skip their checks of one."""

from collections import defaultdict
from operator import methodcaller

from treadle.model.errors import InputError
from treadle.protocol.batch import CLUSTER_NAME
from treadle.slurm import queries
from treadle.slurm.associations import Association, associations
from treadle.slurm.columns import Field, Fields, print_report

OPTIONS = ("n,noheader", "p,parsable", "P,parsable2", "s,associations", "i,immediate", "r,readonly", "Q,quiet")
FORMATS = {  # by what is listed
    "users": "User,DefaultAccount,Admin",
    "accounts": "Account,Descr,Org",
    "associations": "Cluster,Account,User,Partition,GrpTRESMins%20,QOS",
    "qos": "Name,Priority,MaxWall,MaxTRES",
    "clusters": "Cluster",
}
TITLES = (
    *("Cluster", "Account", "User", "Partition", "QOS", "DefaultAccount", "DefaultQOS", "Admin", "Descr", "Org"),
    *("Name", "Priority", "Share", "Fairshare", "MaxWall", "MaxTRES", "MaxJobs", "MaxSubmit", "GrpTRES", "GrpJobs"),
    "GrpTRESMins",
)
FIELDS = Fields[dict[str, str]]("", *(Field("", each, methodcaller("get", each, ""), 10) for each in TITLES))


def main(words: list[str]) -> int:
    options, others = queries.read_options("sacctmgr", OPTIONS, words)
    verb, entity, *conditions = [*map(str.lower, others[:2]), "", ""][:2] + others[2:]
    if verb not in ("list", "show"):
        raise InputError(
            f"{verb or 'a command'!r} is not supported: use list or show, and set [projects] in treadle.toml"
        )
    if not (kind := next((kind for kind in FORMATS if entity and kind.startswith(entity)), None)):
        raise InputError(f"{entity!r} cannot be listed; there are {', '.join(FORMATS)}")
    given = _conditions(conditions, kind)
    joined = "associations" in options or "withassoc" in given or kind == "associations"
    usual = FORMATS[kind] + {"users": ",Account", "accounts": ",User"}.get(kind, "") * joined
    print_report(FIELDS.by_titles(",".join(given["format"]) or usual), _rows(kind, given, joined), options)
    return 0


def _conditions(words: list[str], kind: str) -> defaultdict[str, list[str]]:
    """Values by key, from 'user=ann,bob', from a bare name, and from a flag such as 'withassoc'."""
    given = defaultdict[str, list[str]](list)
    for word in words:
        key, equals, values = word.partition("=")
        if not equals and (word.lower().startswith(("with", "wo")) or word.lower() in ("where", "tree")):
            given["withassoc" if word.lower().startswith("withass") else "flags"].append(word)
        else:
            key = key.lower().removesuffix("s") if equals else "name"
            given[kind.removesuffix("s") if key == "name" else key] += queries.listed(values if equals else word)
    return given


def _rows(kind: str, given: defaultdict[str, list[str]], joined: bool) -> list[Association]:
    if kind in ("clusters", "qos"):
        return [{"Cluster": CLUSTER_NAME}] if kind == "clusters" else []
    rows = associations(given["account"], given["user"])
    if joined:
        return [row for row in rows if kind != "users" or "User" in row]
    title = "User" if kind == "users" else "Account"
    firsts: dict[str, Association] = {}
    for row in rows:
        if title in row and (row[title] not in firsts or (kind == "users" and row["DefaultAccount"])):
            firsts[row[title]] = row
    return [firsts[name] for name in sorted(firsts)]
