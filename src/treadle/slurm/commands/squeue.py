"""`squeue`: the jobs that wait or run, and on request those that have just ended."""

import time

from treadle.model.errors import InputError
from treadle.protocol.accounting import DescribeJobs, RunRecord
from treadle.slurm import queries
from treadle.slurm.columns import Field, Fields, OutputColumn, print_table
from treadle.slurm.job_fields import JOB_FIELDS, STEP_FIELDS

OPTIONS = (
    *("j,jobs?", "s,steps?", "u,user,users=", "me", "n,name,names=", "t,states=", "p,partition,partitions="),
    *("w,nodelist,nodes=", "A,account,accounts=", "q,qos=", "M,clusters=", "a,all", "local"),
    *("o,format=", "O,Format=", "l,long", "start", "only-job-state", "h,noheader", "r,array", "S,sort=", "i,iterate="),
)
VARIABLES = {"USERS": "user", "NAMES": "name", "STATES": "states", "PARTITION": "partition", "ACCOUNT": "account"}
VARIABLES |= {"QOS": "qos", "ARRAY": "array", "SORT": "sort"}
USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
FORMATS = {  # by the option that chooses it
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "only-job-state": "%.18i %.2t",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}


def main(words: list[str]) -> int:
    given, others = queries.read_options("squeue", OPTIONS, words, adding=("jobs", "steps"))
    options = queries.from_variables("squeue", **VARIABLES) | given
    if others and not options.keys() & {"jobs", "steps"}:
        raise InputError(f"Unrecognized option: {others[0]}")
    ids = queries.job_ids(",".join((options.get("jobs", ""), options.get("steps", ""), *others)))
    fields = STEP_FIELDS if "steps" in options else JOB_FIELDS
    columns = _columns(fields, options)
    for _ in queries.rounds(options):
        rows = _rows(ids, options, {column.field for column in columns})
        rows.sort(key=fields["i"].rank)
        if "steps" not in options:
            rows.sort(key=lambda job: job.reason == "held")
        usual = "P" if "steps" in options else "S" if "start" in options else "P,t,-p"
        fields.sort(rows, options.get("sort") or usual)
        if "noheader" not in options and options.keys() & {"long", "iterate"}:
            print(time.strftime("%a %b %d %H:%M:%S %Y"))
        print_table(columns, rows, header="noheader" not in options)
    return 0


def _columns(fields: Fields[RunRecord], options: dict[str, str]) -> list[OutputColumn[RunRecord]]:
    chosen: dict[str, str] = {name: options[name] for name in ("format", "Format") if name in options}
    chosen = chosen or next(({"format": text} for name, text in FORMATS.items() if name in options), {})
    chosen = chosen or queries.from_variables("squeue", FORMAT="format", FORMAT2="Format") or {"format": USUAL}
    return fields.by_letters(chosen["format"]) if "format" in chosen else fields.by_names(chosen["Format"])


def _rows(ids: dict[str, set[str]], options: dict[str, str], shown: set[Field[RunRecord]]) -> list[RunRecord]:
    states = queries.states(options.get("states", "PD" if "start" in options else "")) or queries.LIVE
    passes = queries.job_filter(options)
    request = DescribeJobs(
        tuple(ids),
        (queries.cluster().user,) if "me" in options else queries.user_names(options.get("user", "")),
        queries.listed(options.get("name", "")),
        ended_since_ms=queries.recently_ms() if states - queries.LIVE else None,
        fold="array" not in options,
        reasons="PENDING" in states and not shown.isdisjoint((JOB_FIELDS["r"], JOB_FIELDS["R"])),
        expected="start" in options,
        steps="steps" in options,
    )
    records = queries.describe(request)
    if not records and len(ids) == 1:
        _require_known(next(iter(ids)).partition("_")[0])
    rows = [record for record in records if record.state in states and bool(record.step) == request.steps]
    return [*filter(queries.step_filter(ids), filter(passes, rows))]


def _require_known(job_id: str) -> None:
    if not queries.describe(DescribeJobs((job_id,), ended_since_ms=queries.recently_ms(), fold=True)):
        queries.fail("slurm_load_jobs error: Invalid job id specified")
