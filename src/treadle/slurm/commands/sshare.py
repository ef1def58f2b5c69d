"""`sshare`: lists no shares, as there are no accounts. Tools then skip their checks of one."""

from treadle.model.errors import InputError
from treadle.slurm import queries
from treadle.slurm.columns import Field, Fields, print_report

OPTIONS = ("A,accounts=", "a,all", "u,users=", "U,Users", "M,clusters=", "o,format=")
OPTIONS_OF_LAYOUT = ("n,noheader", "p,parsable", "P,parsable2")
USUAL = "Account%-20,User,RawShares,NormShares%11,RawUsage%11,EffectvUsage%13,FairShare"
TITLES = ("Account", "User", "Partition", "RawShares", "NormShares", "RawUsage", "EffectvUsage", "FairShare", "LevelFS")


def main(words: list[str]) -> int:
    options, others = queries.read_options("sshare", OPTIONS + OPTIONS_OF_LAYOUT, words)
    if others:
        raise InputError(f"Unrecognized option: {others[0]}")
    fields = Fields[object]("", *(Field("", title, str, 10) for title in TITLES))
    print_report(fields.by_titles(options.get("format", USUAL)), (), options)
    return 0
